import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from darknet_py import DarknetError
from darknet_py.evaluation import coco, coco_rules, evaluate_coco, result_files, write_results
from support import scripted
from support.helpers import model_files, run, write

INSIDE, ACROSS = (0.5, 0.5, 0.25, 0.5), (0, 1, 0.5, 0.5)


def instances(images, categories, boxes=()):
    content = {
        "images": [{"id": id_, "file_name": name} for name, id_ in images.items()],
        "categories": [{"id": id_, "name": name} for name, id_ in categories.items()],
        "annotations": [dict(zip(("image_id", "category_id", "bbox"), box)) for box in boxes],
    }
    return write("instances.json", json.dumps(content))


def test_coco_figures_are_those_of_pycocotools_on_the_result_file(shared, capsys):
    folder = shared / "data/coco-80"
    data = write("coco.data", f"valid={folder}/val2017\neval=coco")
    arguments = data, *model_files(shared, "yolo-fastest-coco")
    run("detector", "valid", *arguments)
    truths = COCO(folder / "instances_val2017.json")
    judge = COCOeval(truths, truths.loadRes("results/coco_results.json"), "bbox")
    judge.evaluate()
    judge.accumulate()
    capsys.readouterr()
    judge.summarize()
    assert judge.stats[1] > 0.2
    ours = run("detector", "map", *arguments, "--coco", "--annotations", folder / "instances_val2017.json")
    assert ours.out == capsys.readouterr().out


def test_coco_figures_from_labels():
    data = scripted.dataset([[(0, *INSIDE)]], "difficult=hard.list")
    write("hard.list", "hard.png")
    write("hard.txt", "0 0.1 0.2 0.2 0.4")
    detector = scripted.detector([[(0, 0.9, 0.1, 0.2, 0.2, 0.4), (0, 0.5, 0.5, 0.5, 0.18, 0.5)]])  # IoU 0.72
    result = evaluate_coco(detector, data)
    assert (result.map, result.map50, result.map75) == pytest.approx((0.5, 1, 0))
    assert result.stats[3:6] == pytest.approx((0.5, -1, -1))  # it is small
    assert evaluate_coco(scripted.detector([[]]), data).map == 0


def test_voc_files(monkeypatch):
    monkeypatch.setattr(result_files, "LINES_AT_ONCE", 2)
    data = scripted.dataset({"a.v1.png": None, "b.png": None})
    detector = scripted.detector([[(0, 0.5, *INSIDE), (0, 0.002, *ACROSS)], [(0, 0.25, *ACROSS)]], names=["cat", "dog"])
    cat, dog = write_results(detector, data)
    assert (cat, dog.read_text()) == (Path("results/comp4_det_test_cat.txt"), "")
    assert cat.read_text().splitlines() == [
        "a 0.500000 38.500000 13.500000 63.500000 38.500000",
        "b 0.250000 1.000000 38.500000 26.000000 50.000000",
    ]
    assert write_results(detector, data, "v1_", yolo=True)[0].read_text().splitlines()[:2] == [
        "a 0.500000 37.500000 12.500000 62.500000 37.500000",
        "a 0.002000 0.000000 37.500000 25.000000 50.000000",
    ]


def test_awkward_names_get_files_and_ids_of_their_own():
    detector = scripted.detector([[(2, 0.5, *INSIDE)], []], 3, ["../up", "Crane", "crane"])
    files = write_results(detector, scripted.dataset({"a.1.png": None, "a.2.png": None}), "x")
    assert files == [Path("results", name) for name in ("x_._up.txt", "xCrane.txt", "xcrane_2.txt")]
    assert files[2].read_text().startswith("a.1 ")
    with pytest.raises(DarknetError, match="Rename or remove one"):
        write_results(detector, scripted.dataset({"one/a.png": None, "two/a.png": None}))


def test_imagenet_file_with_a_short_map():
    write("short.map", "2\n0")
    data = scripted.dataset([None, None], "eval=imagenet map=short.map")
    (file,) = write_results(scripted.detector([[(1, 0.5, *INSIDE)], [(0, 0.5, *ACROSS)]], 3), data)
    assert (file.name, file.read_text()) == (
        "imagenet-detection.txt",
        "2 2 0.500000 0.000000 37.500000 25.000000 50.000000\n",
    )


@pytest.mark.parametrize(
    ("paths", "ids"),
    [
        (["COCO_val2014_000042.png", "my_images/0007.png"], [42, 7]),
        (["2007_01.png", "2008_01.png"], ["2007_01", "2008_01"]),
        (['"dog".png', "1.png"], ['"dog"', "1"]),
    ],
)
def test_coco_image_ids(paths, ids):
    detector = scripted.detector([[(11, 0.5, *ACROSS)]] * 2, 80)
    (file,) = write_results(detector, scripted.dataset(dict.fromkeys(paths), "eval=coco"))
    assert json.loads(file.read_text()) == [
        {"image_id": id_, "category_id": 13, "bbox": [0, 37.5, 25, 12.5], "score": 0.5} for id_ in ids
    ]


def test_no_detections_are_an_empty_array():
    (file,) = write_results(scripted.detector([[]]), scripted.dataset([None], "eval=coco"))
    assert json.loads(file.read_text()) == []


def test_annotations_give_the_ids():
    data, detector = scripted.dataset([None]), scripted.detector([[(0, 0.5, *INSIDE)]], names=["cat", "dog"])
    boxes = [("first", 9, [37.5, 12.5, 25, 25]), ("other", 9, [0, 0, 5, 5]), ("first", 0, [0, 0, 5, 5])]
    file = instances({"val/0.png": "first", "1.png": "other"}, {"ant": 0, "dog": 3, "cat": 9}, boxes)
    (record,) = json.loads(write_results(detector, data, annotations=file)[0].read_text())
    assert (record["image_id"], record["category_id"]) == ("first", 9)
    assert evaluate_coco(detector, data, file).map == pytest.approx(1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: write("instances.json", '{\n"images": ['), "instances.json:2: this is not valid json"),
        (lambda: write("instances.json", "[]"), "not a COCO instances file"),
        (
            lambda: instances({"0.png": 1}, {"cat": 1, "dog": 2}, [(1, 1, [0, 0, 5])]),
            r"annotations\[0\]: a box needs four numbers",
        ),
        (lambda: instances({"1.png": 1}, {"cat": 1, "dog": 2}), "0 images named '0.png'"),
        (lambda: instances({"0.png": 1}, {"dog": 1, "kitten": 2}), "'cat' has no category"),
        (lambda: instances({"0.png": 1}, {"cat": 1, "dog": 2}), "no box for these images"),
    ],
)
def test_annotations_that_do_not_fit_are_refused(make, message):
    with pytest.raises(DarknetError, match=message):
        evaluate_coco(scripted.detector([[]], names=["cat", "dog"]), scripted.dataset([None]), make())


def test_a_failed_run_leaves_the_earlier_files():
    data, detector = scripted.dataset([None, None]), scripted.detector([[(0, 0.5, *INSIDE)]] * 2)
    before = {file: file.read_text() for file in write_results(detector, data)}
    write("1.png", "not a picture")
    with pytest.raises(DarknetError, match=r"1\.png"):
        write_results(detector, data)
    assert {file: file.read_text() for file in Path("results").iterdir()} == before


def test_unsupported_formats_are_refused():
    with pytest.raises(DarknetError, match=r"set.data:2: kitti files are not supported"):
        write_results(scripted.detector([[]]), scripted.dataset([None], "eval=kitti"))


def test_yolo_valid_reads_cfg_voc_data(shared):
    write("cfg/voc.data", "valid=valid.txt")
    write("valid.txt", str(shared / "data/photos/dog.jpg"))
    run("yolo", "valid", *model_files(shared, "yolo-lite-voc"))
    image, score, *corners = Path("results/comp4_det_test_car.txt").read_text().split()[:6]
    rows = json.loads((shared / "reference/detections/yolo-lite-voc.stretch.json").read_text())["data/photos/dog.jpg"]
    _, best, x, y, width, height = max(row for row in rows if row[0] == 6)
    assert (image, float(score)) == ("dog", pytest.approx(best, abs=0.005))
    assert list(map(float, corners)) == pytest.approx(
        [x - width / 2, y - height / 2, x + width / 2, y + height / 2], abs=0.5
    )
    assert len(list(Path("results").iterdir())) == 20


@pytest.mark.parametrize("seed", range(6))
def test_coco_rules_are_those_of_pycocotools(seed):
    """On a coarse grid, so that there are ties in score, in IoU and with the limits of area."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        return np.column_stack([rng.integers(0, 4, (count, 2)) * 8, rng.choice([0, 24, 32, 40, 96, 104], (count, 2))])

    tally, annotations, results = coco_rules.CocoTally(), [], []
    for image in range(8):
        count, found = rng.integers(0, 12), rng.choice([0, 20, 350])
        objects = boxes(count).astype(float)
        area = objects[:, 2] * objects[:, 3] * rng.choice([1, 0.5], count)
        truths = coco_rules.CocoTruths(rng.integers(0, 3, count), objects, area, rng.random(count) < 0.15)
        detections = rng.integers(1, 4, found), np.sort(rng.integers(1, 40, found) / 40)[::-1], boxes(found) * 1.0
        tally.add(*detections, truths)
        for row in zip(*(column.tolist() for column in truths)):
            keys = dict(zip(("category_id", "bbox", "area", "iscrowd"), row))
            annotations.append({"id": len(annotations) + 1, "image_id": image, **keys})
        for row in zip(*(column.tolist() for column in detections)):
            results.append({"image_id": image, **dict(zip(("category_id", "score", "bbox"), row))})
    ids = [{"id": number} for number in range(8)]
    dataset = COCO(
        write("a.json", json.dumps({"info": {}, "images": ids, "categories": ids, "annotations": annotations}))
    )
    judge = COCOeval(dataset, dataset.loadRes(results), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    assert judge.stats[0] > 0
    assert tally.figures(coco.FIGURES) == pytest.approx(judge.stats, abs=1e-12)
