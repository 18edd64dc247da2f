"""What many tests need: the command line in this process, small networks, and a server on loopback."""

import contextlib
import functools
import http.server
import io
import threading
from pathlib import Path
from typing import NamedTuple

from darknet_py.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments, status=0):
    """Run `darknet-py` and check its exit status."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code or 0
    assert code == status, err.getvalue()
    return Run(code, out.getvalue(), err.getvalue())


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_cfg(words, path="net.cfg", net="width=32 height=32 channels=3"):
    """A cfg from headers and key=value words with spaces between, after a [net] section."""
    return write(path, "\n".join(f"[net] {net} {words}".split()) + "\n")


def model_files(shared, name):
    """The cfg and weights of one of the real models."""
    return shared / "models" / name / f"{name}.cfg", shared / "models" / name / f"{name}.weights"


@contextlib.contextmanager
def serving(folder):
    """Serve a folder on loopback, and yield its address."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
