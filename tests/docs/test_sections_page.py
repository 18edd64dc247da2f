import runpy
from pathlib import Path

import pytest

from darknet_py import DarknetError, Network
from support.helpers import write_cfg

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools/sections.py"))


def test_the_page_is_up_to_date():
    assert TOOL["PAGE"].read_text(encoding="utf-8") == TOOL["page"](), "run `python tools/sections.py`"


@pytest.mark.parametrize("name", [name for names in TOOL["ABSENT"].values() for name in names])
def test_sections_that_it_calls_refused_are_refused(name):
    with pytest.raises(DarknetError, match="is not supported"):
        Network.from_cfg(write_cfg(f"[{name}]"))
