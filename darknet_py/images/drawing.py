"""Boxes and their captions on a picture."""

import colorsys
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from darknet_py.errors import excerpt
from darknet_py.notices import notice

Colour = tuple[int, int, int]  # blue, green, red
SHADES = ((0.8, 1), (0.5, 1), (0.95, 0.75))  # saturation and brightness
LONGEST_CAPTION = 80  # characters


def class_colour(class_id: int) -> Colour:
    """A BGR colour. Golden-ratio steps of hue, in three shades, keep classes apart."""
    hue = (0.08 + class_id * 0.618034) % 1
    saturation, brightness = SHADES[class_id % len(SHADES)]
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, brightness)
    return round(255 * blue), round(255 * green), round(255 * red)


@cache
def _characters(path: str) -> frozenset[int]:
    """The code points that a font file can draw at any size."""
    from matplotlib import font_manager

    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):
        return frozenset()
    draws_placeholders = "LastResort" in path  # it claims every character
    return frozenset(font.get_charmap()) if font.scalable and not draws_placeholders else frozenset()


@cache
def _system_fonts() -> list[str]:
    """The installed font files, plain sans-serif first. Matplotlib's own list is a cache that misses new ones."""
    from matplotlib import font_manager

    def rank(path: str) -> tuple[bool, bool, str]:
        name = Path(path).name.lower()
        is_styled = bool(re.search("bold|italic|oblique|light|thin|black|mono", name))
        return is_styled, "sans" not in name, name

    return sorted(font_manager.findSystemFonts(), key=rank)


@lru_cache(1024)
def font_file(text: str) -> str:
    """An installed font that has every character of the text, or else the one that has most."""
    import matplotlib

    wanted = set(map(ord, text))
    default = str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
    if wanted <= _characters(default):
        return default
    for path in _system_fonts():
        if wanted <= _characters(path):
            return path
    if len(text) == 1:
        message = f"No installed font can draw {excerpt(text)}. Install one for its script, such as Noto Sans."
        notice(message, "missing-font")
    return max([default, *_system_fonts()], key=lambda path: len(wanted & _characters(path)))


@lru_cache(64)
def _font(path: str, height: int) -> Any:
    """A Pillow font. An empty path gives Pillow's own, which spares importing Matplotlib for ASCII."""
    from PIL import ImageFont

    return ImageFont.truetype(path, height) if path else ImageFont.load_default(height)


def _runs(text: str) -> list[tuple[str, str]]:
    """Split a caption into (font file, text) pieces. A word stays in one font if it can, so that its letters join."""
    if text.isascii():
        return [("", text)]
    main = font_file("".join(character for character in text if not character.isascii()))

    def font_of(character: str) -> str:
        is_visible_ascii = "!" <= character <= "~"
        if not is_visible_ascii and ord(character) in _characters(main):
            return main
        return font_file(character)

    return [(path, "".join(characters)) for path, characters in groupby(text, font_of)]


@lru_cache(1024)
def _caption(text: str, colour: Colour, height: int) -> np.ndarray:
    """A BGR picture of the text, `height` pixels high, on a background of that colour."""
    from PIL import Image, ImageDraw

    one_line = " ".join(text.split())
    runs = [(_font(path, height), piece) for path, piece in _runs(one_line)]
    margin = max(height // 5, 2)
    lengths = [font.getlength(piece) for font, piece in runs]
    *starts, end = np.cumsum([margin, *lengths]).round().astype(int).tolist()
    tag = Image.new("RGB", (end + margin, height + 2 * margin), colour)
    blue, green, red = colour
    luma = 0.11 * blue + 0.59 * green + 0.3 * red
    ink = "white" if luma < 130 else "black"
    baseline = margin + round(0.85 * height)
    for (font, piece), start in zip(runs, starts):
        ImageDraw.Draw(tag).text((start, baseline), piece, ink, font, anchor="ls")
    return np.asarray(tag)


def draw_boxes(image: np.ndarray, xyxy: np.ndarray, colours: Sequence[Colour], captions: Sequence[str]) -> np.ndarray:
    """Draw boxes and their captions. Earlier boxes lie on top.

    Args:
        image: (H, W, 3) 8-bit BGR. It is not changed.
        xyxy: (N, 4) left, top, right, bottom in pixels. They may pass the image's edge.
        colours: One for each box.
        captions: One for each box. One that is empty, or finds no free place, is left out.

    Returns:
        A copy of the image with the boxes on it.
    """
    picture = image.copy()
    height, width = image.shape[:2]
    thickness = max(round((height + width) / 600), 1)
    inset = min(thickness // 2, (min(height, width) - 1) // 2)  # so that a box at the edge is drawn whole
    last_x, last_y = width - 1 - inset, height - 1 - inset
    boxes = np.clip(xyxy, inset, [last_x, last_y, last_x, last_y]).round().astype(int).tolist()
    for box, colour in reversed(list(zip(boxes, colours))):
        cv2.rectangle(picture, box[:2], box[2:], colour, thickness)

    text_height = max(round((height + width) / 85), 11)
    taken = np.zeros((height, width), bool)
    for (left, top, _, bottom), colour, text in zip(boxes, colours, captions):
        if not text:
            continue
        tag = _caption(text[:LONGEST_CAPTION], colour, text_height)[:height, :width]
        tag_height, tag_width = tag.shape[:2]
        x = max(min(left - inset, width - tag_width), 0)
        # Above the box if there is room, else at the first free place inside it.
        for y in (top - tag_height, *range(top - inset, bottom + 1, tag_height)):
            area = np.s_[y : y + tag_height, x : x + tag_width]
            if 0 <= y <= height - tag_height and not taken[area].any():
                picture[area] = tag
                taken[area] = True
                break
    return picture
