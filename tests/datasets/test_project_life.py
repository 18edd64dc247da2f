"""A project follows its dataset: through corrections, moves, packing, and from 0.1.1."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from darknet_py import DarknetError, Network
from darknet_py.datasets.importing import import_dataset, pack_project, refreshing, up_to_date
from darknet_py.datasets.project import new_project
from darknet_py.datasets.samples import box_samples
from darknet_py.formats.data import read_data, read_names
from support.annotating import CAT, annotate, element, label, originals, picture, stems, texts, xml
from support.helpers import run, write, write_cfg

STORED = Path(__file__).parents[1] / "stored/project-0.1.1"
MENDED = "0 0.500000 0.500000 0.100000 0.100000\n"


def dataset(folder="src", count=10):
    for number in range(count):
        label(f"{folder}/{number}")
    write(f"{folder}/classes.txt", "cat\n")


def seen(project="out"):
    """What training and scoring get: each image's split and centre x."""
    found = {}
    for key in ("train", "valid"):
        samples = box_samples(read_data(f"{project}/obj.data"), key, 9)
        for index, path in enumerate(samples.paths):
            assert Path(path).parent.parent == Path(project).resolve()
            found[Path(path).stem] = key, [round(float(x), 3) for x in samples.labels(index)[:, 1]]
    return found


def test_corrections_additions_and_deletions_are_seen_and_no_split_changes():
    dataset(), import_dataset("src", "out")
    before = seen()
    valid = stems("out/valid.txt")[0]
    write("src/3.txt", MENDED)
    Path(f"src/{valid}.jpg").rename("away.jpg")
    for number in range(10, 21):
        label(f"src/more/{number}")
    after = seen()
    assert valid not in after and not os.path.lexists(f"out/JPEGImages/{valid}.jpg")
    assert after["3"] == (before["3"][0], [0.5])
    assert (len(after), len(stems("out/valid.txt"))) == (20, 4)
    Path("away.jpg").rename(f"src/{valid}.jpg")
    assert {stem: seen()[stem][0] for stem in before} == {stem: split for stem, (split, _) in before.items()}


def test_an_image_that_is_moved_and_renamed_keeps_its_split(notices):
    label("src/train/a"), label("src/train/b"), label("src/valid/c"), import_dataset("src", "out")
    for suffix in (".jpg", ".txt"):
        Path(f"src/train/a{suffix}").rename(f"src/valid/z{suffix}")
    label("src/valid/d"), seen()
    assert originals("out/train.txt") == ["src/train/b.jpg", "src/valid/z.jpg"]
    assert stems("out/valid.txt") == ["c", "d"]
    assert "images keep their split" in notices()
    with pytest.raises(DarknetError, match="its images keep their split"):
        import_dataset("src", "out", valid_share=0.5, resplit=True)


def test_an_image_added_to_a_voc_set_is_used_but_an_unlisted_one_stays_out():
    for name in "abc":
        annotate(f"src/{name}")
    write("src/ImageSets/Main/train.txt", "a"), write("src/ImageSets/Main/val.txt", "b"), import_dataset("src", "out")
    annotate("src/d", xml(element(extra="<difficult>1</difficult>")))
    assert {stem: split for stem, (split, _) in seen().items()} == {"a": "train", "b": "valid", "d": "train"}
    data = read_data("out/obj.data")
    write("src/b.xml", Path("src/d.xml").read_text())
    assert stems(up_to_date(data).file("difficult")) == ["b"]


def test_an_unchanged_dataset_is_not_read_again(monkeypatch):
    dataset(), import_dataset("src", "src/project")
    monkeypatch.setattr(refreshing, "open_source", None)
    write("src/project/backup/obj_last.weights", ""), write("src/training.log", "")
    assert len(seen("src/project")) == 10


def test_a_correction_in_the_format_that_is_not_followed_is_an_error():
    for name in "ab":
        annotate(f"src/{name}"), write(f"src/{name}.txt", CAT)
    import_dataset("src", "out"), write("src/a.xml", xml(element(box=(41, 11, 61, 31))))
    assert seen()["a"][1] == [0.5]
    write("src/b.txt", MENDED)
    with pytest.raises(DarknetError, match=r"b\.xml and .*b\.txt give"):
        seen()


def test_many_may_open_it_at_once():
    dataset(), import_dataset("src", "out"), dataset("src/more", 5), write("src/3.txt", MENDED)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: seen(), range(4)))
    assert results == [results[0]] * 4 and len(results[0]) == 15


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("place", ["there", "my #1 disk"])
def test_it_is_moved_or_copied_with_its_dataset(carry, place):
    dataset("here/src"), import_dataset("here/src", "here/out")
    before = seen("here/out")
    carry("here", place), write(f"{place}/src/3.txt", MENDED)
    data = read_data(f"{place}/out/obj.data")
    assert data.folder("backup") == Path(place, "out/backup").resolve()
    assert seen(f"{place}/out") == before | {"3": (before["3"][0], [0.5])}
    assert "here/out" not in Path(place, "out/obj.data").read_text().replace("there", "")


def test_either_may_move_alone():
    dataset(), import_dataset("src", "out")
    before = seen()
    Path("deep").mkdir(), shutil.move("out", "deep/out")
    assert seen("deep/out") == before
    shutil.move("src", "renamed")
    with pytest.raises(DarknetError, match=r"dataset of .* is gone"):
        seen("deep/out")
    label("other/x")
    with pytest.raises(DarknetError, match="none of the images"):
        import_dataset("other", "deep/out")
    import_dataset("renamed", "deep/out")
    assert seen("deep/out") == before
    with pytest.raises(DarknetError, match="this is a project of"):
        import_dataset("other", "deep/out")


@pytest.mark.parametrize("given", ["home/src", "home/src/data.yaml", "home/src.zip"])
def test_a_packed_project_works_wherever_it_is_unpacked(given):
    dataset("home/src/images"), write("home/src/data.yaml", "train: images\nnames: [cat]")
    shutil.make_archive("home/src", "zip", "home/src")
    import_dataset(given, "home/out"), write("home/out/backup/obj_last.weights", "trained")
    before = seen("home/out")
    shutil.unpack_archive(pack_project("home/out"), "colab"), shutil.rmtree("home")
    write("colab/out/dataset/images/3.txt", MENDED)
    assert seen("colab/out") == before | {"3": (before["3"][0], [0.5])}
    assert Path("colab/out/backup/obj_last.weights").read_text() == "trained"
    shutil.unpack_archive(pack_project("colab/out", "again.zip"), "third")
    assert seen("third/out") == seen("colab/out")


def test_a_new_zip_is_taken_up_and_edits_to_the_old_are_kept():
    dataset(), shutil.make_archive("src", "zip", "src"), import_dataset("src.zip", "out")
    write("src/3.txt", MENDED), shutil.make_archive("src", "zip", "src")
    assert seen()["3"][1] == [0.5] and not Path("out/dataset.1").exists()
    write("out/dataset/4.txt", MENDED)
    assert seen()["4"][1] == [0.5]
    label("src/new"), shutil.make_archive("src", "zip", "src")
    assert len(seen()) == 11 and Path("out/dataset.1/4.txt").read_text() == MENDED


def test_edits_to_the_projects_own_files_are_never_lost():
    dataset(), import_dataset("src", "out"), label("mine/x")
    dropped, shifted, *rest = Path("out/train.txt").read_text().splitlines()
    write("out/train.txt", "\n".join([*rest, str(Path("mine/x.jpg").absolute())]))
    write("out/valid.txt", Path("out/valid.txt").read_text() + shifted)
    write("out/obj.data", Path("out/obj.data").read_text() + "top = 3  # mine\n")
    write("out/obj.names", "Katze\n"), write("out/labels/3.txt", MENDED), label("src/new")
    data = up_to_date(read_data("out/obj.data"))
    assert Path(shifted).stem in stems("out/valid.txt") and "x" in stems("out/train.txt")
    assert Path(dropped).stem not in stems("out/train.txt") + stems("out/valid.txt")
    assert (read_data("out/obj.data").top, read_names("out/obj.names")) == (3, ["Katze"])
    assert texts("out/labels")["3"] == MENDED
    write("src/3.txt", "0 .7 .7 .1 .1")
    with pytest.raises(DarknetError, match=r"labels.3\.txt has been edited, and so has its source, .*src.3\.txt"):
        up_to_date(data)


def test_new_again_adds_a_class_and_keeps_the_users_cfg_and_weights():
    model = write_cfg("[convolutional] filters=6 stride=8 activation=linear [region] classes=1 softmax=1 anchors=1,1")
    for number in range(5):
        annotate(f"src/{number}")
    first = new_project("src", model, "out", scratch=True)
    edited = first.cfg.read_text().replace("width=32", "width=64")
    write(first.cfg, edited), write("out/backup/obj_last.weights", "trained")
    assert new_project("src", out="out") == first and first.cfg.read_text() == edited
    annotate("src/5", xml(element("ant")))
    with pytest.raises(DarknetError, match=r"5\.xml: the class 'ant' is new"):
        seen()
    run("new", "src", "--out", "out")
    network = Network.from_cfg(first.cfg)
    assert (read_names("out/obj.names"), network.classes, network.options.width) == (["cat", "ant"], 2, 64)
    assert (Path("out/obj.1.cfg").read_text(), Path("out/backup/obj_last.weights").read_text()) == (edited, "trained")
    assert "it was made from net" in run("new", "src", "--out", "out", "--from", "yolov2", status=1).err


def test_classes_are_followed_by_name_or_renamed_in_place():
    label("src/a"), label("src/b", "1 .5 .5 .1 .1"), write("src/classes.txt", "cta\ndog"), import_dataset("src", "out")
    write("src/classes.txt", "cat\ndog"), seen()
    assert read_names("out/obj.names") == ["cat", "dog"]
    (
        write("src/classes.txt", "dog\ncat"),
        write("src/a.txt", "1 .2 .4 .2 .4"),
        write("src/b.txt", "0 .5 .5 .1 .1"),
        seen(),
    )
    assert (read_names("out/obj.names"), texts("out/labels")["a"]) == (["cat", "dog"], CAT)


def test_alexeyabs_darknet_finds_every_label():
    for name in ("a.jpg", "b.Png", "c.tif", "d.webp"):
        picture(f"src/{name}"), write(f"src/{name[0]}.txt", CAT)
    import_dataset("src", "out", valid_share=0)
    for line in Path("out/train.txt").read_text().splitlines():
        assert Path(line).suffix in (".jpg", ".png", ".tiff")
        assert Path(line.replace("JPEGImages", "labels")).with_suffix(".txt").read_text() == CAT
    assert Path("out/backup").is_dir()


@pytest.fixture
def older_project():
    """As 0.1.1 imported five images with VOC XML. Its paths were absolute, and HERE stands for their start."""
    for number in range(5):
        picture(f"src/JPEGImages/{number}.jpg"), write(f"src/Annotations/{number}.xml", xml())
        Path("out/images").mkdir(parents=True, exist_ok=True)
        Path(f"out/images/{number}.jpg").symlink_to(Path(f"src/JPEGImages/{number}.jpg").resolve())
    for path in STORED.rglob("*.*"):
        write(Path("out", path.relative_to(STORED)), path.read_text().replace("HERE", Path.cwd().resolve().as_posix()))
    for seconds, folder in enumerate(("src", "out"), 1):
        for path in Path(folder).rglob("*.*"):
            os.utime(path, (seconds * 1000, seconds * 1000))
    return {str(number): ("valid" if number == 4 else "train", [0.2]) for number in range(5)}


def test_a_project_from_0_1_1_follows_its_source(older_project):
    write("src/Annotations/1.xml", xml(element(box=(41, 11, 61, 31)))), write("out/labels/2.txt", MENDED)
    for number in range(5):
        os.utime(write(f"src/labels/{number}.txt", CAT), (1000, 1000))  # converted once, and now stale
    assert seen() == older_project | {"1": ("train", [0.5]), "2": ("train", [0.5])}
    assert texts("out/labels-before-upgrade") == {"1": CAT}


@pytest.mark.parametrize("lost", ["links", "place"])
def test_a_project_from_0_1_1_whose_source_is_unknown_says_so_and_can_be_tied_to_it(older_project, lost, notices):
    if lost == "links":
        for link in Path("out/images").iterdir():
            contents = link.read_bytes()
            link.unlink(), link.write_bytes(contents)
        assert seen() == older_project
        assert "later corrections are not seen" in notices()
    shutil.move("src", "data"), shutil.move("out", "project")
    import_dataset("data", "project")
    assert seen("project") == older_project


def rename(old, new):
    for suffix in (".jpg", ".txt"):
        Path(f"{old}{suffix}").rename(f"{new}{suffix}")


def contents(split):
    return {Path(image).read_bytes() for image in originals(f"out/{split}.txt")}


@pytest.mark.parametrize("deleted", [False, True])
def test_renumbered_images_keep_their_split(deleted):
    dataset(), import_dataset("src", "out")
    before = {split: contents(split) for split in ("train", "valid")}
    rename("src/0", "away")
    for number in range(1, 10):
        rename(f"src/{number}", f"src/{number - 1}")
    if deleted:
        assert len(seen()) == 9
    rename("away", "src/9"), seen()
    assert {split: contents(split) for split in before} == before


def test_retouched_images_keep_their_split():
    dataset(), import_dataset("src", "out")
    before = seen()
    for number in range(10):
        picture(f"src/{number}.jpg", size=(200, 100))
    assert seen() == before


def test_a_project_that_moves_beside_a_namesake_keeps_its_dataset():
    dataset(), import_dataset("src", "out")
    before = seen()
    dataset("other/src", count=4), shutil.move("out", "other/out")
    assert seen("other/out") == before
    assert originals("other/out/valid.txt")[0].startswith("src/")


def test_an_unplugged_part_is_an_error_until_new_is_run_again():
    dataset(), dataset("disk", count=3), Path("src/more").symlink_to(Path("disk").resolve())
    import_dataset("src", "out"), Path("disk").rename("unplugged")
    with pytest.raises(DarknetError, match="more: this link to some of the images leads nowhere"):
        seen()
    assert len(texts("out/labels")) == 13
    import_dataset("src", "out")
    assert len(seen()) == 10


def test_lost_label_files_do_not_become_background():
    dataset("src/train"), dataset("src/valid", count=2), import_dataset("src", "out")
    Path("src/train/0.txt").unlink()
    assert seen()["0"] == ("train", [])
    for number in range(1, 9):
        Path(f"src/train/{number}.txt").unlink()
    with pytest.raises(DarknetError, match="the label files of 8 of the 9 train images are gone"):
        seen()
    assert texts("out/labels")["1"] == CAT


def test_an_image_that_the_user_puts_into_the_project_stays_and_is_packed(notices):
    dataset(), import_dataset("src", "out")
    picture("out/JPEGImages/mine.jpg"), write("out/labels/mine.txt", MENDED)
    own = Path("out/JPEGImages/mine.jpg").resolve()
    write("out/train.txt", Path("out/train.txt").read_text() + f"{own}\n"), label("src/mine")
    before = seen()
    assert (before["mine"], before["mine-2"][1], own.is_symlink()) == (("train", [0.5]), [0.2], False)
    shutil.unpack_archive(pack_project("out"), "colab"), shutil.rmtree("out")
    assert seen("colab/out") == before
    label("elsewhere/a"), write("colab/out/test.txt", str(Path("elsewhere/a.jpg").resolve()))
    pack_project("colab/out", "again.zip")
    assert "are not packed" in notices()


def test_any_data_file_that_uses_its_lists_sees_corrections():
    dataset(count=1), import_dataset("src", "out")
    write("src/0.txt", MENDED), write("mine.data", "classes = 1\ntrain = out/train.txt")
    assert box_samples(read_data("mine.data"), "train", 1).labels(0)[0, 1] == 0.5


def test_an_old_names_file_does_not_win_for_having_the_projects_order():
    label("src/a"), write("src/classes.txt", "cat\ndog"), import_dataset("src", "out")
    write("src/classes.txt", "dog\ncat"), write("src/old.names", "cat\ndog")
    with pytest.raises(DarknetError, match="name the classes differently"):
        seen()


def test_a_project_from_0_1_1_keeps_a_class_that_was_renamed(older_project):
    write("out/obj.names", "Katze\r\n"), write("src/Annotations/1.xml", xml(element(box=(41, 11, 61, 31))))
    assert seen() == older_project | {"1": ("train", [0.5])}
    assert read_names("out/obj.names") == ["Katze"]


@pytest.mark.parametrize("keeps_original", [False, True])
def test_a_project_from_0_1_1_is_moved_or_copied_with_its_dataset(older_project, keeps_original):
    for folder in ("src", "out"):
        shutil.copytree(folder, f"new/{folder}", symlinks=True)
        if not keeps_original:
            shutil.rmtree(folder)
    assert seen("new/out") == older_project
    assert originals("new/out/valid.txt") == ["new/src/JPEGImages/4.jpg"]


def test_a_symbolic_link_that_was_not_made_gives_way_to_a_hard_one(monkeypatch):
    monkeypatch.setattr(Path, "symlink_to", lambda *_: None)
    label("src/a"), label("src/b")
    import_dataset("src", "out")
    assert Path("out/JPEGImages/a.jpg").samefile("src/a.jpg")
