"""Darknet's delta rules as plain loops over one image, in float64. Slow and obvious, to judge the real ones by.

A box is (centre x, centre y, width, height), relative to the image, and a truth is (class, box).
"""

import math
from itertools import product

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def softmax(z):
    return np.exp(z) / np.exp(z).sum()


def spans(a, b, axis):
    """Along one axis: the length that two boxes share, which is negative if they are apart, and that around both."""
    lows = [box[axis] - box[axis + 2] / 2 for box in (a, b)]
    highs = [box[axis] + box[axis + 2] / 2 for box in (a, b)]
    return min(highs) - max(lows), max(highs) - min(lows)


def likeness(a, b, kind="iou", beta=0.6):
    (across, width), (down, height) = spans(a, b, 0), spans(a, b, 1)
    shared = max(across, 0) * max(down, 0)
    union = a[2] * a[3] + b[2] * b[3] - shared
    iou = shared / union if shared else 0
    if kind == "iou":
        return iou
    apart = ((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2) / (width**2 + height**2)
    if kind == "diou":
        return iou - apart**beta
    if kind == "giou":
        return iou - (width * height - union) / (width * height)
    v = 4 / math.pi**2 * (math.atan(b[2] / b[3]) - math.atan(a[2] / a[3])) ** 2
    return iou - apart - v * v / (1 - iou + v + 1e-6)


def nearest(box, truths):
    """The best IoU of a box with any truth, and the first truth that gives it."""
    return max(((likeness(box, truth[1]), truth) for truth in truths), key=lambda pair: pair[0], default=(0, None))


def focal(p):
    return 0.5 * (1 - p) * (1 - p - 2 * p * math.log(p))


def siblings(parents, node):
    """The run of consecutive nodes that share this one's parent."""
    start, stop = node, node
    while start and parents[start - 1] == parents[node]:
        start -= 1
    while stop < len(parents) and parents[stop] == parents[node]:
        stop += 1
    return list(range(start, stop))


def lineage(parents, node):
    return [node, *lineage(parents, parents[node])] if node >= 0 else []


def conditional(parents, z):
    return np.array([np.exp(z[node]) / np.exp(z[siblings(parents, node)]).sum() for node in range(len(z))])


def absolute(parents, z):
    p = conditional(parents, z)
    return np.array([p[lineage(parents, node)].prod() for node in range(len(z))])


def detection(o, x, truths):
    side, cells = o.side, o.side**2
    classes, confidences, boxes = np.split(x, [cells * o.classes, cells * (o.classes + o.num)])
    classes, confidences, boxes = (
        classes.reshape(cells, -1),
        confidences.reshape(cells, -1),
        boxes.reshape(cells, -1, 4),
    )
    deltas = np.zeros_like(classes), -o.noobject_scale * confidences, np.zeros_like(boxes)
    claimed = set()
    for label, (cx, cy, w, h) in truths:
        column, row = int(cx * side), int(cy * side)
        if (cell := row * side + column) in claimed:
            continue
        claimed.add(cell)
        p = softmax(classes[cell]) if o.softmax else classes[cell]
        deltas[0][cell] = o.class_scale * (np.eye(o.classes)[label] - p)
        offsets, power = [cx * side - column, cy * side - row], 2 if o.sqrt else 1
        truth = [offsets[0] / side, offsets[1] / side, w, h]
        offered = [[b[0] / side, b[1] / side, b[2] ** power, b[3] ** power] for b in boxes[cell]]
        ious = [likeness(box, truth) for box in offered]
        best = np.argmax(ious) if max(ious) > 0 else np.argmin([math.dist(box, truth) for box in offered])
        if o.forced:
            best = int(w * h < 0.1)
        deltas[1][cell, best] = o.object_scale * ((ious[best] if o.rescore else 1) - confidences[cell, best])
        deltas[2][cell, best] = o.coord_scale * ([*offsets, w ** (1 / power), h ** (1 / power)] - boxes[cell, best])
    return np.concatenate([delta.ravel() for delta in deltas])


def region(o, x, truths, pjreddie, seen, parents=None, mapping=None):
    """`x` is (anchors, rows, columns, entries). Returns the delta and the cost."""
    _, rows, columns, _ = x.shape
    anchors, slots = np.reshape(o.anchors, (-1, 2)), list(product(*map(range, x.shape[:3])))
    out, delta = x.copy(), np.zeros_like(x)
    out[..., [0, 1, 4]] = sigmoid(x[..., [0, 1, 4]])
    independent, classfix = pjreddie and not o.softmax and not parents, 0 if pjreddie else o.classfix
    for slot in slots:
        z = x[slot][5:]
        out[slot][5:] = (
            conditional(parents, z) if parents else softmax(z) if o.softmax else sigmoid(z) if pjreddie else z
        )

    def box_of(slot):
        (anchor, row, column), y = slot, out[slot]
        return [(column + y[0]) / columns, (row + y[1]) / rows, *(anchors[anchor] * np.exp(y[2:4]) / [columns, rows])]

    def teach(slot, label, scale):
        p, written = out[slot][5:], delta[slot][5:]
        if parents:
            for node in lineage(parents, label):
                for other in siblings(parents, node):
                    written[other] = scale * ((other == node) - p[other])
        elif independent and written.any():
            written[label] = scale * (1 - p[label])
        else:
            written[:] = scale * (np.eye(len(p))[label] - p) * (focal(p[label]) if o.focal_loss else 1)

    whole = [label for label, box in truths if not any(box)]
    truths = [truth for truth in truths if any(truth[1])]
    if whole and parents:
        best = max(slots, key=lambda slot: out[slot][4] * absolute(parents, x[slot][5:])[whole[0]])
        delta[..., 4] = -o.noobject_scale * out[..., 4] * pjreddie
        delta[best][4] = 0
        teach(best, whole[0], o.class_scale)
        slots, truths = [], []

    for slot in slots:
        overlap, truth = nearest(box_of(slot), truths)
        if classfix == -1:
            delta[slot][4] = o.noobject_scale * (overlap - out[slot][4])
        elif overlap <= o.thresh:
            delta[slot][4] = -o.noobject_scale * out[slot][4]
        elif classfix:
            teach(slot, truth[0], o.class_scale * (out[slot][4] if classfix == 2 else 1))
        if seen < 12800:
            delta[slot][:4] = 0.01 * ([0.5, 0.5, 0, 0] - out[slot][:4])

    for label, box in truths:
        column, row = int(box[0] * columns), int(box[1] * rows)
        sizes = anchors / [columns, rows] if o.bias_match else [box_of((a, row, column))[2:] for a in range(o.num)]
        anchor = np.argmax([likeness([0, 0, *size], [0, 0, *box[2:]]) for size in sizes])
        slot = anchor, row, column
        sides = np.log([box[2] * columns, box[3] * rows] / anchors[anchor])
        scale = o.coord_scale * (2 - box[2] * box[3] if pjreddie else 1)
        delta[slot][:4] = scale * ([box[0] * columns - column, box[1] * rows - row, *sides] - out[slot][:4])
        delta[slot][4] = o.object_scale * ((likeness(box_of(slot), box) if o.rescore else 1) - out[slot][4])
        teach(slot, mapping[label] if mapping else label, o.class_scale)

    before = np.square(delta).sum()
    delta[..., [0, 1, 4]] *= out[..., [0, 1, 4]] * (1 - out[..., [0, 1, 4]])
    return delta, before if pjreddie else np.square(delta).sum()


def iou_step(kind, box, truth):
    """The vector that AlexeyAB's Darknet takes for the gradient of an IoU measure, edge by edge."""
    inner, outer = zip(spans(box, truth, 0), spans(box, truth, 1))
    shared, around = inner[0] * inner[1], outer[0] * outer[1]
    union = box[2] * box[3] + truth[2] * truth[3] - shared
    diagonal, distance = outer[0] ** 2 + outer[1] ** 2, math.dist(box[:2], truth[:2]) ** 2
    step = np.zeros(4)
    for axis, side in product((0, 1), (-1, 1)):
        beyond = side * (box[axis] - truth[axis]) + (box[axis + 2] - truth[axis + 2]) / 2
        d_shared = side * inner[1 - axis] * (beyond < 0)
        d_union = side * box[3 - axis] - d_shared
        edge = 0
        if union > 0 and (kind == "iou" or min(inner) > 0):
            edge = (union * d_shared - shared * d_union) / union**2
        if kind == "giou":
            edge += (around * d_union - union * side * outer[1 - axis] * (beyond > 0)) / around**2
        step[axis] += edge
        step[axis + 2] += side * edge
        if kind in ("diou", "ciou"):
            d_diagonal = 2 * outer[axis] * (beyond > 0)
            step[axis] += ((truth[axis] - box[axis]) * diagonal - distance * side * d_diagonal) / diagonal**2
            step[axis + 2] += distance * d_diagonal / 2 / diagonal**2
    if kind == "ciou":
        gap = math.atan(truth[2] / truth[3]) - math.atan(box[2] / box[3])
        v = 4 * gap**2 / math.pi**2
        step[2:] += v / (1 - shared / union + v + 1e-6) * 8 / math.pi**2 * gap * np.array([box[3], -box[2]])
    return step


def yolo(o, x, truths, pjreddie, size, mapping=None):
    """[yolo] and [Gaussian_yolo]. `x` is (own anchors, rows, columns, entries)."""
    (_, rows, columns, entries), anchors = x.shape, np.reshape(o.anchors, (-1, 2)) / size
    k = entries - o.classes - 1  # where the objectness is
    gaussian, means = k == 8, np.arange(0, k, k // 4)
    corner = {"center": 0, "left_top": -0.5, "right_bottom": 0.5}[o.yolo_point] if gaussian else 0
    normalizer = o.iou_normalizer or (1 if pjreddie else 0.75)
    counts = o.counters_per_class or [1] * o.classes
    weights = [min(max(counts) / count, o.max_delta) if o.counters_per_class else 1 for count in counts]
    out, delta = x.copy() if o.new_coords else sigmoid(x), np.zeros_like(x)
    out[..., means[2:]] = x[..., means[2:]]
    out[..., means[:2]] = o.scale_x_y * out[..., means[:2]] - (o.scale_x_y - 1) / 2
    truths = [(mapping[label] if mapping else label, box) for label, box in truths]

    def box_of(slot):
        (own, row, column), t = slot, out[slot][means]
        w, h = anchors[o.mask[own]] * (4 * t[2:] ** 2 if o.new_coords else np.exp(t[2:]))
        return [(column + t[0]) / columns - corner * w, (row + t[1]) / rows - corner * h, w, h]

    def teach_class(slot, label):
        p, written, own = out[slot][k + 1 :], delta[slot][k + 1 :], np.eye(o.classes)[label]
        miss = own * (1 - o.label_smooth_eps) + o.label_smooth_eps / 2 - p
        if written[label]:
            written[label] = miss[label] * weights[label]
        elif o.focal_loss:
            written[:] = (own - p) * focal(p[label])
        else:
            written[:] = miss
            written[label] *= weights[label] * o.cls_normalizer if o.counters_per_class else 1

    def teach_box(slot, label, box):
        (own, row, column), (cx, cy, w, h), t = slot, box, out[slot][means]
        ratios = [w, h] / anchors[o.mask[own]]
        sides = np.sqrt(ratios / 4) if o.new_coords else np.log(ratios)
        miss = [(cx + corner * w) * columns - column, (cy + corner * h) * rows - row, *sides] - t
        step = np.zeros(k)
        step[means] = (2 - w * h) * miss
        if gaussian:
            u = out[slot][means + 1]
            density = np.exp(-((miss / u) ** 2) / 2) / (math.sqrt(2 * math.pi) * (u + 0.3))
            factor = (2 - w * h) / 2 * density / (density + 1e-9)
            step[means] = factor * miss / u**2
            step[means + 1] = o.uc_normalizer * factor * (miss**2 / u**3 - 1 / (u + 0.3))
        if o.iou_loss != "mse":
            g = iou_step(o.iou_loss, box_of(slot), box)
            step[means] = [*(g[:2] + corner * g[2:]), *(g[2:] * (1 if o.new_coords else np.exp(t[2:])))]
        step[means] *= normalizer * weights[label]
        if gaussian or o.iou_loss != "mse":
            step = step.clip(-o.max_delta, o.max_delta)
        delta[slot][:k] = step if pjreddie else delta[slot][:k] + step

    slots = list(product(*map(range, x.shape[:3])))
    for slot in slots:
        (overlap, truth), objectness = nearest(box_of(slot), truths), out[slot][k]
        target = 0
        if overlap > o.ignore_thresh and (pjreddie or out[slot][k + 1 :].max() > 0.25):
            target = overlap ** (1 + gaussian) if o.objectness_smooth else objectness
            if o.objectness_smooth and gaussian:
                teach_class(slot, truth[0])
        if overlap > o.truth_thresh:
            target = overlap**2 if o.objectness_smooth else 1
            teach_class(slot, truth[0])
            teach_box(slot, *truth)
            if o.objectness_smooth:
                delta[slot][k + 1 + truth[0]] = weights[truth[0]] * (target - out[slot][k + 1 + truth[0]])
        delta[slot][k] = o.obj_normalizer * (target - objectness)

    for label, box in truths:
        column = min(max(int((box[0] + corner * box[2]) * columns), 0), columns - 1)
        row = min(max(int((box[1] + corner * box[3]) * rows), 0), rows - 1)
        best = np.argmax([likeness([0, 0, *anchor], [0, 0, *box[2:]]) for anchor in anchors])
        for own, anchor in enumerate(o.mask):
            if anchor == best or likeness([0, 0, *anchors[anchor]], [0, 0, *box[2:]], o.iou_thresh_kind) > o.iou_thresh:
                slot = own, row, column
                teach_box(slot, label, box)
                teach_class(slot, label)
                if gaussian or not o.objectness_smooth or not delta[slot][k]:
                    delta[slot][k] = weights[label] * o.obj_normalizer * (1 - out[slot][k])

    for slot in slots if gaussian or o.iou_thresh < 1 else ():
        delta[slot][:k] /= max((delta[slot][k + 1 :] > 0).sum(), 1)
    return delta * o.delta_normalizer
