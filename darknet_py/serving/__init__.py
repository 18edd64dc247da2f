"""Detection over HTTP: DeepStack's API with a page to try it, and AlexeyAB's MJPEG and JSON streams."""

from importlib.util import find_spec

from darknet_py.errors import DarknetError

if not all(find_spec(module) for module in ("starlette", "uvicorn", "python_multipart")):
    raise DarknetError(
        "serve, -mjpeg_port and -json_port need a web server. Run `pip install starlette uvicorn python-multipart`."
    )

from darknet_py.serving.deepstack import Limits, create_app
from darknet_py.serving.server import listening

__all__ = ["Limits", "create_app", "listening"]
