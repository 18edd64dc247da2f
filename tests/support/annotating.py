"""Tiny datasets, as labelling tools save them."""

import json
from pathlib import Path

from PIL import Image

from darknet_py.formats.data import read_list
from support.helpers import write

CAT = "0 0.200000 0.400000 0.200000 0.400000\n"  # the default box, in the default picture


def picture(path, size=(100, 50), turn=1):
    """Black, but for the default box."""
    image, exif = Image.new("L", size), Image.Exif()
    image.paste(255, (10, 10, 30, 30))
    exif[274] = turn
    image.save(write(path, ""), exif=exif)
    with open(path, "ab") as file:  # noqa: PTH123
        file.write(str(path).encode())  # so that no two are the same file


def element(name="cat", box=(11, 11, 31, 31), extra=""):
    edges = "".join(f"<{edge}>{value}</{edge}>" for edge, value in zip(("xmin", "ymin", "xmax", "ymax"), box))
    return f"<object>{extra}<name>{name}</name><bndbox>{edges}</bndbox></object>"


def xml(objects=None, size=(100, 50), head=""):
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{head}{sides}{element() if objects is None else objects}</annotation>"


def annotate(stem, text=None, **options):
    picture(f"{stem}.jpg", **options)
    write(f"{stem}.xml", text or xml())


def coco(names=("a.jpg",), **changes):
    document = {
        "categories": [{"id": 7, "name": "dog"}, {"id": 3, "name": "cat"}],
        "images": [{"id": i, "file_name": name, "width": 100, "height": 50} for i, name in enumerate(names)],
        "annotations": [{"image_id": i, "category_id": 3, "bbox": [10, 10, 20, 20]} for i in range(len(names))],
    }
    return json.dumps(document | changes)


def texts(folder):
    return {path.stem: path.read_text() for path in Path(folder).glob("*.txt")}


def stems(path):
    return [image.stem for _, image in read_list(path)]


def originals(path):
    """The source's files that a project's list stands for."""
    return sorted(image.resolve().relative_to(Path.cwd().resolve()).as_posix() for _, image in read_list(path))


def label(stem, text=CAT):
    picture(f"{stem}.jpg")
    write(f"{stem}.txt", text)
