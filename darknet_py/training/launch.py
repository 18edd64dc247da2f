"""Where a team comes from: this process alone, those that `torchrun` started, or one for each device, started here."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from darknet_py._utils.devices import choose_device
from darknet_py.errors import DarknetError
from darknet_py.notices import notice
from darknet_py.training.distributed import World

LOST = "Another device's process failed, as it says above. Resume from the last checkpoint."
GRACE = 60  # seconds in which a leader may end by itself after that


@contextmanager
def assemble(names: Sequence[str | None], work: Callable[[World], object]) -> Iterator[World]:
    """Yield this process's place. For several devices it leads, and each of the others runs `work`."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:
        rank, size, local, here = (
            int(os.environ[key]) for key in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        )
        device = choose_device(names[local % len(names)])
        device = choose_device(f"cuda:{local}") if device.type == "cuda" and len(names) < here else device
        with World(device, rank, size, here).joined() as team:
            yield team
        return
    devices = [choose_device(name) for name in names]
    if len(devices) == 1:
        with World(devices[0]).joined() as team:
            yield team
        return
    if len({device.type for device in devices}) > 1 or (devices[0].type != "cpu" and len(set(devices)) < len(devices)):
        raise DarknetError(f"Name each GPU once, and do not mix kinds of device: {', '.join(map(str, devices))}.")
    with ExitStack() as stack:
        meeting = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "meeting"))
        leader, *others = (
            World(device, rank, len(devices), len(devices), meeting) for rank, device in enumerate(devices)
        )
        followers = [stack.enter_context(_start(member, work)) for member in others]
        for member, process in zip(others, followers):
            if not process.stdout or not process.stdout.readline():  # or the leader would wait for it in vain
                raise DarknetError(f"The process for {member.device} could not start. Its own message is above.")
        if leader.backend == "nccl":
            stack.enter_context(outlasting(followers, GRACE))
        try:
            with leader.joined():
                yield leader
        except RuntimeError:
            time.sleep(1)  # for a follower that is on its way out
            if all(process.poll() is None for process in followers):
                raise
            raise DarknetError(LOST) from None


@contextmanager
def outlasting(followers: Sequence[subprocess.Popen], grace: float) -> Iterator[None]:
    """End this process if it is still inside `grace` seconds after a follower failed. NCCL would wait for hours."""
    left = threading.Event()

    def watch() -> None:
        while not left.wait(1):
            if any(process.poll() for process in followers) and not left.wait(grace):
                notice(LOST)
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        left.set()


def _start(member: World, work: Callable[[World], object]) -> subprocess.Popen:
    """A fresh interpreter that imports as this one does. Multiprocessing's would rerun the user's script."""
    script = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import follow; follow()"
    command = [sys.executable, "-c", script, *sys.path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    assert process.stdin
    pickle.dump((member, work), process.stdin)
    process.stdin.flush()
    return process


def follow() -> None:
    """The whole life of a process that `assemble` started. It ends when the leader closes its input, or dies."""
    team, work = pickle.load(sys.stdin.buffer)

    def watch() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    with suppress(OSError):  # the leader has left already
        os.write(1, b"ready\n")
    os.dup2(2, 1)  # nobody reads that pipe any more
    try:
        with team.joined():
            work(team)
    except KeyboardInterrupt:
        pass
    except DarknetError as error:
        sys.exit(f"Error on {team.device}: {error}")
    except RuntimeError:
        time.sleep(3)  # if it came from the leader's leaving, `watch` ends this process first, and quietly
        raise
