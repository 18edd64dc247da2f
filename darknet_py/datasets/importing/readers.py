"""A whole dataset, in each of the formats that can be imported."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from darknet_py._utils.files import legible
from darknet_py.datasets.importing.annotations import Annotated, Box, one_line, placed
from darknet_py.datasets.importing.folder import Folder
from darknet_py.datasets.importing.voc_xml import read_voc
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.coco import Coco, Id, read_coco
from darknet_py.formats.labels import find_labels, read_labels
from darknet_py.notices import Remarks


@dataclass
class Reading:
    """What has been read so far."""

    images: Folder
    remarks: Remarks = field(default_factory=Remarks)
    items: dict[Path, Annotated] = field(default_factory=dict)
    categories: dict[str, object] = field(default_factory=dict)  # COCO's names, with their ids
    missing: list[str] = field(default_factory=list)  # images that annotations name in vain

    def add(self, origin: Path, names: Iterable[str], size: Sequence[object], boxes: list[Box]) -> None:
        """Add boxes in pixels, for the first of `names` that is an image."""
        names = list(filter(None, names))
        if not (image := next(filter(None, (self.images.image(name, origin) for name in names)), None)):
            self.missing.append(f"{origin} ({''.join(names[-1:])})")
            self.remarks.add("annotations whose image is missing are left out", self.missing[-1])
        elif image in self.items:
            raise DarknetError(
                f"{origin}: it describes {image}, as {self.items[image].origin} has already. "
                "Remove one of the two, or name a single file or folder as the source."
            )
        elif item := placed(Annotated(image, origin, boxes), size, self.remarks):
            self.items[image] = item


def _coco(files: list[Path], reading: Reading) -> None:
    files = [path for path in files if path.suffix.lower() == ".json"]
    # COCO's own download also has captions and keypoints, for the same images.
    for path in [path for path in files if path.name.startswith("instances")] or files:
        if (coco := read_coco(path)) and coco.boxes is not None:
            _add_coco(coco, reading)


def _add_coco(coco: Coco, reading: Reading) -> None:
    """Files may disagree on ids, so boxes go by name. Crowds count as difficult."""
    names = {
        key: one_line(legible(name, Place(f"{coco.path}, category {key}"))) or str(key)
        for key, name in coco.categories.items()
    }
    for key, name in names.items():
        reading.categories.setdefault(name, key)
    boxes: dict[Id, list[Box]] = {key: [] for key in coco.images}
    for number, box in enumerate(coco.boxes or ()):
        for kind, key, known in (("image_id", box.image, boxes), ("category_id", box.category, names)):
            if key not in known:
                where = f"{coco.path}, annotations[{number}]"
                raise DarknetError(f"{where}: its {kind} {key!r} is not defined in this file. Correct it.")
        left, top, width, height = box.bbox
        boxes[box.image].append(
            Box(names[box.category], (left, top, left + width, top + height), box.crowd or box.ignore)
        )
    for key, image in coco.images.items():
        reading.add(coco.path, [image.file_name], image.size, boxes[key])


def _voc(files: list[Path], reading: Reading) -> None:
    for path in files:
        if path.suffix.lower() == ".xml" and (voc := read_voc(path)):
            # Renaming files leaves <filename> stale, so the XML's own name comes first.
            same = Path(voc.filename).stem == path.stem
            reading.add(path, [voc.filename] if same else [path.stem, voc.filename], voc.size, voc.boxes)


def _darknet(files: list[Path], reading: Reading) -> None:
    found = {image: find_labels(image) for image in reading.images.images}
    if not any(found.values()):
        return
    for image, path in found.items():
        reading.items[image] = item = Annotated(image, path or image, [])
        if not path:
            reading.remarks.add("images with no label file count as background", image)
            continue
        rows, _, mended = read_labels(path)
        item.boxes = [Box(int(label), (x, y, width, height)) for label, x, y, width, height in rows.tolist()]
        for remark, place in mended:
            reading.remarks.add(remark, place)


# In the order in which they are tried: the first two know names and difficult objects, which labels do not.
READERS: dict[str, Callable[[list[Path], Reading], None]] = {"coco": _coco, "voc": _voc, "darknet": _darknet}


def read_dataset(source: Path, files: list[Path], images: Folder, format: str | None) -> tuple[str, Reading]:
    """The format of the annotations among `files`, and what they hold."""
    if format and format not in READERS:
        raise DarknetError(f"The format is {', '.join(READERS)}, not '{format}'.")
    missing: list[str] = []
    for name in [format] if format else READERS:
        READERS[name](files, reading := Reading(images))
        if reading.items:
            if name != "darknet":
                for image in images.images:
                    if image not in reading.items:
                        reading.remarks.add("images with no usable annotation are left out", image)
            return name, reading
        reading.remarks.tell()
        missing += reading.missing
    if missing:
        raise DarknetError(f"{missing[0]}: no annotated image is in {images.root}. Name their folder with --images.")
    raise DarknetError(
        f"{source}: there are no images with COCO json, VOC XML or Darknet labels here. Is it the right one?"
    )
