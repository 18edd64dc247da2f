"""OpenVINO and ONNX Runtime send telemetry, unless the environment forbids it as they start."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

OPT_OUTS = ("OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY")


@contextmanager
def opted_out() -> Iterator[None]:
    """Import and start those libraries within this block. The environment is put back afterwards."""
    before = {name: os.environ.get(name) for name in OPT_OUTS}
    os.environ.update(dict.fromkeys(OPT_OUTS, "1"))
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
