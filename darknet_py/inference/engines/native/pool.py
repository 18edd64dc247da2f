"""The threads that help a caller with its image."""

import os
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

Job = Callable[[], None]


class Pool:
    """Daemon threads, which end when this object does.

    A `ThreadPoolExecutor` refuses work once the main thread has ended, although a program's other threads go on.

    Args:
        threads: How many should share an image, counting the caller's own.

    Attributes:
        threads: How many can, which is fewer if the system refused to start them all.
        process: The one in which the threads exist.
        busy: The workspaces of the calls that are under way in that process.
    """

    def __init__(self, threads: int) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self.process = os.getpid()
        self.busy: set[object] = set()
        self.threads = 1
        with suppress(RuntimeError):
            while self.threads < threads:
                Thread(target=_serve, args=(self._jobs,), name="darknet-py kernels", daemon=True).start()
                self.threads += 1

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

    def __del__(self) -> None:
        self._jobs.put(None)


def _serve(jobs: SimpleQueue[Job | None]) -> None:
    while job := jobs.get():
        job()
        del job  # it would keep its program, and so this pool, alive
    jobs.put(None)  # for the next thread
