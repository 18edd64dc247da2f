"""`data import` and `data voc`."""

import hashlib
import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from darknet_py import DarknetError
from darknet_py.boxes import to_xyxy
from darknet_py.datasets import voc
from darknet_py.datasets.importing import import_dataset
from darknet_py.datasets.samples import box_samples
from darknet_py.formats.data import read_data, read_list, read_names
from darknet_py.formats.labels import find_labels, read_labels
from darknet_py.images.io import read_image
from support.annotating import CAT, annotate, coco, element, picture, stems, texts, xml
from support.helpers import run, serving, write


def test_bccd_gives_the_known_labels_and_its_own_split(shared):
    source = shared / "data/bccd"
    result = run("data", "import", source)
    assert texts("data/bccd/labels") == texts(source / "labels")
    assert "no area inside the image are skipped (2 in all)" in result.err
    data = read_data(result.out.strip())
    assert read_names(data.file("names")) == ["RBC", "WBC", "Platelets"]
    for key, image_set in (("train", "trainval"), ("valid", "test")):
        assert sorted(stems(data.file(key))) == sorted((source / f"ImageSets/Main/{image_set}.txt").read_text().split())
    assert len(box_samples(data, "train", 3).rows) == 3941


def test_voc_keeps_difficult_objects_apart(shared):
    source = shared / "data/voc-100"
    data = read_data(import_dataset(source, "out", valid_share=1))
    assert texts("out/labels") == texts(source / "labels")
    assert stems(data.file("difficult")) == stems(data.file("valid"))
    for _, entry in read_list(data.file("difficult")):
        expected = (source / f"Annotations/{entry.stem}.xml").read_text().count("<difficult>1")
        assert len(read_labels(find_labels(entry)).rows) == expected


@pytest.mark.parametrize("names", [None, "cfg/coco.names"])
def test_coco_agrees_with_pycocotools(shared, names):
    from pycocotools.coco import COCO

    path = shared / "data/coco-80/instances_val2017.json"
    data, reference = read_data(import_dataset(path, "out", names=names, valid_share=1)), COCO(path)
    assert (data.classes, data.eval) == (80, "coco")
    ids = sorted(reference.cats)
    for image in reference.imgs.values():
        for folder, crowd in (("labels", False), ("difficult", True)):
            rows = read_labels(f"out/{folder}/{image['id']:012}.txt").rows
            objects = reference.loadAnns(reference.getAnnIds(image["id"], iscrowd=crowd))
            assert [ids[int(number)] for number in rows[:, 0]] == [entry["category_id"] for entry in objects]
            boxes = np.reshape([entry["bbox"] for entry in objects], (-1, 4))
            boxes[:, 2:] += boxes[:, :2]
            np.testing.assert_allclose(to_xyxy(rows[:, 1:]) * ([image["width"], image["height"]] * 2), boxes, atol=0.02)


def test_a_yolo_mark_project_keeps_its_labels_and_gains_a_split(shared):
    data = read_data(import_dataset(shared / "data/yolo-mark", "out"))
    assert (len(stems(data.file("train"))), len(stems(data.file("valid"))), data.classes) == (8, 2, 2)
    for path in (shared / "data/yolo-mark/data/img").glob("*.txt"):
        np.testing.assert_allclose(read_labels(f"out/labels/{path.name}").rows, read_labels(path).rows, atol=1e-6)


def test_the_split_is_seeded_and_the_result_works_from_anywhere(monkeypatch):
    for number in range(20):
        annotate(f"my pictures/é {number}.v2")
    first, again, other = (import_dataset("my pictures", out, seed=seed) for out, seed in zip("abc", (1, 1, 2)))
    assert stems("a/valid.txt") == stems("b/valid.txt") != stems("c/valid.txt")
    assert not set(stems("a/valid.txt")) & set(stems("a/train.txt"))
    assert (first, again, other) == (Path("a/obj.data"), Path("b/obj.data"), Path("c/obj.data"))
    data = read_data(first.absolute())
    monkeypatch.chdir("b")
    assert len(box_samples(data, "train", 1).rows) == 16


def test_nothing_is_replaced_and_the_source_is_only_read():
    annotate("src/a"), annotate("src/b")
    before = sorted(Path("src").rglob("*"))
    import_dataset("src", "out"), import_dataset("src", "out")
    for name in ("labels/a.txt", "JPEGImages/a.jpg", "obj.names", "obj.data", "train.txt"):
        mine = write(f"other-{Path(name).name}/{name}", "mine")
        with pytest.raises(DarknetError, match="it exists with other contents"):
            import_dataset("src", mine.parts[0])
        assert [path for path in Path(mine.parts[0]).rglob("*") if path.is_file()] == [mine]
    with pytest.raises(DarknetError, match="would write into the source"):
        import_dataset("src", "src")
    assert sorted(Path("src").rglob("*")) == before


def test_an_earlier_import_within_the_source_is_not_imported():
    picture("src/a.jpg"), write("src/a.txt", CAT)
    import_dataset("src", "src/first"), import_dataset("src", "src/second")
    assert texts("src/second/labels") == {"a": CAT}


@pytest.mark.parametrize("missing", [["symlink_to"], ["symlink_to", "hardlink_to"]])
def test_where_links_are_impossible(monkeypatch, missing):
    def refuse(*arguments):
        raise OSError("no privilege")

    for method in missing:
        monkeypatch.setattr(Path, method, refuse)
    annotate("src/a")
    import_dataset("src", "out"), import_dataset("src", "out")
    Path("src/a.jpg").unlink(), picture("src/a.jpg", (200, 100))
    import_dataset("src", "out")
    assert not Path("out/JPEGImages/a.jpg").is_symlink()
    assert Path("out/JPEGImages/a.jpg").read_bytes() == Path("src/a.jpg").read_bytes()


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}"])
def test_folders_give_the_split_and_namesakes_stay_apart(layout):
    for split, name in (("train", "cat"), ("val", "dog"), ("test", "emu")):
        picture(f"src/{layout.format(split=split, kind='images')}/a.jpg")
        write(f"src/{layout.format(split=split, kind='xml')}/a.xml", xml(element(name)))
    import_dataset("src", "out")
    for number, (key, split) in enumerate((("train", "train"), ("valid", "val"), ("test", "test"))):
        ((_, image),) = read_list(f"out/{key}.txt")
        assert split in image.resolve().parts[-3:]
        assert read_labels(find_labels(image)).rows[:, 0].tolist() == [number]


def test_cocos_own_layout():
    for split, name in (("train", "a.jpg"), ("val", "b.jpg")):
        picture(f"src/{split}2017/{name}")
        write(f"src/annotations/instances_{split}2017.json", coco([name]))
        write(f"src/annotations/person_keypoints_{split}2017.json", coco([name]))
    picture("src/test2017/c.jpg")
    for source, out in (("src", "out"), ("src/annotations", "other")):
        assert read_data(import_dataset(source, out)).eval == "voc"  # these are not COCO's ids
        assert (stems(f"{out}/train.txt"), stems(f"{out}/valid.txt")) == (["a"], ["b"])
        assert (read_names(f"{out}/obj.names"), texts(f"{out}/labels")) == (["cat", "dog"], {"a": CAT, "b": CAT})


@pytest.mark.parametrize(
    "text",
    [
        xml(size=(0, 0)),
        xml(size=("", "")),
        xml(element(box=(21, 21, 61, 61)), size=(200, 100)),
        xml(element(box=("31.0", "31,0", 11, 11))),
        xml(element() * 2),
        xml(element(extra=element("head", (1, 1, 5, 5)).replace("object", "part"))),
        xml(head="<filename>renamed.png</filename>"),
        xml(head="<folder>照片</folder>").encode("gbk"),
        ('<?xml version="1.0" encoding="GBK"?>' + xml()).encode(),
        xml().encode("utf-16"),
        xml().encode("utf-8-sig"),
    ],
)
def test_xml_as_tools_write_it(text):
    annotate("src/a", text)
    import_dataset("src", "out")
    assert texts("out/labels") == {"a": CAT}


@pytest.mark.parametrize("turn", [5, 6, 7, 8])
def test_boxes_on_the_stored_pixels_turn_with_the_image(turn):
    annotate("src/a", turn=turn)
    import_dataset("src", "out")
    rows, columns = np.nonzero(read_image("out/JPEGImages/a.jpg")[..., 0] > 128)
    box = to_xyxy(read_labels("out/labels/a.txt").rows[:, 1:])[0] * [50, 100, 50, 100]
    np.testing.assert_allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1e-3)


def test_boxes_on_the_upright_image_stay(notices):
    annotate("src/a", size=(50, 100), turn=6), annotate("src/b", turn=3), annotate("src/c", size=(50, 100))
    import_dataset("src", "out")
    assert texts("out/labels") == {"a": CAT, "b": CAT}
    assert "b.jpg: boxes are taken to be drawn after EXIF rotation, which the size cannot confirm (1 in" in notices()
    assert "c.jpg: images whose annotation has width and height swapped are left out" in notices()


def test_names_pick_and_order_the_classes(notices):
    annotate("src/a", xml(element("dog") + element("cat") + element("emu", (91, 1, 121, 51))))
    import_dataset("src", "out", names=["cat", "emu"])
    assert texts("out/labels") == {"a": CAT + "1 0.950000 0.500000 0.100000 1.000000\n"}
    assert "class 'dog' are left out" in notices()
    assert "are cut there" in notices()
    with pytest.raises(DarknetError, match="is among the names"):
        import_dataset("src", "other", names=["yak"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", "<annotation>\n<object>", r"a\.xml:2: this is not valid XML"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "cat">]>' + xml(element("&b;")), "entities are refused"),
        ("a.xml", xml(element(box=(1, 2, "nan", 4))), "object 1: a box needs four numbers"),
        ("a.xml", xml(element("")), "has no class name"),
        ("a.xml", xml(element("照片")).encode("gbk"), "not in UTF-8"),
        ("b.xml", xml(), "no annotated image is in"),
        ("a.json", coco()[:-9], r"a\.json:1: this is not valid json"),
        ("a.json", '{"images":' + "[" * 100_000, "not valid json"),
        ("a.json", coco(categories=[]), r"annotations\[0\]: its category_id 3 is not defined"),
        ("a.json", coco(images=[{"id": []}]), "needs id and file_name"),
        ("a.json", coco(annotations=[{"image_id": 0, "category_id": 3}]), "four numbers"),
        ("a.json", coco(images=[{"id": n, "file_name": "a.jpg"} for n in (0, 1)]), "other boxes than"),
        ("a.txt", "0 50 20 10 10", r"a\.txt:1: 50 looks like pixels"),
        ("a.txt", "9999999 .5 .5 .1 .1", "it has class 9999999"),
        ("notes.json", "{}", "no annotated images here"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_annotations_are_named(name, text, message):
    picture("src/a.jpg"), write(f"src/{name}", text)
    with pytest.raises(DarknetError, match=message):
        import_dataset("src", "out")
    assert not Path("out").exists()


@pytest.fixture
def publish(monkeypatch):
    """Make small archives in mirror/, each with one image, and expect their checksums."""

    def make(*extra):
        archives = []
        for archive in voc.ARCHIVES:
            stem, year = archive.year + archive.image_set, Path(f"staging/VOCdevkit/VOC{archive.year}")
            picture(year / f"JPEGImages/{stem}.jpg"), picture(year / f"SegmentationClass/{stem}.png")
            hard = element("dog", extra="<difficult>1</difficult>")
            write(year / f"Annotations/{stem}.xml", xml(element("aeroplane") + hard))
            write(year / f"ImageSets/Main/{archive.image_set}.txt", f"{stem}\n")
            with tarfile.open(path := write(f"mirror/{archive.file}", ""), "w") as tar:
                tar.add("staging/VOCdevkit", "VOCdevkit")
                for member in extra:
                    tar.addfile(member, io.BytesIO())
            shutil.rmtree("staging")
            archives.append(archive._replace(md5=hashlib.md5(path.read_bytes()).hexdigest()))
        monkeypatch.setattr(voc, "ARCHIVES", archives)

    return make


def test_voc_becomes_what_the_packaged_data_file_names(publish, monkeypatch):
    publish()
    with serving("mirror") as address:
        monkeypatch.setenv("DARKNET_PY_MIRROR", address)
        own = read_data(run("data", "voc").out.strip())
    for data in (read_data("cfg/voc.data"), own):
        assert (stems(data.file("train")), stems(data.file("valid"))) == (
            ["2007trainval", "2012trainval"],
            ["2007test"],
        )
        np.testing.assert_allclose(box_samples(data, "train", 20).rows, [[0, 0.2, 0.4, 0.2, 0.4]] * 2)
    ((_, entry),) = read_list(own.file("difficult"))
    assert read_labels(find_labels(entry)).rows[:, 0].tolist() == [11]


def test_voc_works_offline_and_keeps_labels(publish):
    publish()
    shutil.copytree("mirror", "data/voc")
    label = write("data/voc/VOCdevkit/VOC2007/labels/2007test.txt", "5 .5 .5 .1 .1\n")
    assert "label files that exist are kept" in run("data", "voc").err
    assert label.read_text() == "5 .5 .5 .1 .1\n"
    for archive in Path("data/voc").glob("*.tar"):
        archive.unlink()
    assert "2 images to train on" in run("data", "voc").err


def test_voc_refuses_a_damaged_archive(publish, monkeypatch):
    publish()
    name = voc.ARCHIVES[0].file
    write(f"mirror/{name}", "cut short")
    with serving("mirror") as address:
        monkeypatch.setenv("DARKNET_PY_MIRROR", address)
        assert "its md5 is" in run("data", "voc", status=1).err
    assert not list(Path("data/voc").iterdir())
    write(f"data/voc/{name}", "cut short")
    assert "Remove it to download it again" in run("data", "voc", status=1).err


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../Main/a", tarfile.REGTYPE),
        ("..\\Main\\a", tarfile.REGTYPE),
        ("{here}/Main/a", tarfile.REGTYPE),
        ("VOCdevkit/Main/a", tarfile.SYMTYPE),
    ],
)
def test_voc_refuses_members_that_leave_the_folder(publish, tmp_path, name, kind):
    member = tarfile.TarInfo(name.format(here=tmp_path))
    member.type, member.linkname = kind, "../.."
    publish(member)
    shutil.copytree("mirror", "data/voc")
    assert "is a link or leaves the folder" in run("data", "voc", status=1).err
    assert not list(Path().rglob("Main"))
