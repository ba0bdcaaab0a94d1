"""A detector's whole post-processing, for a batch of images in one call."""

from functools import partial
from typing import Literal

import warpfit as wf
from warpfit.vision.arguments import FLOATS, check_score_count, limit
from warpfit.vision.device.batch import detect_into
from warpfit.vision.device.head import Detections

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
    if scores.ndim != 3:
        raise wf.ArgumentError(
            f"scores has shape {tuple(scores.shape)}, not (images, anchors, classes); "
            "give one image as a batch"
        )
    images, anchors, classes = scores.shape
    if wf.is_constant(anchors * classes):  # before anything is compiled for so many
        check_score_count(anchors, classes)
    # Written in Python, -1 might mean the last. But a value chosen at run time cannot be None.
    if background_class is not None and wf.is_constant(background_class):
        limit("background_class", background_class)
    rows, layout = (
        limit("max_detections", max_detections),
        (box_format == "xywh") + 2 * (box_format == "cxcywh"),
    )
    options = layout, background_class, class_agnostic, sigmoid, max_per_class, multi_label
    labels = wf.Result(wf.int64, (images, rows))
    return (
        wf.Result(wf.int64, (images,)),
        wf.Result(boxes.dtype, (images, rows, 4)),
        wf.Result(scores.dtype, (images, rows)),
        labels,
        labels,
        partial(detect_into, boxes, scores, score_threshold, iou_threshold, *options),
    )
