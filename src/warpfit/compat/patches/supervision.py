"""What `Detections.with_nms` and `with_nmm` do with boxes, and `with_nms` with masks."""

from typing import Any

import numpy as np

import warpfit as wf
from warpfit.compat.rules import greatest_spared, groups_of, is_above, is_at_least, scores_for

VERSIONS = "0.34.3", "0.35"


def box_nms(boxes: Any, scores: Any, categories: Any, iou_threshold: float, overlap_metric: Any) -> Any:
    keep = wf.batched_nms(
        boxes.astype(np.float64),
        scores_for(_order(scores)),
        np.zeros(len(scores)) if categories is None else categories,
        greatest_spared(is_above, iou_threshold),
        measure=_measure(overlap_metric),
    )
    return _flags(keep, len(scores))


def mask_nms(predictions: Any, masks: Any, iou_threshold: float, overlap_metric: Any) -> Any:
    if getattr(masks, "dtype", None) != np.bool_:
        return NotImplemented
    idxs, scores = predictions[:, 5] if predictions.shape[1] > 5 else None, predictions[:, 4]
    threshold, measure = greatest_spared(is_above, iou_threshold), _measure(overlap_metric)
    return _flags(
        wf.mask_nms(masks, scores_for(_order(scores)), threshold, idxs=idxs, measure=measure), len(scores)
    )


def box_groups(boxes: Any, scores: Any, iou_threshold: float, overlap_metric: Any) -> Any:
    threshold = greatest_spared(is_at_least, iou_threshold)
    return groups_of(boxes.astype(np.float64), _order(scores), threshold, _measure(overlap_metric))


def _order(scores: Any) -> Any:
    """The very sort that supervision uses, since it leaves ties in no stated order."""
    return scores.argsort()[::-1]


def _measure(metric: Any) -> Any:
    return str(getattr(metric, "value", metric)).lower()


def _flags(indices: Any, count: int) -> Any:
    return np.bincount(indices, minlength=count) > 0


REPLACEMENTS = {
    "supervision.detection.overlap.nms:_box_non_max_suppression_from_arrays": box_nms,
    "supervision.detection.overlap.nms:_mask_non_max_suppression": mask_nms,
    "supervision.detection.overlap.nms:_group_overlapping_box_arrays": box_groups,
}
