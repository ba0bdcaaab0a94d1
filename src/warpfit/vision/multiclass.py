"""A detector's whole post-processing, for a batch of images in one call."""

from functools import partial
from typing import Annotated, get_args

import warpfit as wf
from warpfit.vision.arguments import FLOATS, check_score_count, fraction, limit, number
from warpfit.vision.device.batch import check_arrays, detect_into, keeps_many
from warpfit.vision.device.head import UPRIGHT, Detections
from warpfit.vision.device.subjects import Geometry
from warpfit.vision.shapes.formats import TurnedFormat, UprightFormat
from warpfit.vision.shapes.measures import MeasureName

_TURNED = get_args(TurnedFormat)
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
    ]
    + [
        {"images": 2, "anchors": 8400, "classes": 80, "max_detections": 3000},
        {
            "images": 2,
            "anchors": 8400,
            "classes": 15,
            "boxes": "float32[images,anchors,5]",
            "box_format": "cxcywha",
        },
    ],
    packed=True,
    handles_overlap=True,
)
def multiclass_nms(
    boxes: wf.Array,
    scores: wf.Array,
    *,
    score_threshold: Annotated[float | wf.Array, number],
    iou_threshold: Annotated[float | wf.Array, fraction],
    max_detections: int = 300,
    max_per_class: int | None = None,
    multi_label: wf.Const[bool] = True,
    class_agnostic: bool = False,
    box_format: UprightFormat | wf.Const[TurnedFormat] = "xyxy",
    measure: wf.Const[MeasureName] = "iou",
    sigmoid: bool = False,
    background_class: int | None = None,
) -> wf.Plan:
    """`(count, boxes, scores, classes, indices)`, of fixed shapes and with no wait for a GPU.

    `boxes` is (B, A, 4) or (B, A, C, 4), and `scores` is (B, A, C). `indices` are anchors. Past each image's
    count, classes and indices are -1 and the rest is 0. Each threshold is a number, or one for each class.
    In C, a `background_class` of -1 is none.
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
    rows, is_turned = limit("max_detections", max_detections), box_format in _TURNED
    geometry = Geometry(box_format if is_turned else "xyxy", measure)
    if tuple(boxes.shape)[-1:] != (geometry.format.columns,):
        check_arrays(boxes, scores, geometry)
    layout = None if is_turned else sum(k * (box_format == name) for k, name in enumerate(UPRIGHT))
    keeps_unreported = max_per_class is not None and (not wf.is_constant(class_agnostic) or class_agnostic)
    compiled_in = geometry, multi_label, keeps_unreported or keeps_many(rows, anchors * classes)
    options = layout, background_class, class_agnostic, sigmoid, max_per_class, compiled_in
    labels = wf.Result(wf.int64, (images, rows))
    return (
        wf.Result(wf.int64, (images,)),
        wf.Result(boxes.dtype, (images, rows, geometry.format.columns)),
        wf.Result(scores.dtype, (images, rows)),
        labels,
        labels,
        partial(detect_into, boxes, scores, score_threshold, iou_threshold, *options),
    )
