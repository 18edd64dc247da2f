"""Where a user goes to correct a label: in a project that is the dataset's own annotation, and not our copy."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_py.datasets.importing import archives, store
from darknet_py.datasets.importing.index import digest, key_of, read_index
from darknet_py.datasets.importing.opening import located, open_source
from darknet_py.errors import DarknetError, Place
from darknet_py.evaluation.matching import nearest
from darknet_py.formats.data import Data
from darknet_py.formats.labels import Labels, find_labels, label_candidates, read_labels
from darknet_py.formats.project import project_of
from darknet_py.notices import redirect_notices

SAME_BOX_IOU = 0.99


def label_files(data: Data, images: Sequence[str]) -> list[Path]:
    """The file that holds each image's labels, or that would if it had any.

    One inside a zip is given as the zip's path, followed by the path inside it.
    """
    sources = _sources(data)
    files = []
    for image in images:
        ours = find_labels(image) or label_candidates(image)[0]
        files.append(sources.get(ours, ours))
    return files


def _sources(data: Data) -> dict[Path, Path]:
    """The annotation that each of a project's label files was made from, unless the user has edited that copy."""
    found = project_of(data.path)
    if not found:
        return {}
    project, record = found
    if not located(record.source, project):  # the dataset is gone, so the copies are all that there is
        return {}
    with redirect_notices(lambda _: None):  # they were told when the project was brought up to date
        dataset, reading, archive = open_source(project, record)
    index = read_index(project) or {}

    sources = {}
    for image, item in reading.items.items():
        entry = index.get(key_of(image, dataset.source.root))
        if entry is None:
            continue
        copy = project / store.LABELS / f"{entry.stem}.txt"
        if digest(store.text_of(copy) or "") != entry.labels:
            continue
        # An image that is its own origin has no annotation. It is the place to start from in a labelling tool.
        sources[copy] = archive / item.origin.relative_to(project / archives.UNPACKED) if archive else item.origin
    return sources


class LineFinder:
    """Finds the line of a box in a Darknet label file. Each file is read once."""

    def __init__(self) -> None:
        self._labels: dict[Path, Labels | None] = {}

    def place(self, file: Path, truth: np.ndarray | None) -> Place:
        """The place of a (5,) row. It has no line if there is no row, or the file is of another format."""
        labels = None if truth is None else self._read(file)
        if truth is None or labels is None or not len(labels.rows):
            return Place(file)
        (row,), (overlap,) = nearest(truth[None], labels.rows)
        if overlap <= SAME_BOX_IOU:  # a project may number the classes otherwise than its source
            (row,), (overlap,) = nearest(truth[None], labels.rows, None)
        return labels.places[row] if overlap > SAME_BOX_IOU else Place(file)

    def _read(self, file: Path) -> Labels | None:
        if file not in self._labels:
            try:
                self._labels[file] = read_labels(file) if file.suffix.lower() == ".txt" else None
            except DarknetError:  # it is inside a zip, or only its dataset's reader understands it
                self._labels[file] = None
        return self._labels[file]
