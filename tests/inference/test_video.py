"""Reading videos and cameras, and writing videos, from Python."""

import http.server
import itertools
import socket
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from darknet_py import DarknetError
from darknet_py._utils.addresses import as_address, public_name
from darknet_py.images.io import as_image, write_image
from darknet_py.inference import writers
from darknet_py.inference.results import Detections
from darknet_py.inference.sources import items
from darknet_py.inference.video import decoding, device
from darknet_py.inference.video.frames import believable_fps
from darknet_py.inference.writers.pictures import VIDEO_FORMATS
from support.camera import Camera, number_in, numbered, play, write_video
from support.helpers import serving, write

pytestmark = pytest.mark.filterwarnings("error:::darknet_py[.].*")  # a user would see PyAV's warnings about our calls


def read(source):
    """A source's frames, and the text of its errors."""
    everything = list(items(source))
    errors = [str(item.content) for item in everything if isinstance(item.content, DarknetError)]
    return [item for item in everything if not isinstance(item.content, DarknetError)], " ".join(errors)


def nothing_in(image, **facts):
    return Detections(
        xyxy=np.zeros((0, 4)), confidence=np.zeros(0), class_id=np.zeros(0, int), class_names=[], image=image, **facts
    )


@pytest.mark.parametrize(
    "name, options",
    [
        *((name, {}) for name in ("a.mp4", "a.mkv", "a.flv", "a.mts", "a.3gp", "a.h264", "a.avi", "12:30.mov")),
        ("a.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}),
        ("a.mp4", {"pix_fmt": "yuv420p10le"}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.mpg", {"codec": "mpeg2video"}),
    ],
)
def test_a_sound_video_gives_opencvs_pixels_with_their_times(name, options):
    write_video(name, frames=12, **options)
    frames, errors = read(".")  # found in its folder
    assert not errors and [item.frame for item in frames] == list(range(12))
    assert [item.time for item in frames] == pytest.approx(np.arange(12) / 25, abs=1e-3)
    np.testing.assert_array_equal([item.content for item in frames], play(Path(name).resolve()))


@pytest.mark.parametrize("matrix, turns", [((0, 1, -1, 0), -1), ((0, -1, 1, 0), 1), ((-1, 0, 0, -1), 2)])
def test_a_phones_video_is_turned_upright(matrix, turns):
    data = Path(write_video("a.mp4", frames=1)).read_bytes()
    (stored,), _ = read("a.mp4")
    a, b, c, d = (65536 * value for value in matrix)
    start = data.index(b"tkhd") + 44
    write("a.mp4", data[:start] + np.array([a, b, 0, c, d], ">i4").tobytes() + data[start + 20 :])
    (upright,), _ = read("a.mp4")
    np.testing.assert_array_equal(upright.content, np.rot90(stored.content, turns))


def test_a_variable_frame_rate_and_a_longer_sound_track_are_no_damage():
    with av.open("a.mkv", "w") as container:
        video = container.add_stream("libx264", 25, width=256, height=128)
        audio = container.add_stream("pcm_s16le", 8000, layout="mono")
        for stamp in (0, 1, 2, 20, 21):
            frame = av.VideoFrame.from_ndarray(numbered(stamp), format="bgr24")
            frame.pts = stamp
            container.mux(video.encode(frame))
        container.mux(video.encode())
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.int16), layout="mono")
        sound.sample_rate, sound.pts = 8000, 0
        container.mux(audio.encode(sound))
    frames, errors = read("a.mkv")
    assert not errors and [(item.frame, item.time) for item in frames][2:4] == [(2, 0.08), (3, 0.8)]


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_reading_goes_on_past_damage(name, threads, monkeypatch):
    monkeypatch.setattr(cv2, "getNumThreads", lambda: threads)
    data = bytearray(Path(write_video(name)).read_bytes())
    start = len(data) // 4
    data[start : start + 24_000] = bytes(24_000)
    frames, errors = read(write(name, bytes(data)))
    assert 80 <= len(frames) < 100 and "this video is damaged" in errors
    assert number_in(frames[-1].content) == 99
    if name != "a.avi":  # which stores no times
        assert (frames[-1].frame, frames[-1].time) == (99, pytest.approx(3.96))


@pytest.mark.parametrize(
    "name, options",
    [("a.ts", {}), ("a.flv", {}), ("a.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"})],
)
def test_no_frame_is_lost_in_silence_wherever_the_damage_is(name, options):
    data = Path(write_video(name, frames=20, **options)).read_bytes()
    size = 188 * 16 * 8  # after which MPEG-TS's own count of packets is the same again
    for start in range(len(data) // 5, len(data) * 3 // 5, len(data) // 20):
        frames, errors = read(write(name, data[:start] + bytes(size) + data[start + size :]))
        assert errors or len(frames) == 20


@pytest.mark.parametrize("has_index", [True, False])
def test_a_fragment_without_its_header_does_not_pass_for_the_end(has_index):
    data = Path(write_video("a.mp4", frames=40, movflags="frag_keyframe+empty_moov")).read_bytes()
    start = data.index(b"moof", len(data) // 8) - 4
    end = len(data) if has_index else data.rindex(b"mfra") - 4
    frames, errors = read(write("a.mp4", data[:start] + bytes(512) + data[start + 512 : end]))
    assert "this video is damaged" in errors
    if has_index:
        assert len(frames) >= 25 and frames[-1].frame == number_in(frames[-1].content) == 39


@pytest.mark.parametrize("suffix", VIDEO_FORMATS)
def test_a_recording_with_pauses_is_not_called_damaged(suffix):
    with writers.to_video(f"out{suffix}") as feed:
        for number, second in enumerate((0, 0.04, 0.08, 3, 3.04, 9)):
            feed(nothing_in(numbered(number), time=second))
    frames, errors = read(f"out{suffix}")
    assert not errors and [item.frame for item in frames] == list(range(6))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.ts"])
def test_a_cut_file_gives_what_it_has_and_an_error(name):
    data = Path(write_video(name, movflags="faststart")).read_bytes()
    for _ in range(5):  # it must not depend on how the decoder's threads fall
        frames, errors = read(write(name, data[: len(data) * 6 // 10]))
        assert 50 < len(frames) < 65 and "this video is damaged" in errors


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264"])
@pytest.mark.parametrize("states_length", [True, False])
def test_a_finite_video_behind_an_address_is_read_whole_and_ends(name, states_length, monkeypatch):
    write_video(name, movflags="faststart")
    if not states_length:
        send = http.server.BaseHTTPRequestHandler.send_header
        without = lambda self, key, value: key == "Content-Length" or send(self, key, value)  # noqa: E731
        monkeypatch.setattr(http.server.BaseHTTPRequestHandler, "send_header", without)
    with serving(".") as address:
        frames = list(itertools.islice(items(f"{address}/{name}"), 101))
    assert [number_in(item.content) for item in frames] == list(range(100))


@pytest.mark.parametrize("kind", ["mjpeg", "ts"])
def test_a_slow_reader_gets_the_newest_frame_and_the_dropped_are_counted(kind, notices):
    with Camera(kind=kind) as camera:
        stream = items(camera.address)
        first = next(stream)
        sent = camera.number_now()
        while camera.number_now() < sent + 40:
            time.sleep(0.05)
        second = next(stream)
        stream.close()
    assert number_in(second.content) > sent + 20  # a queue would give the frame after the first
    assert (first.frame, first.time) == (0, 0) and second.frame > 5 and second.time > 0.5
    assert "2 frames taken" in notices() and " 0 dropped" not in notices()


@pytest.mark.parametrize("kind", ["mjpeg", "ts"])
def test_a_camera_is_connected_to_again_after_drops_refusals_and_stalls(kind, notices, monkeypatch):
    monkeypatch.setattr(decoding, "STALL_SECONDS", 1.0)
    some = ["frame"] * 25
    with Camera([*some, "bad", *some, "drop", "refuse", *some, "stall"], kind=kind) as camera:
        times = []
        for item in items(camera.address):
            times.append(item.time)
            if len(camera.requests) == 4:
                break
    assert times == sorted(times)
    assert "Lost connections: 2." in notices() and "arrived damaged" in notices()


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
def test_a_program_can_end_while_its_camera_stalls():
    script = """
import ctypes, sys, time
from darknet_py.inference.sources import items
stream = items(sys.argv[1])
next(stream)
time.sleep(0.3)
stream.close()
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, 300_000, None)  # as when a large library is unloaded, after Python has gone
"""
    with Camera(["frame"] * 4 + ["stall"]) as camera:
        result = subprocess.run([sys.executable, "-c", script, camera.address], capture_output=True, timeout=60)
    assert result.returncode == 0 and b"Traceback" not in result.stderr


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(decoding, "STALL_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for scheme in ("http", "rtsp", "rtmp"):
            _, errors = read(f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/live")
            assert "cannot be opened" in errors


def test_a_live_playlist_is_played_and_a_finished_one_ends():
    write_video("a.m3u8", frames=30, format="hls", hls_time="0.4")
    listing = Path("a.m3u8").read_text().replace("file:", "")
    write("a.m3u8", listing)
    write("live.m3u8", listing.replace("#EXT-X-ENDLIST", ""))
    with serving(".") as address:
        frames, errors = read(f"{address}/a.m3u8")
        assert len(frames) == 30 and not errors
        assert all(item.live for item in itertools.islice(items(f"{address}/live.m3u8"), 3))


def test_a_plugged_in_camera_is_asked_for_a_size_and_opened_again(monkeypatch, notices):
    asked = []

    class Capture:
        open = release = lambda *_: None
        isOpened = lambda _: True  # noqa: E731
        get = lambda *_: 30  # noqa: E731
        set = lambda _, *setting: asked.append(setting)  # noqa: E731

        def __init__(self):
            self.reads = iter([(True, numbered(1)), (False, None)])

        def read(self):
            return next(self.reads)

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    frames = list(itertools.islice(items(device.Camera(0, width=640)), 2))
    assert [item.source for item in frames] == ["camera 0"] * 2 and "the connection is back" in notices()
    assert asked[0] == (cv2.CAP_PROP_FRAME_WIDTH, 640)
    assert not any(thread.name == "receive camera 0" for thread in threading.enumerate())


@pytest.mark.parametrize(
    "address, shown",
    [
        ("rtsp://admin:hunter2@cam:554/live/ch0", "rtsp://cam:554/live/ch0"),
        ("RTSP://admin:hun@ter2@[::1]/live", "rtsp://[::1]/live"),
        ("'rtsp://admin:hunter2@cam/live'", "rtsp://cam/live"),
        ("rtsp:/admin:hunter2@cam/live", "rtsp://cam/live"),
        ("rtsp://admin:hun/ter2@cam/live", "rtsp://***"),
        ("http://cam/video?usr=admin&pwd=hun@ter2", "http://***"),
        ("http://cam/video?user=admin&password=hunter2&channel=2", "http://cam/video?channel=2"),
        ("http://cam/video;jsessionid=hunter2#hunter2", "http://cam/***"),
        ("rtsp://cam/user=admin_password=hunter2_channel=1.sdp", "rtsp://cam/***"),
        ("rtsp://cam/live/user/admin/password/hunter2", "rtsp://cam/live/***"),
        ("rtsps://cam:7441/Xk29fhQ7zzLm40aB?enableSrtp", "rtsps://cam:7441/***"),
        ("rtmp://server/live/hunter2", "rtmp://server/live/***"),
        ("admin:hunter2@cam/live", "an address (***)"),
        ("cam/video?user=admin&password=hunter2", "an address (***)"),
        ("cam/video?loginpas=hunter2", "an address (***)"),
        ("rtspsrc location=rtsp://cam/live user-pw=hunter2 ! appsink", "an address (***)"),
        *((path, path) for path in ("photos/icon@2x.png", "C:/me@work/a.jpg", "file:///a/b.mp4", "a=b.jpg")),
    ],
)
def test_public_names(address, shown):
    assert public_name(address) == shown


@pytest.mark.parametrize(
    "typed, opened",
    [
        ("admin:a#b@cam/live", "admin:a%23b@cam/live"),
        ("admin:12@#3@cam:554/live", "admin:12@%233@cam:554/live"),
        ("admin:a/b?c@cam/live", "admin:a%2Fb%3Fc@cam/live"),
        *((rest, rest) for rest in ("admin:a%23@b@cam/live", "cam:80/v?user=a@b.c", "[::1]:80/a@b", "a:b@cam/c@d")),
    ],
)
def test_a_password_is_escaped_where_it_can_be_nothing_else(typed, opened):
    assert as_address(f"rtsp://{typed}") == f"rtsp://{opened}"


def test_a_glob_may_look_like_an_address():
    write_image("shots/user=1/a.jpg", numbered(0))
    frames, errors = read("shots/user=1/*.jpg")
    assert len(frames) == 1 and not errors


@given(st.text("@:/?#&=;%\\ []._-a1", max_size=5), st.from_regex("[a-zA-Z_]{1,8}", fullmatch=True))
def test_no_piece_of_a_password_is_shown(odd, key):
    password = f"QQ{odd}ZZ"
    for address in (
        f"rtsp://admin:{password}@cam/live",
        f"http://cam/v?{key}={password}",
        f"rtsp://cam/{key}={password}",
    ):
        assert "QQ" not in public_name(address) and "ZZ" not in public_name(address)


def test_an_error_carries_no_credential_even_in_its_traceback():
    with Camera(["refuse"]) as camera:
        address = f"{camera.address}?pw=hunter2"
        mistyped = address.removeprefix("http://").replace("pw", "pwd")
        for source in (address, write("list.txt", address), mistyped, write("mistyped.txt", mistyped)):
            camera.script = iter(["refuse"])
            (item,) = items(source)
            assert item.content.__context__ is None
            assert "hunter2" not in "".join(traceback.format_exception(item.content))


def test_an_address_in_a_list_is_asked_for_as_it_was_written():
    with Camera(["refuse"]) as camera:
        list(items(write("list.txt", f"{camera.address}/./a//b/")))
    assert camera.requests[0][0] == "/video/./a//b/"


def test_the_pages_of_a_pil_image_and_reused_buffers_are_taken_as_they_were():
    pages = [Image.fromarray(numbered(number)) for number in range(5)]
    pages[0].save("pages.tif", save_all=True, append_images=pages[1:])
    with Image.open("pages.tif") as book:
        taken = list(items(ImageSequence.Iterator(book)))
    buffer = bytearray(cv2.imencode(".png", numbered(5))[1])
    taken += items(buffer)
    buffer.clear()
    assert [number_in(as_image(item.content)) for item in taken] == list(range(6))


@pytest.mark.parametrize("suffix", VIDEO_FORMATS)
def test_each_format_is_written_twice_at_an_odd_size_and_an_absurd_rate(suffix):
    for _ in range(2):
        with writers.to_video(f"out{suffix}") as feed:
            for number in range(20):
                feed(nothing_in(numbered(number, (256, 127)), fps=90_000, time=number / 10))
    frames, errors = read(f"out{suffix}")
    assert not errors and [number_in(item.content) for item in frames] == list(range(20))
    assert frames[-1].time == pytest.approx(1.9, abs=0.011)
    assert believable_fps(90_000, 0, None, 12.5) == 12.5


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".webp", ".ppm", ".jp2"])
def test_a_marked_picture_is_read_as_any_other_and_only_it_is_replaced(suffix):
    for number in range(2):
        with writers.to_picture(f"out{suffix}") as feed:
            feed(nothing_in(numbered(number)))
    assert number_in(as_image(f"out{suffix}")) == 1
    with Image.open(f"out{suffix}") as picture:
        picture.convert("RGB").save(f"edited{suffix}")
    with pytest.raises(DarknetError, match="not an earlier output"), writers.to_picture(f"edited{suffix}"):
        pass


@pytest.mark.parametrize("order", [1, -1])
def test_the_crops_of_a_frame_and_of_an_image_named_like_it_are_both_kept(order):
    box = {"xyxy": np.array([[0, 0, 9, 9]]), "confidence": np.ones(1), "class_id": np.zeros(1, int)}
    sources = [{"source": "clip.mp4", "frame": 2}, {"source": "clip-2.jpg"}]
    with writers.to_crops("crops") as feed:
        for source in sources[::order]:
            feed(Detections(**box, **source, class_names=["dog"], image=numbered(0)))
    assert len(list(Path("crops/dog").iterdir())) == 2


def test_a_title_that_is_not_utf8_does_not_matter():
    with av.open("titled.mkv", "w") as container:
        container.metadata["title"] = "cafX"
        stream = container.add_stream("mpeg4", 10, width=64, height=48)
        container.mux([*stream.encode(av.VideoFrame(64, 48, "yuv420p")), *stream.encode()])
    write("titled.mkv", Path("titled.mkv").read_bytes().replace(b"cafX", "café".encode("latin-1")))
    frames, errors = read("titled.mkv")
    assert (len(frames), errors) == (1, "")
