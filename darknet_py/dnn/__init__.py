"""Stands for `cv2.dnn`, and reads Darknet's files as OpenCV 4 did. Any other name is `cv2.dnn`'s own."""

import cv2

from darknet_py.dnn.errors import Error
from darknet_py.dnn.models import ClassificationModel, DetectionModel, Model
from darknet_py.dnn.net import DarknetNet
from darknet_py.dnn.reading import readNet, readNetFromDarknet

__all__ = [
    "ClassificationModel",
    "DarknetNet",
    "DetectionModel",
    "Error",
    "Model",
    "install",
    "readNet",
    "readNetFromDarknet",
]

DNN_BACKEND_HALIDE = 1  # OpenCV 5 dropped it, and many programs list it among their choices


def install() -> None:
    """Put this module's readers and models into `cv2` itself, for the rest of the process.

    Call it before importing code that says `from cv2.dnn import ...`. A second call changes nothing.
    """
    vars(cv2.dnn).update(readNet=readNet, readNetFromDarknet=readNetFromDarknet, DNN_BACKEND_HALIDE=DNN_BACKEND_HALIDE)
    for model in (Model, DetectionModel, ClassificationModel):
        setattr(cv2.dnn, model.__name__, model)
        setattr(cv2, f"dnn_{model.__name__}", model)  # the older spelling


def __getattr__(name: str) -> object:
    return getattr(cv2.dnn, name)


def __dir__() -> list[str]:
    return sorted({*__all__, *dir(cv2.dnn), "DNN_BACKEND_HALIDE"})
