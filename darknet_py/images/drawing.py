"""Boxes and their captions on a picture."""

import colorsys
import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import groupby, islice
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import cv2
import numpy as np

from darknet_py import boxes
from darknet_py.errors import DarknetError, excerpt
from darknet_py.notices import notice

Colour = tuple[int, int, int]  # blue, green, red
Labels = Literal["auto", "all", "none"]
WHITE = (255, 255, 255)
SHADES = ((0.8, 1), (0.5, 1), (0.95, 0.75))  # saturation and brightness
LONGEST_CAPTION = 80  # characters
SMALLEST_TEXT = 10  # pixels
TEXT_SHARE = 0.11  # of a box's side, for the height of its caption
MOST_HIDDEN = 0.15  # the share of any box that a caption may cover
MOST_CAPTIONS = 500  # that are given a place, when they are thinned out
WIDEST_LINE = 100  # pixels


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


def draw_boxes(
    image: np.ndarray,
    xyxy: np.ndarray,
    colours: Sequence[Colour],
    captions: Sequence[str],
    *,
    line_width: int | None = None,
    labels: Labels = "auto",
) -> np.ndarray:
    """Draw boxes and their captions, each at a size that suits its box. Earlier boxes lie on top.

    Args:
        image: (H, W, 3) 8-bit BGR. It is not changed.
        xyxy: (N, 4) left, top, right, bottom in pixels. They may pass the image's edge.
        colours: One for each box.
        captions: One for each box, which may be empty.
        line_width: In pixels. By default it grows with the image, but stays thin around a small box.
        labels: "auto" leaves out the captions that would hide a small box or an earlier caption. Or "all", or "none".

    Returns:
        A copy of the image with the boxes on it.
    """
    if labels not in get_args(Labels):
        raise DarknetError(f"labels is 'auto', 'all' or 'none', not {labels!r}.")
    if line_width is not None and not (isinstance(line_width, Integral) and 1 <= line_width <= WIDEST_LINE):
        raise DarknetError(f"The line width is a whole number of pixels from 1 to {WIDEST_LINE}, not {line_width!r}.")
    picture = image.copy()
    height, width = image.shape[:2]
    last_pixel = np.array([width - 1, height - 1] * 2)
    corners = np.clip(xyxy, 0, last_pixel).reshape(-1, 4).round().astype(int)
    short_sides = (corners[:, 2:] - corners[:, :2]).min(1)
    thickness = np.full(len(corners), line_width) if line_width else (short_sides // 24).clip(1, _usual_width(image))
    insets = np.minimum(thickness // 2, last_pixel.min() // 2)[:, None]  # so that a box at the edge is drawn whole
    corners = corners.clip(insets, last_pixel - insets)
    for box, colour, pixels in reversed(list(zip(corners.tolist(), colours, thickness.tolist()))):
        cv2.rectangle(picture, box[:2], box[2:], colour, pixels)
    if labels != "none":
        outlines = corners + insets * [-1, -1, 1, 1] + [0, 0, 1, 1]
        _draw_captions(picture, outlines, colours, captions, thin_out=labels == "auto")
    return picture


def _usual_width(image: np.ndarray) -> int:
    return max(round(sum(image.shape[:2]) / 600), 1)


def _usual_text_height(image: np.ndarray) -> int:
    return max(round(sum(image.shape[:2]) / 85), SMALLEST_TEXT)


def _text_heights(picture: np.ndarray, box: np.ndarray) -> list[int]:
    """The heights to try for a caption: one in proportion to its box, then the least that is legible."""
    largest = _usual_text_height(picture)
    smallest = max(SMALLEST_TEXT, largest // 4)
    fitting = int(np.clip(TEXT_SHARE * np.sqrt(abs(boxes.area(box))), smallest, largest))
    return [fitting, smallest] if fitting > smallest else [smallest]


def _draw_captions(
    picture: np.ndarray, outlines: np.ndarray, colours: Sequence[Colour], captions: Sequence[str], thin_out: bool
) -> None:
    """Put each caption above its box, or else inside or below it, wherever it hides nothing."""
    edges = np.ascontiguousarray(outlines.T)
    may_be_hidden = MOST_HIDDEN * boxes.area(edges)
    taken = np.zeros(picture.shape[:2], bool)

    def is_free(place: _Place) -> bool:
        hidden = boxes.intersection(edges, place.xyxy)
        return not taken[place.area].any() and bool((hidden <= may_be_hidden).all())

    for box, colour, caption in islice(zip(outlines, colours, captions), MOST_CAPTIONS if thin_out else None):
        if not caption:
            continue
        places = partial(_places, picture, box, caption[:LONGEST_CAPTION], colour)
        place = next(filter(is_free, places()), None)
        if not place and not thin_out:
            place = next(places())
        if place:
            picture[place.area] = place.tag
            taken[place.area] = True


class _Place(NamedTuple):
    """A drawn caption, and where it might go."""

    tag: np.ndarray
    xyxy: tuple[int, int, int, int]

    @property
    def area(self) -> tuple[slice, slice]:
        left, top, right, bottom = self.xyxy
        return slice(top, bottom), slice(left, right)


def _places(picture: np.ndarray, box: np.ndarray, text: str, colour: Colour) -> Iterator[_Place]:
    """The places for a box's caption, best first."""
    height, width = picture.shape[:2]
    left, top, _, bottom = box.tolist()
    for text_height in _text_heights(picture, box):
        tag = _caption(text, colour, text_height)[:height, :width]
        tag_height, tag_width = tag.shape[:2]
        x = min(left, width - tag_width)
        for y in np.clip([top - tag_height, top, bottom, bottom - tag_height], 0, height - tag_height).tolist():
            yield _Place(tag, (x, y, x + tag_width, y + tag_height))


def draw_line(
    picture: np.ndarray, ends: Sequence[float], arrow: np.ndarray, caption: str, line_width: int | None = None
) -> None:
    """Draw a counting line on a picture, in place.

    Args:
        picture: (H, W, 3) 8-bit BGR.
        ends: x1, y1, x2, y2 in pixels.
        arrow: The (2,) unit vector along which an arrow points from the line's middle.
        caption: For the picture's top left corner.
        line_width: In pixels. By default it grows with the picture.
    """
    thickness = line_width or _usual_width(picture) + 1
    text_height = _usual_text_height(picture)
    points = np.reshape(ends, (2, 2))
    middle = points.mean(0)
    arrow_tip = middle + 2 * text_height * arrow
    start, end, tail, tip = np.round([*points, middle, arrow_tip]).astype(int).tolist()
    cv2.line(picture, start, end, WHITE, thickness, cv2.LINE_AA)
    cv2.arrowedLine(picture, tail, tip, WHITE, thickness, cv2.LINE_AA, tipLength=0.4)
    tag = _caption(caption[: 2 * LONGEST_CAPTION], WHITE, text_height)[: picture.shape[0], : picture.shape[1]]
    picture[: tag.shape[0], : tag.shape[1]] = tag
