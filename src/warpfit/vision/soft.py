"""Soft NMS, which lowers the scores of overlapping boxes instead of dropping them."""

from functools import partial
from typing import Any, Literal, NamedTuple

import warpfit as wf
from warpfit.vision.arguments import FLOATS, count_boxes, fraction, number, room_for
from warpfit.vision.device.decay import pad, soften

Method = Literal["linear", "gaussian"]

_TEMPLATE = (
    "boxes=T[n,4] scores=T[n] method sigma iou_threshold score_threshold -> [max_detections] [max_detections]"
)
_EXAMPLES = [{"n": 100, "dtype": dtype} for dtype in FLOATS]


class Selection(NamedTuple):
    indices: Any
    scores: Any


class PaddedSelection(NamedTuple):
    indices: Any
    scores: Any
    count: Any


@wf.operator(results=Selection, template=_TEMPLATE, examples=_EXAMPLES)
def soft_nms(
    boxes: wf.Array,
    scores: wf.Array,
    *,
    method: Method = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
    max_detections: int | None = None,
) -> wf.Plan:
    """`(indices, scores)` in the order selected, each score as it was then.

    A selected box multiplies the others' scores by exp(-IoU² / sigma), or with `method="linear"`, by 1 - IoU
    where that is above `iou_threshold`. A box goes once its score is not above `score_threshold`.
    """
    room = room_for(boxes, max_detections, False)
    fill = partial(_soften, boxes, scores, method, sigma, iou_threshold, score_threshold)
    return wf.Result(wf.int64, room, trimmed=0), wf.Result(scores.dtype, room, trimmed=0), fill


@wf.operator(results=PaddedSelection, template=f"{_TEMPLATE} []", examples=_EXAMPLES)
def soft_nms_padded(
    boxes: wf.Array,
    scores: wf.Array,
    *,
    method: Method = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
    max_detections: int | None = None,
) -> wf.Plan:
    """`(indices, scores, count)`, with no wait for a GPU. Past the count, indices are -1 and scores are 0."""
    room = room_for(boxes, max_detections, True)
    fill = partial(_soften, boxes, scores, method, sigma, iou_threshold, score_threshold)
    return wf.Result(wf.int64, room), wf.Result(scores.dtype, room), wf.Result(wf.int64, ()), fill


def _soften(
    boxes: wf.Array,
    scores: wf.Array,
    method: Method,
    sigma: float,
    iou: float,
    floor: float,
    indices: wf.Array,
    decayed: wf.Array,
    count: wf.Array | None = None,
) -> Any:
    n = count_boxes(boxes, scores, None)
    if number("sigma", sigma) <= 0:
        raise wf.ArgumentError(f"sigma is {sigma:.15g}; pass a positive number, such as 0.5")
    options = method == "gaussian", sigma, fraction("iou_threshold", iou), number("score_threshold", floor)
    if count is not None:
        pad(indices, decayed, count)
    if n == 0 or indices.shape[0] == 0:
        return 0 if count is None else None
    return soften(boxes, scores, *options, indices, decayed, count)
