"""Merging the boxes that NMS would drop into those that it keeps, as sliced inference needs."""

from functools import partial
from typing import Any, Literal, NamedTuple

import warpfit as wf
from warpfit.vision.device.merging import merge
from warpfit.vision.device.sizes import by_size
from warpfit.vision.device.subjects import Geometry, geometry_of
from warpfit.vision.shapes.formats import BoxFormat
from warpfit.vision.shapes.measures import MeasureName

Combination = Literal["enclose", "average"]

_TEMPLATE = "boxes=T[n,4] scores=T[n] threshold=0.5 -> [n] [n] [n,4]"
_EXAMPLES = [{"n": 5000, "idxs": "int64[n]", "measure": "ios"}]


class Merged(NamedTuple):
    indices: Any
    owners: Any
    boxes: Any


class PaddedMerged(NamedTuple):
    indices: Any
    owners: Any
    boxes: Any
    count: Any


@wf.operator(results=Merged, template=_TEMPLATE, examples=_EXAMPLES)
def merge_boxes(
    boxes: wf.Array,
    scores: wf.Array,
    threshold: float,
    *,
    idxs: wf.Array | None = None,
    measure: wf.Const[MeasureName] = "iou",
    box_format: wf.Const[BoxFormat] = "xyxy",
    combine: wf.Const[Combination] = "enclose",
) -> wf.Plan:
    """`(indices, owners, boxes)`: what NMS keeps, each input's best kept match, and a box for each group.

    That encloses the group or, with `combine="average"`, is its mean, weighted by score.
    """
    fill = partial(_merge, (boxes, scores, idxs), threshold, geometry_of(boxes, box_format, measure), combine)
    return *_results(boxes, 0), fill


@wf.operator(results=PaddedMerged, template=f"{_TEMPLATE} []", examples=_EXAMPLES)
def merge_boxes_padded(
    boxes: wf.Array,
    scores: wf.Array,
    threshold: float,
    *,
    idxs: wf.Array | None = None,
    measure: wf.Const[MeasureName] = "iou",
    box_format: wf.Const[BoxFormat] = "xyxy",
    combine: wf.Const[Combination] = "enclose",
) -> wf.Plan:
    """`(indices, owners, boxes, count)`, with no wait for a GPU. -1 pads the indices, and 0 the boxes."""
    fill = partial(_merge, (boxes, scores, idxs), threshold, geometry_of(boxes, box_format, measure), combine)
    return *_results(boxes, None), wf.Result(wf.int64, ()), fill


def _results(boxes: wf.Array, trimmed: int | None) -> tuple[wf.Result, ...]:
    n = boxes.shape[0] if boxes.ndim else 0
    return (
        wf.Result(wf.int64, n, trimmed),
        wf.Result(wf.int64, n),
        wf.Result(boxes.dtype, tuple(boxes.shape), trimmed),
    )


def _merge(
    lists: Any,
    threshold: float,
    geometry: Geometry,
    combine: str,
    indices: Any,
    owners: Any,
    merged: Any,
    count: Any = None,
) -> Any:
    boxes, scores, labels = lists
    run = partial(merge, boxes, scores, labels, threshold, indices, owners, merged, count)
    return by_size(geometry, lists, lambda size: run((geometry, combine, size)))
