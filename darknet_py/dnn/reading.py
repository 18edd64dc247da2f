"""`readNet` and `readNetFromDarknet`, with OpenCV 4's arguments."""

import os
from pathlib import Path
from typing import Any

import cv2

from darknet_py.dnn.errors import Error, as_opencv_error
from darknet_py.dnn.files import ModelFiles, PathOrBuffer
from darknet_py.dnn.net import DarknetNet

SUFFIXES = (".cfg", ".weights")
_opencv_read_net = cv2.dnn.readNet  # `install` replaces it


@as_opencv_error()
def readNetFromDarknet(
    cfgFile: PathOrBuffer | None = None,
    darknetModel: PathOrBuffer | None = None,
    *,
    bufferCfg: PathOrBuffer | None = None,
    bufferModel: PathOrBuffer | None = None,
) -> DarknetNet:
    """Read a Darknet network. It is compiled by the first `forward`, since that tells the input's size.

    Args:
        cfgFile: The cfg's path, or its bytes.
        darknetModel: The weights file's path, or its bytes.
        bufferCfg: OpenCV's other name for `cfgFile`.
        bufferModel: OpenCV's other name for `darknetModel`.

    Returns:
        What stands for a `cv2.dnn.Net`.
    """
    cfg = bufferCfg if cfgFile is None else cfgFile
    weights = bufferModel if darknetModel is None else darknetModel
    if _is_empty(cfg) or _is_empty(weights):
        raise Error("A Darknet network is read from both its cfg and its weights.")
    assert cfg is not None and weights is not None
    return DarknetNet(ModelFiles(cfg, weights))


def readNet(*args: PathOrBuffer | None, **kwargs: PathOrBuffer | None) -> "DarknetNet | cv2.dnn.Net":
    """`readNet(model, config, framework)` or `readNet(framework, bufferModel, bufferConfig)`.

    A cfg and weights, in either order, are read here. OpenCV reads any other format.
    """
    from_buffers = "bufferModel" in kwargs or (len(args) > 1 and not isinstance(args[1], str | os.PathLike | None))
    names = ("framework", "bufferModel", "bufferConfig") if from_buffers else ("model", "config", "framework")
    given: dict[str, Any] = dict(zip(names, args)) | kwargs
    is_darknet = str(given.get("framework")).lower() == "darknet"
    if from_buffers and is_darknet:
        return readNetFromDarknet(given.get("bufferConfig"), given["bufferModel"])

    model = given.get("model") or ""
    config = given.get("config") or ""
    model_suffix = Path(model).suffix.lower()
    config_suffix = Path(config).suffix.lower()
    if not (is_darknet or model_suffix in SUFFIXES or config_suffix in SUFFIXES):
        return _opencv_read_net(*args, **kwargs)  # type: ignore[call-overload]
    if model_suffix == ".cfg" or config_suffix == ".weights":
        return readNetFromDarknet(model, config)
    return readNetFromDarknet(config, model)


def _is_empty(source: PathOrBuffer | None) -> bool:
    return source is None or (not isinstance(source, os.PathLike) and len(source) == 0)
