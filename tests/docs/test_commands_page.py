"""docs/commands.md says what the command line does."""

import re
from pathlib import Path

import pytest

from darknet_py.cli.darknet_flags import IGNORED, UNSUPPORTED
from darknet_py.cli.options import Group
from darknet_py.cli.root import root
from support.helpers import run

PAGE = (Path(__file__).parents[2] / "docs/commands.md").read_text("utf-8")
# What `detector`, `classifier`, `yolo` and `detect` read, in either Darknet.
DARKNETS_FLAGS = """
-avg -avgframes -benchmark -benchmark_layers -c -chart -clear -cuda_debug_sync -dont_show -dontdraw_bbox
-dontuse_opencv -ext_output -fps -fullscreen -gpus -h -height -hier -http_post_host -i -iou_thresh -json_file_output
-json_port -letter_box -mAP_epochs -map -mjpeg_port -nogpu -num_of_clusters -out -out_filename -points -prefix -s
-save_labels -show -show_imgs -t -thresh -time_limit_sec -topk -w -width
"""


def table(heading):
    """The rows of a section's first table, with the code words of each cell."""
    text = re.search(rf"## {heading}\n.*?\|---\|\n(.*?)(\n\n|\Z)", PAGE, re.S)[1]
    return [[re.findall("`(.*?)`", cell) for cell in line.split("|")[1:]] for line in text.splitlines()]


def first_column(heading):
    return {word for row in table(heading) for word in row[0]}


def command_named(name):
    command = root
    for word in name.split():
        command = command.get_command(None, word) if isinstance(command, Group) else None
    return command


WORKING = {name: set(row[1]) for row in table("Commands that work") for name in row[0]}


@pytest.mark.parametrize("name", WORKING)
def test_a_command_takes_exactly_the_listed_flags(name):
    flags = {flag for param in command_named(name).params for flag in param.opts if re.match(r"-\w", flag)}
    assert flags == WORKING[name]


def test_every_command_of_darknets_groups_is_listed_and_no_missing_one_exists():
    for group in ("detector", "classifier", "yolo"):
        assert {f"{group} {name}" for name in command_named(group).homes} <= WORKING.keys()
    assert not any(map(command_named, first_column("Commands that are not here")))


def test_every_flag_of_darknet_has_its_place():
    assert first_column("Flags that give a notice") == IGNORED.keys()
    assert first_column("Flags that are refused") == UNSUPPORTED.keys()
    assert set(DARKNETS_FLAGS.split()) <= set().union(*WORKING.values(), IGNORED, UNSUPPORTED)


def test_each_ignored_flag_gives_a_notice_and_takes_its_value_along():
    words = [word for flag, values in IGNORED.items() for word in (flag, *["1"] * values)]
    result = run("partial", *words, "--help")
    assert result.err.count("does nothing in this command") == len(IGNORED)
    assert "Missing argument 'CFG'" in run("partial", *words, status=2).err
