"""The stored detections, and plain NumPy references that share no code with warpfit."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

DATA = Path(__file__).parent / "data" / "detections"

LISTS = (  # by size, from 30 boxes to 143,137
    "demo",
    "deploy_small",
    "deploy_group",
    "eval_multilabel",
    "eval_fp16_ties",
    "crowd_faces",
    "eval_30k",
    "mosaic_faces",
    "mosaic_coco",
)


def load_list(name: str) -> dict[str, np.ndarray]:
    """A list's boxes, scores, classes, iou_threshold, image_hw, keep and keep_by_class."""
    with np.load(DATA / f"{name}.npz") as archive:
        return dict(archive)


def edge_cases() -> list[dict[str, Any]]:
    """Each has a name, why, dtype, boxes, scores, classes (or None), iou_threshold and keep."""
    cases = json.loads((DATA / "nms-cases.json").read_bytes())
    for case in cases:
        dtype = ml_dtypes.bfloat16 if case["dtype"] == "bfloat16" else case["dtype"]
        case["boxes"] = np.array(case["boxes"], np.float64).astype(dtype).reshape(-1, 4)
        case["scores"] = np.array(case["scores"], np.float64).astype(dtype)
        case["classes"] = np.array(case["classes"], np.int64) if "classes" in case else None
        case["keep"] = np.array(case["keep"], np.int64)
    return cases


def greedy_nms(
    boxes: np.ndarray, scores: np.ndarray, iou_threshold: Any, classes: np.ndarray | None = None
) -> np.ndarray:
    """The indices that the contract in docs/nms.md keeps, best first."""
    boxes, scores = _widened(boxes), scores.astype(np.float64)
    classes = np.zeros(len(scores), np.int64) if classes is None else classes
    ranking = np.lexsort((-scores, ~np.isnan(scores)))  # stable, with NaN first
    kept = np.zeros(len(scores), bool)
    for label in np.unique(classes):
        remaining = ranking[classes[ranking] == label]
        corners, threshold = (
            boxes[remaining].T,
            iou_threshold[label] if np.ndim(iou_threshold) else iou_threshold,
        )
        while len(remaining):
            kept[remaining[0]] = True
            iou = _iou(corners[:, 0], corners[:, 1:]).astype(np.float64)  # the threshold is a double
            stays = ~(iou > threshold)  # a NaN suppresses nothing
            remaining, corners = remaining[1:][stays], corners[:, 1:].compress(stays, axis=1)
    return ranking[kept[ranking]]


def _widened(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == np.float64 else values.astype(np.float32)


@np.errstate(all="ignore")
def greedy_detections(
    boxes: np.ndarray,
    scores: np.ndarray,
    *,
    score_threshold: Any,
    iou_threshold: Any,
    max_detections: int = 300,
    max_per_class: int | None = None,
    multi_label: bool = True,
    class_agnostic: bool = False,
    box_format: str = "xyxy",
    sigmoid: bool = False,
    background_class: int | None = None,
) -> dict[str, np.ndarray]:
    """The fields that `wf.multiclass_nms` should give."""
    table = (len(scores), max_detections)
    out = {
        "count": np.zeros(len(scores), np.int64),
        "classes": np.full(table, -1),
        "indices": np.full(table, -1),
    }
    out |= {"boxes": np.zeros((*table, 4), boxes.dtype), "scores": np.zeros(table, scores.dtype)}
    first, second = np.split(_widened(boxes), 2, -1)
    corners = {"xyxy": (first, second), "xywh": (first, first + second)}
    corners = np.concatenate(corners.get(box_format, (first - second / 2, first + second / 2)), -1)
    floor = np.array(score_threshold, np.float64)
    floor = (np.log(floor / (1 - floor)) if sigmoid else floor).astype(_widened(scores).dtype)
    for image, values in enumerate(_widened(scores).copy()):
        if background_class is not None:
            values[:, background_class] = -np.inf
        passing = values > floor
        if not multi_label:
            passing &= values.argmax(1, keepdims=True) == np.arange(values.shape[1])
        anchors, classes = passing.nonzero()
        chosen = corners[image, anchors] if boxes.ndim == 3 else corners[image, anchors, classes]
        keep = greedy_nms(chosen, values[passing], iou_threshold, None if class_agnostic else classes)
        if max_per_class is not None:
            keep = keep[[(classes[keep[:k]] == classes[i]).sum() < max_per_class for k, i in enumerate(keep)]]
        keep = keep[:max_detections]
        kept_scores = 1 / (1 + np.exp(-values[passing][keep])) if sigmoid else values[passing][keep]
        rows = {
            "boxes": chosen[keep],
            "scores": kept_scores,
            "classes": classes[keep],
            "indices": anchors[keep],
        }
        out["count"][image] = len(keep)
        for name, filled in rows.items():
            out[name][image, : len(keep)] = filled
    return out


@np.errstate(all="ignore")
def plain_soft_nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
    max_detections: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    corners, current, left, picked = _widened(boxes).T, _widened(scores).copy(), np.arange(len(scores)), []
    while len(left := left[current[left] > score_threshold]) and len(picked) != max_detections:
        picked.append(left[current[left].argmax()])
        left = left[left != picked[-1]]
        iou = np.nan_to_num(_iou(corners[:, picked[-1]], corners[:, left]))
        linear = np.where(iou.astype(np.float64) > iou_threshold, 1 - iou, 1)
        current[left] *= np.exp(-(iou**2) / sigma) if method == "gaussian" else linear
    return np.array(picked, np.int64), current[picked].astype(scores.dtype)


@np.errstate(all="ignore")
def _iou(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Every step rounds to the boxes' type, in torchvision's order."""
    ax1, ay1, ax2, ay2 = box
    bx1, by1, bx2, by2 = others
    width = np.maximum(0, np.minimum(ax2, bx2) - np.maximum(ax1, bx1))
    height = np.maximum(0, np.minimum(ay2, by2) - np.maximum(ay1, by1))
    overlap = width * height
    return overlap / (((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1)) - overlap)
