"""Changes to a dataset that look like accidents. A project follows them only when `new` is run again."""

from collections import Counter
from pathlib import Path

from darknet_py.datasets.importing.index import Index, digest, key_of, read_index
from darknet_py.datasets.importing.opening import Opened
from darknet_py.errors import DarknetError

FEW = 2  # so many label files may be deleted, however small the split is


def refuse_losses(project: Path, opened: Opened) -> None:
    """Refuse a dataset of which a part seems to be unplugged, or not yet copied."""
    index = read_index(project) or {}
    loss = _broken_link(index, opened) or _lost_labels(index, opened)
    if loss:
        source = opened.archive or opened.dataset.source.path
        raise DarknetError(f"{loss} If that is meant, run `darknet-py new {source} --out {project}` again.")


def _broken_link(index: Index, opened: Opened) -> str:
    root = opened.dataset.source.root
    folders = {key.rpartition("/")[0] for key, entry in index.items() if entry.listed}
    for folder in sorted(folders):
        for path in (root / folder, *(root / folder).parents):
            if path.is_symlink() and not path.exists():
                return f"{path}: this link to some of the images leads nowhere. Is a drive unplugged?"
    return ""


def _lost_labels(index: Index, opened: Opened) -> str:
    """Images whose label files are gone would be taught as background."""
    root = opened.dataset.source.root
    no_boxes = digest("")
    boxed = {key: entry.split for key, entry in index.items() if entry.listed and entry.labels != no_boxes}
    unlabelled = [key_of(image, root) for image, item in opened.reading.items.items() if item.origin == image]
    for split, total in Counter(boxed.values()).items():
        lost = [key for key in unlabelled if boxed.get(key) == split]
        if len(lost) > max(FEW, total / 2):
            return f"{root / lost[0]}: the label files of {len(lost):,} of the {total:,} {split} images are gone."
    return ""
