"""Each tool's format, which image an annotation means, which names count, and zips."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py import DarknetError
from darknet_py.cli.data import FORMATS
from darknet_py.datasets.importing import archives, import_dataset
from darknet_py.datasets.importing.readers import READERS
from darknet_py.datasets.importing.words import split_names, topic
from darknet_py.formats.data import read_names
from support.annotating import CAT, annotate, coco, element, label, originals, picture, stems, texts, xml
from support.helpers import run, write

DOG = CAT.replace("0", "1", 1)


def imported(source="src", **options):
    """The originals of all the images that an import takes."""
    import_dataset(source, "out", valid_share=0, resplit=True, **options)
    return originals("out/train.txt")


def yolo(images, labels, names="ab"):
    for name in names:
        picture(f"{images}/{name}.jpg"), write(f"{labels}/{name}.txt", DOG)


def zipped(folder, path):
    return shutil.make_archive(path, "zip", ".", folder)


def test_the_command_line_offers_every_reader():
    assert list(READERS) == FORMATS


@pytest.mark.parametrize(
    "text",
    [
        "train: ../first/images\nval: ../second/images\ntest: ../test/images\nnc: 2\nnames: ['no', dog]",
        "path: ../datasets/pets\ntrain: first/images\nval: [second/images]\ntest:\nnames:\n  1: dog\n  0: no",
        "train: /content/drive/pets/first/images\nval: C:\\pets\\second\\images\nnames: [no, dog]",
        "train: one.txt\nval: two.txt\nnames: [no, dog]",
    ],
)
@pytest.mark.parametrize("source", ["src", "src/data.yaml", "src.zip"])
def test_data_yaml_states_images_split_and_names(text, source):
    for folder, names in (("src/first", "ab"), ("src/second", "c"), ("src/unused", "d"), ("first", "x")):
        yolo(f"{folder}/images", f"{folder}/labels", names)
    write("src/one.txt", "./first/images/a.jpg\n./first/images/b.jpg"), write("src/two.txt", "second/images/c.jpg")
    write("src/data.yaml", text), write("src/hyp.yaml", "lr0: 0.01"), zipped("src", "src")
    import_dataset(source, "out")
    assert (stems("out/train.txt"), stems("out/valid.txt")) == (["a", "b"], ["c"])
    assert (read_names("out/obj.names"), texts("out/labels")) == (["no", "dog"], dict.fromkeys("abc", DOG))


def test_a_missing_valid_folder_is_not_replaced_by_another():
    yolo("src/images", "src/labels", "abcde")
    write("src/data.yaml", "train: images\nval: ../valid/images\nnames: [cat, dog]")
    assert "parts of the split that are not there" in run("data", "import", "src", "out").err
    assert len(stems("out/valid.txt")) == 1


@pytest.mark.parametrize("source", ["src", "src/data.yaml", "src.zip"])
@pytest.mark.parametrize("stated", ["val: val/images", "val: val/images\ntest: spare/images", "test: val/images"])
def test_a_missing_valid_folder_beside_unlisted_labels_is_an_error_that_names_both(source, stated):
    for folder, names in (("train", "abcde"), ("valid", "f"), ("spare", "g")):
        yolo(f"src/{folder}/images", f"src/{folder}/labels", names)
    write("src/data.yaml", f"train: train/images\n{stated}\nnames: [cat, dog]"), zipped("src", "src")
    with pytest.raises(DarknetError, match=r"val/images, are not there, and it leaves out .*[fg]\.jpg"):
        import_dataset(source, "out")


def test_one_of_a_thing_is_counted_in_the_singular():
    label("src/a")
    assert "Imported 1 box on 1 image:" in run("data", "import", "src", "out", "--valid-share", 0).err


@pytest.mark.parametrize(
    ("extra", "line"),
    [("", "0 .1 .2 .3 .2 .3 .6 .1 .6"), ("kpt_shape: [2, 2]", "0 .2 .4 .2 .4 .9 .9 .8 .8")],
)
def test_yolo_polygons_and_poses_become_boxes(extra, line):
    label("src/a", line), write("src/data.yaml", f"train: .\nnames: [cat]\n{extra}")
    imported()
    assert texts("out/labels") == {"a": CAT}


@pytest.mark.parametrize(
    "shapes",
    [
        [{"shape_type": "rectangle", "points": [[30, 30], [10, 10]]}],
        [{"points": [[10, 20], [20, 10], [30, 30]]}, {"shape_type": "point", "points": [[1, 1]]}],
        [{"shape_type": "circle", "points": [[20, 20], [26, 28]]}],
        [{"group_id": 1, "points": [[10, 10], [12, 15]]}, {"group_id": 1, "points": [[25, 25], [30, 30]]}],
    ],
)
def test_labelme(shapes):
    picture("src/photos/a.jpg")
    shapes = [{"label": "cat", **shape} for shape in shapes]
    write("src/done/a.json", json.dumps({"shapes": shapes, "imagePath": "..\\photos\\a.jpg", "imageData": None}))
    assert imported("src/done") == ["src/photos/a.jpg"]
    assert texts("out/labels") == {"a": CAT}


def cvat(body):
    labels = "".join(f"<label><name>{name}</name></label>" for name in ("cat", "ant"))
    return f"<annotations><version>1.1</version><meta><task><labels>{labels}</labels></task></meta>{body}</annotations>"


@pytest.mark.parametrize(
    "shape",
    [
        '<box label="cat" xtl="10" ytl="10" xbr="30" ybr="30"/><tag label="ant"/>',
        '<box label="cat" xtl="12.928932" ytl="12.928932" xbr="27.071068" ybr="27.071068" rotation="45"/>',
        '<polygon label="cat" points="10,20;20,10;30,30"/><points label="ant" points="1,1"/>',
        '<ellipse label="cat" cx="20" cy="20" rx="10" ry="10" rotation="30"/>',
        '<mask label="cat" rle="1, 2" left="10" top="10" width="20" height="20"/>',
    ],
)
def test_cvat_for_images(shape):
    subsets = ("Train", "Validation")
    for subset in subsets:
        picture(f"src/images/{subset}/a.jpg")
    body = "".join(f'<image name="a.jpg" subset="{name}" width="100" height="50">{shape}</image>' for name in subsets)
    write("src/annotations.xml", cvat(body))
    import_dataset("src", "out")
    assert originals("out/valid.txt") == ["src/images/Validation/a.jpg"]
    assert (read_names("out/obj.names"), texts("out/labels")) == (["cat", "ant"], {"a": CAT, "a-2": CAT})


def test_cvat_for_video():
    picture("src/images/frame_000003.PNG"), picture("src/images/frame_000004.PNG")
    boxes = "".join(f'<box frame="{3 + n}" outside="{n}" xtl="10" ytl="10" xbr="30" ybr="30"/>' for n in (0, 1))
    write("src/annotations.xml", cvat(f'<track id="0" label="cat">{boxes}</track>'))
    imported()
    assert texts("out/labels") == {"frame_000003": CAT}


def test_roboflows_heading_is_no_class():
    categories = [{"id": 0, "name": "pets", "supercategory": "none"}, {"id": 3, "name": "cat", "supercategory": "pets"}]
    for split in ("train", "valid"):
        picture(f"src/{split}/a.jpg"), write(f"src/{split}/_annotations.coco.json", coco(categories=categories))
    import_dataset("src", "out")
    assert (read_names("out/obj.names"), originals("out/valid.txt")) == (["cat"], ["src/valid/a.jpg"])


@pytest.mark.parametrize("masks", ["annotations/panoptic_val2017", "annotations/trimaps", "annotations", "val2017"])
@pytest.mark.parametrize("kind", ["coco", "voc"])
def test_a_mask_never_stands_for_its_photo(masks, kind):
    folder = "val2017" if kind == "coco" else "images"
    for stem in "abc":
        picture(f"src/{folder}/{stem}.jpg"), picture(f"src/{masks.replace('val2017', folder)}/{stem}.png")
        if kind == "voc":
            write(f"src/annotations/xmls/{stem}.xml", xml(head=f"<filename>{stem}.jpg</filename>"))
    if kind == "coco":
        write("src/annotations/instances_val2017.json", coco(["a.jpg", "b.jpg", "c.jpg"]))
    Path(f"src/{folder}/c.jpg").unlink()
    assert imported() == [f"src/{folder}/a.jpg", f"src/{folder}/b.jpg"]


@pytest.mark.parametrize("others", [[], ["cam1/0002"], ["cam2/0001"], ["cam1/0002", "cam2/0001"]])
@pytest.mark.parametrize("kind", ["coco", "beside", "mirrored", "darknet"])
def test_a_deleted_image_is_not_replaced_by_a_namesake(kind, others, notices):
    annotated = ["cam1/0001", "cam2/0003", *others]
    for name in {*annotated[1:], "cam2/0001"}:
        picture(f"src/images/{name}.jpg")
    if kind == "coco":
        write("src/all.json", coco([f"images/{name}.jpg" for name in annotated]))
    for name in annotated if kind != "coco" else ():
        if kind == "darknet":
            write(f"src/labels/{name}.txt", CAT)
        else:
            write(f"src/{'images' if kind == 'beside' else 'xml'}/{name}.xml", xml())
    imported()
    boxed = sorted(Path(f"out/JPEGImages/{stem}.jpg").resolve() for stem, text in texts("out/labels").items() if text)
    assert boxed == sorted(Path(f"src/images/{name}.jpg").resolve() for name in annotated[1:])
    assert "annotations with no image of their own are left out" in notices()


@pytest.mark.parametrize("prefix", ["", "/home/ann/old/", "D:\\old\\"])
def test_paths_tell_namesakes_apart(prefix):
    names = [f"seq{number}/img1/000001.jpg" for number in range(3)]
    for name in names:
        picture(f"src/{name}")
    write("src/annotations/all.json", coco([prefix + name for name in names]))
    assert imported() == [f"src/{name}" for name in names]


def test_a_name_that_fits_two_images_is_an_error():
    picture("src/cam1/a.jpg"), picture("src/cam2/a.jpg"), write("src/all.json", coco())
    with pytest.raises(DarknetError, match=r"could be .*cam1.* or .*cam2"):
        imported()
    assert imported(images="src/cam2") == ["src/cam2/a.jpg"]


@pytest.mark.parametrize(("suffix", "text"), [(".xml", xml()), (".txt", CAT)])
def test_folders_of_any_name_are_paired_as_a_last_resort(suffix, text):
    picture("src/shots/a.jpg"), write(f"src/my boxes/a{suffix}", text)
    assert (imported(), texts("out/labels")) == (["src/shots/a.jpg"], {"a": CAT})


def test_linked_folders_count_and_caches_do_not():
    label("src/a"), label("elsewhere/b"), label("src/darkmark_image_cache/resize/c"), picture("src/thumbnails/a.jpg")
    picture("src/a_thumb.jpg"), picture("src/docs/chart.png"), picture("src/empty.jpg")
    Path("src/more").symlink_to("../elsewhere"), Path("src/circle").symlink_to(".")
    assert imported() == ["elsewhere/b.jpg", "src/a.jpg", "src/empty.jpg"]


@pytest.mark.parametrize(("suffix", "text"), [(".xml", xml()), (".txt", CAT)])
def test_a_labelled_image_that_cannot_be_decoded_is_an_error(suffix, text):
    picture("src/a.jpg"), write(f"src/a{suffix}", text), write("src/b.heic", "ftypheic"), write(f"src/b{suffix}", text)
    with pytest.raises(DarknetError, match=r"b\.heic: .* cannot decode"):
        imported()


def test_names_pick_darknet_classes_by_name():
    label("src/a", CAT + "1 .5 .5 .1 .1\n2 .7 .7 .1 .1"), write("src/obj.names", "red\nwhite\nplatelet")
    imported(names=["platelet", "red"])
    assert texts("out/labels") == {"a": DOG + "0 0.700000 0.700000 0.100000 0.100000\n"}
    with pytest.raises(DarknetError, match="picks classes by name"):
        import_dataset("src", "other", names=["x", "y", "z"])


def test_names_files_that_disagree_are_an_error_that_names_both():
    label("src/img/a"), write("src/img/classes.txt", "cat\ndog"), write("src/old.names", "dog\ncat")
    with pytest.raises(DarknetError, match=r"classes\.txt and .*old\.names name the classes differently"):
        imported()
    imported(names="src/img/classes.txt")
    assert (read_names("out/obj.names"), texts("out/labels")) == (["cat", "dog"], {"a": CAT})


def test_a_blank_name_is_a_class_where_the_stated_count_says_so():
    label("src/a", CAT.replace("0", "2", 1)), write("src/obj.names", "ant\n\ncar\ncat")
    write("src/obj.data", "classes = 4\nnames = data/obj.names")
    imported(names=["car", "cat"])
    assert texts("out/labels") == {"a": CAT}


def test_a_pose_without_a_data_yaml_is_never_read_as_a_polygon():
    label("src/a", "0 .2 .4 .2 .4 .25 .45 2 .15 .3 1"), write("src/source.json", b"\0\1")
    imported(format="darknet")
    assert texts("out/labels") == {"a": CAT}


def test_each_folder_may_number_its_own_classes():
    label("src/train/a"), write("src/train/_darknet.labels", "cat\ndog")
    label("src/valid/b", DOG), write("src/valid/_darknet.labels", "dog\ncat"), write("src/cfg/coco.names", "person")
    import_dataset("src", "out")
    assert (read_names("out/obj.names"), texts("out/labels")) == (["cat", "dog"], {"a": CAT, "b": CAT})


@pytest.mark.parametrize(
    ("train", "valid", "data"),
    [
        ("cells_train.txt", "cells_val.txt", ""),
        ("trainvalno5k.txt", "5k.txt", ""),
        ("lists/x.list", "test/train.txt", "train = data/lists/x.list\nvalid = /home/ann/data/test/train.txt"),
    ],
)
def test_lists_are_the_split_whatever_they_are_called(train, valid, data):
    for name in "abcde":
        label(f"src/obj/{name}")
    write(f"src/{train}", "data/obj/a.jpg\ndata/obj/b.jpg\ndata/obj/e.jpg"), write("src/obj.data", data)
    write(f"src/{valid}", "data\\obj\\c.jpg\r\ndata\\obj\\d.jpg\r\n")
    import_dataset("src", "out")
    assert (stems("out/train.txt"), stems("out/valid.txt")) == (["a", "b", "e"], ["c", "d"])


def test_only_some_names_stand_for_a_split():
    names = [
        "test tube",
        "train_station",
        "latest",
        "val2017",
        "obj_Train_data",
        "testset",
        "cells-train",
        "cells-test",
    ]
    expected = {"val2017": "valid", "obj_Train_data": "train", "testset": "test"}
    assert split_names(names) == expected | {"cells-train": "train", "cells-test": "test"}
    for number in range(5):
        label(f"src/test tube/t{number}"), label(f"src/flask/f{number}")
    import_dataset("src", "out")
    assert len(stems("out/valid.txt")) == 2


@given(st.lists(st.text(max_size=8), max_size=4))
def test_a_folder_of_labels_mirrors_its_images(parts):
    assert topic(["images", *parts]) == topic([*parts, "labels"])


def test_stray_files_stop_nothing_and_are_told(notices):
    for name in "abcde":
        label(f"src/{name}")
    write("src/a.xml", xml(element("dog", (50, 5, 60, 9)))), write("src/pom.xml", "<project><a></project>")
    write("src/notes.json", '{"categories": [], "info": {}}'), write("src/ci.yml", "a: [")
    assert len(imported()) == 5
    assert "a.xml: VOC XML: files that differ from the Darknet labels are passed over; --format voc" in notices()


def test_two_formats_that_disagree_are_an_error_that_names_both():
    annotate("src/a"), write("src/a.txt", "0 .7 .7 .1 .1")
    with pytest.raises(DarknetError, match=r"a\.xml and .*a\.txt give .* --format voc or --format darknet"):
        imported()
    imported(format="voc")
    assert texts("out/labels") == {"a": CAT}


def test_a_zip_is_read_and_not_its_neighbours():
    annotate("cells/a"), annotate("Downloads/other/b"), zipped("cells", "Downloads/cells")
    assert imported("Downloads/cells.zip") == ["out/dataset/cells/a.jpg"]


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("../a.txt", "leaves the folder"),
        ("..\\a.txt", "leaves the folder"),
        ("C:/a.txt", "leaves the folder"),
        ("link.txt", "is a link"),
        ("large.txt", "over the limit of 100 times"),
        ("notes.txt", "no annotated images"),
    ],
)
def test_a_refused_zip_leaves_nothing_behind(member, message, monkeypatch):
    monkeypatch.setattr(archives, "FREE_BYTES", 1000)
    info = zipfile.ZipInfo(member)
    info.external_attr = 0o120777 << 16 if member == "link.txt" else 0
    with zipfile.ZipFile("a.zip", "w") as file:
        file.writestr(info, "0" * (1_000_000 if member == "large.txt" else 1), zipfile.ZIP_DEFLATED)
    with pytest.raises(DarknetError, match=message):
        imported("a.zip")
    assert list(Path().iterdir()) == [Path("a.zip")]


def test_a_zips_paths_never_lead_out_of_it():
    picture("private/a.jpg"), write("src/all.json", coco([str(Path("private/a.jpg").absolute())])), zipped("src", "src")
    with pytest.raises(DarknetError, match="no annotated image"):
        imported("src.zip")
    write("cut.zip", Path("src.zip").read_bytes()[:-30])
    with pytest.raises(DarknetError, match="cannot unpack it"):
        imported("cut.zip")


def test_a_file_for_reordering_that_lies_in_the_dataset_never_renames():
    label("src/a"), write("src/classes.txt", "cat\ndog"), write("src/keep.names", "dog\ncat")
    with pytest.raises(DarknetError, match=r"keep\.names and .*classes\.txt have the classes in different orders"):
        imported(names="src/keep.names")
    imported(names=Path("src/keep.names").rename("keep.names"))
    assert texts("out/labels") == {"a": DOG}


@pytest.mark.parametrize(("folder", "text"), [("obj", DOG), ("images", DOG), ("download", CAT)])
def test_names_beside_the_source_count_only_for_a_folder_that_is_a_part(folder, text):
    label(f"data/{folder}/a"), write("data/obj.names", "cat\ndog")
    imported(f"data/{folder}", names=["dog", "cat"])
    assert texts("out/labels") == {"a": text}


def test_a_name_in_another_case_does_not_drop_its_class():
    label("src/a", CAT + DOG), write("src/classes.txt", "cat\ndog")
    with pytest.raises(DarknetError, match="its class is 'dog', but the names have 'Dog'"):
        imported(names=["cat", "Dog"])


@pytest.mark.parametrize(("text", "message"), [("nc: 3\nnames: [a, b]", "nc is 3"), ("names: [a, b", "not valid yaml")])
def test_a_mistake_in_data_yaml_is_an_error_and_not_numbered_classes(text, message):
    label("src/train/a"), write("src/data.yaml", f"train: train\n{text}")
    with pytest.raises(DarknetError, match=message):
        imported()


def test_a_label_file_may_keep_its_images_suffix():
    picture("src/images/a.jpg"), write("src/labels/a.jpg.txt", CAT), label("src/images/b")
    imported()
    assert texts("out/labels") == {"a": CAT, "b": CAT}


def test_predictions_are_no_labels(notices):
    label("src/a"), picture("src/runs/detect/predict/a.jpg"), write("src/runs/detect/predict/labels/a.txt", DOG)
    assert imported() == ["src/a.jpg"]
    assert "predictions are passed over" in notices()


@pytest.mark.parametrize("start", ["/data/local-files/?d=", "/data/local-files/?d=pets/", "http://host/data/upload/3/"])
def test_label_studios_addresses(start):
    picture("src/images/my cat.jpg"), write("src/result.json", coco([f"{start}my%20cat.jpg"]))
    assert imported() == ["src/images/my cat.jpg"]


@pytest.mark.parametrize("suffix", [".txt", ".lst"])
def test_two_lists_are_the_split_beside_a_list_of_all(suffix):
    for name in "abcde":
        label(f"src/img/{name}")
    for name, members in (("todo", "abcde"), ("entreno", "ace"), ("prueba", "bd")):
        write(f"src/{name}{suffix}", "".join(f"img/{member}.jpg\n" for member in members))
    import_dataset("src", "out")
    assert (stems("out/train.txt"), stems("out/valid.txt")) == (list("ace"), list("bd"))
