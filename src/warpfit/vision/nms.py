"""Exact greedy non-maximum suppression of one list, with torchvision's signatures."""

from bisect import bisect_left
from typing import Any

import warpfit as wf
from warpfit.errors import ArgumentTypeError
from warpfit.jit.arrays import empty_like, shortened
from warpfit.ops.arguments import scalar_if_numpy
from warpfit.vision.arguments import count_boxes, fraction, limit, number
from warpfit.vision.device.sizes import PROGRAMS, SIZES


def nms(
    boxes: wf.Array,
    scores: wf.Array,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> Any:
    """The int64 indices of the boxes that survive, by falling score and then by index.

    `boxes` is (N, 4), as x1, y1, x2, y2. A box goes when its IoU with a better box that was kept is above
    `iou_threshold`, or its score is not above `score_threshold`. It stops at `max_detections`.
    The result is an array of the same library as `boxes`, on the same device.
    """
    return _suppress(boxes, scores, None, iou_threshold, score_threshold, max_detections, False)


def batched_nms(
    boxes: wf.Array,
    scores: wf.Array,
    idxs: wf.Array,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> Any:
    """`nms` within each class. `idxs` holds any numbers, and boxes of different classes never interact."""
    if idxs is None:
        raise ArgumentTypeError("idxs is None; pass a class for each box, or call wf.nms")
    return _suppress(boxes, scores, idxs, iou_threshold, score_threshold, max_detections, False)


def nms_padded(
    boxes: wf.Array,
    scores: wf.Array,
    iou_threshold: float,
    *,
    idxs: wf.Array | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> Any:
    """`(indices, count)`, with no wait for a GPU. -1 pads the indices to `max_detections`, or else to N."""
    return _suppress(boxes, scores, idxs, iou_threshold, score_threshold, max_detections, True)


def _suppress(boxes: Any, scores: Any, idxs: Any, iou: Any, floor: Any, most: Any, padded: bool) -> Any:
    room = n = count_boxes(boxes, scores, idxs)
    iou = fraction("iou_threshold", iou)
    if floor is not None:
        floor = number("score_threshold", floor)
    if most is not None:
        room = limit("max_detections", most) if padded else min(limit("max_detections", most), n)
    if not n:  # an empty list may have any shape and dtype
        boxes, idxs = empty_like(boxes, (0, 4), wf.float32), None
    program = PROGRAMS[bisect_left(SIZES, n)]
    keep = empty_like(boxes, room, wf.int64)
    if not padded:
        return shortened(keep, program(boxes, scores, idxs, iou, floor, keep, None)) if room else keep
    count = empty_like(boxes, (), wf.int64)
    program(boxes, scores, idxs, iou, floor, keep, count)
    return keep, scalar_if_numpy(count)
