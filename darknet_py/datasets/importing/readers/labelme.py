"""LabelMe's annotations, as AnyLabeling writes them too: one json file for each image."""

import math
from collections import defaultdict
from pathlib import Path

from darknet_py._utils import limits
from darknet_py.datasets.importing.annotations import Box, as_points, box_around, class_name
from darknet_py.datasets.importing.pairing import Wanted
from darknet_py.datasets.importing.reading import Dataset, Description, Reading
from darknet_py.errors import DarknetError
from darknet_py.formats.coco import read_json
from darknet_py.notices import Remarks

WITHOUT_AREA = ("point", "points", "line", "linestrip")
NOT_CLASSES = ("__ignore__", "_background_")


def read(dataset: Dataset) -> Reading:
    reading = Reading()
    descriptions = []
    for path in dataset.source.annotation_files(".json"):
        with reading.keeping_errors():
            if description := _description(path, reading.remarks):
                descriptions.append(description)
    reading.add_all(descriptions, dataset.finder)
    return reading


def _description(path: Path, remarks: Remarks) -> Description | None:
    """None for json of another kind. Shapes of one class and one group are parts of one object."""
    document = read_json(path, limits.LIST_BYTES, ["shapes"])
    if not isinstance(document.get("shapes"), list) or "imagePath" not in document:
        return None
    objects: dict[tuple[str, str, bool], list[tuple[float, float]]] = defaultdict(list)
    for number, shape in enumerate(document["shapes"]):
        where = f"{path}, shapes[{number}]"
        if not isinstance(shape, dict):
            raise DarknetError(f"{where}: it needs a label and points. Add them.")
        name = class_name(shape.get("label"), where)
        kind = shape.get("shape_type")
        if kind in WITHOUT_AREA or name in NOT_CLASSES:
            remarks.add("points, lines and ignored regions are no boxes, and are passed over", "not-a-box", path)
            continue
        points = as_points(shape.get("points"), where)
        if kind == "circle":
            x, y = points[0]
            radius = math.dist(points[0], points[-1])
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        if kind != "rectangle":
            remarks.add("polygons and other shapes are read as the box around them", "polygon", path)
        group = shape.get("group_id")
        identity = f"shape {number}" if group is None else f"group {group}"
        objects[name, identity, shape.get("difficult") is True] += points
    boxes = [Box(name, box_around(points), difficult) for (name, _, difficult), points in objects.items()]
    wanted = Wanted(path, str(document["imagePath"] or path.stem), sidecar=True)
    return Description(wanted, (document.get("imageWidth"), document.get("imageHeight")), boxes)
