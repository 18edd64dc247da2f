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


def passes(name: str, python: str, wheel: Path, pytest_flags: tuple[str, ...]) -> bool:
    environment = ROOT / f".venv-{name}"
    uv("venv", "--clear", "--python", python, environment)
    # Read from the project, its requirements count as direct ones, which a wheel's would not.
    requirements = ["--requirements", ROOT / "setup.cfg", *TEST_TOOLS]
    uv("pip", "install", "--python", environment, "--resolution", RESOLUTIONS[name], *requirements)
    uv("pip", "install", "--python", environment, "--no-deps", wheel)
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    flags = ["-p", "no:cacheprovider", "-m", "", *pytest_flags]
    command: list[str | Path] = [programs / "pytest", *flags, ROOT / "tests/test_main_job.py"]
    # Outside the checkout, and with no PYTHONPATH, it is the wheel that is imported.
    return subprocess.run(command, cwd=wheel.parent, env=os.environ | {"PYTHONPATH": ""}).returncode == 0


@click.command()
@click.option("--oldest", default="3.10", show_default=True, help="The Python for the oldest set: a version or a path.")
@click.option("--newest", default=">=3.13", show_default=True, help="The Python for the newest set.")
@click.argument("pytest_flags", nargs=-1)
def main(pytest_flags: tuple[str, ...], **pythons: str) -> None:
    """Flags after `--` go to pytest: `-- -m "not slow"` leaves out the GPU stand-ins."""
    with tempfile.TemporaryDirectory() as folder:
        uv("build", "--quiet", "--out-dir", folder, ROOT)
        (wheel,) = Path(folder).glob("*.whl")
        failed = [name for name in RESOLUTIONS if not passes(name, pythons[name], wheel, pytest_flags)]
    if failed:
        sys.exit(f"The main job fails on the {' and the '.join(failed)} versions.")


if __name__ == "__main__":
    main()
