"""Track ids and line crossings, on a made video and on boxes whose paths a test dictates."""

import json
import sys

import numpy as np
import pytest

from darknet_py import DarknetError, Detector
from darknet_py.inference.crossings import Line
from darknet_py.inference.results import Detections
from darknet_py.inference.tracking import tracked
from support.scenes import FPS, FRAMES, LINE, SHAPES, video

pytest.importorskip("trackers")
BLANK = np.zeros((200, 200, 3), np.uint8)
ACROSS = Line(50, 100, 150, 100)


@pytest.fixture(scope="module")
def detector():
    return Detector(*SHAPES, device="cpu")


def test_ids_outlast_an_occlusion_and_crossings_are_counted(detector):
    frames = list(detector.stream(video(), line=LINE))
    assert frames[0].track_id.tolist() == [-1, -1]
    assert sum("circle" not in found.names for found in frames) >= 5
    before, after = (dict(zip(found.names, found.track_id)) for found in (frames[1], frames[-1]))
    assert before == after and sorted(before.values()) == [0, 1]

    classes = {"circle": {"in": 1, "out": 0}, "square": {"in": 0, "out": 1}}
    assert frames[-1].crossings.to_dict() == {"in": 1, "out": 1, "classes": classes}
    assert str(frames[-1].crossings) == "in 1 (circle 1), out 1 (square 1)"
    assert str(frames[0].crossings) == "in 0, out 0"
    events = [entry for found in frames for entry in json.loads(found.to_json()) if "crossed" in entry]
    assert {entry["track_id"]: entry["crossed"] for entry in events} == {after["circle"]: "in", after["square"]: "out"}

    last = frames[-1]
    assert last[last.names == "square"].track_id.tolist() == [after["square"]]
    assert last.to_supervision().tracker_id.tolist() == last.track_id.tolist()
    assert (last.draw()[150:, 96] == 255).all()


def test_a_hidden_class_crosses_no_line(detector):
    names = [f"dont_show {name}" if name == "circle" else name for name in detector.names]
    *_, last = detector.stream(video(), line=LINE, names=names)
    assert str(last.crossings) == "in 0, out 1 (square 1)"


@pytest.mark.parametrize("options", [{}, {"agnostic": True}, {"by_objectness": True}, {"tile": 160}])
def test_tracking_changes_no_box(detector, options):
    plain = detector.stream(video(), **options)
    for found, expected in zip(detector.stream("shapes.avi", track=True, **options), plain, strict=True):
        np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.01)
        assert expected.track_id is None and found.crossings is None


def test_each_video_starts_afresh_and_has_its_times(detector):
    frames = list(detector.stream([video(), "shapes.avi"], line=LINE))
    first, second = frames[:FRAMES], frames[FRAMES:]
    assert [found.track_id.tolist() for found in first] == [found.track_id.tolist() for found in second]
    assert first[-1].crossings == second[-1].crossings
    assert [found.time for found in second] == pytest.approx(np.arange(FRAMES) / FPS)


def follow(points, scores=((0.9,),), line=ACROSS, seconds=1 / 30):
    """Track a box of 40 pixels along a path. `scores` has each class's score, for each frame in turn."""
    frames = []
    for number, (x, y) in enumerate(points):
        confidence = np.array(scores[number % len(scores)], np.float32)
        order = np.argsort(-confidence)
        xyxy = np.array([[x - 20, y - 20, x + 20, y + 20]] * len(order), np.float32)
        about = {"class_names": ["car", "truck"], "image": BLANK, "frame": number, "time": number * seconds}
        frames.append(Detections(xyxy=xyxy, confidence=confidence[order], class_id=order, **about))
    return list(tracked(frames, 0.5, line))


def down(x, start=60, end=140):
    return [(x, y) for y in np.linspace(start, end, 21)]


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        (down(100) + down(100, 140, 60), "in 1 (car 1), out 1 (car 1)"),
        (down(100, 60, 100) + [(100, 96), (100, 104)] * 20 + down(100, 100, 140), "in 1 (car 1), out 0"),
        (down(100, 60, 100) + [(100, 96), (100, 104)] * 20 + down(100, 100, 60), "in 0, out 0"),
        (down(170), "in 0, out 0"),
        ([(100 + 70 * np.sin(angle), 100 - 40 * np.cos(angle)) for angle in np.linspace(0, 3, 40)], "in 0, out 0"),
    ],
    ids=["there and back", "jitter", "jitter and retreat", "past its end", "round its end"],
)
def test_what_counts_as_a_crossing(points, expected):
    assert str(follow(points)[-1].crossings) == expected


def test_an_object_of_two_classes_counts_once_as_its_likelier():
    frames = follow(down(100), [(0.9, 0.6), (0.9, 0.6), (0.6, 0.7)])
    assert str(frames[-1].crossings) == "in 1 (car 1), out 0"


def test_faint_boxes_carry_a_track_but_are_not_reported():
    frames = follow([(100, 60)] * 100, [(0.9,)] * 3 + [(0.2,)] * 96)
    assert [len(found) for found in frames] == [1] * 3 + [0] * 96 + [1]
    assert frames[-1].track_id.tolist() == [0]


def test_a_sharp_turn_keeps_its_id():
    frames = follow([(x, 50) for x in [*range(0, 200, 6), *range(200, 0, -6)]])
    assert {found.track_id[0] for found in frames[1:]} == {0}


def test_a_time_lapse_is_tracked():
    assert follow(down(100), seconds=10)[-1].crossings.entered == {"car": 1}


def test_a_line_outside_the_picture_is_pointed_out(notices):
    follow(down(100), line=Line(300, 0, 300, 500))
    assert "outside the picture of 200x200" in notices()


@pytest.mark.parametrize("line", [(1, 2, 3), "0,0,9,9", (5, 5, 5, 5), (0, 0.5, 1, 0.5), (0, 0, np.nan, 9)])
def test_a_wrong_line_is_refused(detector, line):
    with pytest.raises(DarknetError, match="A line"):
        detector.stream("missing.mp4", line=line)


def test_the_missing_library_is_named(detector, monkeypatch):
    monkeypatch.setitem(sys.modules, "trackers", None)
    with pytest.raises(DarknetError, match=r"pip install .trackers"):
        detector.stream("missing.mp4", track=True)
