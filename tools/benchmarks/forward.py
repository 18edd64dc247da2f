"""One engine's time for an image, in a process of its own: python -m benchmarks.forward NAME CFG PHOTO SECONDS.

The plain engines run the --raw export that lies beside the cfg, so they neither resize nor decode. Ours does both.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.contender import milliseconds
from darknet_py import Detector
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.net import read_net

Work = Callable[[], object]


def _blob(cfg: Path, photo: np.ndarray) -> np.ndarray:
    net = read_net(read_cfg(cfg).sections[0])
    return cv2.dnn.blobFromImage(photo, 1 / 255, (net.width, net.height), swapRB=True)


def onnxruntime(cfg: Path, photo: np.ndarray) -> Work:
    import onnxruntime

    session = onnxruntime.InferenceSession(cfg.with_suffix(".raw.onnx"))
    return partial(session.run, None, {"images": _blob(cfg, photo)})


def openvino(cfg: Path, photo: np.ndarray) -> Work:
    from darknet_py._utils.runtimes import FLOAT32, core

    blob = _blob(cfg, photo)
    model = core.read_model(cfg.with_suffix(".raw.onnx"))
    model.reshape(blob.shape)
    request = core.compile_model(model, "CPU", FLOAT32 | {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    return partial(request.infer, [blob], share_inputs=True, share_outputs=True)


def ncnn(cfg: Path, photo: np.ndarray) -> Work:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = os.cpu_count()
    for option in ("use_fp16_storage", "use_fp16_packed", "use_fp16_arithmetic", "use_bf16_storage"):
        setattr(net.opt, option, False)
    net.load_param(str(cfg.with_suffix(".raw.param")))
    net.load_model(str(cfg.with_suffix(".raw.bin")))
    planes = _blob(cfg, photo)[0]

    def forward() -> object:
        extractor = net.create_extractor()
        extractor.input(net.input_names()[0], ncnn.Mat(planes))
        return [extractor.extract(name) for name in net.output_names()]

    return forward


def ours(cfg: Path, photo: np.ndarray) -> Work:
    return partial(Detector(cfg, cfg.with_suffix(".weights"), device="cpu", fit="stretch"), photo, 0.25)


if __name__ == "__main__":
    name, cfg_path, photo_path, seconds = sys.argv[1:]
    loader = {loader.__name__: loader for loader in (onnxruntime, openvino, ncnn, ours)}[name]
    print(milliseconds(loader(Path(cfg_path), np.asarray(cv2.imread(photo_path))), float(seconds)))
