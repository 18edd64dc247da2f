"""Videos whose frames show their own numbers, and a camera on loopback that sends them as a script says."""

import contextlib
import http.server
import itertools
import socket
import threading
import time

import av
import cv2
import numpy as np

BITS = 16


def numbered(number, size=(256, 128), background=None):
    """A picture with `number` as a row of black and white bars, over noise that keeps its packet large."""
    width, height = size
    if background is None:
        image = np.random.default_rng(number).integers(0, 256, (height // 4, width // 4, 3), np.uint8)
    image = cv2.resize(image if background is None else background, size)
    bits = 255 * (number >> np.arange(BITS) & 1).astype(np.uint8)
    image[:16] = bits.repeat(width // BITS)[:, None]
    return image


def number_in(image):
    bars = image[4:12].reshape(8, BITS, -1).mean((0, 2))
    return int(((bars > 127) << np.arange(BITS)).sum())


def write_video(path, frames=100, fps=25, codec="libx264", pix_fmt="yuv420p", format=None, **options):
    if not str(path).endswith((".mp4", ".mov")) and not format:
        options.pop("movflags", None)
    with av.open(f"file:{path}", "w", format, container_options=options) as container:
        stream = container.add_stream(codec, fps, {"g": "10", "preset": "veryfast"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 256, 128, pix_fmt
        for number in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(numbered(number), format="bgr24")))
        container.mux(stream.encode())
    return path


def play(path):
    """Every frame of a video, as OpenCV reads it."""
    capture = cv2.VideoCapture(str(path))
    frames = []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return frames


class Camera(http.server.ThreadingHTTPServer):
    """Films all the time, watched or not. `script` yields what to do at each frame that it is to send: "frame",
    "bad", "drop", "stall" until the client gives up, or "refuse" a connection. When it runs out, all are frames."""

    def __init__(self, script=(), fps=25, kind="mjpeg", background=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = itertools.chain(script, itertools.repeat("frame"))
        self.fps = fps
        self.kind = kind
        self.background = background
        self.address = f"http://127.0.0.1:{self.server_port}/video"
        self.requests = []
        self.started = time.monotonic()
        self.stalled = threading.Event()
        self.closed = threading.Event()

    def number_now(self):
        return int((time.monotonic() - self.started) * self.fps)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        camera = self.server
        camera.requests.append((self.path, self.headers["Authorization"]))
        action = next(camera.script)
        if action == "refuse":
            self.send_error(503)
            return
        if action != "stall":
            self.send_response(200)
            mjpeg = "multipart/x-mixed-replace; boundary=frame"
            self.send_header("Content-Type", mjpeg if camera.kind == "mjpeg" else "video/mp2t")
            self.end_headers()
        encoder = contextlib.nullcontext(self.jpeg_part) if camera.kind == "mjpeg" else self.ts_encoder()
        with encoder as encode, contextlib.suppress(OSError):
            while action in ("frame", "bad") and not camera.closed.is_set():
                image = numbered(camera.number_now(), background=camera.background)
                self.wfile.write(encode(image, action == "bad"))
                time.sleep(1 / camera.fps)
                action = next(camera.script)
            if action == "stall":
                camera.stalled.set()
                self.connection.recv(1, socket.MSG_PEEK)

    def jpeg_part(self, image, is_bad):
        data = b"\xff\xd8" + bytes(3000) if is_bad else cv2.imencode(".jpg", image)[1].tobytes()
        return b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(data), data)

    @contextlib.contextmanager
    def ts_encoder(self):
        chunks = []

        class Sink:
            write = staticmethod(lambda data: chunks.append(bytes(data)))

        container = av.open(Sink(), "w", "mpegts", container_options={"flush_packets": "1"})
        stream = container.add_stream("libx264", self.server.fps, {"g": "10", "tune": "zerolatency"})
        stream.codec_context.width, stream.codec_context.height = 256, 128

        def encode(image, is_bad):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
            data = b"".join(chunks)
            chunks.clear()
            return data[:376] + bytes(len(data) - 376) if is_bad else data

        with container:  # left to the garbage collector, it crashes older versions of PyAV
            yield encode
