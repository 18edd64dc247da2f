"""Best thresholds, kinds of error and their costs, label mistakes, and the table of sizes."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from darknet_py import DarknetError, Detector
from darknet_py.datasets.importing import import_dataset
from darknet_py.errors import Place
from darknet_py.evaluation import evaluate
from darknet_py.formats.labels import find_labels, format_labels
from support import annotating, scripted
from support.helpers import model_files, run, write

A, B, C, D = (0.2, 0.2, 0.2, 0.2), (0.5, 0.5, 0.2, 0.2), (0.8, 0.8, 0.2, 0.2), (0.8, 0.2, 0.2, 0.2)
BESIDE_B = (0.6, 0.5, 0.2, 0.2)  # IoU 1/3


def analyse(predictions, labels, classes=2, keys=""):
    return evaluate(scripted.detector(predictions, classes), scripted.dataset(labels, keys), analyse=True).analysis


def test_best_thresholds_of_a_worked_example():
    detector = scripted.detector([[(0, 0.9, *A), (0, 0.6, *B), (0, 0.3, *C), (1, 0.4, *D), (1, 0.1, *C)]], 3)
    data = scripted.dataset([[(0, *A), (0, *B), (1, *C)]])
    curves = evaluate(detector, data).f1_curves
    assert curves.overall.best == (0.5, 0.8, 1, 2 / 3)  # anything from 0.4 to 0.59 gives that
    assert [curve.best for curve in curves.classes] == [(0.45, 1, 1, 1), (0.05, 2 / 3, 0.5, 1), None]
    for step in (9, 28, 29, 39, 59, 89):  # on a confidence, and beside one
        at = evaluate(detector, data, thresh=float(curves.overall.thresholds[step]))
        assert [column[step] for column in curves.overall[1:]] == [at.f1, at.precision, at.recall]
    assert str(curves).endswith("Best threshold: -thresh 0.50 gives F1 0.80 (precision 1.00, recall 0.67)")
    assert not re.search("class_id|ap =|F1-score|conf_thresh|mAP|average", str(curves))


@pytest.mark.parametrize(
    ("kind", "errors", "aps", "repaired"),
    [
        ("localisation", [(0, 0.9, *BESIDE_B)], (1 / 4, 1), (1, 1)),
        ("wrong_class", [(1, 0.9, *B)], (1 / 2, 1 / 2), (1, 1)),
        ("class_and_place", [(1, 0.9, *BESIDE_B)], (1 / 2, 1 / 2), (1 / 2, 1)),
        ("background", [(0, 0.9, *D)], (1 / 4, 1), (1 / 2, 1)),
        ("missed", [], (1 / 2, 1), (1, 1)),
        # Of two near misses the better one is repaired, and the other dropped.
        ("localisation", [(0, 0.9, *BESIDE_B), (0, 0.8, 0.4, 0.5, 0.2, 0.2)], (1 / 6, 1), (1, 1)),
        # An object that was found cannot be found again.
        ("localisation", [(0, 0.9, 0.3, 0.2, 0.2, 0.2)], (1 / 4, 1), (1 / 2, 1)),
    ],
)
def test_costs_of_worked_examples(kind, errors, aps, repaired):
    detector = scripted.detector([[*errors, (0, 0.5, *A), (1, 0.5, *C)]])
    result = evaluate(detector, scripted.dataset([[(0, *A), (0, *B), (1, *C)]]), analyse=True)
    kinds = result.analysis.kinds
    assert result.ap == pytest.approx(aps)
    assert (kinds[kind].total, kinds["correct"].total, kinds["missed"].total) == (len(errors) or 1, 2, 1)
    assert kinds[kind].cost == pytest.approx(np.mean(repaired) - np.mean(aps))
    assert all(other.cost == 0 for word, other in kinds.items() if word not in (kind, "missed"))
    assert (kinds["missed"].cost == 0) == (repaired == (1, 1) and kind != "missed")  # an object is paid for once


def test_cost_of_a_duplicate():
    left, right = (0.465, 0.5, 0.13, 0.2), (0.535, 0.5, 0.13, 0.2)  # too far apart for NMS
    kinds = analyse([[(0, 0.9, *left), (0, 0.8, *right), (0, 0.5, *A)]], [[(0, *A), (0, *B)]], 1).kinds
    assert (kinds["duplicate"].total, kinds["duplicate"].cost) == (1, pytest.approx(1 - (1 + 2 / 3) / 2))


def test_a_class_that_is_never_found_has_a_cost():
    assert analyse([[(0, 0.9, *A)]], [[(0, *A), (1, *B)]]).kinds["missed"].cost == 0.5
    assert analyse([[]], [[(0, *A), (1, *B)]]).kinds["missed"].cost == 1


def test_ap_by_size():
    medium = (0.7, 0.5, 0.5, 0.8)  # 2,000 pixels
    sizes = analyse(
        [[(0, 0.9, 0.2, 0.8, 0.1, 0.1), (0, 0.8, *A), (0, 0.7, *medium)]], [[(0, *A), (0, *medium)]]
    ).by_size
    assert [(size.truths, size.map) for size in sizes.values()][:2] == [(1, 0.5), (1, 1)]
    assert np.isnan([sizes["large"].map, sizes["small"].ap[1]]).all()


@pytest.fixture(scope="module")
def voc(shared):
    """A real detector that repeats its answers, the images, and their labels."""
    detector = Detector(*model_files(shared, "mobilenet-nano-voc"))
    paths = sorted((shared / "data/voc-100/JPEGImages").iterdir())
    found = list(detector.stream(paths, 0.005, 0.45))
    detector.stream = lambda *arguments, **options: iter(found)
    return detector, paths, [np.loadtxt(find_labels(path), ndmin=2) for path in paths]


def test_a_real_models_errors_add_up_and_cost_what_tide_says(voc):
    detector, paths, _ = voc
    result = evaluate(detector, write("voc.data", f"valid={paths[0].parent}"), points=101, analyse=True)
    kinds, images = result.analysis.kinds, result.analysis.images
    # From tidecv 1.0.1 on the same detections. It matches by COCO's rule, which finds a few more objects.
    tide = {"localisation": 5.27, "wrong_class": 1.98, "class_and_place": 0.26, "duplicate": 1.76, "background": 0.83}
    assert {word: 100 * kinds[word].cost for word in tide} == pytest.approx(tide, abs=0.15)
    assert 100 * kinds["missed"].cost == pytest.approx(1.18, abs=0.02)
    assert (sum(kinds[word].per_class for word in tide) == result.fp).all()
    assert (kinds["correct"].per_class == result.tp).all() and (kinds["missed"].per_class == result.fn).all()
    errors = [image.errors for image in images]
    assert errors == sorted(errors, reverse=True) and sum(errors) == result.fp.sum() + result.fn.sum()


def plant(mistake, rows, rng):
    row = rng.integers(len(rows))
    rows = rows.copy()
    if mistake == "missing":
        return np.delete(rows, row, 0)
    if mistake == "wrong_class":
        rows[row, 0] = (rows[row, 0] + rng.integers(1, 20)) % 20
    if mistake == "misplaced":
        rows[row, 1:3] += 0.3 * rows[row, 3:] * np.sign(0.5 - rows[row, 1:3])
    if mistake == "nothing_there":
        return np.vstack([rows, [rng.integers(20), *rng.uniform(0.2, 0.8, 2), *rng.uniform(0.2, 0.35, 2)]])
    if mistake == "repeated":
        return np.vstack([rows, rows[row] * [1, 1, 1, 0.98, 0.98]])
    return rows


@pytest.mark.parametrize(
    ("mistake", "least"),
    [("missing", 12), ("wrong_class", 12), ("misplaced", 12), ("nothing_there", 16), ("repeated", 20)],
)
def test_mistakes_planted_in_real_labels_are_found(voc, mistake, least):
    """In 20 images. The model overlooks three objects in ten at its best threshold, and can say nothing of those."""
    detector, paths, labels = voc
    rng = np.random.default_rng(0)
    spoilt = {paths[index].stem for index in rng.permutation(100)[:20]}
    for path, rows in zip(paths, labels):
        write(f"set/{path.name}", path.read_bytes())
        write(f"set/{path.stem}.txt", format_labels(plant(mistake, rows, rng) if path.stem in spoilt else rows))
    suspects = evaluate(detector, write("set.data", "valid=set"), analyse=True).analysis.suspects
    named = {suspect.place.file.stem for suspect in suspects if suspect.mistake == mistake}
    assert len(named & spoilt) >= least and len(named - spoilt) <= 10


def test_each_mistake_has_its_file_and_line():
    right = [(0, *A), (0, *B), (1, *C)]
    labels = [right, right[1:], [(0, *A), (1, *B), (1, *C)], [(0, *A), (1, *C), (0, *BESIDE_B)], [*right, (0, *D)]]
    labels.append([*right, (0, 0.5, 0.5, 0.2, 0.195)])
    suspects = analyse([[(k, 0.9, *box) for k, *box in right]] * 6, labels).suspects
    assert {suspect.mistake: suspect.place for suspect in suspects} == {
        mistake: Place(Path(f"{image}.txt").absolute(), line)
        for image, (mistake, line) in enumerate(
            [("missing", None), ("wrong_class", 2), ("misplaced", 3), ("nothing_there", 4), ("repeated", 4)], 1
        )
    }
    assert len(suspects) == 5


def test_a_difficult_object_is_no_missing_label():
    write("hard.list", "hard/0.png")
    write("hard/0.txt", "1 0.5 0.5 0.2 0.2")
    analysis = analyse([[(0, 0.9, *A), (0, 0.9, *B)]], [[(0, *A)]], keys="difficult=hard.list")
    assert not analysis.suspects and analysis.images[0].difficult_xyxy.round().tolist() == [[40, 20, 60, 30]]


@pytest.mark.parametrize("zipped", [False, True])
def test_a_project_names_the_users_own_annotation(zipped):
    for name in "ab":
        annotating.annotate(f"photos/{name}")
    source = Path(shutil.make_archive("photos", "zip", "photos") if zipped else "photos").resolve()
    data = import_dataset(source, "project", valid_share=1)
    write("project/labels/b.txt", "0 0.2 0.4 0.2 0.41")  # now this is what counts for b
    detector = scripted.detector([[(0, 0.9, 0.2, 0.4, 0.2, 0.4), (0, 0.95, *C)]] * 2, 1)
    suspects = evaluate(detector, data, analyse=True).analysis.suspects
    assert {suspect.place.file for suspect in suspects} == {source / "a.xml", Path("project/labels/b.txt").resolve()}


def test_a_project_gives_the_line_in_its_source():
    annotating.picture("photos/a.jpg")
    label = write("photos/a.txt", f"# by hand\n\n{format_labels([(0, *A), (1, *B)])}").resolve()
    data = import_dataset("photos", "project", valid_share=1)
    (suspect,) = evaluate(scripted.detector([[(0, 0.8, *A), (0, 0.9, *B)]]), data, analyse=True).analysis.suspects
    assert (suspect.mistake, suspect.place) == ("wrong_class", (label, 4))


def test_sizes_keep_the_aspect_and_agree_with_scoring_at_that_size(shared):
    write("valid.txt", "\n".join(map(str, sorted((shared / "data/voc-100/JPEGImages").iterdir())[:8])))
    arguments = "detector", "map", write("voc.data", "valid=valid.txt"), *model_files(shared, "yolo-lite-voc")
    arguments += "--engine", "torch"
    wide = run(*arguments, "--set", "net.width=256", "--set", "net.height=192", "--sizes", "128,256")
    small = run(*arguments, "--set", "net.width=128", "--set", "net.height=96")
    rows = re.findall(r"^ +(\d+x\d+) +(\S+) +(\S+) +(\S+)$", wide.out, re.M)
    scores = [re.search(r", or (\S+) %", done.out)[1] for done in (small, wide)]
    assert [row[:2] for row in rows] == list(zip(["128x96", "256x192"], scores)) and scores[0] != scores[1]
    assert small.out.endswith(" % \n") and "Best threshold: -thresh" in small.err
    assert "such as 288, not 300" in run(*arguments, "--sizes", "300", status=1).err
    assert "whole numbers with commas" in run(*arguments, "--sizes", "288x288", status=2).err
    assert "--sizes belongs to" in run(*arguments, "--sizes", "288", "--coco", status=2).err


def test_a_model_without_files_has_one_size():
    with pytest.raises(DarknetError, match="cannot be loaded at another size"):
        evaluate(scripted.detector([[]]), scripted.dataset([[(0, *A)]]), sizes=[64])
