"""Inference, through the Python API and through the command line."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.inputs import Setup, table
from darknet_py import DarknetError, Detector
from darknet_py.export import export
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.net import read_net

TITLES = {
    "opencv": "OpenCV 4",
    "onnxruntime": "plain ONNX Runtime",
    "pytorch": "plain PyTorch",
    "fp32": "**darknet-py**",
    "bf16": "darknet-py, bf16",
    "int8": "darknet-py, int8",
}
CASES = {
    "array 0.25": "640×480",
    "array 0.005": "at 0.005",
    "large array": "12 MP",
    "folder": "folder at 0.005",
    "large folder": "12 MP folder",
}
PRECISIONS = ("fp32", "bf16", "int8")
FOLDER = 24  # images


def _run_contender(setup: Setup, name: str, cfg: Path, seconds: float) -> dict[str, Any]:
    """Time one contender in a process of its own, and return what `contender.measure` found."""
    net = read_net(read_cfg(cfg).sections[0])
    size = (net.width, net.height)
    folders = {"small": ((640, 480), FOLDER), "large": ((4000, 3000), 6), "exact": (size, 1)}
    job = {"name": name, "cfg": cfg, "size": size, "seconds": seconds}
    job |= {key: setup.pictures(*kind) for key, kind in folders.items()}
    environment = dict(os.environ)
    if name == "opencv":
        environment["PYTHONPATH"] = str(setup.opencv4)
    command = [sys.executable, str(Path(__file__).with_name("contender.py"))]
    done = subprocess.run(command, input=json.dumps(job, default=str), env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return dict(json.loads(done.stdout))


def _disagreement(best: dict[str, float], reference: dict[str, float]) -> float:
    """The largest difference between two contenders in a class's best score."""
    return max((abs(best.get(label, 0) - score) for label, score in reference.items() if score > 0.01), default=0)


def _has_bfloat16(cfg: Path) -> bool:
    try:
        Detector(cfg, cfg.with_suffix(".weights"), precision="bf16")
    except DarknetError:
        return False
    return True


def report(setup: Setup) -> None:
    """Print a table for each network, and one of the mean speeds. What this machine cannot run is left out."""
    names = list(TITLES)
    if not setup.opencv4:
        names.remove("opencv")
    if not _has_bfloat16(setup.models[0]):
        names.remove("bf16")
    precisions = [name for name in names if name in PRECISIONS]
    ratios: dict[tuple[str, str], list[float]] = {}
    for cfg in setup.models:
        export(cfg, cfg.with_suffix(".weights"), cfg.with_suffix(".onnx"))
        for precision in precisions:  # fills the cache
            flags = ["--precision", precision, "--fit", "stretch", "--calibration", setup.pictures((640, 480), FOLDER)]
            _timed(_detect(cfg, setup.pictures((640, 480), 1), *flags), setup.folder)
        rounds = [
            {name: _run_contender(setup, name, cfg, setup.seconds) for name in names} for _ in range(setup.rounds)
        ]

        def median(name: str, case: str, rounds: list = rounds) -> float:
            return statistics.median(results[name][case] for results in rounds)

        rows = []
        for name in names:
            speeds = {case: median(names[0], case) / median(name, case) for case in CASES}
            cells = [f"{median(name, case):.1f} ({speed:.2f}×)" for case, speed in speeds.items()]
            gap = _disagreement(rounds[0][name]["best"], rounds[0]["pytorch"]["best"])
            rows.append([TITLES[name], *cells, f"{median(name, 'memory'):.0f}", f"{gap:.0e}"])
            for case, speed in speeds.items():
                ratios.setdefault((name, case), []).append(speed)
        table(f"{cfg.stem}: milliseconds an image", ["", *CASES.values(), "peak MB", "score error"], rows)
        forward = median("fp32", "forward")
        extra = median("fp32", "folder") / forward - 1
        print(f"\nForward pass alone: {forward:.1f} ms; a folder costs {extra:+.0%}.")
    rows = [
        [TITLES[name], *(f"{statistics.geometric_mean(ratios[name, case]):.2f}×" for case in CASES)] for name in names
    ]
    table(f"Geometric mean of speed, against {TITLES[names[0]]}", ["", *CASES.values()], rows)


def _detect(cfg: Path, source: Path, *flags: object) -> list[object]:
    weights = cfg.with_suffix(".weights")
    return [sys.executable, "-m", "darknet_py", "detect", cfg, weights, source, "-thresh", 0.25, *flags]


def _timed(command: Sequence[object], folder: Path, paths: Sequence[Path] = ()) -> float:
    """The seconds that a command takes in `folder`, with `paths` on its standard input."""
    listed = "".join(f"{path}\n" for path in paths)
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), input=listed, cwd=folder, capture_output=True, text=True, check=True)
    return time.perf_counter() - start


def report_commands(setup: Setup) -> None:
    """Whole processes, pictures included. Darknet takes its images on standard input."""
    sources = {
        "one image": ((640, 480), 1),
        "one of 12 MP": ((4000, 3000), 1),
        f"{FOLDER} images": ((640, 480), FOLDER),
    }
    folders = [setup.pictures(*kind) for kind in sources.values()]
    rows: list[list[object]] = []
    for cfg in setup.models:
        fresh = setup.folder / f"first-{cfg.name}"  # a new name, so that nothing is cached
        fresh.write_bytes(cfg.read_bytes())
        fresh.with_suffix(".weights").symlink_to(cfg.with_suffix(".weights"))
        first = _timed(_detect(fresh, folders[0]), setup.folder)
        times: dict[str, list[list[float]]] = {}
        for _ in range(setup.rounds):
            times.setdefault("darknet-py", []).append([_timed(_detect(fresh, f), setup.folder) for f in folders])
            for binary in setup.darknet:
                files = cfg.with_suffix(".data"), cfg, cfg.with_suffix(".weights")
                test = [binary, "detector", "test", *files, "-thresh", 0.25]
                seconds = [_timed(test, binary.parent, sorted(folder.iterdir())) for folder in folders]
                times.setdefault(f"Darknet in {binary.parent.name}", []).append(seconds)
        for name, runs in times.items():
            medians = [f"{statistics.median(column):.2f}" for column in zip(*runs)]
            rows.append([cfg.stem, name, *medians, f"{first:.1f}" if name == "darknet-py" else ""])
    table("Commands: seconds", ["network", "", *sources, "very first run"], rows)
