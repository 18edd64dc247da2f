"""Whatever ends a run or fails in it, what was done is kept, and no file of the user's is touched."""

import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import av
import cv2
import pytest

from darknet_py.images.io import write_image
from support.camera import Camera, numbered, play, write_video
from support.helpers import run, write, write_cfg

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
RECORD = ["-out", "r.json", "--csv", "r.csv"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A cfg and weights that find one dog in the middle of any image."""
    from darknet_py import Network

    folder = tmp_path_factory.mktemp("model")
    layers = (
        "[convolutional] filters=7 size=1 stride=32 activation=linear [region] classes=2 num=1 anchors=.5,.5 softmax=1"
    )
    cfg = write_cfg(layers, folder / "dog.cfg")
    network = Network.from_cfg(cfg)
    for parameter in network.parameters():
        parameter.data.zero_()
        if parameter.ndim == 1:
            parameter.data[4:6] = 3
    network.save_weights(folder / "dog.weights")
    write(folder / "dog.names", "dog\ncat\n")
    return cfg, folder / "dog.weights"


@pytest.fixture
def demo(model):
    return ["detector", "demo", write("dog.data", "classes=2"), *model, "-dont_show"]


@pytest.fixture
def pets():
    for number, name in enumerate(("pets/rex.jpg", "pets/dog/rex_1.jpg")):
        write_image(name, numbered(number))
    return {path: path.read_bytes() for path in Path("pets").rglob("*.jpg")}


def unchanged(files):
    return all(path.read_bytes() == data for path, data in files.items())


@contextlib.contextmanager
def started(*arguments, **options):
    command = [sys.executable, "-m", "darknet_py", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    as_in_a_terminal = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, preexec_fn=as_in_a_terminal, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_results(output, count):
    seen = []
    for line in output:
        seen.append(line)
        count -= line.startswith("dog: ")
        if not count:
            return "".join(seen)
    pytest.fail("".join(seen))


def rows():
    return list(csv.DictReader(Path("r.csv").read_text().splitlines()))


def interrupted(*_):
    raise KeyboardInterrupt


def entries():
    return json.loads(Path("r.json").read_text())


@posix
@pytest.mark.parametrize("command, name", [("detect", "SIGTERM"), ("demo", "SIGINT"), ("demo", "SIGKILL")])
def test_a_signal_keeps_every_output_and_no_credential_is_anywhere(model, demo, command, name):
    words = ["detect", *model, "--crops", "crops"] if command == "detect" else [*demo, "-out_filename", "video.mp4"]
    with Camera() as camera:
        address = camera.address.replace("//", "//admin:hunter2@") + "?user=admin&password=hunter2"
        with started(*words, address, *RECORD) as process:
            console = wait_for_results(process.stdout, 40)
            process.send_signal(getattr(signal, name))
            console += process.communicate(timeout=60)[0]
    assert camera.requests[0][0].endswith("password=hunter2")  # the camera itself gets them
    (video,) = Path().rglob("video.mp4")
    if name == "SIGKILL":
        assert min(len(entries()), len(rows())) >= 40 and len(play(video)) >= 20
    else:
        assert process.returncode == 0 and "dropped to keep up" in console
        assert len(entries()) == len(rows()) == len(play(video)) >= 40
    assert entries()[0]["filename"] == camera.address and "hunter2" not in console
    for path in filter(Path.is_file, Path().rglob("*")):
        assert "hunter2" not in str(path) and b"hunter2" not in path.read_bytes() and ".part" not in path.name


@posix
@pytest.mark.parametrize("kind", ["terminal", "tee"])
def test_a_console_that_goes_away_keeps_every_output(model, kind):
    ours, theirs = os.openpty() if kind == "terminal" else os.pipe()
    with Camera() as camera, started("detect", *model, camera.address, *RECORD, stdout=theirs) as process:
        os.close(theirs)
        with os.fdopen(ours) as console:
            wait_for_results(console, 5)
        process.send_signal(signal.SIGHUP if kind == "terminal" else signal.SIGINT)
        assert process.wait(60) == 0
    assert len(entries()) == len(rows()) == len(play("predictions/video.mp4")) >= 5


@posix
@pytest.mark.parametrize("frames", [0, 10])
def test_ctrl_c_ends_a_stall_without_waiting_for_it(model, frames):
    script = "from darknet_py.inference.video import decoding; decoding.STALL_SECONDS = 3600"
    write("sitecustomize.py", script)
    paths = os.pathsep.join([".", *filter(None, [os.environ.get("PYTHONPATH")])])
    with (
        Camera(["frame"] * frames + ["stall"]) as camera,
        started("detect", *model, camera.address, *RECORD, env=os.environ | {"PYTHONPATH": paths}) as process,
    ):
        assert camera.stalled.wait(100)
        if frames:
            wait_for_results(process.stdout, 1)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[0]
    assert process.returncode == (0 if frames else 1) and Path("r.json").exists() == bool(frames)


@posix
def test_a_camera_that_drops_is_followed_and_shows_in_the_status(demo):
    with Camera(["frame"] * 5 + ["drop"]) as camera, started(*demo, camera.address, *RECORD) as process:
        assert "the connection is back" in wait_for_results(process.stdout, 10)
        process.terminate()
        assert "Lost connections: 1." in process.communicate(timeout=60)[0]
    assert process.returncode == 1 and len(entries()) >= 10


def test_ctrl_c_in_the_middle_of_post_processing_is_a_cameras_normal_end(demo, monkeypatch):
    monkeypatch.setattr("darknet_py.inference.detector.postprocess", interrupted)
    with Camera() as camera:
        assert "dropped to keep up" in run(*demo, camera.address).err


def test_a_source_that_waits_behind_a_camera_shows_in_the_status(demo, pets, monkeypatch):
    monkeypatch.setattr("darknet_py.inference.detector.postprocess", interrupted)
    with Camera() as camera:
        assert "sources still unread (1)" in run(*demo, camera.address, "pets", status=1).err


def test_a_list_of_cameras_says_at_once_that_only_the_first_is_read(demo, monkeypatch):
    monkeypatch.setattr("darknet_py.inference.detector.postprocess", interrupted)
    with Camera() as first, Camera() as second:
        errors = run(*demo, write("two.txt", f"{first.address}\n{second.address}"), status=1).err
        assert errors.count(f"{first.address}: a camera never ends, so what follows it is not read (1 in all)") == 1
        assert "never ends" not in run(*demo, write("one.txt", first.address)).err


def test_a_time_limit_ends_a_stall(demo):
    with Camera(["frame"] * 5 + ["stall"]) as camera:
        assert "Lost connections" not in run(*demo, camera.address, "-time_limit_sec", 2).err


def test_a_damaged_video_is_read_to_its_end_and_shows_in_the_status(model):
    data = bytearray(Path(write_video("a.mp4")).read_bytes())
    data[len(data) // 4 : len(data) // 4 + 4096] = bytes(4096)
    command = [sys.executable, "-m", "darknet_py", "detect", *model, write("a.mp4", bytes(data)), *RECORD]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "a.mp4: this video is damaged" in result.stderr and "h264" not in result.stderr
    assert len(entries()) >= 93 and (entries()[-1]["frame"], entries()[-1]["time"]) == (99, 3.96)
    with av.open("predictions/a.mp4") as video:
        decoder = video.streams.video[0].codec_context
        assert (decoder.name, decoder.pix_fmt) == ("h264", "yuv420p")


def test_one_failing_output_or_picture_leaves_the_others(model):
    write_image("in/a-wide.png", cv2.resize(numbered(0), (70_000, 2)))  # more than JPEG can hold
    write_image("in/b.png", numbered(1))
    write_video("in/c.mts", frames=3)
    write("blocked", "a file")
    errors = run("detect", *model, "in", "-out", "r.json", "--csv", "blocked/r.csv", "-save_labels", status=1).err
    assert errors.count("blocked/r.csv") == errors.count("a-wide.jpg") == errors.count("not for videos") == 1
    assert len(entries()) == 5 and Path("predictions/b.jpg").exists() and len(play("predictions/c.mp4")) == 3


@posix
def test_a_full_disk_leaves_valid_files(model):
    write_video("a.mp4")
    limited = ["bash", "-c", 'ulimit -f 10; exec "$@"', "-", sys.executable, "-m", "darknet_py"]
    run("detect", *model, "a.mp4", "--no-pictures")  # which fills the engine's cache
    result = subprocess.run([*limited, "detect", *model, "a.mp4", *RECORD], capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.count("Error: ") == 2 and "Traceback" not in result.stderr
    assert 10 < len(entries()) < 100 and len(rows()) == 100


def test_a_mistyped_source_leaves_earlier_results(model, pets):
    run("detect", *model, "pets", *RECORD)
    earlier = {path: path.read_bytes() for path in Path().glob("r.*")}
    run("detect", *model, "pest", *RECORD, status=1)
    assert unchanged(earlier)
    run("detect", *model, "pets/rex.jpg", *RECORD)
    assert len(entries()) == len(rows()) == 1


@pytest.mark.parametrize(
    "words",
    [
        "pets --crops pets",
        "pets/dog -out pets/rex.jpg/../dog",
        "pets --csv w.weights",
        "pets -out coco.json",
        "pets -out truth.json",
        "pets/rex.jpg -out pets/dog/rex_1.jpg",
        "a.mp4 -out holiday.mp4",
        "a.mp4 -out r.csv --csv ./r.csv",
    ],
)
def test_a_users_file_is_never_replaced(model, pets, words):
    others = [write("w.weights", bytes(99)), write("coco.json", '[{"id": 1}]')]
    others.append(write("truth.json", '[{"frame_id": 1, "boxes": []}]'))
    others += [Path(write_video(name, frames=2)) for name in ("a.mp4", "holiday.mp4")]
    files = pets | {path: path.read_bytes() for path in others}
    assert "Error: " in run("detect", *model, *words.split(), status=1).err
    assert unchanged(files)


def test_a_result_is_put_beside_an_original_of_its_name(model, pets):
    write("pets/new/rex.jpg", pets[Path("pets/dog/rex_1.jpg")])
    for _ in range(2):
        assert (
            "the result is rex.detected.jpg" in run("detect", *model, "pets/new", "-out", "pets", "--crops", "pets").err
        )
    assert unchanged(pets) and sorted(path.name for path in Path("pets").glob("*.jpg")) == [
        "rex.detected.jpg",
        "rex.jpg",
    ]


def test_unmarked_results_of_the_same_inputs_are_replaced_in_the_default_folder(model):
    for name in ("in/a.png", "in/b.png", "predictions/a.jpg"):
        write_image(name, numbered(0))
    write_image("predictions/b.jpg", numbered(1))
    write_video("in/c.avi", frames=1)
    earlier = cv2.VideoWriter("predictions/c.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 25, (256, 128))
    earlier.write(play("in/c.avi")[0])
    earlier.release()
    run("detect", *model, "in")
    assert sorted(os.listdir("predictions")) == ["a.jpg", "b.detected.jpg", "b.jpg", "c.mp4"]  # noqa: PTH208


def test_prefix_replaces_only_its_own_frames(demo):
    write_image("f_00000000.jpg", numbered(0))
    before = {Path("f_00000000.jpg"): Path("f_00000000.jpg").read_bytes()}
    assert "not an earlier output" in run(*demo, "f_*.jpg", "-prefix", "f", status=1).err and unchanged(before)
    for _ in range(2):
        run(*demo, "f_*.jpg", "-prefix", "g")
    assert "would replace the input" in run(*demo, "g_*.jpg", "-prefix", "g", status=1).err


def test_the_current_folder_works_twice(model, pets):
    write_video("a.mp4", frames=2)
    run("detect", *model, "pets/rex.jpg")
    for _ in range(2):
        run("detect", *model, ".", "--crops", "crops", *RECORD)
        assert len(entries()) == 4 and len(list(Path("predictions").iterdir())) == 3


def test_hiding_credentials_repeats_no_advice(model):
    write("long.weights", Path(model[1]).read_bytes() + bytes(400))
    assert run("detect", model[0], "long.weights", "a.png", status=1).err.count("can say whether") == 1


def test_an_address_in_the_wrong_place_shows_no_credential(model):
    address = "rtsp://admin:hunter2@127.0.0.1/live?pwd=hunter2"  # never opened
    for words, status in [
        (["detect", model[0], address], 1),
        (["detect", address], 1),
        (["doctor", address], 2),
        ([address], 2),
    ]:
        assert "hunter2" not in run(*words, status=status).err


def test_classes_counts_and_an_image_with_nothing_found(model, pets):
    assert "Found in 2 images: dog 2" in run("detect", *model, "pets", "--classes", "dog, cat", "--agnostic").err
    assert "Found in 2 images: nothing" in run("detect", *model, "pets", "--classes", "cat", *RECORD).err
    assert [(row["source"], row["name"]) for row in rows()] == [(str(path), "") for path in pets]


def test_tile_takes_a_size_but_not_a_source(model, pets):
    by_itself = run("detect", *model, "--tile", "pets/rex.jpg").out.count("dog: ")
    assert by_itself > run("detect", *model, "--tile", 128, "pets/rex.jpg", "--labels", "none").out.count("dog: ") > 1


def test_demo_writes_times_tracks_and_crossings(demo):
    pytest.importorskip("trackers")
    write_video("a.mp4", frames=6)
    result = run(*demo, "a.mp4", "--line", "0,10,256,10", "-json_file_output", "r.json", "--csv", "r.csv")
    assert "Tracked in a.mp4 (6 frames): dog 1\nCrossed the line: in 0" in result.err
    last = entries()[-1]
    assert (last["time"], last["crossings"]["in"]) == (0.2, 0) and last["objects"][0]["track_id"] >= 0
    assert (rows()[-1]["time"], rows()[-1]["track_id"]) == ("0.200", str(last["objects"][0]["track_id"]))


def test_darknets_display_flags_work_or_give_a_notice(demo):
    write_video("a.mp4", frames=2)
    result = run(*demo, "-s", 2, "a.mp4", "-dontdraw_bbox", "-prefix", "f", "-show_imgs")
    assert result.out.count("dog: ") == 2 and result.err.count("does nothing in this command") == 2
    undrawn = cv2.imdecode(cv2.imencode(".jpg", play("a.mp4")[0])[1], cv2.IMREAD_COLOR)
    assert (cv2.imread("f_00000000.jpg") == undrawn).all()
    assert run(*demo, "a.mp4", "-benchmark", "-time_limit_sec", 2).out.count("FPS:") > 2
    assert "Usage:" in run("detector", "demo", "-h").out
