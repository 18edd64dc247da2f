"""Where a run's processes come from: this one alone, `torchrun`, or one for each device, started here."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import torch

from darknet_py._utils.selection import find_device, listed_devices, select_device
from darknet_py.errors import DarknetError
from darknet_py.notices import notice
from darknet_py.training.distributed import World

Work = Callable[[World], object]
DeviceNames = str | torch.device | Sequence[str | torch.device] | None
LOST = "Another device's process failed, as it says above. Resume from the last checkpoint."
GRACE_SECONDS = 60  # in which rank 0 may end by itself after that


def launch(device: DeviceNames, work: Work) -> AbstractContextManager[World]:
    """Return a context that yields this process's `World`.

    For several devices, this process is rank 0, and a new process runs `work` on each of the others.
    """
    if isinstance(device, str | torch.device):
        device = str(device).split(",")
    names = [str(name) for name in device or ()]
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:
        return _torchrun_world(names).joined()
    if len(names) > 1:
        return _with_other_ranks([find_device(name) for name in names], work)
    return World(select_device(names[0] if names else None)).joined()


def _torchrun_world(names: Sequence[str]) -> World:
    local_rank = int(os.environ["LOCAL_RANK"])
    local_world_size = int(os.environ["LOCAL_WORLD_SIZE"])
    device = find_device(names[local_rank % len(names)]) if names else listed_devices()[0]
    if device.type == "cuda" and len(names) < local_world_size:
        device = find_device(f"cuda:{local_rank}")
    return World(select_device(device), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), local_world_size)


@contextmanager
def _with_other_ranks(devices: Sequence[torch.device], work: Work) -> Iterator[World]:
    mixes_kinds = len({device.type for device in devices}) > 1
    repeats_a_gpu = devices[0].type != "cpu" and len(set(devices)) < len(devices)
    if mixes_kinds or repeats_a_gpu:
        raise DarknetError(f"Name each GPU once, and do not mix kinds of device: {', '.join(map(str, devices))}.")
    select_device(devices[0])  # each process probes only its own

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        store_path = str(Path(folder, "store"))
        count = len(devices)
        main, *others = (World(device, rank, count, count, store_path) for rank, device in enumerate(devices))
        processes = [stack.enter_context(_start_process(world, work)) for world in others]
        for world, process in zip(others, processes):
            is_ready = process.stdout and process.stdout.readline()
            if not is_ready:  # rank 0 would wait for it in vain
                raise DarknetError(f"The process for {world.device} could not start. Its own message is above.")
        if main.backend == "nccl":
            stack.enter_context(exiting_after_failure(processes, GRACE_SECONDS))
        try:
            with main.joined():
                yield main
        except RuntimeError:
            time.sleep(1)  # for a process that is on its way out
            if all(process.poll() is None for process in processes):
                raise
            raise DarknetError(LOST) from None


@contextmanager
def exiting_after_failure(processes: Sequence[subprocess.Popen], grace_seconds: float) -> Iterator[None]:
    """End this process if it is still in the block that long after another has failed. NCCL would wait for hours."""
    left_block = threading.Event()

    def watch() -> None:
        while not left_block.wait(1):
            one_failed = any(process.poll() for process in processes)
            if one_failed and not left_block.wait(grace_seconds):
                notice(LOST, "process-lost")
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        left_block.set()


def _start_process(world: World, work: Work) -> subprocess.Popen:
    """Start a fresh interpreter that imports as this one does. Multiprocessing's would rerun the user's script."""
    script = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import run_other_rank; run_other_rank()"
    command = [sys.executable, "-c", script, *sys.path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    assert process.stdin
    pickle.dump((world, work), process.stdin)
    process.stdin.flush()
    return process


def run_other_rank() -> None:
    """The whole life of a process that `launch` started. It ends when rank 0 closes its input, or dies."""
    world, work = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_when_input_closes, daemon=True).start()
    try:
        select_device(world.device)
        with suppress(OSError):  # rank 0 has left already
            os.write(1, b"ready\n")
        os.dup2(2, 1)  # nobody reads that pipe any more
        with world.joined():
            work(world)
    except KeyboardInterrupt:
        pass
    except DarknetError as error:
        sys.exit(f"Error on {world.device}: {error}")
    except RuntimeError:
        time.sleep(3)  # if it came from rank 0's leaving, the thread above ends this process first, and quietly
        raise


def _exit_when_input_closes() -> None:
    os.read(0, 1)
    os._exit(0)
