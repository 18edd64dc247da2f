"""Models in other processes: pickled, spawned and forked."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from darknet_py import Classifier, Detector, Network
from support.helpers import write, write_cfg

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
LAYERS = {
    Detector: "[convolutional] filters=32 size=3 pad=1 batch_normalize=1 [convolutional] filters=7 stride=8 "
    "activation=linear [region] classes=2 anchors=1,1 softmax=1",
    Classifier: "[convolutional] filters=3 [avgpool] [softmax]",
}


def save(kind, net="width=128 height=128 channels=3"):
    network = Network.from_cfg(write_cfg(LAYERS[kind], net=net))
    network.save_weights("net.weights")
    return network


@pytest.mark.parametrize("made_by", ["openvino", "torch", "from_network"])
@pytest.mark.parametrize("kind", [Detector, Classifier])
def test_a_copy_needs_none_of_the_files(kind, made_by):
    network = save(kind)
    if made_by == "from_network":
        model = kind.from_network(network)
    else:
        model = kind("net.cfg", "net.weights", device="cpu", engine=made_by)
    model.fit = "letterbox"
    options = {"thresh": 0.01} if kind is Detector else {}
    *_, expected = model.stream([IMAGE] * 8, **options)  # enough to set up the streaming engine
    Path("net.cfg").unlink()
    Path("net.weights").unlink()
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        found = twin(IMAGE, **options)
        assert repr(twin) == repr(model) and twin.dialect is model.dialect
        assert len(found) and found.names == expected.names
        np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-6)


SCRIPT = """
import copy, faulthandler, multiprocessing, os, sys
import numpy as np
from darknet_py import Detector

def models(**options):
    return [Detector("net.cfg", "net.weights", device="cpu", engine=name, **options) for name in ("openvino", "torch")]

def use(detector):
    image = np.full((600, 800, 3), 90, np.uint8)
    results = [detector(image, 0.01), *detector.stream([image] * 8, 0.01)]
    return [found.confidence.max() for found in results]

if __name__ == "__main__":
    detectors = models()
    expected = [use(detector) for detector in detectors][0]
    if sys.argv[1] != "os.fork":
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            results = pool.map_async(use, detectors).get(100)
    elif os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    else:
        faulthandler.dump_traceback_later(100, exit=True)
        detectors += models() + models(overrides={"net.batch": 3})  # from the cache, and built here
        detectors.append(copy.deepcopy(detectors[1]))
        results = list(map(use, detectors))
    np.testing.assert_allclose(results, [expected] * len(detectors), atol=1e-4)
"""


@pytest.mark.parametrize("method", ["os.fork", "fork", "spawn"])
def test_a_child_process_can_detect_after_its_parent_has(monkeypatch, method):
    if method != "spawn" and sys.platform != "linux":
        pytest.skip("forking is safe only on Linux")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    save(Detector)
    script = write("script.py", SCRIPT)
    subprocess.run([sys.executable, script, method], check=True, timeout=200)
