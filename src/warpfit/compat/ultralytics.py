"""The post-processing of Ultralytics' YOLO models, written from its documented behaviour."""

from typing import Any

import numpy as np

import warpfit as wf
from warpfit.compat.arguments import EXAMPLES
from warpfit.compat.device.yolo import detect_rows
from warpfit.derived.door import adapter
from warpfit.derived.parameters import integer
from warpfit.errors import ArgumentError
from warpfit.jit.arrays import dtype_of, empty_like, from_host, library_of, permuted, to_numpy
from warpfit.vision.arguments import check_score_count, float_type, fraction, limit
from warpfit.vision.device.batch import keeps_many

__all__ = ["non_max_suppression"]


@adapter("prediction=T[2,84,900]", EXAMPLES)
def non_max_suppression(
    prediction: Any,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: Any = None,
    agnostic: bool = False,
    multi_label: bool = False,
    labels: Any = (),
    max_det: int = 300,
    nc: int = 0,
    max_time_img: Any = 0.05,
    max_nms: int = 30000,
    max_wh: Any = 7680,
    rotated: bool = False,
    end2end: bool = False,
    return_idxs: bool = False,
    *,
    in_place: bool = True,
) -> Any:
    """For each image of a (B, 4 + nc + extra, A) head, rows of x1, y1, x2, y2, score, class and the extras.

    With `return_idxs`, also each image's anchors. `max_time_img`, `max_wh` and `in_place` have no effect:
    there is no time limit or class offset, and the input is never changed.
    """
    if (
        isinstance(prediction, (list, tuple)) and prediction
    ):  # a model in validation gives its loss's inputs too
        prediction = prediction[0]
    has_labels = labels is not None and any(map(len, labels))
    for name, is_set in (("labels", has_labels), ("rotated", rotated), ("end2end", end2end)):
        if is_set:
            raise ArgumentError(
                f"{name} is not supported; leave it out, or use Ultralytics' own function for it"
            )
    dtype_of("prediction", prediction)
    real = wf.float64 if float_type("prediction", prediction) is wf.float64 else wf.float32
    nc = _count_classes(tuple(prediction.shape), limit("nc", nc))
    images, channels, anchors = prediction.shape
    room = min(limit("max_det", max_det), anchors * nc)
    options = fraction("conf_thres", conf_thres, "a score"), fraction("iou_thres", iou_thres), agnostic
    is_wanted = None if classes is None else from_host(prediction, np.isin(np.arange(nc), _listed(classes)))

    count, rows = (
        empty_like(prediction, images, wf.int64),
        empty_like(prediction, (images, room, channels - nc + 2), real),
    )
    sources = empty_like(prediction, (images, room), wf.int64) if return_idxs else None
    detect_rows(
        permuted(prediction, (0, 2, 1)), nc, *options, min(limit("max_nms", max_nms), anchors * nc),
        is_wanted, count, rows, sources, multi_label, keeps_many(room),
    )  # fmt: skip
    counts = list(enumerate(to_numpy(count).tolist()))
    found = [rows[image, :n] for image, n in counts]
    return found if sources is None else (found, [sources[image, :n] for image, n in counts])


def _count_classes(shape: tuple[int, ...], nc: int) -> int:
    if len(shape) != 3 or shape[1] < 4 + max(nc, 1):
        raise ArgumentError(
            f"prediction has shape {shape}; pass (batch, 4 + {nc or 'classes'} + extra, anchors)"
        )
    if shape[2] == 6 and not nc:
        raise ArgumentError(
            f"prediction has shape {shape}, like an end2end model's, which needs no NMS; "
            "if it really has six anchors, pass nc"
        )
    check_score_count(shape[2], nc or shape[1] - 4)
    return nc or shape[1] - 4


def _listed(classes: Any) -> list[int]:
    given = to_numpy(classes).tolist() if library_of(type(classes)) else classes
    return [integer("a class", x) for x in (given if hasattr(given, "__iter__") else [given])]
