"""Boxes and their captions on a picture."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

Colour = tuple[int, int, int]


def class_colour(class_id: int) -> Colour:
    """A bright BGR colour. Golden-ratio steps of hue keep neighbouring classes apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.08 + class_id * 0.618034) % 1, 0.75, 1)
    return round(255 * blue), round(255 * green), round(255 * red)


@lru_cache(256)
def font_file(text: str) -> str:
    """An installed font that has every character of the text, or else the one that has most."""
    from matplotlib import font_manager

    def coverage(path: str) -> int:
        glyphs = font_manager.get_font(path).get_charmap()
        return sum(ord(character) in glyphs for character in text)

    default = str(font_manager.findfont("DejaVu Sans"))
    if coverage(default) == len(text):
        return default
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: (font.style != "normal", font.weight != 400))
    return max([default, *(font.fname for font in fonts if "Last Resort" not in font.name)], key=coverage)


@lru_cache(64)
def _font(letters: str, height: int) -> Any:
    from PIL import ImageFont

    return ImageFont.truetype(font_file(letters), height) if letters else ImageFont.load_default(height)


@lru_cache(1024)
def _caption(text: str, colour: Colour, height: int) -> np.ndarray:
    from PIL import Image, ImageDraw

    font, margin = _font("" if text.isascii() else text.rstrip("0123456789% "), height), max(height // 5, 2)
    tag = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, height + 2 * margin), colour)
    dark = 0.11 * colour[0] + 0.59 * colour[1] + 0.3 * colour[2] < 130
    ImageDraw.Draw(tag).text((margin, tag.height / 2), text, "white" if dark else "black", font, anchor="lm")
    return np.asarray(tag)


def draw_boxes(image: np.ndarray, xyxy: np.ndarray, colours: Sequence[Colour], captions: Sequence[str]) -> np.ndarray:
    """A copy of a BGR image with these boxes on it. Earlier boxes lie on top, and an empty caption is left out."""
    picture, (height, width) = image.copy(), image.shape[:2]
    thickness = max(round((height + width) / 600), 1)
    inset = min(thickness // 2, (min(height, width) - 1) // 2)  # so that a box at the edge is drawn whole
    boxes = np.clip(xyxy, inset, [width - 1 - inset, height - 1 - inset] * 2).round().astype(int).tolist()
    for box, colour in reversed(list(zip(boxes, colours))):
        cv2.rectangle(picture, box[:2], box[2:], colour, thickness)

    taken = np.zeros((height, width), bool)
    for (left, top, _, bottom), colour, text in zip(boxes, colours, captions):
        if not text:
            continue
        tag = _caption(text[:80], colour, max(round((height + width) / 85), 11))[:height, :width]
        x, rows = max(min(left - inset, width - tag.shape[1]), 0), len(tag)
        # Above the box if there is room, else at the first free place inside it.
        for y in (y for y in (top - rows, *range(top - inset, bottom + 1, rows)) if 0 <= y <= height - rows):
            place = np.s_[y : y + rows, x : x + tag.shape[1]]
            if not taken[place].any():
                picture[place], taken[place] = tag, True
                break
    return picture
