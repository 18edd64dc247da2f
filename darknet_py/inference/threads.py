"""How many threads inference may use, and what a forked child must do about its parent's."""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import ParamSpec, TypeVar

from darknet_py.errors import DarknetError

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_this_thread = threading.local()


def thread_limit(threads: int | None) -> int | None:
    """The number that was asked for, or else OMP_NUM_THREADS. None means no limit."""
    if threads is None:
        outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()  # it may list nested levels
        return int(outermost) or None if outermost.isdecimal() else None
    if not isinstance(threads, Integral) or threads < 1:
        raise DarknetError(f"threads is a whole number from 1 up, not {threads!r}.")
    return int(threads)


def map_in_threads(function: Callable[[T], R], values: Iterable[T], workers: int) -> list[R]:
    """`function` of each value, in order. After an error or Ctrl-C, calls that have not begun are cancelled."""
    context = contextvars.copy_context()  # it says where notices go
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(lambda value: context.copy().run(function, value), values))


def fork_safe(function: Callable[P, R]) -> Callable[P, R]:
    """Let a function that may compute with torch on the CPU be called in a forked child.

    OpenMP keeps a team of workers for each calling thread. The thread that forked still has its team on record in the
    child, where the workers do not exist, and would wait for them for ever. So its calls move to a new thread.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if not getattr(_this_thread, "forked", False):
            return function(*args, **kwargs)
        context = contextvars.copy_context()  # it says where notices go
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: context.run(function, *args, **kwargs)).result()

    return wrapper


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_this_thread, "forked", True))
