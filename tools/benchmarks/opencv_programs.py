"""Programs written for OpenCV 4's Darknet importer: under OpenCV 4, and after `dnn.install()`."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.inputs import Setup, table
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.net import read_net

PROGRAM = Path(__file__).with_name("opencv_program.py")


def report(setup: Setup) -> None:
    """Print each network's time from a 640×480 frame to boxes, in each of the usual styles of program."""
    if not setup.opencv4:
        sys.exit("This part needs --opencv4.")
    photo = next(setup.pictures((640, 480), 1).iterdir())
    rows = []
    for cfg in setup.models:
        net = read_net(read_cfg(cfg).sections[0])
        arguments = [cfg, photo, net.width, net.height, setup.seconds]
        _run(arguments, None)  # fills the cache
        rounds = [(_run(arguments, setup.opencv4), _run(arguments, None)) for _ in range(setup.rounds)]
        theirs, ours = zip(*rounds)
        for style in ours[0]:
            row = [cfg.stem, style]
            for clock in ("wall", "cpu"):
                before = statistics.median(result[style][clock] for result in theirs)
                after = statistics.median(result[style][clock] for result in ours)
                row += [f"{before:.1f}", f"{after:.1f} ({before / after:.2f}×)"]
            rows.append([*row, f"{theirs[0][style]['boxes']}, {ours[0][style]['boxes']}"])
    header = ["network", "program", "OpenCV 4", "darknet-py", "CPU, OpenCV 4", "CPU, darknet-py", "boxes of each"]
    table("OpenCV programs: milliseconds a frame", header, rows)


def _run(arguments: list[object], opencv4: Path | None) -> dict[str, dict[str, float]]:
    environment = dict(os.environ)
    if opencv4:
        environment["PYTHONPATH"] = str(opencv4)
    command = [sys.executable, PROGRAM, "opencv" if opencv4 else "darknet-py", *arguments]
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return dict(json.loads(done.stdout))
