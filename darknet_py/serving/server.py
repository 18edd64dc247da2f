"""Running a web application on a thread of its own, and checking its API key."""

import asyncio
import hmac
import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request

from darknet_py.errors import DarknetError
from darknet_py.notices import notice

LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 5  # in which requests may finish once the server is to stop


class _Server(uvicorn.Server):
    """Hangs up on the clients that are left after the grace. Uvicorn would cancel each, with a traceback."""

    def __init__(self, config: uvicorn.Config, grace_seconds: int) -> None:
        super().__init__(config)
        self._grace_seconds = grace_seconds

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(self._grace_seconds, self._hang_up)
        await super().shutdown(sockets)

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


@contextmanager
def listening(
    app: Starlette, port: int = 5000, host: str = LOOPBACK, *, grace_seconds: int = GRACE_SECONDS
) -> Iterator[str]:
    """Serve an application while the block runs.

    Args:
        app: Such as `create_app` makes.
        port: 0 picks a free one.
        host: The address to listen on. "0.0.0.0" lets other machines connect.
        grace_seconds: How long the end of the block waits for requests that are under way.

    Yields:
        The server's address, such as "http://127.0.0.1:5000".
    """
    config = uvicorn.Config(
        app,
        loop="asyncio",
        http="h11",  # it limits the size of headers
        ws="none",
        lifespan="on",
        log_config=None,  # the host's logging stays as it is
        access_log=False,  # a stream's address may hold the key
        server_header=False,
        timeout_graceful_shutdown=grace_seconds + 5,  # for a handler that outlasts even its connection
    )
    server = _Server(config, grace_seconds)
    with _bind(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback and not getattr(app.state, "api_key", None):
            message = f"Anyone who can reach port {port} of this machine can use it. --api-key asks them for a key."
            notice(message, "open-port")
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        try:
            while thread.is_alive() and not server.started:
                thread.join(0.01)
            if not server.started:
                raise DarknetError(f"The server on port {port} could not start. Its own message is above.")
            yield f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        finally:
            server.should_exit = True
            thread.join()


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise DarknetError(f"Cannot listen on port {port} of {host}: {error}. Choose another port or host.") from None
    # Connections inherit this. Without it, an answer's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def require_key(request: Request, given: object) -> None:
    """Answer 401 if the application has a `state.api_key` and `given` is not it. The comparison takes constant time."""
    api_key = request.app.state.api_key
    if not api_key:
        return
    if not isinstance(given, str) or not hmac.compare_digest(given.encode(errors="replace"), api_key.encode()):
        raise HTTPException(401, "Incorrect api key")
