"""Which files count as images, and JPEGs that end early."""

import io

import numpy as np
import pytest
from PIL import Image

from darknet_py import DarknetError
from darknet_py.images.io import SUFFIXES, UNDECODABLE_SUFFIXES, as_image, image_info, read_image
from support.helpers import write

FORMATS = {".jif": "JPEG", ".pjpeg": "JPEG", ".pjp": "JPEG"}  # the suffixes that Pillow does not know
JPEG_KINDS = [
    {},
    {"progressive": True},
    {"optimize": True, "subsampling": 0, "quality": 95},
    {"restart_marker_rows": 1},
    {"icc_profile": b"a thumbnail's markers: \xff\xd8\xff\xda\x00\x02\xff\xd9"},
]


def jpeg_bytes(**options):
    noise = np.random.default_rng(0).integers(0, 256, (40, 24, 3), np.uint8)
    noise[24:] = 200  # a flat end, whose blocks take a few bits each
    file = io.BytesIO()
    Image.fromarray(noise).save(file, "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("suffix", sorted(SUFFIXES))
def test_every_listed_suffix_is_decoded(suffix):
    format = FORMATS.get(suffix) or Image.registered_extensions().get(suffix)
    if not format:
        pytest.skip(f"this version of Pillow has no {suffix}")
    Image.new("RGB", (48, 32), (250, 120, 10)).save(f"a{suffix}", format)
    image = read_image(f"a{suffix}")
    assert image.shape == (32, 48, 3)
    assert image_info(f"a{suffix}").size == (48, 32)
    assert np.abs(image.astype(int) - (10, 120, 250)).max() <= 4


def test_a_format_that_we_cannot_decode_is_named():
    assert not SUFFIXES & UNDECODABLE_SUFFIXES
    with pytest.raises(DarknetError, match=r"a\.HEIC: we cannot decode \.heic images\. Convert"):
        read_image(write("a.HEIC", b"\0\0\0\x18ftypheic" + bytes(100)))


@pytest.mark.parametrize("suffix", [".gif", ".tga"])
def test_other_formats_that_are_cut_short(suffix):
    Image.effect_noise((64, 64), 60).save(path := write(f"a{suffix}", b""))
    with pytest.raises(DarknetError, match="not a whole image"):
        read_image(write(path, path.read_bytes()[:2000]))


@pytest.mark.parametrize("options", JPEG_KINDS)
@pytest.mark.parametrize("ending", [b"", b"\xff", b"\n", bytes(500), b"\xff\xd9 and then a video \xff\xda"])
def test_a_jpeg_needs_no_end_marker(options, ending):
    whole = jpeg_bytes(**options)
    assert np.array_equal(read_image(write("a.jpg", whole[:-2] + ending)), read_image(write("whole.jpg", whole)))


@pytest.mark.parametrize("options", JPEG_KINDS)
def test_a_jpeg_that_is_cut_anywhere_never_gives_wrong_pixels(options):
    whole = jpeg_bytes(**options)
    expected = read_image(write("whole.jpg", whole))
    at_markers = [index for index, byte in enumerate(whole) if byte == 0xFF]
    for length in {*range(0, len(whole), 23), *range(len(whole) - 40, len(whole)), *at_markers}:
        try:
            image = read_image(write("a.jpg", whole[:length]))
        except DarknetError:
            assert length < len(whole) - 2
        else:
            assert np.array_equal(image, expected), length


def test_a_download_that_stopped_in_its_reserved_space():
    whole = jpeg_bytes()
    with pytest.raises(DarknetError, match="not a whole image"):
        read_image(write("a.jpg", whole[:-200] + bytes(2000)))


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp", ".gif", ".mpo"])
def test_further_pages_are_told_of_but_not_a_jpegs_previews(suffix, notices):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("white", "black"))
    first.save(f"one{suffix}")
    first.save(f"two{suffix}", save_all=True, append_images=[second])
    assert as_image(f"one{suffix}").min() > 250 and not notices()
    assert as_image(f"two{suffix}").min() > 250
    assert (f"two{suffix}: only the first of its pages" in notices()) == (suffix != ".mpo")
