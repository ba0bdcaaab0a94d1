"""The program behind `wf.multiclass_nms`."""

from typing import Any

import warpfit as wf
from warpfit.ops.device.rows import apart_from
from warpfit.vision.arguments import check_score_count, float_type, fraction, limit, number
from warpfit.vision.device.boxes import arithmetic_type, comparable
from warpfit.vision.device.head import NO_CLASS, Detections, Head
from warpfit.vision.device.head_serial import detect_serially
from warpfit.vision.device.head_tiles import detect_in_tiles


def detect_all(head: Head, out: Any, multi_label: bool = True) -> None:
    """In a program. `out` has a `count` for each image, and whatever the head reports to."""
    (detect_serially if wf.this_chip.is_cpu else detect_in_tiles)(head, out, multi_label)


@wf.program
def detect_into(
    boxes: wf.Array,
    scores: wf.Array,
    score_threshold: float,
    iou_threshold: float,
    box_format: int,
    background_class: int | None,
    class_agnostic: bool,
    sigmoid: bool,
    max_per_class: int | None,
    multi_label: wf.Const[bool],
    out_count: wf.Array,
    out_boxes: wf.Array,
    out_scores: wf.Array,
    out_classes: wf.Array,
    out_indices: wf.Array,
) -> None:
    _check_arrays(boxes, scores)
    out, classes = Detections(out_count, out_boxes, out_scores, out_classes, out_indices), scores.shape[2]
    background = NO_CLASS if background_class is None else background_class
    if not NO_CLASS <= background < classes:
        raise wf.ArgumentError(
            f"background_class is {background}, but scores has {classes} classes; pass one from 0 up, or None"
        )
    floor = arithmetic_type(scores)(
        _logit(score_threshold) if sigmoid else number("score_threshold", score_threshold)
    )
    threshold = comparable(fraction("iou_threshold", iou_threshold), arithmetic_type(boxes))
    quota = (
        None if max_per_class is None else min(limit("max_per_class", max_per_class), out_classes.shape[1])
    )
    options = box_format, background, class_agnostic, sigmoid, quota
    head = Head(apart_from(out, boxes), apart_from(out, scores), floor, threshold, *options)
    detect_all(head, out, multi_label)


def _check_arrays(boxes: wf.Array, scores: wf.Array) -> None:
    float_type("boxes", boxes)
    float_type("scores", scores)
    shared, apart = (*scores.shape[:2], 4), (*scores.shape, 4)
    if boxes.shape != shared and boxes.shape != apart:
        raise wf.ArgumentError(
            f"boxes has shape {boxes.shape}, but scores of {scores.shape} need {shared} or {apart}; "
            "if the anchors come last, swap the last two axes of both"
        )
    check_score_count(scores.shape[1], scores.shape[2])


def _logit(score_threshold: float) -> wf.Float:
    p = wf.float64(fraction("score_threshold", score_threshold, "with sigmoid=True a score"))
    return wf.log(p / (1 - p))
