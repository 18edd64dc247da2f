"""-mjpeg_port and -json_port."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import requests

from darknet_py.images.io import write_image
from darknet_py.serving import streams
from support.helpers import model_files, run
from support.toys import toy_cfg, toy_data


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def port():
    return free_port()


@pytest.fixture(scope="module")
def found(detector, dog):
    return detector(dog)


def follow(port, query=""):
    return requests.get(f"http://127.0.0.1:{port}/{query}", stream=True, timeout=30)


def pictures(response):
    assert response.headers["Content-Type"] == "multipart/x-mixed-replace; boundary=mjpegstream"
    body = response.raw
    while body.readline() == b"--mjpegstream\r\n":
        assert body.readline() == b"Content-Type: image/jpeg\r\n"
        size = int(body.readline().removeprefix(b"Content-Length: "))
        assert body.readline() == b"\r\n"
        yield cv2.imdecode(np.frombuffer(body.read(size), np.uint8), cv2.IMREAD_COLOR)
        assert body.readline() == b"\r\n"


def test_json_is_an_array_of_every_frame_since_the_client_came(port, found):
    with streams.to_json(port, api_key="k") as feed:
        assert follow(port).status_code == 401
        feed(found)
        clients = [follow(port, "?api_key=k") for _ in range(2)]
        for _ in range(50):
            feed(found)
        feed(found[:0])
    for response in clients:
        assert response.headers["Content-Type"] == "application/json"
        assert response.text.startswith('[\n{\n "frame_id":2, \n "objects": [ \n  {"class_id":16, "name":"dog", ')
        frames = json.loads(response.text)
        assert [frame["frame_id"] for frame in frames] == list(range(2, 53))
        assert frames[0]["objects"] == found.to_dicts()
        assert frames[-1]["objects"] == []


def test_mjpeg_draws_only_while_someone_watches(port, found):
    drawn = []

    def draw(found):
        drawn.append(found)
        return found.draw()

    with streams.to_mjpeg(port, draw=draw) as feed:
        feed(found)
        assert not drawn
        with follow(port, "video.mjpg") as response:
            feed(found)
            picture = next(pictures(response))
        assert cv2.PSNR(picture, found.draw()) > 25
        for _ in range(300):  # until the server has seen the client leave
            drawn.clear()
            feed(found)
            if not drawn:
                break
            time.sleep(0.1)
        assert not drawn


def test_a_client_that_stops_reading_holds_nothing_up(port, found, caplog):
    noise = np.random.default_rng(0).integers(0, 256, (900, 900, 3), np.uint8)
    with ExitStack() as stack:
        with streams.to_mjpeg(port, draw=lambda _: noise) as feed:
            stack.enter_context(follow(port))
            for _ in range(40):
                feed(found)
        with pytest.raises(requests.ConnectionError):
            follow(port)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_the_chart_follows_its_file(port, monkeypatch):
    monkeypatch.setattr(streams, "CHART_SECONDS", 0.02)
    with streams.chart(Path("chart.png"), port), follow(port) as response:
        sent = pictures(response)
        assert next(sent).shape == (120, 640, 3)
        for height in (30, 50):
            write_image("chart.png", np.zeros((height, 40, 3), np.uint8))
            assert any(picture.shape == (height, 40, 3) for picture in islice(sent, 500))


def follow_when_up(port):
    deadline = time.monotonic() + 120
    while True:
        try:
            return follow(port)
        except requests.ConnectionError:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_demo_serves_both(shared, port):
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 25, (768, 576))
    video.write(cv2.imread(str(shared / "data/photos/dog.jpg")))
    video.release()
    json_port = free_port()
    flags = ["-benchmark", "-time_limit_sec", 3, "-mjpeg_port", port, "-json_port", json_port]

    with ThreadPoolExecutor() as pool:
        picture = pool.submit(lambda: next(pictures(follow_when_up(port))))
        frames = pool.submit(lambda: follow_when_up(json_port).json())
        run("detector", "demo", "cfg/coco.data", *model_files(shared, "yolov4-tiny"), "clip.avi", *flags)
    assert picture.result().shape == (576, 768, 3)
    assert "dog" in [entry["name"] for entry in frames.result()[-1]["objects"]]


def test_training_serves_its_chart(port):
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(lambda: list(pictures(follow_when_up(port))))
        run("detector", "train", toy_data(), toy_cfg(net="max_batches=30"), "-mjpeg_port", port, "--workers", 0)
    assert cv2.PSNR(sent.result()[-1], cv2.imread("backup/toy_chart.png")) > 25
