"""DeepStack's object detection API, which Frigate, Home Assistant and other camera programs speak."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from python_multipart.exceptions import FormParserError
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message

from darknet_py.errors import DarknetError
from darknet_py.inference.detector import Detector
from darknet_py.inference.results import Detections
from darknet_py.serving.server import require_key
from darknet_py.serving.workers import Workers

DEFAULT_CONFIDENCE = 0.4  # DeepStack's
LOWEST_CONFIDENCE = 0.005  # at 0, every class of every predictor would be a detection
STATUS_OF_KIND = {"image-too-large": 413, "unreadable-image": 400}
# The page may load nothing from anywhere, and talk only to this server.
PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'"
)


@dataclass(frozen=True)
class Limits:
    """What the service refuses.

    Attributes:
        body_bytes: The largest request.
        pixels: The largest image.
        queue: The most requests that are being received, waiting or running.
        upload_seconds: The longest that a request may take to arrive.
    """

    body_bytes: int = 20_000_000
    pixels: int = 64_000_000
    queue: int = 64
    upload_seconds: float = 30


def create_app(
    detector: Detector,
    *,
    api_key: str | None = None,
    thresh: float = DEFAULT_CONFIDENCE,
    max_detections: int | None = None,
    limits: Limits | None = None,
    settings: Mapping[str, object] | None = None,
) -> Starlette:
    """Make the ASGI application that `darknet-py serve` runs.

    Args:
        detector: The model. Its custom route is named after its cfg.
        api_key: What each request must send as `api_key`. By default none is asked for.
        thresh: The threshold of a request that sends no `min_confidence`.
        max_detections: Report only so many of an image's best detections. By default, all.
        limits: By default `Limits()`.
        settings: Further keywords for the detector's calls, such as `{"classes": ["dog"], "nms": 0.5}`.

    Returns:
        An application for `listening`, or to mount in one of your own.
    """
    limits = limits or Limits()
    workers = Workers(detector, limits.pixels, settings or {})
    workers.warm_up(thresh)
    service = _Service(workers, detector.cfg.stem, thresh, max_detections, limits)
    routes = [
        Route("/", _page),
        Route("/v1/vision/detection", service.detect, methods=["POST"]),
        Route("/v1/vision/custom/list", service.list_models, methods=["GET", "POST"]),
        Route("/v1/vision/custom/{model}", service.detect, methods=["POST"]),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _error, ClientDisconnect: _error, 500: _error})
    app.state.api_key = api_key
    return app


@dataclass
class _Service:
    workers: Workers
    model_name: str
    thresh: float
    max_detections: int | None
    limits: Limits
    open_requests: int = 0

    async def list_models(self, request: Request) -> Response:
        return JSONResponse({"success": True, "models": [self.model_name]})

    async def detect(self, request: Request) -> Response:
        if request.path_params.get("model", self.model_name) != self.model_name:
            raise HTTPException(404, f"There is no such model. This server has '{self.model_name}'.")
        if self.open_requests >= self.limits.queue:
            raise HTTPException(503, "The queue is full. Try again later.", {"Retry-After": "1"})
        self.open_requests += 1
        try:
            data, thresh = await asyncio.wait_for(self._read(request), self.limits.upload_seconds)
            found = await self._run(request, data, thresh)
        except asyncio.TimeoutError:
            raise HTTPException(408, f"The request took over {self.limits.upload_seconds:g} s to arrive.") from None
        except FormParserError:
            raise HTTPException(400, "The request is not a valid multipart form.") from None
        except DarknetError as error:
            raise HTTPException(STATUS_OF_KIND.get(error.kind, 500), str(error)) from None
        finally:
            self.open_requests -= 1
        predictions = _predictions(found.shown()[: self.max_detections])
        return JSONResponse({"success": True, "predictions": predictions, "duration": 0})

    async def _read(self, request: Request) -> tuple[bytes, float]:
        """The image file's bytes, and the threshold."""
        async with _limited(request, self.limits.body_bytes).form(max_files=4, max_fields=32) as form:
            require_key(request, form.get("api_key"))
            image = form.get("image")
            if not isinstance(image, UploadFile):  # text is never taken as a path or an address
                raise HTTPException(400, "No valid image file found. Upload one as the form's field 'image'.")
            confidence = form.get("min_confidence")
            thresh = _threshold(confidence) if confidence else self.thresh
            return await image.read(), max(thresh, LOWEST_CONFIDENCE)

    async def _run(self, request: Request, data: bytes, thresh: float) -> Detections:
        """Detect, unless the client gives up first. Otherwise impatient clients would keep the queue full for ever."""
        result = asyncio.wrap_future(self.workers.submit(data, thresh))
        disconnect: asyncio.Future[Any] = asyncio.ensure_future(request.receive())  # nothing else can follow the body
        try:
            await asyncio.wait((result, disconnect), return_when=asyncio.FIRST_COMPLETED)
            if not result.done():
                raise ClientDisconnect
            return result.result()
        finally:
            result.cancel()
            disconnect.cancel()


def _limited(request: Request, most_bytes: int) -> Request:
    """The same request, but reading more than `most_bytes` of it answers 413."""
    received = 0

    def check(size: int) -> None:
        if size > most_bytes:
            raise HTTPException(413, f"The request is over the limit of {most_bytes:,} bytes.")

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check(received)  # a chunked request declares no length
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


def _threshold(field: str | UploadFile) -> float:
    try:
        value = float(str(field).replace(",", "."))  # some clients write numbers in their machine's language
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise HTTPException(400, "Invalid value for min_confidence. It is a share from 0 to 1, such as 0.4.")
    return value


def _predictions(found: Detections) -> list[dict[str, Any]]:
    """DeepStack's boxes lie inside the image, in whole pixels. Frigate relies on the best coming first."""
    boxes = found.clipped().xyxy.round().astype(int).tolist()
    confidences = found.confidence.astype(float).round(6).tolist()
    return [
        {"label": str(name), "confidence": confidence, "x_min": left, "y_min": top, "x_max": right, "y_max": bottom}
        for name, confidence, (left, top, right, bottom) in zip(found.names, confidences, boxes)
    ]


async def _page(request: Request) -> Response:
    page = files(__package__).joinpath("page.html").read_bytes()
    return HTMLResponse(page, headers={"Content-Security-Policy": PAGE_POLICY})


async def _error(request: Request, error: Exception) -> Response:
    """Every failure has DeepStack's shape, since Frigate parses the answer whatever its status."""
    if not isinstance(error, HTTPException):
        error = HTTPException(500, "An error occurred on the server.")
    return JSONResponse({"success": False, "error": error.detail, "duration": 0}, error.status_code, error.headers)
