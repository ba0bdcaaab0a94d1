"""A detector's whole post-processing, for a batch of images in one call."""

import math
from functools import partial
from typing import Any, Literal

import warpfit as wf
from warpfit.vision.arguments import FLOATS, check_score_count, float_type, fraction, limit, number
from warpfit.vision.device.batch import detect_into
from warpfit.vision.device.head import NO_CLASS, Detections

_TABLE = "[images,max_detections]"


@wf.operator(
    results=Detections,
    template="boxes=T[images,anchors,4] scores=T[images,anchors,classes] score_threshold=0.25 "
    "iou_threshold=0.5 box_format background_class=0 class_agnostic sigmoid "
    f"-> [images] [images,max_detections,4] {_TABLE} {_TABLE} {_TABLE}",
    examples=[
        {"dtype": dtype, "images": 2, "anchors": 8400, "classes": 80} | options
        for dtype in FLOATS
        for options in ({}, {"multi_label": False, "max_per_class": 100})
    ],
    packed=True,
    handles_overlap=True,
)
def multiclass_nms(
    boxes: wf.Array,
    scores: wf.Array,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int = 300,
    max_per_class: int | None = None,
    multi_label: wf.Const[bool] = True,
    class_agnostic: bool = False,
    box_format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy",
    sigmoid: bool = False,
    background_class: int | None = None,
) -> wf.Plan:
    """`(count, boxes, scores, classes, indices)`, of fixed shapes and with no wait for a GPU.

    `boxes` is (B, A, 4) or (B, A, C, 4), and `scores` is (B, A, C). `indices` are anchors. Past each image's
    count, classes and indices are -1 and the rest is 0. In C, a `background_class` of -1 is none.
    """
    box_type, score_type = float_type("boxes", boxes), float_type("scores", scores)
    images, classes = _check_shapes(boxes.shape, scores.shape)
    floor = _logit(score_threshold) if sigmoid else number("score_threshold", score_threshold)
    iou, rows = fraction("iou_threshold", iou_threshold), limit("max_detections", max_detections)
    quota = None if max_per_class is None else min(limit("max_per_class", max_per_class), rows)
    background = NO_CLASS if background_class is None else _class_among(background_class, classes)
    layout = (box_format == "xywh") + 2 * (box_format == "cxcywh")
    options = floor, iou, layout, background, class_agnostic, sigmoid, quota, multi_label
    labels = wf.Result(wf.int64, (images, rows))
    return (
        wf.Result(wf.int64, (images,)),
        wf.Result(box_type, (images, rows, 4)),
        wf.Result(score_type, (images, rows)),
        labels,
        labels,
        partial(detect_into, boxes, scores, *options),
    )


def _check_shapes(boxes: Any, scores: Any) -> tuple[int, int]:
    if len(scores) != 3:
        raise wf.ArgumentError(
            f"scores has shape {tuple(scores)}, not (images, anchors, classes); give one image as a batch"
        )
    images, anchors, classes = scores
    if boxes != (images, anchors, 4) and boxes != (images, anchors, classes, 4):
        raise wf.ArgumentError(
            f"boxes has shape {tuple(boxes)}, but scores of {tuple(scores)} need {(images, anchors, 4)} or "
            f"{(*scores, 4)}; if the anchors come last, swap the last two axes of both"
        )
    if wf.is_constant(anchors * classes):  # to spare PyTorch a bound on a length; the program checks too
        check_score_count(anchors, classes)
    return images, classes


def _logit(score_threshold: float) -> float:
    p = wf.float64(fraction("score_threshold", score_threshold, "with sigmoid=True a score"))
    return float(math.log(p / (1 - p)) if 0 < p < 1 else math.copysign(math.inf, p - 0.5))


def _class_among(label: int, classes: int) -> int:
    """Written in Python, -1 might mean the last. But a value chosen at run time cannot be None."""
    if not (0 if wf.is_constant(label) else NO_CLASS) <= label < classes:
        raise wf.ArgumentError(
            f"background_class is {label}, but scores has {classes} classes; pass one from 0 up, or None"
        )
    return label
