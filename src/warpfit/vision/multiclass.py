"""A detector's whole post-processing, for a batch of images in one call."""

import math
from typing import Any

import warpfit as wf
from warpfit.errors import ArgumentError
from warpfit.jit.arrays import carving_tools, empty_like
from warpfit.ops.arguments import integer, output, several_outputs
from warpfit.vision.arguments import float_type, fraction, limit, number
from warpfit.vision.device.batch import detect_into, detect_packed
from warpfit.vision.device.head import BOX_FORMATS, NO_CLASS, Detections

MOST_SCORES = (1 << 30) - 1  # in one image


def multiclass_nms(
    boxes: wf.Array,
    scores: wf.Array,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int = 300,
    max_per_class: int | None = None,
    multi_label: bool = True,
    class_agnostic: bool = False,
    box_format: str = "xyxy",
    sigmoid: bool = False,
    background_class: int | None = None,
    out: Any = None,
) -> Detections:
    """`(count, boxes, scores, classes, indices)`, of fixed shapes and with no wait for a GPU.

    `boxes` is (B, A, 4) or (B, A, C, 4), and `scores` is (B, A, C). `indices` are anchors. Past each image's
    count, classes and indices are -1 and the rest is 0.
    """
    box_type, score_type = float_type("boxes", boxes), float_type("scores", scores)
    images, classes = _check_shapes(boxes.shape, scores.shape)
    floor = _logit(score_threshold) if sigmoid else number("score_threshold", score_threshold)
    iou, rows = fraction("iou_threshold", iou_threshold), limit("max_detections", max_detections)
    quota = None if max_per_class is None else min(limit("max_per_class", max_per_class), rows)
    background = NO_CLASS if background_class is None else _class_among(background_class, classes)
    if box_format not in BOX_FORMATS:
        raise ArgumentError(f"box_format is {box_format!r}; pass one of {', '.join(map(repr, BOX_FORMATS))}")

    options = (
        floor,
        iou,
        BOX_FORMATS.index(box_format),
        background,
        bool(class_agnostic),
        bool(sigmoid),
        quota,
    )
    table = (images, rows)
    if out is not None:
        shapes = (images,), (*table, 4), table, table, table
        dtypes = wf.int64, box_type, score_type, wf.int64, wf.int64
        given = several_outputs(out, *Detections._fields)
        result = Detections(*map(output, given, [boxes] * 5, shapes, dtypes, _OUT_NAMES))
        detect_into(boxes, scores, *options, *result, bool(multi_label))
        return result

    # An allocation takes as long as a launch, while parts can be cut once the GPU is at work.
    cells, alike = images * rows, box_type is score_type
    integers = empty_like(boxes, 2 * cells + images, wf.int64)
    reals = empty_like(boxes, (5 if alike else 4) * cells, box_type)
    apart = None if alike else empty_like(boxes, table, score_type)
    detect_packed(boxes, scores, *options, rows, integers, reals, apart, bool(multi_label))
    split, shaped = carving_tools(integers.__class__)
    labels, indices, count = split(integers, (cells, cells, images))
    if alike:
        reals, apart = split(reals, (4 * cells, cells))
        apart = shaped(apart, images, rows)
    corners = shaped(reals, images, rows, 4)
    return Detections(count, corners, apart, shaped(labels, images, rows), shaped(indices, images, rows))


_OUT_NAMES = [f"out.{field}" for field in Detections._fields]


def _check_shapes(boxes: Any, scores: Any) -> tuple[int, int]:
    if len(scores) != 3:
        raise ArgumentError(
            f"scores has shape {tuple(scores)}, not (images, anchors, classes); give one image as a batch"
        )
    images, anchors, classes = scores
    if boxes != (images, anchors, 4) and boxes != (images, anchors, classes, 4):
        raise ArgumentError(
            f"boxes has shape {tuple(boxes)}, but scores of {tuple(scores)} need {(images, anchors, 4)} or "
            f"{(*scores, 4)}; if the anchors come last, swap the last two axes of both"
        )
    check_score_count(anchors, classes)
    return images, classes


def check_score_count(anchors: int, classes: int) -> None:
    if anchors * classes > MOST_SCORES:
        raise ArgumentError(
            f"an image has {anchors * classes:,} scores, and the limit is {MOST_SCORES:,}; split it by class"
        )


def _logit(score_threshold: Any) -> float:
    p = fraction("score_threshold", score_threshold, "with sigmoid=True a score")
    return math.log(p / (1 - p)) if 0 < p < 1 else math.copysign(math.inf, p - 0.5)


def _class_among(background_class: Any, classes: int) -> int:
    if not 0 <= (label := integer("background_class", background_class)) < classes:
        raise ArgumentError(
            f"background_class is {label}, but scores has {classes} classes; pass one from 0 up, or None"
        )
    return label
