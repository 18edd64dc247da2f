"""Runs tests/test_main_job.py on a wheel, with the oldest and the newest libraries that setup.cfg allows.

Each set is installed by uv into a folder of its own, .venv-oldest or .venv-newest, and takes several gigabytes.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

ROOT = Path(__file__).resolve().parents[1]
RESOLUTIONS = {"oldest": "lowest-direct", "newest": "highest"}
TEST_TOOLS = ("pytest>=8.3", "hypothesis>=6.100", "onnxruntime>=1.20")


def uv(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "uv", *map(str, arguments)], check=True)


def passes(name: str, python: str, wheel: Path) -> bool:
    environment = ROOT / f".venv-{name}"
    uv("venv", "--clear", "--python", python, environment)
    # Read from the project, its requirements count as direct ones, which a wheel's would not.
    requirements = ["--requirements", ROOT / "setup.cfg", *TEST_TOOLS]
    uv("pip", "install", "--python", environment, "--resolution", RESOLUTIONS[name], *requirements)
    uv("pip", "install", "--python", environment, "--no-deps", wheel)
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    command: list[str | Path] = [
        programs / "pytest",
        "-p",
        "no:cacheprovider",
        "-m",
        "",
        ROOT / "tests/test_main_job.py",
    ]
    return subprocess.run(command, cwd=wheel.parent).returncode == 0  # outside the checkout, so the wheel is imported


@click.command()
@click.option("--oldest", default="3.10", show_default=True, help="The Python for the oldest set: a version or a path.")
@click.option("--newest", default=">=3.13", show_default=True, help="The Python for the newest set.")
def main(**pythons: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        uv("build", "--out-dir", folder, ROOT)
        (wheel,) = Path(folder).glob("*.whl")
        failed = [name for name in RESOLUTIONS if not passes(name, pythons[name], wheel)]
    if failed:
        sys.exit(f"The main job fails on the {' and the '.join(failed)} versions.")


if __name__ == "__main__":
    main()
