"""DeepStack's API, as its clients speak it, against a real server on loopback."""

import copy
import http.client
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
import requests
from deepstack.core import DeepstackException, DeepstackObject

from darknet_py import DarknetError
from darknet_py.serving import Limits, create_app, listening
from darknet_py.serving.workers import Workers
from support.helpers import model_files, run

ROUTE = "/v1/vision/detection"
FORM = {"Content-Type": "multipart/form-data; boundary=x"}
FILE_START = b'--x\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'


@pytest.fixture(scope="module")
def address(detector):
    with listening(create_app(detector, api_key="sécret", limits=Limits(1_000_000, 1_000_000)), port=0) as address:
        yield address


def client(address, **keywords):
    return DeepstackObject("127.0.0.1", urlsplit(address).port, **{"api_key": "sécret", "timeout": 60} | keywords)


def post(address, image, route=ROUTE, timeout=60, **fields):
    return requests.post(address + route, {"api_key": "sécret"} | fields, files={"image": image}, timeout=timeout)


def refusal(response):
    answer = response.json()
    assert answer["success"] is False and "predictions" not in answer
    return response.status_code, answer["error"]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Gate:
    """An engine that counts its images, and holds them while it is shut."""

    fused_postprocess = False
    concurrency = 1

    def __init__(self, engine, batch=1):
        self.engine = engine
        self.batch = batch
        self.batches = []
        self.open = threading.Event()
        self.open.set()
        self.error = None

    def streaming(self):
        return self

    def __call__(self, images):
        self.batches.append(len(images))
        assert self.open.wait(60)
        if self.error:
            raise self.error
        return [np.concatenate(parts) for parts in zip(*(self.engine(image[None]) for image in images))]


@pytest.fixture
def gated(detector):
    twin = copy.copy(detector)
    twin.engine = Gate(detector.engine)
    yield twin
    twin.engine.open.set()


@pytest.mark.parametrize(("confidence", "model"), [(0.7, ""), (0.1, "yolov4-tiny")])
def test_the_real_client_gets_the_detectors_boxes(address, detector, dog, confidence, model):
    predictions = client(address, min_confidence=confidence, custom_model=model).detect(dog)
    found = detector(dog, confidence).clipped()
    assert "dog" in found.names
    assert [entry["label"] for entry in predictions] == list(found.names)
    np.testing.assert_allclose([entry["confidence"] for entry in predictions], found.confidence, atol=1e-5)
    boxes = np.array([[entry[key] for key in ("x_min", "y_min", "x_max", "y_max")] for entry in predictions])
    assert boxes.dtype.kind == "i"
    np.testing.assert_allclose(boxes, found.xyxy, atol=0.501)


def test_the_real_client_sees_refusals(address, dog):
    with pytest.raises(DeepstackException, match="401"):
        client(address, api_key="").detect(dog)
    with pytest.raises(DeepstackException, match="404"):
        client(address, custom_model="other").detect(dog)
    assert requests.post(f"{address}/v1/vision/custom/list").json() == {"success": True, "models": ["yolov4-tiny"]}


@pytest.mark.parametrize(("sent", "thresh"), [(None, 0.4), ("", 0.4), ("0,7", 0.7), ("0", 0.005), ("1", 1)])
def test_min_confidence(address, detector, dog, sent, thresh):
    answer = post(address, dog, min_confidence=sent).json()
    assert answer["success"] is True
    assert len(answer["predictions"]) == len(detector(dog, thresh))


def test_bad_requests_get_deepstacks_errors(address, dog, shared):
    assert refusal(post(address, dog, api_key="secret")) == (401, "Incorrect api key")
    for confidence in ("40", "-1", "nan", "high"):
        assert refusal(post(address, dog, min_confidence=confidence))[0] == 400
    path = str(shared / "data/photos/dog.jpg")
    for content in (b"", dog[:3000], path.encode()):
        assert refusal(post(address, content))[0] == 400
    for text in (path, address):
        assert "No valid image" in refusal(post(address, (None, text)))[1]
    assert refusal(post(address, dog, "/v1/vision/face"))[0] == 404
    assert refusal(requests.get(address + ROUTE))[0] == 405
    assert refusal(requests.post(address + ROUTE, b"no form", headers=FORM))[0] in (400, 401)
    assert post(address, dog).ok


def test_size_limits(address):
    assert refusal(post(address, bytes(1_000_001))) == (413, "The request is over the limit of 1,000,000 bytes.")
    chunks = iter([FILE_START, *[bytes(100_000)] * 11])
    assert refusal(requests.post(address + ROUTE, chunks, headers=FORM))[0] == 413
    _, png = cv2.imencode(".png", np.zeros((1001, 1000), np.uint8))
    status, message = refusal(post(address, png.tobytes()))
    assert status == 413 and "1,000,000 pixels" in message


def test_a_stalled_upload_frees_its_place(detector, dog):
    with listening(create_app(detector, limits=Limits(queue=1, upload_seconds=1)), port=0) as address:
        connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=30)
        connection.request("POST", ROUTE, FILE_START, FORM | {"Content-Length": "9999"})
        assert connection.getresponse().status == 408
        connection.close()
        assert post(address, dog).ok


def test_a_full_queue_refuses_and_abandoned_images_are_skipped(gated, dog):
    gate = gated.engine
    with listening(create_app(gated, limits=Limits(queue=2)), port=0) as address, ThreadPoolExecutor() as pool:
        gate.batches.clear()
        gate.open.clear()
        running = pool.submit(post, address, dog)
        wait_until(lambda: gate.batches)
        impatient = pool.submit(post, address, dog, timeout=2)
        time.sleep(0.5)
        full = requests.post(address + ROUTE)
        assert refusal(full)[0] == 503 and full.headers["Retry-After"]
        assert isinstance(impatient.exception(), requests.Timeout)
        wait_until(lambda: requests.post(address + ROUTE).status_code == 400)
        gate.open.set()
        assert running.result().ok and post(address, dog).ok
    assert gate.batches == [1, 1]


def test_waiting_images_run_as_a_batch_and_each_gets_its_own_answer(gated, detector, dog, shared):
    horses = (shared / "data/photos/horses.jpg").read_bytes()
    gate = gated.engine
    gate.batch = 8
    gate.open.clear()
    workers = Workers(gated, 10**7, {})
    workers.submit(dog, 0.5)
    wait_until(lambda: gate.batches)
    jobs = [(dog, 0.5), (horses, 0.5), (dog, 0.1)]
    broken = workers.submit(b"text", 0.5)
    results = [workers.submit(*job) for job in jobs]
    gate.open.set()
    assert isinstance(broken.exception(), DarknetError)
    assert [result.result().names for result in results] == [detector(*job).names for job in jobs]
    assert gate.batches == [1, 2, 1]


def test_an_engines_failure_is_answered_and_the_service_goes_on(gated, dog):
    with listening(create_app(gated), port=0) as address:
        gated.engine.error = RuntimeError("private detail")
        assert refusal(post(address, dog)) == (500, "An error occurred on the server.")
        gated.engine.error = None
        assert post(address, dog).ok


def test_stopping_finishes_what_is_under_way(gated, dog):
    gate = gated.engine
    with ThreadPoolExecutor() as pool:
        with listening(create_app(gated), port=0) as address:
            gate.batches.clear()
            gate.open.clear()
            running = pool.submit(post, address, dog)
            wait_until(lambda: gate.batches)
            threading.Timer(0.3, gate.open.set).start()
        assert running.result().json()["predictions"]
    with pytest.raises(requests.ConnectionError):
        post(address, dog)


def test_stopping_hangs_up_on_a_stalled_upload(detector, dog, caplog):
    with listening(create_app(detector), port=0, grace_seconds=0) as address:
        connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=30)
        connection.request("POST", ROUTE, FILE_START, FORM | {"Content-Length": "9999"})
        assert post(address, dog).ok
    with pytest.raises(ConnectionError):
        connection.getresponse()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_mistakes_are_told_before_serving(address, shared):
    model = model_files(shared, "yolov4-tiny")
    assert "Choose another port" in run("serve", *model, "--port", urlsplit(address).port, status=1).err
    assert "Did you mean 'dog'" in run("serve", *model, "--classes", "dogs", status=1).err
    assert "only a model" in run("serve", *model, "photos", status=2).err


@pytest.mark.skipif(os.name == "nt", reason="Windows has no signals to send")
def test_the_command(shared, detector, dog):
    flags = ["--port", "0", "--classes", "truck,bicycle", "--max-detections", "1"]
    command = [sys.executable, "-m", "darknet_py", "serve", *model_files(shared, "yolov4-tiny"), *flags]
    environment = os.environ | {"DARKNET_PY_API_KEY": "sécret"}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            address = server.stdout.readline().split()[1]
            assert address.startswith("http://127.0.0.1:")
            assert post(address, dog, api_key="").status_code == 401
            assert [entry["label"] for entry in client(address).detect(dog)] == ["truck"]
        finally:
            server.send_signal(signal.SIGTERM)
        _, errors = server.communicate(timeout=60)
    assert server.returncode == 0
    assert "Traceback" not in errors and "sécret" not in errors


def test_the_missing_extra_is_named():
    script = "import sys; sys.modules['uvicorn'] = None; from darknet_py.cli import main; main(['serve', 'a', 'b'])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    assert "pip install starlette uvicorn python-multipart" in done.stderr and "Traceback" not in done.stderr
