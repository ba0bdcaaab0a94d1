"""The program behind `wf.multiclass_nms`."""

from typing import Any

import warpfit as wf
from warpfit.ops.device.rows import apart_from
from warpfit.vision.arguments import check_score_count
from warpfit.vision.device.boxes import arithmetic_type, comparable
from warpfit.vision.device.head import Detections, Head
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
    background: int,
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
    check_score_count(scores.shape[1], scores.shape[2])
    out = Detections(out_count, out_boxes, out_scores, out_classes, out_indices)
    floor = arithmetic_type(scores)(score_threshold)
    threshold = comparable(iou_threshold, arithmetic_type(boxes))
    options = box_format, background, class_agnostic, sigmoid, max_per_class
    head = Head(apart_from(out, boxes), apart_from(out, scores), floor, threshold, *options)
    detect_all(head, out, multi_label)
