"""Exact greedy non-maximum suppression of one list, with torchvision's signatures."""

from functools import partial
from typing import Any

import warpfit as wf
from warpfit.vision.arguments import FLOATS, count_boxes, room_for
from warpfit.vision.device.sizes import LONGEST, SIZE_CLASSES

_LIST = "boxes=T[n,4] scores=T[n]"
_EXAMPLES = [{"n": n, "dtype": dtype} for n in (100, 5000, 100_000, 1_000_000) for dtype in FLOATS]


@wf.operator(results="keep", template=f"{_LIST} iou_threshold=0.5 -> [max_detections]", examples=_EXAMPLES)
def nms(
    boxes: wf.Array,
    scores: wf.Array,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> wf.Plan:
    """The int64 indices of the boxes that survive, by falling score and then by index.

    `boxes` is (N, 4), as x1, y1, x2, y2. A box goes when its IoU with a better box that was kept is above
    `iou_threshold`, or its score is not above `score_threshold`. It stops at `max_detections`.
    """
    keep = wf.Result(wf.int64, room_for(boxes, max_detections, False), 0)
    return keep, partial(_suppress, boxes, scores, None, iou_threshold, score_threshold)


@wf.operator(
    results="keep",
    template=f"{_LIST} idxs=int64[n] iou_threshold=0.5 -> [max_detections]",
    examples=_EXAMPLES,
)
def batched_nms(
    boxes: wf.Array,
    scores: wf.Array,
    idxs: wf.Array,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> wf.Plan:
    """`nms` within each class. `idxs` holds any numbers, and boxes of different classes never interact."""
    keep = wf.Result(wf.int64, room_for(boxes, max_detections, False), 0)
    return keep, partial(_suppress, boxes, scores, idxs, iou_threshold, score_threshold)


@wf.operator(
    results=("keep", "count"),
    template=f"{_LIST} iou_threshold=0.5 -> [max_detections] []",
    examples=[x | {"idxs": "int64[n]", "score_threshold": 0.0} for x in _EXAMPLES],
)
def nms_padded(
    boxes: wf.Array,
    scores: wf.Array,
    iou_threshold: float,
    *,
    idxs: wf.Array | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> wf.Plan:
    """`(indices, count)`, with no wait for a GPU. -1 pads the indices to `max_detections`, or else to N."""
    keep, count = wf.Result(wf.int64, room_for(boxes, max_detections, True)), wf.Result(wf.int64, ())
    return keep, count, partial(_suppress, boxes, scores, idxs, iou_threshold, score_threshold)


def _suppress(
    boxes: wf.Array, scores: wf.Array, idxs: Any, iou: float, floor: Any, keep: wf.Array, count: Any = None
) -> Any:
    n = boxes.shape[0] if boxes.ndim else 0
    if not wf.is_constant(n):  # outside the branches, a wrong dtype is refused while compiling
        count_boxes(boxes, scores, idxs)
    for most, program in SIZE_CLASSES:
        if n <= most:
            return program(boxes, scores, idxs, iou, floor, keep, count)
    count_boxes(boxes, scores, idxs)  # so that too many are refused before anything is compiled
    return LONGEST(boxes, scores, idxs, iou, floor, keep, count)
