"""Images of every kind, Darknet's resize, NMS and drawing."""

import io

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from darknet_py import DarknetError, boxes
from darknet_py.images import drawing
from darknet_py.images.io import as_image, image_info, read_image, write_image
from darknet_py.images.resize import fit_image, resize, unfit_terms
from support import plain_rules as plain
from support.helpers import write

RED = [0, 0, 255]
sides, seeds = st.integers(1, 12), st.integers(0, 2**32)


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "bgr"),
    [
        ("L", 90, "JPEG", [90] * 3),
        ("1", 1, "PNG", [255] * 3),
        ("LA", (90, 128), "PNG", [90] * 3),
        ("RGBA", (255, 0, 0, 0), "PNG", RED),  # alpha is dropped, as by Darknet
        ("P", (255, 0, 0), "PNG", RED),
        ("I;16", 90 * 257, "PNG", [90] * 3),
        ("I;16", 90 * 257, "TIFF", [90] * 3),
        ("CMYK", (0, 255, 255, 0), "JPEG", RED),
        ("RGB", "red", "BMP", RED),
        ("RGB", "red", "WEBP", RED),
    ],
)
def test_kinds_of_image_all_named_jpg(mode, colour, kind, bgr):
    Image.new(mode, (5, 3), colour).save("é 猫.jpg", kind)
    with Image.open("é 猫.jpg") as opened:
        for image in (as_image("é 猫.jpg"), as_image(opened)):
            assert image.dtype == np.uint8
            np.testing.assert_allclose(image, np.full((3, 5, 3), bgr), atol=2)


@pytest.mark.parametrize("kind", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("turn", range(1, 9))
def test_exif_rotation_is_the_same_everywhere(kind, turn):
    stored, exif = np.kron([[0, 50, 100], [150, 200, 250]], np.ones((8, 8))).astype(np.uint8), Image.Exif()
    exif[274] = turn
    Image.fromarray(stored).convert("RGB").save(f"a.{kind}", exif=exif, lossless=True)
    turned = stored.T if turn > 4 else stored
    upright = [turned, turned[:, ::-1], turned[::-1, ::-1], turned[::-1]][(turn - 1) % 4]
    assert image_info(f"a.{kind}") == (upright.shape[::-1], turn)
    with Image.open(f"a.{kind}") as opened:
        for image in (read_image(f"a.{kind}"), as_image(opened)):
            np.testing.assert_allclose(image[..., 0], upright, atol=4)


def test_broken_images_are_refused():
    whole = io.BytesIO()
    Image.effect_noise((200, 200), 60).save(whole, "JPEG")
    for content in (b"", b"<html>", whole.getvalue()[:5000]):
        with pytest.raises(DarknetError, match=r"a\.jpg: this is not a whole image"):
            read_image(write("a.jpg", content))
    with Image.open("a.jpg") as opened, pytest.raises(DarknetError, match="not a whole image"):
        as_image(opened)


@pytest.mark.parametrize("array", [np.zeros((4, 4, 3)), np.zeros((3, 8, 8), "u1"), np.zeros((0, 4, 3), "u1"), None])
def test_other_arrays_are_refused(array):
    with pytest.raises(DarknetError, match="An image"):
        as_image(array)


@pytest.mark.parametrize(("name", "width"), [("a.txt", 1), ("a.pgm", 1), ("a.jpg", 70_000)])
def test_pictures_that_cannot_be_written(name, width):
    with pytest.raises(DarknetError, match=r"\.png"):
        write_image(name, np.zeros((1, width, 3), np.uint8))


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop", "square"])
@pytest.mark.parametrize("size", [(1, 1), (5000, 1), (1, 5000)])
def test_tiny_and_thin_images_fit(fit, size):
    Image.new("RGB", size, "red").save("a.png")
    fitted = fit_image(read_image("a.png"), fit, (9, 7))
    assert fitted.shape == (7, 9, 3)
    assert fitted[3, 4].tolist() == [255, 0, 0]


@given(st.integers(1, 40), st.integers(1, 40), sides, sides, seeds)
@example(61, 47, 5, 3, 0)  # a large photo
@example(40000, 2, 5, 3, 0)  # too wide for OpenCV to remap
def test_resize_agrees_with_a_plain_loop(width, height, new_width, new_height, seed):
    image = np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
    expected = np.zeros((new_height, new_width, 3))
    for row, column in np.ndindex(new_height, new_width):
        y, x = row * (height - 1) / max(new_height - 1, 1), column * (width - 1) / max(new_width - 1, 1)
        for down, across in np.ndindex(2, 2):
            weight = (y % 1 if down else 1 - y % 1) * (x % 1 if across else 1 - x % 1)
            expected[row, column] += weight * image[min(int(y) + down, height - 1), min(int(x) + across, width - 1)]
    np.testing.assert_allclose(resize(image, (new_width, new_height)), expected[..., ::-1], atol=1e-3)


@given(st.sampled_from(["stretch", "letterbox"]), *[st.integers(100, 300)] * 4)
def test_unfit_undoes_fit(fit, width, height, frame_width, frame_height):
    """A white box on black is fitted, measured in the network's input, and taken back."""
    image, box = np.zeros((height, width, 3), np.uint8), [width // 5, height // 3, width // 2, height - 9]
    image[box[1] : box[3], box[0] : box[2]] = 255
    rows, columns = np.nonzero(fit_image(image, fit, (frame_width, frame_height))[..., 0] > 128)
    found = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]) / (
        [frame_width, frame_height] * 2
    )
    scale, shift = unfit_terms(fit, (width, height), (frame_width, frame_height))
    pixel = max(width / frame_width, height / frame_height, 1)  # the coarser of the two grids
    np.testing.assert_allclose(boxes.to_xyxy(boxes.to_centres(found) * scale + shift)[0], box, atol=1.5 * pixel)


@given(
    st.sampled_from([0, 1, 2, 30, 300]), st.sampled_from([0, 0.2, 0.45, 0.8]), st.sampled_from([None, 0.6, 1]), seeds
)
def test_nms_agrees_with_a_plain_loop(count, thresh, beta, seed):
    random = np.random.default_rng(seed)
    centres = np.hstack([random.uniform(-20, 20, (count, 2)), random.uniform(1, 60, (count, 2))])
    centres, groups = centres[random.integers(max(count, 1), size=count)], random.integers(2, size=count)  # some twice
    survivors, kind, listed = [], "diou" if beta else "iou", centres.tolist()
    for index, box in enumerate(listed):
        rivals = (listed[other] for other in survivors if groups[other] == groups[index])
        if not any(plain.likeness(rival, box, kind, beta) > thresh for rival in rivals):
            survivors.append(index)
    assert boxes.nms(boxes.to_xyxy(centres), groups, thresh, beta).nonzero()[0].tolist() == survivors


def test_nms_spares_an_overlap_of_exactly_the_threshold():
    assert boxes.nms(np.array([[0.0, 0, 2, 2], [0, 0, 2, 1]]), np.zeros(2), 0.5).all()


def drawn(caption):
    return drawing.draw_boxes(np.zeros((400, 600, 3), np.uint8), np.array([[50, 50, 300, 300]]), [(9, 9, 9)], [caption])


@pytest.mark.parametrize("pair", ["éè", "жд", "λξ", "كل", "אב", "猫狗", "강아", "कख", "กข"])
def test_letters_of_any_script_are_drawn_or_reported(notices, pair):
    """A font draws every letter that it lacks as the same empty box."""
    drawing.font_file.cache_clear()
    assert (drawn(f"{pair[0]} 87%") != drawn(f"{pair[1]} 87%")).any() != ("No installed font" in notices())
    assert (drawn(f"{pair[0]} 87%") != drawn(f"{pair[0]} 78%")).any()


def test_boxes_are_drawn_within_the_picture():
    image, far = np.zeros((50, 60, 3), np.uint8), np.array([[-1e9, -1e9, 1e9, 1e9]])
    picture = drawing.draw_boxes(image, far, [tuple(RED)], [""])
    assert [picture[0, 30].tolist(), picture[49, 59].tolist(), picture[25, 30].tolist()] == [RED, RED, [0, 0, 0]]
    assert not image.any()
    assert drawing.draw_boxes(image[:1, :1], far, [tuple(RED)], ["long\tname " * 99]).tolist() == [[RED]]
