"""Every difference between the two Darknets. Other code reads these fields and never asks which fork it is."""

from dataclasses import dataclass
from typing import Literal

from darknet_py.errors import DarknetError, did_you_mean

# stretch and letterbox keep the whole image. crop scales the short side and cuts the middle; square cuts first.
Fit = Literal["stretch", "letterbox", "crop", "square"]
DialectName = Literal["pjreddie", "alexeyab"]
Version = tuple[int, int, int]  # major, minor and revision in a weights file's header


@dataclass(frozen=True)
class Dialect:
    """How one of the two Darknets behaves where they differ: `PJREDDIE` or `ALEXEYAB`."""

    name: DialectName
    version: Version  # of the weights header that it writes

    # Layers
    dropout: float
    uniform_filters: bool  # fresh filters are uniform, not normal
    batchnorm_has_shift: bool  # the stand-alone section

    # [region]
    region_favours_small: bool  # the box delta has a factor 2 − wh
    region_sigmoid_classes: bool  # without softmax; otherwise they stay linear
    region_logs_raw_delta: bool  # the cost is taken before the sigmoid's slope
    region_has_classfix: bool
    labels_lower_objectness: bool  # in images that have a class but no box
    tree_descends: bool  # by -hier; otherwise the last node above 0.5 is named

    # [yolo]
    iou_normalizer: float
    ignore_needs_class: bool  # ignore_thresh spares only predictors that favour some class
    box_deltas_add: bool  # when truths share a predictor; otherwise the last one wins

    # Training
    adam_eps: float
    timed_freezing: bool  # stopbackward=N ends at iteration N, and stopbackward=1 freezes earlier layers whole
    onlyforward_anywhere: bool  # otherwise heads alone obey it
    pastes_images: bool  # augmentation pastes the image on grey; otherwise it cuts a window from it
    hsv_saturates: bool  # colour jitter is done in 8 bits
    centres_small_images: bool  # in classifier augmentation
    fixed_scales: bool  # random= draws squares of 320 to 608; otherwise a factor of the cfg's size
    last_checkpoint: str  # what follows the cfg's name
    numbers_early_checkpoints: bool  # 100, 200 … 900 for detectors; every epoch for classifiers
    progress_line: str

    # Inference
    test_thresh: float
    detect_thresh: float
    valid_thresh: float
    valid_nms: float
    demo_nms: float
    demo_nms_by_objectness: bool
    predict_fit: Fit  # classifiers
    valid_fit: Fit
    predicts_leaves_only: bool
    lists_left_to_right: bool
    timing_line: str
    classifier_times_on_stderr: bool
    class_line: str
    yolo_line: str


PJREDDIE = Dialect(
    name="pjreddie",
    version=(0, 2, 0),
    dropout=0.5,
    uniform_filters=False,
    batchnorm_has_shift=False,
    region_favours_small=True,
    region_sigmoid_classes=True,
    region_logs_raw_delta=True,
    region_has_classfix=False,
    labels_lower_objectness=True,
    tree_descends=True,
    iou_normalizer=1,
    ignore_needs_class=False,
    box_deltas_add=False,
    adam_eps=1e-7,
    timed_freezing=False,
    onlyforward_anywhere=False,
    pastes_images=True,
    hsv_saturates=False,
    centres_small_images=False,
    fixed_scales=True,
    last_checkpoint=".backup",
    numbers_early_checkpoints=True,
    progress_line="{iteration}: {loss:f}, {average:f} avg, {rate:f} rate, {seconds:f} seconds, {images} images",
    test_thresh=0.5,
    detect_thresh=0.5,
    valid_thresh=0.005,
    valid_nms=0.45,
    demo_nms=0.4,
    demo_nms_by_objectness=True,
    predict_fit="letterbox",
    valid_fit="square",
    predicts_leaves_only=True,
    lists_left_to_right=False,
    timing_line="{path}: Predicted in {seconds:f} seconds.",
    classifier_times_on_stderr=True,
    class_line="{percent:5.2f}%: {name}",
    yolo_line=(
        "Region {index} Avg IOU: {iou:f}, Class: {confidence:f}, Obj: {objectness:f}, No Obj: {background:f}, "
        ".5R: {recall:f}, .75R: {recall75:f},  count: {count:.0f}"
    ),
)

ALEXEYAB = Dialect(
    name="alexeyab",
    version=(0, 2, 5),
    dropout=0.2,
    uniform_filters=True,
    batchnorm_has_shift=True,
    region_favours_small=False,
    region_sigmoid_classes=False,
    region_logs_raw_delta=False,
    region_has_classfix=True,
    labels_lower_objectness=False,
    tree_descends=False,
    iou_normalizer=0.75,
    ignore_needs_class=True,
    box_deltas_add=True,
    adam_eps=1e-6,
    timed_freezing=True,
    onlyforward_anywhere=True,
    pastes_images=False,
    hsv_saturates=True,
    centres_small_images=True,
    fixed_scales=False,
    last_checkpoint="_last.weights",
    numbers_early_checkpoints=False,
    progress_line=(
        " {iteration}: {loss:f}, {average:f} avg loss, {rate:f} rate, {seconds:f} seconds, {images} images, "
        "{hours_left:f} hours left"
    ),
    test_thresh=0.25,
    detect_thresh=0.24,
    valid_thresh=0.001,
    valid_nms=0.6,
    demo_nms=0.45,
    demo_nms_by_objectness=False,
    predict_fit="crop",
    valid_fit="crop",
    predicts_leaves_only=False,
    lists_left_to_right=True,
    timing_line="{path}: Predicted in {milliseconds:f} milli-seconds.",
    classifier_times_on_stderr=False,
    class_line="{name}: {probability:f}",
    yolo_line=(
        "v3 ({options.iou_loss} loss, Normalizer: (iou: {iou_normalizer:.2f}, obj: {options.obj_normalizer:.2f}, "
        "cls: {options.cls_normalizer:.2f}) Region {index} Avg (IOU: {iou:f}), count: {count:.0f}, "
        "class_loss = {class_loss:f}, iou_loss = {box_loss:f}, total_loss = {total_loss:f} "
    ),
)

DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (PJREDDIE, ALEXEYAB)}


def dialect_named(name: str) -> Dialect:
    """The dialect that a user asked for by name."""
    if name not in DIALECTS:
        raise DarknetError(f"The dialect is pjreddie or alexeyab, not '{name}'.{did_you_mean(name, DIALECTS)}")
    return DIALECTS[name]


def choose_dialect(uses_alexeyab_keys: bool, version: Version | None) -> Dialect:
    """The dialect of a network, from its cfg and the header of its weights."""
    return ALEXEYAB if uses_alexeyab_keys or version == ALEXEYAB.version else PJREDDIE
