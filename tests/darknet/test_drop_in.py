import json

import cv2
import numpy as np
import pytest

from darknet_py import DarknetError, darknet
from support import scripted
from support.helpers import model_files, write


def files(shared, model):
    cfg, weights = model_files(shared, model)
    return str(cfg), str(write("set.data", f"names={cfg.with_suffix('.names')}")), str(weights)


@pytest.fixture
def loaded(shared):
    return darknet.load_network(*files(shared, "yolo-lite-voc"))


@pytest.fixture
def dog(shared):
    return bytes(shared / "data/photos/dog.jpg")


def assert_same(found, expected, tolerance=1e-3):
    found, expected = (sorted(rows, key=lambda row: (row[0], row[2][0])) for rows in (found, expected))
    assert len(expected) > 1 and [row[0] for row in found] == [row[0] for row in expected]
    for (_, score, box), (_, right_score, right_box) in zip(found, expected):
        assert score == pytest.approx(right_score, abs=0.005)
        assert type(box) is tuple and box == pytest.approx(right_box, abs=tolerance)


def recorded(shared, name):
    images = json.loads((shared / "reference/detections" / f"{name}.json").read_text())
    return next(rows for path, rows in images.items() if path.endswith("dog.jpg"))


def boxes_of(net, names, w, h, nms, letter=0):
    num = darknet.pointer(darknet.c_int(0))
    dets = darknet.get_network_boxes(net, w, h, 0.25, 0.5, None, 0, num, letter)
    nms(dets, num[0], len(names), 0.45)
    return darknet.remove_negatives(dets, names, num[0])


def test_detect_image_gives_darknets_detections(shared, loaded, dog):
    net, names, _ = loaded
    frame = cv2.imread(dog.decode())
    image = darknet.make_image(frame.shape[1], frame.shape[0], 3)
    darknet.copy_image_from_bytes(image, frame[..., ::-1].tobytes())
    found = darknet.detect_image(net, names, image, thresh=0.25)
    darknet.free_image(image)
    texts = [score for _, score, _ in found]
    assert texts == sorted(str(round(float(text), 2)) for text in texts)
    expected = [(names[int(k)], score, box) for k, score, *box in recorded(shared, "yolo-lite-voc.stretch")]
    assert_same([(name, float(score) / 100, box) for name, score, box in found], expected, 0.5)


def test_the_low_level_calls_give_them_too(shared, loaded, dog):
    net, names, _ = loaded
    image = darknet.load_image(dog, 0, 0)
    for fit, predict in (("stretch", darknet.predict_image), ("letterbox", darknet.predict_image_letterbox)):
        predict(net, image)
        expected = [(names[int(k)], score, box) for k, score, *box in recorded(shared, f"yolo-lite-voc.{fit}")]
        assert_same(boxes_of(net, names, image.w, image.h, darknet.do_nms_sort), expected, 0.5)
    darknet.predict(net, darknet.letterbox_image(image, 224, 224).data)
    by_hand = boxes_of(net, names, image.w, image.h, darknet.do_nms_sort, letter=1)
    assert max(by_hand, key=lambda row: row[1])[2] == pytest.approx(expected[0][2], abs=1)


def test_detect_takes_a_path_in_bytes_or_an_image(shared, dog):
    cfg, data, weights = (path.encode() for path in files(shared, "yolo-lite-voc"))
    darknet.set_gpu(0)
    net, meta = darknet.load_net(cfg, weights, 0), darknet.load_meta(data)
    assert (meta.classes, meta.names[11]) == (20, b"dog")
    found = darknet.detect(net, meta, dog, 0.25)
    assert found == sorted(found, key=lambda row: -row[1])

    planes = cv2.imread(dog.decode()).transpose(2, 0, 1) / 255
    image = darknet.IMAGE(768, 576, 3, darknet.c_array(darknet.c_float, planes.flatten()))
    darknet.rgbgr_image(image)
    assert darknet.detect(net, meta, image, 0.25) == found
    assert found[0][0] == b"bicycle"


def test_names_come_as_metadata_or_as_a_list(shared, loaded, dog):
    net, names, _ = loaded
    meta = darknet.load_meta("set.data")
    image, _ = darknet.array_to_image(cv2.imread(dog.decode())[..., ::-1])
    found = darknet.detect_image(net, meta, image, 0.25, 0.5, 0.45, False)
    assert found == sorted(found, key=lambda row: -row[1])
    expected = [(meta.names[int(k)], score, box) for k, score, *box in recorded(shared, "yolo-lite-voc.stretch")]
    assert_same(found, expected, 0.5)
    assert darknet.detect_image(net, meta.names, image) == darknet.detect_image(net, names, image)
    assert darknet.detect(net, meta.names, image) == darknet.detect(net, meta, image)
    dets = darknet.get_network_boxes(net, image.w, image.h, 0.25, 0.5, None, 0)
    for remove in (darknet.remove_negatives, darknet.remove_negatives_faster):
        assert remove(dets, meta, len(dets)) == remove(dets, meta.names, len(dets)) != []
    assert list(darknet.class_colors(meta)) == meta.names


def test_a_blank_line_shifts_no_name(shared):
    cfg, weights = model_files(shared, "yolo-lite-voc")
    write("blank.names", cfg.with_suffix(".names").read_text().replace("bird", ""))
    assert darknet.load_network(cfg, write("a.data", "names=blank.names"), weights)[1][6] == "car"
    assert darknet.load_meta(write("b.data", "classes=20\nnames=blank.names")).names[6] == b"car"


def test_a_box_without_a_class_still_suppresses():
    detector = scripted.detector([[]])
    detector.engine = scripted.Script(
        [[(0.5, 0.5, 0.5, 0.5), (0.5, 0.5, 0.4, 0.5)]], [[(0.45, 0.45), (0.8, 0)]], [[0.9, 0.8]]
    )
    arguments = darknet.Net(detector), darknet.METADATA(2, [b"cat", b"dog"]), darknet.make_image(100, 50, 3)
    assert darknet.detect(*arguments) == []
    assert darknet.detect(*arguments, nms=0) == [(b"cat", pytest.approx(0.8), pytest.approx((50, 25, 40, 25)))]


def test_batches(loaded, dog):
    net, names, _ = loaded
    frame = cv2.resize(cv2.imread(dog.decode()), (darknet.network_width(net), darknet.network_height(net)))
    frames = [frame, frame[:, ::-1]]
    planes = np.ascontiguousarray(np.stack(frames)[..., ::-1].transpose(0, 3, 1, 2) / 255, np.float32)
    image = darknet.IMAGE(224, 224, 3, planes.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    pairs = darknet.network_predict_batch(net, image, 2, 224, 224, 0.25, 0.5, None, 0, 0)
    for pair, frame in zip(pairs, frames, strict=True):
        cv2.imwrite("frame.png", frame)
        expected = darknet.detect(net, darknet.METADATA(20, names), "frame.png", 0.25, nms=0)
        assert_same(darknet.remove_negatives(pair.dets, names, pair.num), expected)
        assert max(darknet.remove_negatives_faster(pair.dets, names, pair.num), key=lambda row: row[1]) == expected[0]


def test_classify(shared, dog):
    cfg, data, weights = files(shared, "tiny-darknet")
    net, meta, image = darknet.load_net(cfg, weights, 0), darknet.load_meta(data), darknet.load_image(dog, 0, 0)
    found, pointer = darknet.classify(net, meta, image), darknet.predict_image(net, image)
    assert len(found) == len(pointer) == len(darknet.load_network(cfg, data, weights)[1]) == 1000
    for (name, probability), (class_id, expected) in zip(found, recorded(shared, "tiny-darknet.letterbox")):
        assert name == meta.names[int(class_id)]
        assert probability == pointer[int(class_id)] == pytest.approx(expected, abs=0.005)
    with pytest.raises(DarknetError, match="is a classifier"):
        darknet.detect(net, meta, dog)


def test_drawing_and_printing(capsys):
    found, image = [("cat", "91.5", (50.0, 60.0, 41.2, 40.0))], np.zeros((100, 100, 3), np.uint8)
    assert darknet.bbox2points(found[0][2]) == (29, 40, 71, 80)
    assert darknet.draw_boxes([], image, {}) is image and not image.any()
    assert darknet.draw_boxes(found, image, {"cat": (1, 2, 3)}) is image and image[80, 50].tolist() == [1, 2, 3]
    darknet.print_detections(found, True)
    assert (
        capsys.readouterr().out == "\nObjects:\ncat: 91.5%    (left_x: 50   top_y:  60   width:   41   height:  40)\n"
    )


def test_fast_suppression_keeps_the_lowest_box():
    inner, outer, apart = ((0, "cat", 0.5, box) for box in [(50, 50, 10, 10), (50, 50, 40, 40), (0, 0, 10, 10)])
    assert darknet.non_max_suppression_fast([inner, apart, outer], 0.5) == [outer, apart]


def test_misuse_is_explained(loaded):
    net, names, _ = loaded
    with pytest.raises(DarknetError, match="takes 48 bytes, not 3"):
        darknet.copy_image_from_bytes(darknet.make_image(4, 4, 3), b"abc")
    with pytest.raises(DarknetError, match="An IMAGE belongs here"):
        darknet.detect_image(net, names, np.zeros((4, 4, 3), np.uint8))
    with pytest.raises(DarknetError, match="Call predict_image"):
        darknet.get_network_boxes(net, 4, 4, 0.5, 0.5, None, 0, None)
