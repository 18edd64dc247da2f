"""Keeping a run's inputs and outputs apart, before anything is written."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from darknet_py.errors import DarknetError
from darknet_py.formats.paths import locate
from darknet_py.inference.sources import Files, files_of, is_stream
from darknet_py.inference.writers.earlier import DARKNETS_PICTURE, is_earlier_output, replaces_input
from darknet_py.notices import notice


def inputs_apart_from(source: str, outputs: Iterable[Path]) -> Files | str:
    """List a source's files now, so that this run's outputs are never among them.

    A folder or a glob is taken without the earlier outputs that this run writes again, so `detect .` works twice.

    Args:
        source: As the user typed it.
        outputs: The files and folders that will be written.

    Returns:
        The files, or `source` itself if it is no file or cannot be read. That is reported when its turn comes.

    Raises:
        DarknetError: If an input is an output, or lies in an output folder.
    """
    if is_stream(source):
        return source
    try:
        files = files_of(source)
    except DarknetError:
        return source
    real = cache(os.path.realpath)
    targets = {real(output): output for output in outputs if os.path.exists(output)}  # noqa: PTH110
    named = locate(source)
    if named and real(named) in targets:
        raise replaces_input(targets[real(named)], source)

    was_searched = not named or named.is_dir()
    kept: list[Path | str] = []
    left_out = []
    for path in files:
        if isinstance(path, str):  # an address
            kept.append(path)
            continue
        clash = _output_at_risk(path, targets, real)
        is_result = (clash or path.name == DARKNETS_PICTURE) and is_earlier_output(path)
        if was_searched and is_result:
            left_out.append((clash or path, path))
        elif clash:
            raise replaces_input(clash, path)
        else:
            kept.append(path)
    if not kept:
        raise replaces_input(*left_out[0])
    if left_out:
        notice(
            f"Earlier outputs are not read ({len(left_out):,} in all), such as {left_out[0][1]}.", "outputs-left-out"
        )
    return Files(kept)


def _output_at_risk(path: Path, targets: dict[str, Path], real: Callable[[Path], str]) -> Path | None:
    """The output that could be written over an input, if there is one."""
    if not targets:
        return None
    place = Path(real(path)) if path.is_symlink() else Path(real(path.parent), path.name)
    clash = targets.get(str(place)) or targets.get(str(place.parent))
    crops_folder = targets.get(str(place.parent.parent))  # it has a folder for each class
    if not clash and crops_folder and is_earlier_output(path):
        return crops_folder
    return clash
