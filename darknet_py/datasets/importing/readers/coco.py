"""COCO's annotations: one json file for many images."""

from darknet_py._utils.files import legible
from darknet_py.datasets.importing.annotations import Box, one_line
from darknet_py.datasets.importing.pairing import Wanted
from darknet_py.datasets.importing.reading import Dataset, Description, Reading
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.coco import Coco, Id, read_coco

OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


def read(dataset: Dataset) -> Reading:
    reading = Reading()
    paths = dataset.source.annotation_files(".json")
    has_instances = any(path.name.startswith("instances") for path in paths)
    descriptions = []
    for path in paths:
        if has_instances and path.name.startswith(OTHER_TASKS):
            reading.remarks.add("COCO's files for other tasks are passed over", "other-coco-task", path)
            continue
        with reading.keeping_errors():
            coco = read_coco(path)
            if coco and coco.boxes is not None:
                descriptions += _descriptions(coco, reading)
    reading.add_all(descriptions, dataset.finder)
    return reading


def _descriptions(coco: Coco, reading: Reading) -> list[Description]:
    """Files may disagree on ids, so boxes go by name. Crowds count as difficult."""
    names = {}
    for id_, name in coco.categories.items():
        names[id_] = one_line(legible(name, Place(f"{coco.path}, category {id_}"))) or str(id_)
    boxes: dict[Id, list[Box]] = {id_: [] for id_ in coco.images}
    used = set()
    for number, box in enumerate(coco.boxes or ()):
        for key, id_, known in (("image_id", box.image, boxes), ("category_id", box.category, names)):
            if id_ not in known:
                where = f"{coco.path}, annotations[{number}]"
                raise DarknetError(f"{where}: its {key} {id_!r} is not defined in this file. Correct it.")
        left, top, width, height = box.bbox
        edges = left, top, left + width, top + height
        boxes[box.image].append(Box(names[box.category], edges, box.crowd or box.ignore))
        used.add(box.category)
    for id_, name in names.items():
        if id_ in used or id_ not in coco.headings:
            reading.declare({name: id_}, coco.path)
    return [
        Description(Wanted(coco.path, image.file_name, coco.path.stem), image.size, boxes[id_])
        for id_, image in coco.images.items()
    ]
