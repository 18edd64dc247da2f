"""Detection as users run it: sources, console lines and outputs."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from darknet_py import DarknetError, Detector
from darknet_py.formats.labels import read_labels
from darknet_py.images.io import read_image
from support.helpers import model_files, run, write


@pytest.fixture
def lite(shared):
    return model_files(shared, "yolo-lite-voc")


@pytest.fixture
def photos(shared):
    Path("photos").mkdir()
    for name in ("dog", "eagle", "horses"):
        shutil.copyfile(shared / f"data/photos/{name}.jpg", f"photos/{name}.jpg")
    return Path("photos")


@pytest.fixture
def clip(photos):
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (384, 288))
    for _ in range(5):
        writer.write(cv2.resize(read_image("photos/dog.jpg"), (384, 288)))
    writer.release()
    return "clip.avi"


def test_pjreddie_lines_and_picture(lite, photos):
    result = run("detect", *lite, "photos/dog.jpg")
    assert re.fullmatch(
        r"photos/dog.jpg: Predicted in \d+\.\d{6} seconds\.\nbicycle: 97%\ndog: 83%\ncar: 68%\n", result.out
    )
    assert "fit stretch" in result.err
    assert read_image("predictions.jpg").shape == (576, 768, 3)
    run("detect", *lite, "photos/dog.jpg", "-out", "mine")
    run("detect", *lite, "-out", "mine.png", "photos/dog.jpg")
    assert Path("mine.jpg").exists() and Path("mine.png").read_bytes().startswith(b"\x89PNG")


def test_alexeyab_lines_run_left_to_right_and_hide_dont_show(lite, photos):
    names = lite[0].with_suffix(".names").read_text().replace("bicycle", "dont_show_bicycle")
    data = write("voc.data", f"names={write('hidden.names', names)}")
    flags = ["--dialect", "alexeyab", "-ext_output", "-thresh", ".5", "-dont_show"]
    assert run("-i", "-1", "detector", "test", data, *lite, "photos/dog.jpg", *flags).out.splitlines()[1:] == [
        "dog: 83%\t(left_x:  122   top_y:  186   width:  302   height:  350)",
        "car: 68%\t(left_x:  432   top_y:   82   width:  125   height:   68)",
    ]


def test_dont_show_hides_a_class_in_either_dialect_but_it_is_still_labelled(lite, photos):
    names = write("hidden.names", lite[0].with_suffix(".names").read_text().replace("bicycle", "dont_show bicycle"))
    flags = ["--names", names, "-out", "r.json", "--csv", "r.csv", "--crops", "crops", "-save_labels"]
    assert run("detect", *lite, "photos/dog.jpg", *flags).out.splitlines()[1:] == ["dog: 83%", "car: 68%"]
    assert "bicycle" not in Path("r.json").read_text() + Path("r.csv").read_text()
    assert sorted(path.name for path in Path("crops").iterdir()) == ["car", "dog"]
    assert read_labels("photos/dog.txt").rows[:, 0].tolist() == [1, 11, 6]
    found = Detector(*lite, names)("photos/dog.jpg")
    assert len(found) == 3 and (found.draw() == found[1:].draw()).all()


def test_threads_limit_opencv_only_while_the_command_runs(lite, photos, monkeypatch):
    before, during = cv2.getNumThreads(), []
    decode = cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda *given: during.append(cv2.getNumThreads()) or decode(*given))
    assert "dog: 83%" in run("detect", *lite, "photos/dog.jpg", "--threads", 1).out
    assert during == [1] and cv2.getNumThreads() == before


def test_an_output_in_a_shells_spelling_makes_no_stray_folder(lite, photos, monkeypatch):
    monkeypatch.setenv("RESULTS", "mine")
    run("detect", *lite, "photos/dog.jpg", "-out", "$RESULTS/", "--csv", "%RESULTS%/boxes.csv")
    assert sorted(path.name for path in Path("mine").iterdir()) == ["boxes.csv", "dog.jpg"]


def test_a_bad_image_is_reported_and_the_rest_go_on(lite, photos):
    write("photos/empty.jpg", "")
    write("photos/more/dog.png", Path("photos/eagle.jpg").read_bytes())
    result = run("detect", *lite, "photos", "-out", "result.json", status=1)
    assert "Error: photos/empty.jpg" in result.err
    frames = json.loads(Path("result.json").read_text())
    assert [frame["frame_id"] for frame in frames] == [1, 2, 3, 4] and frames[0]["filename"] == "photos/dog.jpg"
    best = frames[0]["objects"][0]
    assert (best["class_id"], best["name"], best["confidence"]) == (1, "bicycle", pytest.approx(0.9726, abs=1e-3))
    assert best["relative_coordinates"]["center_x"] == pytest.approx(378.58 / 768, abs=1e-3)
    assert sorted(path.name for path in Path("predictions").iterdir()) == [
        "dog-2.jpg",
        "dog.jpg",
        "eagle.jpg",
        "horses.jpg",
    ]


def test_paths_on_standard_input(lite, photos, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("photos/dog.jpg\r\n\nphotos/eagle.jpg\n"))
    out = run("detect", *lite).out
    assert "Enter Image Path: photos/eagle.jpg: Predicted in" in out and out.endswith("bird: 98%\nEnter Image Path: ")
    assert Path("predictions.jpg").read_bytes() == Path("predictions/eagle.jpg").read_bytes()


def test_names_stay_text_in_tables_and_file_names(lite, photos):
    names = lite[0].with_suffix(".names").read_text().replace("bicycle", '=HYPERLINK("x")').replace("dog", "../../狗")
    run(
        "detect",
        *lite,
        "photos/d*.jpg",
        "--names",
        write("odd.names", names),
        "--csv",
        "t.csv",
        "--crops",
        "crops",
        "--no-pictures",
    )
    rows = list(csv.DictReader(Path("t.csv").read_text(encoding="utf-8").splitlines()))
    assert [row["name"] for row in rows] == ['\'=HYPERLINK("x")', "../../狗", "car"]
    assert float(rows[2]["left"]) == pytest.approx(432.3, abs=0.5)
    assert len(list(Path("crops").glob("*/*.jpg"))) == 3 and read_image("crops/car/dog_3.jpg").shape == (69, 126, 3)
    assert not Path("predictions").exists()


def test_save_labels_never_overwrites(lite, photos):
    write("photos/eagle.txt", "mine")
    assert (
        "already have labels keep them (1 in all)"
        in run("detect", *lite, "photos", "-save_labels", "--no-pictures").err
    )
    assert Path("photos/eagle.txt").read_text() == "mine"
    np.testing.assert_allclose(read_labels("photos/dog.txt").rows[0], [1, 0.4929, 0.5133, 0.556, 0.543], atol=1e-3)


@pytest.mark.parametrize(
    "words",
    ["photos/dog.jpg -out photos/dog.jpg", "photos -out photos", "photos -out photos/more", "list.txt --csv list.txt"],
)
def test_an_output_never_replaces_an_input(lite, photos, words):
    write("photos/more/dog.jpg", Path("photos/eagle.jpg").read_bytes())
    inputs = [write("list.txt", "photos/dog.jpg"), *photos.rglob("*.jpg")]
    before = [path.read_bytes() for path in inputs]
    assert "would replace the input" in run("detect", *lite, *words.split(), status=1).err
    assert [path.read_bytes() for path in inputs] == before


def test_a_video_that_was_not_written_whole_replaces_nothing(lite, clip):
    run("detect", *lite, clip, "-out", "out.mp4")
    before = Path("out.mp4").read_bytes()
    limited = ["bash", "-c", 'ulimit -f 10; exec "$@"', "-", sys.executable, "-m", "darknet_py"]
    result = subprocess.run([*limited, "detect", *lite, clip, "-out", "out.mp4"], capture_output=True, text=True)
    assert "cannot write it: File too large" in result.stderr and Path("out.mp4").read_bytes() == before


def test_odd_video_names_and_camera_numbers(lite, clip):
    name = Path(clip).rename(os.fsdecode(b"caf\xe9.avi"))
    assert len(list(Detector(*lite).stream(name))) == 5
    assert "camera cannot be opened" in run("detect", *lite, "99999999999", status=1).err


def test_demo_and_detect_write_videos(lite, clip, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    out = run("detector", "demo", "cfg/voc.data", *lite, clip, "-out_filename", "out.mp4").out
    assert out.count("FPS:") == out.count("bicycle: ") == 5
    run("detect", *lite, clip)
    for path in ("out.mp4", "predictions/clip.mp4"):
        video = cv2.VideoCapture(path)
        assert [video.get(key) for key in (cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_WIDTH)] == [
            5,
            12,
            384,
        ]


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb-run")
def test_demo_shows_a_window_where_there_is_a_display(lite, clip):
    script = "import cv2, sys; show = cv2.imshow; cv2.imshow = lambda *a: (show(*a), print('shown'))\n"
    script += "from darknet_py.cli import main; main(sys.argv[1:])"
    command = ["xvfb-run", "-a", sys.executable, "-c", script, "detector", "demo", "cfg/voc.data", *lite, clip]
    assert subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout.count("shown") == 5


def test_every_kind_of_image_and_source(lite, photos, clip):
    detector, path = Detector(*lite), "photos/dog.jpg"
    expected, array = detector(path), read_image(path)
    for image in (Path(path), array, Image.fromarray(array[..., ::-1]), cv2.cvtColor(array, cv2.COLOR_BGR2BGRA)):
        np.testing.assert_array_equal(detector(image).xyxy, expected.xyxy)
    listed = write("list.txt", "photos/horses.jpg\nphotos/dog.jpg\n")
    sources = [found.source for found in detector.stream(["photos", "photos/e*", listed, array])]
    assert sources == [f"photos/{name}.jpg" for name in ("dog", "eagle", "horses", "eagle", "horses", "dog")] + [None]
    assert [found.frame for found in detector.stream(clip, average=3)] == [0, 1, 2, 3, 4]
    with pytest.raises(DarknetError, match=r"nothing\.jpg"):
        list(detector.stream([path, "nothing.jpg"]))


def test_a_stream_is_lazy(lite):
    taken = []

    def endless():
        while True:
            taken.append(1)
            yield np.zeros((8, 8, 3), np.uint8)

    next(Detector(*lite, device="cpu").stream(endless()))
    assert len(taken) < 100


def test_a_stream_address_is_read_and_its_password_kept_out(lite, clip):
    from support.helpers import serving

    with serving(".") as address:
        found = list(Detector(*lite).stream(f"{address}/{clip}".replace("://", "://user:secret@")))
    assert len(found) == 5 and found[0].source == f"{address}/{clip}"


def test_results(lite, photos):
    found = Detector(*lite)("photos/dog.jpg", thresh=0.25)
    sure = found[found.confidence > 0.5]
    assert (len(found), len(sure), len(found[1]), len(found[[]])) == (6, 3, 1, 0)
    assert repr(sure) == "<Detections in photos/dog.jpg: bicycle 97%, dog 83%, car 68%>"
    assert [item["name"] for item in json.loads(sure.to_json())] == sure.names == ["bicycle", "dog", "car"]
    assert Image.open(io.BytesIO(found._repr_jpeg_())).size == (768, 576)
    assert (found.draw() != found.image).any() and (found[[]].draw() == found.image).all()
    eagle = Detector(*lite)("photos/eagle.jpg", thresh=0.01)
    assert eagle.xyxy.min() < 0 == eagle.clipped().xyxy.min() and all(crop.size for crop in eagle.crop())


def test_class_names(lite, photos, notices):
    shutil.copy(lite[0], "bare.cfg")
    assert Detector("bare.cfg", lite[1])("photos/dog.jpg").names == ["1", "11", "6"]
    assert Detector(*lite, names=list("abcdefg"))("photos/dog.jpg").names == ["b", "g"]
    assert "Only the first 7 are reported" in notices()


def test_the_one_names_file_that_fits_is_pointed_to_but_not_used(lite, photos):
    shutil.copy(lite[0], "bare.cfg")
    shutil.copy(lite[0].with_suffix(".names"), "obj.names")
    write("short.names", "cat\n")
    result = run("detect", "bare.cfg", lite[1], "photos/dog.jpg")
    assert "add --names obj.names" in result.err and "11: 83%" in result.out
    shutil.copy("obj.names", "other.names")
    assert "--names" not in run("detect", "bare.cfg", lite[1], "photos/dog.jpg").err


@pytest.mark.parametrize("name", ["yolo-lite-bn-voc", "yolo-fastest-coco", "mobilenet-nano-voc", "person-grey"])
def test_every_real_detector_finds_the_person(shared, name):
    assert (
        "person: "
        in run(
            "detect", *model_files(shared, name), shared / "data/voc-100/JPEGImages/2007_000323.jpg", "-thresh", 0.25
        ).out
    )


def test_classify(shared, photos):
    model = model_files(shared, "tiny-darknet")
    assert run("classify", *model, "photos/eagle.jpg", "-t", 1).out == "53.68%: bald eagle\n"
    assert "is a classifier" in run("detect", *model, "photos", status=1).err


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["detcet"], "Did you mean 'detect'"),
        (["detector", "tarin"], "Did you mean 'train'"),
        (["detect", "a", "b", "-tresh", "0.5"], "Did you mean '-thresh'"),
        (["detector", "demo", "a", "b", "-http_post_host", "x"], "-http_post_host is not supported"),
        (["summary", "cfg/yolov2.cfg", "--set", "net.max_bathces=5"], "Did you mean 'max_batches'"),
        (["detect", "yolov2-tony", "a.jpg"], "Did you mean 'yolov2-tiny'"),
    ],
)
def test_mistakes_get_a_suggestion(arguments, words):
    result = subprocess.run([sys.executable, "-m", "darknet_py", *arguments], capture_output=True, text=True)
    assert result.returncode and words in result.stderr and "Traceback" not in result.stderr


def test_help_has_examples_and_loads_nothing_heavy():
    script = """
import sys, click
from darknet_py.cli.root import root
def walk(command):
    context = click.Context(command)
    assert isinstance(command, click.Group) or "Examples:" in command.get_help(context), command.name
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        walk(command.get_command(context, name))
walk(root)
assert not {"numpy", "cv2", "torch", "lark"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_closed_pipe_keeps_what_was_found(shared, lite):
    command = [sys.executable, "-m", "darknet_py", "detect", *lite, shared / "data/voc-100", "-out", "r.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.stdout.close()
    assert json.loads(Path("r.json").read_text())[0]["frame_id"] == 1


def test_flags_may_stand_anywhere(lite, photos):
    assert (
        "dog: 83%"
        in run("-i", 0, "detector", "-thresh", 0.5, "-dont_show", "test", "cfg/voc.data", *lite, "photos/dog.jpg").out
    )
    assert run("help", "detect").out == run("detect", "-h").out and "version 0." in run("--version").out
