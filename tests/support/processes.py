"""Training commands as real processes."""

import contextlib
import os
import subprocess
import sys

ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
}
TRAIN = ["-m", "darknet_py", "detector", "train"]


@contextlib.contextmanager
def started(*arguments, **options):
    command = [sys.executable, *TRAIN, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(*arguments):
    with started(*arguments) as process:
        errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0, errors
    return errors


def wait_for_an_iteration(process):
    assert any(" avg" in line for line in process.stdout), process.stderr.read()
