"""AlexeyAB's `-mjpeg_port` and `-json_port`: endless answers that any number of clients can follow."""

import asyncio
import json
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from darknet_py.errors import DarknetError
from darknet_py.images.io import read_image
from darknet_py.inference.results import Detections
from darknet_py.notices import log
from darknet_py.serving.server import LOOPBACK, listening, require_key

Chunks = AsyncIterator[bytes]
Feed = Callable[[Detections], None]
MJPEG = "multipart/x-mixed-replace; boundary=mjpegstream"
JPEG_QUALITY = 70
JSON_BACKLOG = 1000  # frames that are kept for a slow client
CHART_SECONDS = 1  # between sendings. A browser shows a picture only when the next begins, so the chart is sent again.


class _Channel:
    """Messages from one thread to the server's clients. A client that falls `backlog` behind loses the oldest."""

    def __init__(self, backlog: int) -> None:
        self._backlog = backlog
        self._clients: dict[Callable[[], object], deque[bytes]] = {}  # how to wake each, and its messages
        self._closed = False

    @property
    def has_clients(self) -> bool:
        return bool(self._clients)

    def publish(self, message: bytes) -> None:
        for wake, inbox in self._clients.copy().items():
            inbox.append(message)
            wake()

    def close(self) -> None:
        self._closed = True
        for wake in self._clients.copy():
            wake()

    @contextmanager
    def subscription(self) -> Iterator[Chunks]:
        """Yield what is published from now until the channel closes. It is entered on the server's thread."""
        loop = asyncio.get_running_loop()
        news = asyncio.Event()
        inbox: deque[bytes] = deque(maxlen=self._backlog)

        def wake() -> None:
            loop.call_soon_threadsafe(news.set)

        async def messages() -> Chunks:
            while not self._closed or inbox:
                if inbox:
                    yield inbox.popleft()
                else:
                    await news.wait()
                    news.clear()

        self._clients[wake] = inbox
        try:
            yield messages()
        finally:
            del self._clients[wake]


@dataclass
class _Stream:
    """An ASGI application that answers with a channel's messages, passed through `framing` if it has one."""

    channel: _Channel
    media_type: str
    framing: Callable[[Chunks], Chunks] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        require_key(request, request.query_params.get("api_key"))
        headers = {"Cache-Control": "no-cache, private", "Connection": "close"}
        with self.channel.subscription() as messages:
            body = self.framing(messages) if self.framing else messages
            response = StreamingResponse(body, headers=headers, media_type=self.media_type)
            await response(scope, receive, send)


@contextmanager
def to_mjpeg(
    port: int,
    host: str = LOOPBACK,
    api_key: str | None = None,
    draw: Callable[[Detections], np.ndarray] = Detections.draw,
) -> Iterator[Feed]:
    """Serve drawn frames as Motion JPEG. Each client gets the newest, and nothing is drawn while nobody watches."""
    channel = _Channel(backlog=1)

    def feed(found: Detections) -> None:
        if channel.has_clients:
            channel.publish(_mjpeg_part(draw(found)))

    with _serving("The video", _Stream(channel, MJPEG), port, host, api_key):
        yield feed


@contextmanager
def to_json(port: int, host: str = LOOPBACK, api_key: str | None = None) -> Iterator[Feed]:
    """Serve a JSON array that grows by a `frame_id` and its `objects` for each frame, and is closed at the end."""
    channel = _Channel(JSON_BACKLOG)
    frame_ids = count(1)

    def feed(found: Detections) -> None:
        frame_id = next(frame_ids)
        if channel.has_clients:
            channel.publish(_json_frame(frame_id, found))

    with _serving("The JSON", _Stream(channel, "application/json", _json_array), port, host, api_key):
        yield feed


@contextmanager
def chart(path: Path, port: int, host: str = LOOPBACK, api_key: str | None = None) -> Iterator[None]:
    """Serve a picture file as Motion JPEG, following its changes. It need not exist yet."""
    channel = _Channel(backlog=1)
    ended = threading.Event()

    def watch() -> None:
        part = _mjpeg_part(_placeholder())
        version = None
        is_last = False
        while not is_last:
            is_last = ended.wait(CHART_SECONDS)
            if not channel.has_clients:
                continue
            with suppress(OSError, DarknetError):  # it is not there yet
                modified = path.stat().st_mtime_ns
                if modified != version:
                    part = _mjpeg_part(read_image(path))
                    version = modified
            channel.publish(part)

    with _serving("The chart", _Stream(channel, MJPEG), port, host, api_key):
        watcher = threading.Thread(target=watch, name="chart", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()


@contextmanager
def _serving(title: str, stream: _Stream, port: int, host: str, api_key: str | None) -> Iterator[None]:
    """Answer every path with the stream, as Darknet does, and end it with the block."""
    app = Starlette(routes=[Route("/{path:path}", stream, methods=["GET"])])
    app.state.api_key = api_key
    with listening(app, port, host, grace_seconds=1) as address:
        log.info(f"{title} is at {address}")
        try:
            yield
        finally:
            stream.channel.close()


async def _json_array(frames: Chunks) -> Chunks:
    yield b"[\n"
    separator = b""
    async for frame in frames:
        yield separator + frame
        separator = b", \n"
    yield b"\n]"


def _mjpeg_part(picture: np.ndarray) -> bytes:
    _, jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    header = f"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
    return header.encode() + jpeg.tobytes() + b"\r\n"


def _json_frame(frame_id: int, found: Detections) -> bytes:
    """Darknet's layout, with an object to a line, since clients read the unfinished array line by line."""
    lines = [f"  {json.dumps(entry, separators=(', ', ':'))}" for entry in found.shown().to_dicts()]
    objects = ", \n".join(lines)
    return f'{{\n "frame_id":{frame_id}, \n "objects": [ \n{objects}\n ] \n}}'.encode()


def _placeholder() -> np.ndarray:
    picture = np.full((120, 640, 3), 255, np.uint8)
    text = "The chart appears after the first minute of training."
    return cv2.putText(picture, text, (20, 65), cv2.FONT_HERSHEY_SIMPLEX, 0.65, (0, 0, 0), 1, cv2.LINE_AA)
