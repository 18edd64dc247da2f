"""From pixels to boxes, against the forward pass alone of the plain engines."""

import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.inputs import Setup, table
from darknet_py.export import export

PLAIN = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn"}
TITLES = PLAIN | {"ours": "**darknet-py**, with resize and NMS"}


def _milliseconds(setup: Setup, name: str, cfg: Path) -> float:
    (photo,) = setup.pictures((640, 480), 1).iterdir()
    command = [sys.executable, "-m", "benchmarks.forward", name, str(cfg), str(photo), str(setup.seconds)]
    return float(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


def report(setup: Setup) -> None:
    times: dict[str, list[float]] = {name: [] for name in TITLES}
    for cfg in setup.models:
        for suffix in (".raw.onnx", ".raw.param"):
            export(cfg, cfg.with_suffix(".weights"), cfg.with_suffix(suffix), raw=True)
        rounds = [{name: _milliseconds(setup, name, cfg) for name in TITLES} for _ in range(setup.rounds)]
        for name in TITLES:
            times[name].append(statistics.median(results[name] for results in rounds))

    fastest = map(min, *(times[name] for name in PLAIN))
    speeds = [plain / ours for plain, ours in zip(fastest, times["ours"])]
    rows = [[title, *(f"{time:.1f}" for time in times[name])] for name, title in TITLES.items()]
    rows.append(["Against the fastest", *(f"{speed:.2f}×" for speed in speeds)])
    table("Float32: milliseconds an image", ["", *(cfg.stem for cfg in setup.models)], rows)
    print(f"\nGeometric mean: {statistics.geometric_mean(speeds):.2f}×")
