"""The post-processing of Ultralytics' YOLO models, written from its documented behaviour."""

from typing import Any

import numpy as np

import warpfit as wf
from warpfit.compat.arguments import EXAMPLES
from warpfit.compat.device.yolo import FastNms, choose_confident, detect_rows, gather
from warpfit.derived.door import adapter
from warpfit.derived.parameters import integer
from warpfit.errors import ArgumentError
from warpfit.jit.arrays import dtype_of, empty_like, from_host, library_of, merged, to_list
from warpfit.vision.arguments import check_score_count, float_type, fraction, limit
from warpfit.vision.device.batch import keeps_many
from warpfit.vision.device.sizes import PROGRAMS, by_size
from warpfit.vision.shapes.formats import real_type

__all__ = ["non_max_suppression"]

FEWEST_ANCHORS = 200  # more channels than this, and than there are anchors, are most likely the anchors
ORIENTED = FastNms("cxcywha", "probiou")


@adapter("prediction=T[2,84,900]", EXAMPLES)
def non_max_suppression(
    prediction: Any,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: Any = None,
    agnostic: bool = False,
    multi_label: bool = False,
    max_det: int = 300,
    nc: int = 0,
    max_time_img: Any = 0.05,
    max_nms: int = 30000,
    max_wh: Any = 7680,
    rotated: bool = False,
    end2end: bool = False,
    return_idxs: bool = False,
    *,
    labels: Any = (),
    in_place: bool = True,
) -> Any:
    """For each image of a (B, 4 + nc + extra, A) head, rows of x1, y1, x2, y2, score, class and the extras.

    If `rotated`, boxes stay cx, cy, width and height, and the last extra is the angle. An `end2end` head is
    (B, N, 6 + extra), and is only filtered. With `return_idxs`, it also gives each image's anchors.
    """
    if isinstance(prediction, (list, tuple)) and prediction:  # in validation, the loss's inputs follow
        prediction = prediction[0]
    if labels is not None and any(map(len, labels)):
        raise ArgumentError("labels is not supported; leave it out, or use Ultralytics' own function for it")
    dtype_of("prediction", prediction)
    float_type("prediction", prediction)
    floor, most = fraction("conf_thres", conf_thres, "a score"), limit("max_det", max_det)
    wanted, iou = None if classes is None else _listed(classes), fraction("iou_thres", iou_thres)
    shape = tuple(prediction.shape)
    if end2end or (shape[-1:] == (6,) and not nc):
        count, rows, anchors = _confident(prediction, floor, wanted, most)
    else:
        nc = _count_classes(shape, limit("nc", nc), rotated)
        candidates = min(limit("max_nms", max_nms), shape[2] * (nc if multi_label else 1))
        # An oriented head's candidates are only ranked here, under a threshold that suppresses none.
        room, threshold = (candidates, 1.0) if rotated else (min(most, candidates), iou)
        count, rows = _counts(prediction), _rows(prediction, room, shape[1] - nc + 2)
        anchors = _indices(prediction, room) if return_idxs else None
        turned = _rows(prediction, room, 5) if rotated else None
        is_wanted = None if wanted is None else from_host(prediction, np.isin(np.arange(nc), wanted))
        detect_rows(
            prediction, nc, floor, threshold, agnostic, candidates,
            is_wanted, count, rows, anchors, turned, multi_label, keeps_many(room),
        )  # fmt: skip
        if turned is not None:
            chosen = _unsuppressed(turned, rows, count, iou, agnostic, min(most, room))
            rows, anchors = (x if x is None else _gathered(x, chosen, count) for x in (rows, anchors))
    counts = list(enumerate(to_list(count)))
    found = [rows[image, :n] for image, n in counts]
    return (found, [anchors[image, :n] for image, n in counts]) if return_idxs else found


def _confident(prediction: Any, floor: float, classes: list[int] | None, most: int) -> tuple[Any, Any, Any]:
    if prediction.ndim != 3 or prediction.shape[2] < 6:
        raise ArgumentError(f"prediction has shape {tuple(prediction.shape)}; pass (batch, boxes, 6 + extra)")
    count, chosen = _counts(prediction), _indices(prediction, min(most, prediction.shape[1]))
    wanted = None if classes is None else from_host(prediction, np.array(classes, np.int64))
    choose_confident(prediction, floor, wanted, chosen, count)
    return count, _gathered(prediction, chosen, count), chosen


def _unsuppressed(turned: Any, rows: Any, count: Any, threshold: float, agnostic: bool, most: int) -> Any:
    """The places of the rows that stay. `count` becomes theirs."""
    chosen = _indices(rows, most)
    for image, n in enumerate(to_list(count)):
        lists = turned[image, :n], rows[image, :n, 4], None if agnostic else rows[image, :n, 5]
        outs = chosen[image], merged(count[image : image + 1], ())
        by_size(ORIENTED, lists, PROGRAMS.__getitem__)(*lists, threshold, None, *outs, ORIENTED)
    return chosen


def _gathered(given: Any, chosen: Any, count: Any) -> Any:
    room = chosen.shape[1]
    gather(
        given,
        chosen,
        count,
        out := _rows(given, room, given.shape[2]) if given.ndim == 3 else _indices(given, room),
    )
    return out


def _counts(like: Any) -> Any:
    return empty_like(like, like.shape[0], wf.int64)


def _indices(like: Any, room: int) -> Any:
    return empty_like(like, (like.shape[0], room), wf.int64)


def _rows(like: Any, room: int, columns: int) -> Any:
    return empty_like(like, (like.shape[0], room, columns), real_type(wf.dtype_of(like)))


def _count_classes(shape: tuple[int, ...], nc: int, rotated: bool) -> int:
    if len(shape) != 3 or shape[1] < 4 + max(nc, 1):
        raise ArgumentError(
            f"prediction has shape {shape}; pass (batch, 4 + {nc or 'classes'} + extra, anchors)"
        )
    if shape[1] - 4 - nc > max(shape[2], FEWEST_ANCHORS):
        raise ArgumentError(
            f"prediction has shape {shape}, like YOLOv5's (batch, anchors, 5 + classes); multiply its scores "
            "by its objectness, drop that, and swap the last two axes. If it has so many classes, pass nc"
        )
    if rotated and not 0 < nc < shape[1] - 4:
        raise ArgumentError("an oriented head has its angle after its classes; pass their number as nc")
    check_score_count(shape[2], nc or shape[1] - 4)
    return nc or shape[1] - 4


def _listed(classes: Any) -> list[int]:
    given = to_list(classes) if library_of(type(classes)) else classes
    return [integer("a class", x) for x in (given if hasattr(given, "__iter__") else [given])]
