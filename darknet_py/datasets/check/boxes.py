"""The checks of a detector's labels: every line, the boxes' sizes and the anchors."""

import os
from collections.abc import Mapping

import numpy as np

from darknet_py.datasets import anchors
from darknet_py.datasets.check.findings import Findings
from darknet_py.datasets.check.images import Picture
from darknet_py.datasets.samples import Samples, box_samples, check_classes
from darknet_py.formats.data import Data
from darknet_py.formats.labels import find_labels, label_candidates, read_labels
from darknet_py.heads.anchored import AnchoredHead
from darknet_py.images.resize import letterboxed_size
from darknet_py.network import Network
from darknet_py.notices import redirect_notices

ANY_CLASS = 1 << 24  # while the cfg cannot be read
SMALLEST_PIXELS = 4
ANCHOR_MARGIN = 0.1  # of average IoU, below that of anchors made for the boxes


def check_labels(data: Data, key: str, classes: int, whole_classes: int, named: int, findings: Findings) -> Samples:
    """The samples as training reads them. It tells only the first problem of a file or kind, so each is sought here."""
    with redirect_notices(lambda _: None):
        samples = box_samples(data, key, classes, whole_classes, findings.error)
    for image in samples.paths:
        candidates = label_candidates(image)
        files = [path for path in candidates if os.path.isfile(path)]  # noqa: PTH113
        if not files:
            findings.notice(
                f"{image}: it has no label file, and counts as background. Add {candidates[0]}, empty if it is."
            )
        for file in files[:1]:
            with findings.collecting():
                rows, places, remarks = read_labels(file, findings.error)
                for remark, place in remarks:
                    findings.notice(f"{place}: {remark}.")
                for index in np.flatnonzero((rows[:, 0] >= min(classes, named or classes)) | (rows[:, 3] == 0)):
                    with findings.collecting():
                        check_classes(rows[index, None], [places[index]], classes, whole_classes)
                        if 0 < named <= rows[index, 0]:
                            findings.notice(
                                f"{places[index]}: class {rows[index, 0]:g} has no name, so it is never reported or "
                                f"scored. Add it to {data.names}."
                            )
    return samples


def check_sizes(network: Network, samples: Samples, pictures: Mapping[str, Picture], findings: Findings) -> None:
    frame = anchors.input_size(network)
    for index, path in enumerate(samples.paths):
        if path not in pictures:
            continue
        inner = letterboxed_size(pictures[path].info.size, frame) if network.training_fit == "letterbox" else frame
        sizes = samples.labels(index)[:, 3:] * inner
        small = np.flatnonzero(sizes.any(1) & (sizes.min(1) < SMALLEST_PIXELS))
        if len(small) and (file := find_labels(path)):
            places = read_labels(file).places
            for row in small:
                findings.notice(
                    f"{places[row]}: this box is too small to learn: {sizes[row, 0]:.1f} x {sizes[row, 1]:.1f} pixels "
                    f"of the {frame[0]} x {frame[1]} input. Raise width and height, or remove it."
                )


def check_anchors(network: Network, samples: Samples, pictures: Mapping[str, Picture], findings: Findings) -> None:
    heads = [head for head in network.heads if isinstance(head, AnchoredHead)]
    kept = [index for index, path in enumerate(samples.paths) if path in pictures]
    readable = Samples.of([samples.paths[i] for i in kept], [samples.labels(i) for i in kept], [1] * len(kept))
    if not heads or not readable.rows[:, 3].any():
        return
    present = anchors.present_anchors(network)
    sizes = anchors.box_sizes(readable, network.training_fit, anchors.input_size(network))
    best = anchors.cluster(sizes, min(len(present), anchors.MOST_ANCHORS))
    now, possible = anchors.average_iou(sizes, present), anchors.average_iou(sizes, best)
    findings.facts.append(f"anchors: average IoU {now:.2f} with the training boxes")
    if now < possible - ANCHOR_MARGIN:
        section = heads[-1].section
        findings.notice(
            f"{section.entries.get('anchors', section).place}: the anchors fit the boxes badly: their average IoU is "
            f"{now:.2f}, and `darknet-py detector calc_anchors DATA CFG` finds some with {possible:.2f}."
        )
