"""Settings of the whole process that libraries read or set. The host gets its own values back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

OPT_OUTS = ("OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY")
SET_BY_TORCH = "TORCHINDUCTOR_CACHE_DIR"  # as an optimiser or an export first imports TorchDynamo


@contextmanager
def restoring(*names: str) -> Iterator[None]:
    """Put these environment variables back as they were when the block ends."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def restoring_start_method() -> Iterator[None]:
    """Leave the host free to call `multiprocessing.set_start_method`, which any lock or worker would rule out."""
    import multiprocessing  # a cached model, which loads through this module, has no need of it

    before = multiprocessing.get_start_method(allow_none=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(before, force=True)


@contextmanager
def without_telemetry() -> Iterator[None]:
    """Import and start OpenVINO and ONNX Runtime within this block. They send telemetry unless it is forbidden then."""
    with restoring(*OPT_OUTS):
        os.environ.update(dict.fromkeys(OPT_OUTS, "1"))
        yield
