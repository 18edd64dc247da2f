"""Captions suit their boxes, and hide no small ones."""

import numpy as np
import pytest

from darknet_py import DarknetError
from darknet_py.images.drawing import draw_boxes

BLANK = np.zeros((600, 800, 3), np.uint8)


def drawn(xyxy, **options):
    return draw_boxes(BLANK, np.array(xyxy), [(0, 255, 0)] * len(xyxy), ["cell 90%"] * len(xyxy), **options)


def caption_pixels(xyxy, **options):
    return (drawn(xyxy, **options) != drawn(xyxy, labels="none")).any(2)


def test_a_crowd_stays_visible_and_a_loner_keeps_its_caption():
    crowd = [[x, y, x + 12, y + 12] for x in range(100, 400, 15) for y in range(100, 300, 15)]
    covered = caption_pixels([[600, 500, 612, 512], *crowd])
    everything = caption_pixels(crowd, labels="all")
    assert max(covered[top:bottom, left:right].mean() for left, top, right, bottom in crowd) < 0.2
    assert covered[480:500, 600:650].any() and not covered[500:512, 600:612].any()
    assert everything.sum() > 5 * covered.sum()


def test_captions_and_lines_grow_with_the_box():
    small, large = [[100, 100, 116, 116]], [[100, 100, 500, 500]]
    assert 0 < caption_pixels(small).sum() < caption_pixels(large).sum() / 2
    widths = [
        drawn(box, **options)[108, :110, 1].astype(bool).sum()
        for box, options in [(small, {}), (large, {}), (large, {"line_width": 8})]
    ]
    assert widths[0] == 1 < widths[1] < widths[2]


@pytest.mark.parametrize("options", [{"labels": "some"}, {"line_width": 0}, {"line_width": 1.5}])
def test_wrong_options_are_refused(options):
    with pytest.raises(DarknetError):
        drawn([[0, 0, 9, 9]], **options)
