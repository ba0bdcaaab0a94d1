"""ONNX's NonMaxSuppression, as onnxruntime computes it."""

from typing import Any

import warpfit as wf
from warpfit.compat.arguments import EXAMPLES, choose_in_each_class, one_integer, one_number
from warpfit.compat.device.per_class import list_triples
from warpfit.derived.door import adapter
from warpfit.errors import ArgumentError
from warpfit.jit.arrays import empty_like
from warpfit.vision.arguments import fraction
from warpfit.vision.device.head import UPRIGHT

__all__ = ["non_max_suppression"]


@adapter("boxes=T[2,900,4] scores=T[2,80,900] max_output_boxes_per_class=100 score_threshold=0.25", EXAMPLES)
def non_max_suppression(
    boxes: wf.Array,
    scores: wf.Array,
    max_output_boxes_per_class: Any = 0,
    iou_threshold: Any = 0.0,
    score_threshold: Any = None,
    center_point_box: int = 0,
) -> Any:
    """int64 rows of (batch, class, box), by batch, class and falling score.

    `boxes` is (B, N, 4) and `scores` is (B, C, N). As in ONNX, the default limit selects nothing.
    """
    most = one_integer("max_output_boxes_per_class", max_output_boxes_per_class)
    iou = fraction("iou_threshold", one_number("iou_threshold", iou_threshold))
    floor = None if score_threshold is None else one_number("score_threshold", score_threshold)
    if center_point_box not in (0, 1):
        raise ArgumentError(f"center_point_box is {center_point_box!r}; pass 0 for corners or 1 for centres")
    box_format = UPRIGHT.index("cxcywh" if center_point_box else "xyxy")
    starts, anchors, total = choose_in_each_class(
        boxes, scores, max(most, 0), (iou, floor, box_format), is_tvm=False
    )
    selected = empty_like(boxes, (total, 3), wf.int64)
    list_triples(starts, anchors, scores.shape[1], selected, None)
    return selected
