import pytest

from darknet_py import Detector
from support.helpers import model_files


@pytest.fixture(scope="session")
def detector(shared):
    return Detector(*model_files(shared, "yolov4-tiny"))


@pytest.fixture(scope="session")
def dog(shared):
    return (shared / "data/photos/dog.jpg").read_bytes()
