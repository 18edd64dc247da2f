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

Colour = tuple[int, int, int]


def class_colour(class_id: int) -> Colour:
    """A BGR colour. Golden-ratio steps of hue, in three shades, keep classes apart."""
    red, green, blue = colorsys.hsv_to_rgb(
        (0.08 + class_id * 0.618034) % 1, (0.8, 0.5, 0.95)[class_id % 3], (1, 1, 0.75)[class_id % 3]
    )
    return round(255 * blue), round(255 * green), round(255 * red)


@cache
def _characters(path: str) -> frozenset[int]:
    """What a font can draw at any size."""
    from matplotlib import font_manager

    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable and "LastResort" not in path else ())


@cache
def _system_fonts() -> list[str]:
    """Plain sans-serif faces first. Matplotlib's own list is a cache, which misses fonts installed since."""
    from matplotlib import font_manager

    def rank(path: str) -> tuple[bool, bool, str]:
        name = Path(path).name.lower()
        return bool(re.search("bold|italic|oblique|light|thin|black|mono", name)), "sans" not in name, name

    return sorted(font_manager.findSystemFonts(), key=rank)


@lru_cache(1024)
def font_file(text: str) -> str:
    """An installed font that has every character of the text, or else the one that has most."""
    import matplotlib

    wanted, default = set(map(ord, text)), str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
    if wanted <= _characters(default):
        return default
    whole = next((path for path in _system_fonts() if wanted <= _characters(path)), None)
    if len(text) == 1 and not whole:
        notice(f"No installed font can draw {excerpt(text)}. Install one for its script, such as Noto Sans.")
    return whole or max([default, *_system_fonts()], key=lambda path: len(wanted & _characters(path)))


@lru_cache(64)
def _font(path: str, height: int) -> Any:
    from PIL import ImageFont

    return ImageFont.truetype(path, height) if path else ImageFont.load_default(height)


def _runs(text: str) -> list[tuple[str, str]]:
    """A caption in pieces that one font each can draw. A word stays in one font if it can, so its letters join."""
    if text.isascii():
        return [("", text)]
    main = font_file("".join(character for character in text if not character.isascii()))

    def font_of(character: str) -> str:
        return main if not "!" <= character <= "~" and ord(character) in _characters(main) else font_file(character)

    return [(path, "".join(characters)) for path, characters in groupby(text, font_of)]


@lru_cache(1024)
def _caption(text: str, colour: Colour, height: int) -> np.ndarray:
    from PIL import Image, ImageDraw

    runs = [(_font(path, height), piece) for path, piece in _runs(" ".join(text.split()))]
    margin = max(height // 5, 2)
    starts = np.cumsum([margin, *(font.getlength(piece) for font, piece in runs)]).round().astype(int).tolist()
    tag = Image.new("RGB", (starts[-1] + margin, height + 2 * margin), colour)
    ink = "white" if 0.11 * colour[0] + 0.59 * colour[1] + 0.3 * colour[2] < 130 else "black"
    for (font, piece), start in zip(runs, starts):
        ImageDraw.Draw(tag).text((start, margin + round(0.85 * height)), piece, ink, font, anchor="ls")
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
