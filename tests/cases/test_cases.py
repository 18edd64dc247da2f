"""Small inputs modelled on public bug reports. Each cmd.sh states its right value, and exits 0 only on that."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.helpers import write

CASES = sorted(Path(__file__).parent.glob("*/cmd.sh"))


@pytest.mark.skipif(not shutil.which("bash"), reason="the cases are bash scripts")
@pytest.mark.parametrize("script", CASES, ids=lambda script: script.parent.name)
def test_case(script):
    cli = write("darknet-py", f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m darknet_py "$@"\n').resolve()
    cli.chmod(0o755)
    environment = os.environ | {"CLI": str(cli), "PY": sys.executable}
    done = subprocess.run(["bash", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
