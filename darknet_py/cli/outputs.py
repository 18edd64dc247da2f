"""Which writer each output flag stands for, and the check that none of them harms an input or another."""

import glob
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from darknet_py.cli.running import Run, camera_or_name
from darknet_py.errors import DarknetError, Report
from darknet_py.images.io import SUFFIXES
from darknet_py.inference import writers
from darknet_py.inference.sources import Source, is_one_image, is_video
from darknet_py.inference.writers.base import Draw, Feed
from darknet_py.inference.writers.earlier import writable
from darknet_py.inference.writers.inputs import inputs_apart_from

TABLES = {".json": writers.to_json, ".csv": writers.to_csv}


class Output(NamedTuple):
    writer: Callable[[str], AbstractContextManager[Feed]]
    path: str


def table_outputs(out: str | None, json_file: str | None, csv_file: str | None) -> list[Output]:
    """Those of `-out`, if it names a table, `-json_file_output` and `--csv`."""
    outputs = []
    if out and is_table(out):
        outputs.append(Output(TABLES[Path(out).suffix.lower()], out))
    if json_file:
        outputs.append(Output(writers.to_json, json_file))
    if csv_file:
        outputs.append(Output(writers.to_csv, csv_file))
    return outputs


def is_table(out: str) -> bool:
    return Path(out).suffix.lower() in TABLES


def picture_outputs(sources: Sequence[str], out: str, draw: Draw, on_error: Report) -> list[Output]:
    """Where the drawn images go: one picture for one image, one video for one video, and otherwise a folder."""
    is_picture = Path(out).suffix.lower() in SUFFIXES
    picture = Output(partial(writers.to_picture, draw=draw), out if is_picture else f"{out.rstrip('/')}.jpg")
    folder_path = str(Path(out).with_suffix("")) if is_picture else out
    folder = Output(partial(writers.to_pictures, draw=draw, on_error=on_error), folder_path)
    if not sources:
        return [picture, folder]
    if len(sources) == 1 and is_video(camera_or_name(sources[0])) and is_video(out) and not is_picture:
        return [Output(partial(writers.to_video, draw=draw), out)]
    if len(sources) == 1 and is_one_image(sources[0]) and not out.endswith("/"):
        return [picture]
    return [folder]


def frames_under(prefix: str) -> list[Path]:
    """The files that `-prefix` would write again. An error if one of them is no earlier output."""
    names = glob.glob(f"{glob.escape(prefix)}_{'[0-9]' * 8}.jpg")  # noqa: PTH207
    return [writable(name) for name in names]


def open_outputs(
    run: Run, outputs: Sequence[Output], sources: Sequence[str], more_paths: Sequence[Path] = ()
) -> tuple[list[Feed], list[Source]]:
    """Return a feed for each output, and the sources to read. Nothing is written yet, so an error loses nothing."""
    seen = set()
    for output in outputs:
        place = os.path.realpath(output.path)
        if place in seen and Path(output.path).suffix:  # pictures and crops may share a folder
            raise DarknetError(f"{output.path}: two outputs have this name. Give each its own.")
        seen.add(place)
    paths = [*(Path(output.path) for output in outputs), *more_paths]
    inputs: list[Source] = []
    for source in map(camera_or_name, sources):
        inputs.append(inputs_apart_from(source, paths) if isinstance(source, str) else source)
    return [run.add_output(output.writer(output.path)) for output in outputs], inputs
