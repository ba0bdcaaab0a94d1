"""NMS and greedy merging of sliced predictions, whose rows are x1, y1, x2, y2, score and class."""

from typing import Any

import numpy as np

import warpfit as wf
from warpfit.compat.rules import greatest_spared, groups_of, is_at_least, scores_for

VERSIONS = "0.12.8", "0.13"


def nms(predictions: Any, match_metric: str, match_threshold: float) -> Any:
    if not len(predictions):
        return NotImplemented
    boxes, order, threshold = _ranked(predictions, match_threshold)
    return wf.nms(boxes, scores_for(order), threshold, measure=_measure(match_metric)).tolist()


def greedy_nmm(predictions: Any, match_metric: str, match_threshold: float) -> Any:
    if not len(predictions):
        return NotImplemented
    boxes, order, threshold = _ranked(predictions, match_threshold)
    return {best: others for best, *others in groups_of(boxes, order, threshold, _measure(match_metric))}


def _measure(metric: str) -> Any:
    return "iou" if metric == "IOU" else "ios"


def _ranked(predictions: Any, threshold: float) -> tuple[Any, Any, float]:
    """Equal scores go by their coordinates."""
    order = np.lexsort((*predictions[:, 3::-1].T, -predictions[:, 4]))
    return predictions[:, :4], order, greatest_spared(is_at_least, threshold)


REPLACEMENTS = {"sahi.postprocess.combine:nms": nms, "sahi.postprocess.combine:greedy_nmm": greedy_nmm}
