"""Putting the page together, and writing it without harm to anything else."""

import base64
import hashlib
import json
import os
import tempfile
from importlib import resources
from pathlib import Path
from string import Template

from darknet_py._utils.files import PathLike, explained, write_text
from darknet_py.errors import DarknetError
from darknet_py.evaluation.report.contents import contents
from darknet_py.evaluation.scores import Evaluation
from darknet_py.formats.data import Data
from darknet_py.formats.paths import output_path
from darknet_py.inference.detector import Detector

PAGE = "index.html"
MARK = b'<meta name="generator" content="darknet-py report">'
MARK_WITHIN = 512  # bytes from the start


def page_path(folder: PathLike) -> Path:
    """Where a folder's report goes. It makes the folder, and refuses now what would fail after all the scoring."""
    page = output_path(folder) / PAGE
    _refuse_foreign(page)
    with explained(page.parent, "write a report there"):
        page.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=page.parent).close()
    return page


def write_report(evaluation: Evaluation, page: Path, detector: Detector, data: Data) -> None:
    """Write an evaluation that has an analysis."""
    # Users' text reaches the page only as JSON, which the script puts into text nodes. With no "<" it cannot end the
    # element that holds it.
    as_json = json.dumps(contents(evaluation, page, detector, data), separators=(",", ":"), allow_nan=False)
    script = _asset("page.js")
    html = Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        data=as_json.replace("<", "\\u003c"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    _refuse_foreign(page)
    write_text(page, html)


def _refuse_foreign(page: Path) -> None:
    if not os.path.lexists(page):
        return
    if page.is_file():
        with explained(page, "read it"), page.open("rb") as file:
            if MARK in file.read(MARK_WITHIN):
                return
    raise DarknetError(f"{page}: it exists, and is not an earlier report. Choose another folder for --report.")


def _asset(name: str) -> str:
    return resources.files("darknet_py.evaluation.report").joinpath(name).read_text("utf-8")
