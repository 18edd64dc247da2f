"""Tiles: where they lie, how their boxes are joined, and what they find."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py import DarknetError, Detector, boxes
from darknet_py.inference.postprocess import Boxes
from darknet_py.inference.tiling import OVERLAP, join, windows_of
from support.scenes import SHAPES, mosaic

SIDES = st.integers(1, 6000)


@given(SIDES, SIDES, st.sampled_from([(416, 416), (608, 320)]), st.just(True) | st.integers(150, 3000))
def test_tiles_cover_the_image_and_overlap(width, height, frame, tile):
    whole, *tiles = windows_of((width, height), frame, tile)
    assert whole.tolist() == [0, 0, width, height] and len(tiles) != 1
    for axis, length in enumerate((width, height) if tiles else ()):
        starts, ends = np.unique(np.array(tiles)[:, axis::2], axis=0).T
        assert starts[0] == 0 and ends[-1] == length
        assert (ends[:-1] - starts[1:] >= OVERLAP * ends[0] - 1).all()


def seen_through(windows, objects):
    """What a perfect detector finds in each tile, if the whole image is too coarse for it."""
    found = []
    for number, window in enumerate(windows):
        parts = np.clip(objects, np.tile(window[:2], 2), np.tile(window[2:], 2)) - np.tile(window[:2], 2)
        parts = parts[(boxes.area(parts.T) > 0) & (number > 0)].astype(np.float32)
        found.append(Boxes(parts, np.full(len(parts), 0.9, np.float32), np.zeros(len(parts), int)))
    return found


WINDOWS = windows_of((1000, 800), (100, 100), 300)


@given(st.integers(0, 990), st.integers(0, 790), st.integers(10, 900), st.integers(10, 900))
def test_an_object_is_one_box_wherever_the_seams_cut_it(left, top, width, height):
    box = [[left, top, min(left + width, 1000), min(top + height, 800)]]
    joined = join(seen_through(WINDOWS, box), WINDOWS)
    np.testing.assert_allclose(joined.xyxy, box, atol=0.01)
    assert joined.confidence == pytest.approx([0.9])


def test_a_crowd_on_the_seams_stays_apart():
    crowd = [[x, y, x + 34, y + 34] for x in range(0, 960, 30) for y in range(0, 760, 30)]
    joined = join(seen_through(WINDOWS, crowd), WINDOWS)
    assert sorted(joined.xyxy.round().tolist()) == crowd


def test_a_fragment_counts_for_less():
    found = seen_through(WINDOWS, [[240, 20, 320, 60]])
    found[2] = found[2].take(np.array([False]))  # the tile that saw it whole finds nothing
    assert join(found, WINDOWS).confidence == pytest.approx([0.72])


@pytest.fixture(scope="module")
def detector():
    return Detector(*SHAPES, device="cpu")


def matches(found, xyxy, classes):
    overlaps = boxes.iou(found.xyxy.T[:, :, None], xyxy.T[:, None]) > 0.5
    return (overlaps & (found.class_id[:, None] == classes)).any(0).sum()


@pytest.mark.parametrize(("tile", "engine"), [(True, "openvino"), (200, "torch")])
def test_tiles_find_what_the_whole_image_hides(tile, engine):
    image, xyxy, classes = mosaic()
    detector = Detector(*SHAPES, device="cpu", engine=engine, threads=2)
    assert matches(detector(image), xyxy, classes) < 0.1 * len(xyxy)
    found = detector(image, tile=tile)
    assert matches(found, xyxy, classes) > 0.9 * max(len(xyxy), len(found))
    assert (np.diff(found.confidence) <= 0).all() and found.confidence.min() > 0.5
    for streamed in detector.stream([image] * 2, tile=tile):
        np.testing.assert_allclose(streamed.xyxy, found.xyxy, atol=0.01)
    assert detector(image, tile=tile, classes=["star"]).counts == {"star": found.counts["star"]}
    assert not len(detector(image, 1, tile=tile))


def test_a_small_image_needs_no_tiles(detector):
    image, _, _ = mosaic(1, 1, 128)
    assert len(detector(image)) and (detector(image, tile=True).xyxy == detector(image).xyxy).all()


def test_a_model_that_was_trained_on_tiles_uses_them(detector, monkeypatch, notices):
    image, _, _ = mosaic(3, 2)
    expected = detector(image, tile=200).xyxy
    monkeypatch.setattr(detector, "info", replace(detector.info, tile=200))
    for found in (detector(image), detector(image, tile=True), *detector.stream([image], average=3)):
        assert (found.xyxy == expected).all()
    assert "not averaged" in notices()


def test_tiles_take_little_memory(detector):
    image = np.zeros((3000, 3000, 3), np.uint8)
    detector(image[:400, :400], tile=True)
    tracemalloc.start()
    detector(image, tile=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < image.nbytes / 2


@pytest.mark.parametrize("tile", [5, -100, 0.5, "640"])
def test_a_wrong_size_is_refused(detector, tile):
    with pytest.raises(DarknetError, match="tile is True, or"):
        detector.stream("missing.jpg", tile=tile)


def test_too_many_tiles_are_refused():
    with pytest.raises(DarknetError, match="larger tile size"):
        windows_of((10_000, 10_000), (416, 416), 32)
