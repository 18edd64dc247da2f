import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from darknet_py import Classifier, DarknetError, Detector
from darknet_py.datasets.samples import box_samples
from darknet_py.evaluation import charts, evaluate, evaluate_classifier, evaluate_recall, matching
from darknet_py.formats.data import read_data
from darknet_py.formats.labels import find_labels
from darknet_py.images.io import read_image
from support import scripted
from support.helpers import model_files, run, write

A, B, C = (0.2, 0.2, 0.2, 0.2), (0.5, 0.5, 0.2, 0.2), (0.8, 0.8, 0.2, 0.2)
TREE = "animal -1\nplant -1\ncat 0\ndog 0\n"


@pytest.mark.parametrize(
    ("model", "fit", "darknet"),
    [
        ("yolo-lite-voc", "stretch", 47.45),
        ("yolo-lite-voc", "letterbox", 37.77),
        ("yolo-lite-bn-voc", "stretch", 41.32),
        ("yolo-lite-bn-voc", "letterbox", 38.56),
        ("mobilenet-nano-voc", "stretch", 82.06),
        ("mobilenet-nano-voc", "letterbox", 72.70),
    ],
)
def test_map_is_darknets(shared, model, fit, darknet):
    data = write("voc.data", f"valid={shared}/data/voc-100/JPEGImages")
    out = run("detector", "map", data, *model_files(shared, model), "--fit", fit).out
    assert float(re.search(r"\(mAP@0.50\) = 0\.\d{6}, or (\S+) %", out)[1]) == pytest.approx(darknet, abs=0.5)
    assert "unique_truth_count = 235" in out and "class_id = 11, name = dog, ap = " in out


def plain_iou(a, b):
    sides = [
        max(min(a[i] + a[i + 2] / 2, b[i] + b[i + 2] / 2) - max(a[i] - a[i + 2] / 2, b[i] - b[i + 2] / 2), 0)
        for i in (0, 1)
    ]
    return sides[0] * sides[1] / (a[2] * a[3] + b[2] * b[3] - sides[0] * sides[1])


def plain_ap(detections, truths, points):
    """One class's AP, detection by detection. They are score, image and box; `truths` holds each image's boxes."""
    taken, curve = set(), []
    for rank, (_, image, box) in enumerate(sorted(detections, key=lambda row: -row[0]), 1):
        overlaps = [plain_iou(box, truth) for truth in truths[image]]
        if overlaps and max(overlaps) > 0.5:
            taken.add((image, overlaps.index(max(overlaps))))
        curve.append((len(taken) / max(sum(map(len, truths)), 1), len(taken) / rank))

    def best(recall):
        return max((p for r, p in curve if r >= recall), default=0)

    if points:
        return sum(best(step / (points - 1)) for step in range(points)) / points
    recalls = sorted({0, *(r for r, _ in curve)})
    return sum((high - low) * best(high) for low, high in zip(recalls, recalls[1:]))  # noqa: RUF007


@pytest.mark.parametrize("points", [0, 11])
def test_ap_agrees_with_a_plain_implementation(shared, points, monkeypatch):
    monkeypatch.setattr(matching, "PAIRS_AT_ONCE", 50)
    paths = sorted((shared / "data/voc-100/JPEGImages").iterdir())[:40]
    write("valid.txt", "\n".join(map(str, paths)))
    detector = Detector(*model_files(shared, "yolo-lite-voc"))
    labels = [np.loadtxt(find_labels(path), ndmin=2) for path in paths]
    found = [
        (class_id, score, image, box)
        for image, result in enumerate(detector.stream(paths, 0.005, 0.45))
        for class_id, score, box in zip(result.class_id, result.confidence, result.relative.tolist())
    ]
    expected = [
        plain_ap([row[1:] for row in found if row[0] == k], [rows[rows[:, 0] == k, 1:] for rows in labels], points)
        for k in range(20)
    ]
    assert np.mean(expected) > 0.3
    assert evaluate(detector, write("voc.data", "valid=valid.txt"), points=points).ap == pytest.approx(expected)


def test_figures_of_a_worked_example():
    data = scripted.dataset([[(0, *A), (0, *B)], [(0, *A), (1, *C)]])
    narrow = (0.2, 0.2, 0.15, 0.2)  # IoU 0.75 with A
    detector = scripted.detector([[(0, 0.9, *narrow), (0, 0.7, *B)], [(0, 0.8, *C), (0, 0.1, *A), (1, 0.6, *B)]])
    result = evaluate(detector, data)
    assert result.ap == pytest.approx([(1 + 0.75 + 0.75) / 3, 0])
    assert evaluate(detector, data, points=11).ap[0] == pytest.approx((4 + 7 * 0.75) / 11)
    assert evaluate(detector, data, iou_thresh=0.8).ap[0] == pytest.approx(1 / 3)
    assert [result.tp.tolist(), result.fp.tolist(), result.fn.tolist()] == [[2, 0], [1, 1], [1, 1]]
    assert result.confusion().tolist() == [[2, 0, 1], [1, 0, 0], [0, 1, 0]]
    assert str(result).split("\n") == [
        " detections_count = 5, unique_truth_count = 4  ",
        "class_id = 0, name = 0, ap = 83.33%   \t (TP = 2, FP = 1) ",
        "class_id = 1, name = 1, ap = 0.00%   \t (TP = 0, FP = 1) ",
        "",
        " for conf_thresh = 0.25, precision = 0.50, recall = 0.50, F1-score = 0.50 ",
        " for conf_thresh = 0.25, TP = 2, FP = 2, FN = 2, average IoU = 43.75 % ",
        "",
        " IoU threshold = 50 %, used Area-Under-Curve for each unique Recall ",
        " mean average precision (mAP@0.50) = 0.416667, or 41.67 % ",
    ]


def test_a_truth_is_found_once():
    left, right = (0.465, 0.5, 0.13, 0.2), (0.535, 0.5, 0.13, 0.2)  # too far apart for NMS
    result = evaluate(scripted.detector([[(0, 0.9, *left), (0, 0.8, *right)]]), scripted.dataset([[(0, *B)]]))
    assert (result.tp[0], result.fp[0], result.ap[0]) == (1, 1, 1)


def test_no_detections_score_zero():
    result = evaluate(scripted.detector([[]]), scripted.dataset([[(0, *A)]]), points=11)
    assert (result.map, result.precision, result.recall, result.f1, result.average_iou) == (0, 0, 0, 0, 0)


def test_difficult_objects_are_neither_hits_nor_misses(monkeypatch):
    data = scripted.dataset([[(0, *A)], []], "difficult=hard.list").resolve()
    detector = scripted.detector([[(0, 0.9, *B), (0, 0.5, *A), (1, 0.5, *B)], []])
    write("hard.list", "hard/0.png\nhard/1.png")  # neither image exists, and the second has no labels
    write("hard/0.txt", "0 0.5 0.5 0.2 0.2")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    result = evaluate(detector, data)
    assert (result.ap[0], result.fp.tolist(), result.truths.tolist()) == (1, [0, 1], [1, 0])


@pytest.mark.parametrize(
    ("valid", "difficult"),
    [
        ("a/0 a/1", "hard/1 hard/0"),
        ("a/0 a/1", "hard/0"),
        ("a/0 a/1", "hard/gone hard/0 hard/1"),
        ("a/gone a/0 a/1", "hard/gone hard/0 hard/1"),
        ("a/0 a/1", "hard/difficult_1 hard/difficult_0"),
        ("a/gone a/0 a/1", "hard/x hard/first hard/y"),  # no name in common, so in order
        ("gone/0 a/0 a/1", "other/0 hard/0"),
    ],
)
def test_difficult_objects_stay_with_their_image(valid, difficult):
    data = scripted.dataset({"a/0.png": [(0, *A)], "a/1.png": []}, "difficult=hard.list")
    write("valid.list", "".join(f"{name}.png\n" for name in valid.split()))
    write("hard.list", "".join(f"{name}.png\n" for name in difficult.split()))
    for name in ("0", "difficult_0", "first"):
        write(f"hard/{name}.txt", "0 0.5 0.5 0.2 0.2")
    result = evaluate(scripted.detector([[(0, 0.9, *B), (0, 0.5, *A)], [(0, 0.3, *B)]]), data)
    assert (result.ap[0], result.fp[0]) == (1, 1)


def test_a_difficult_list_that_cannot_be_paired():
    data = scripted.dataset([[(0, *A)], []], "difficult=hard.list")
    write("hard.list", "hard/other.png")
    with pytest.raises(DarknetError, match=r"set.data:2: 1 entries, .* cannot be paired with 2 images"):
        evaluate(scripted.detector([[], []]), data)


def test_unnamed_classes_and_whole_image_labels_are_not_truths():
    data = read_data(scripted.dataset([[(0, *A), (1, *B), (0, 0, 0, 0, 0)]]))
    detector = scripted.detector([[(0, 0.9, *A), (1, 0.9, *C)]], names=["cat"])
    for samples in (None, box_samples(data, "valid", 2, 2)):
        result = evaluate(detector, data, samples=samples)
        assert (result.map, result.truths.tolist(), result.detections) == (1, [1], 1)


@pytest.mark.parametrize("names", [["animal", "plant", "cat", "dog"], ["dog", "animal"]])
def test_a_map_scores_nodes_of_a_tree(names):
    write("life.tree", TREE)
    write("two.map", "3\n0")
    detector = scripted.detector([[]], 4, names, "tree=life.tree")
    detector.engine = scripted.Script([[A]], np.log([[[0.9, 0.1, 0.2, 0.8]]]), [[0.5]])
    result = evaluate(detector, scripted.dataset([[(0, *A), (1, *A)]], "map=two.map"))
    assert (result.names, result.map) == (["dog", "animal"], 1)
    assert [curve.confidence[0] for curve in result.curves] == pytest.approx([0.5 * 0.9 * 0.8, 0.5 * 0.9])
    with pytest.raises(DarknetError, match="a label has class 3, but the map has 2 lines"):
        evaluate(detector, scripted.dataset([[(3, *A)]], "map=two.map"))


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([], {}, "no image has a box"),
        ([(2, *A)], {}, r"0.txt:1: the label has class 2"),
        ([(0, *A)], {"points": 1}, "points is 0 for all"),
        ([(0, *A)], {"iou_thresh": 50}, "shares from 0 to 1"),
    ],
)
def test_refusals(labels, options, message):
    with pytest.raises(DarknetError, match=message):
        evaluate(scripted.detector([[]]), scripted.dataset([labels]), **options)


def test_recall_ignores_classes():
    detector = scripted.detector([[(1, 0.9, *A), (0, 0.8, *A), (1, 0.002, *C)], [(0, 0.0005, *A)]])
    result = evaluate_recall(detector, scripted.dataset([[(0, *A), (0, *B)], [(0, *A)]]))
    assert list(result.lines()) == [
        "    0     1     2\tRPs/Img: 2.00\tIOU: 50.00%\tRecall:50.00%",
        "    1     1     3\tRPs/Img: 1.00\tIOU: 33.33%\tRecall:33.33%",
    ]
    assert (result.recall, result.proposals, result.average_iou) == pytest.approx((1 / 3, 1, 1 / 3))


def test_charts_show_names_as_written():
    names = ["$x_{$", "кот", "unused"]
    detector = scripted.detector([[(0, 0.9, *A), (0, 0.8, *B)]], 3, names)
    result = evaluate(detector, scripted.dataset([[(0, *A), (1, *B)]]))
    assert [axes.get_title() for axes in charts.pr_curves(result).axes] == names[:2]
    (axes,) = charts.confusion_matrix(result).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [*names[:2], "(background)"]
    assert [(text.get_position(), text.get_text()) for text in axes.texts] == [((0, 0), "1"), ((0, 1), "1")]
    assert all(read_image(path).std() > 10 for path in charts.save_charts(result, "charts"))


def test_commands_on_a_few_images(shared):
    write("valid.txt", "\n".join(map(str, sorted((shared / "data/voc-100/JPEGImages").iterdir())[:3])))
    arguments = write("voc.data", "valid=valid.txt"), *model_files(shared, "yolo-lite-voc")
    done = run("detector", "map", *arguments, "-points", 11, "-iou_thresh", 0.4, "-thresh", 0.3, "--charts", "charts")
    assert "IoU threshold = 40 %, used 11 Recall-points" in done.out and "conf_thresh = 0.30" in done.out
    assert "classes have no truths and count as 0" in done.err
    assert sorted(path.name for path in Path("charts").iterdir()) == ["confusion_matrix.png", "pr_curves.png"]
    assert re.search(r"^    2 +\d +\d\tRPs/Img: ", run("detector", "recall", *arguments).err, re.MULTILINE)
    assert "-points belongs to" in run("detector", "map", *arguments, "--coco", "-points", 11, status=2).err


def test_top_k():
    write("abc.labels", "ant\nbee\ncow")
    data = scripted.dataset(dict.fromkeys(["ant/0.png", "bee/0.png", "cow/0.png"]), "labels=abc.labels top=2")
    classifier = scripted.classifier([[0.5, 0.3, 0.2]] * 3)
    result = evaluate_classifier(classifier, data)
    assert (result.top1, result.topk) == (1 / 3, 2 / 3)
    assert list(result.lines())[1] == "1: top 1: 0.500000, top 2: 1.000000"
    assert (result.fit, classifier.fit) == ("square", "letterbox")
    assert evaluate_classifier(classifier, data, top=3).topk == 1


def test_a_tree_ranks_its_leaves_or_those_listed():
    write("life.tree", TREE)
    write("life.labels", "animal\nplant\ncat\ndog")
    classifier = scripted.classifier([[0.7, 0.3, 0.2, 0.5]] * 2, "tree=life.tree")
    images = dict.fromkeys(["dog/0.png", "plant/0.png"])
    assert evaluate_classifier(classifier, scripted.dataset(images, "labels=life.labels")).ranks.tolist() == [0, 1]
    data = scripted.dataset(images, "labels=life.labels leaves=some.list")
    write("some.list", "plant\ncat")
    assert evaluate_classifier(classifier, data).ranks.tolist() == [1, 0]
    write("some.list", "plant\nfish")
    with pytest.raises(DarknetError, match=r"some.list:2: the tree has no node 'fish'"):
        evaluate_classifier(classifier, data)


def test_classifier_valid(shared):
    files, photo = model_files(shared, "tiny-darknet"), shared / "data/photos/eagle.jpg"
    best = Classifier(*files, fit="square")(photo).class_id
    write("numbers.labels", "\n".join(f"n{number:04}" for number in range(1000)))
    for class_id in (best[0], best[3]):
        write(f"photos/n{class_id:04}/eagle.jpg", photo.read_bytes())
    arguments = "classifier", "valid", write("set.data", "valid=photos\nlabels=numbers.labels"), *files
    done = run(*arguments, "-t", 5)
    assert done.out.endswith("1: top 1: 0.500000, top 5: 1.000000\n") and "Scored with fit square" in done.err
    assert "fit square" not in run(*arguments, "--fit", "letterbox").err


def test_scoring_imports_no_heavy_library_until_it_is_needed():
    imports = "import sys, darknet_py.evaluation.charts, darknet_py.darknet"
    code = f"{imports}; print({{'torch'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
