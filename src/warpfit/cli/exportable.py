"""The operators as programs for `warpfit export`. Each picks its method by size, as the Python call does.

Their docstrings go into the headers. In an array's spec, T is the chosen dtype, S that of its sums and M that
of its mean; `...` is nothing, or an axis of rows.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.arguments import LONGEST_FOR_A_THREAD, sum_type
from warpfit.ops.device.monoids import MAX, MIN, SUM, Monoid, accumulator
from warpfit.ops.device.reduce import reduce_rows
from warpfit.ops.device.rows import position
from warpfit.ops.device.scan import scan_rows
from warpfit.ops.device.select import select
from warpfit.ops.device.sort import SHORT, sort_rows
from warpfit.ops.device.topk import top_of_rows
from warpfit.ops.reductions import ARGMAX, ARGMIN
from warpfit.ops.sorts import SELECTING_BLOCKS
from warpfit.ops.tiles import size_classes
from warpfit.vision.device.batch import detect_into
from warpfit.vision.device.decay import soften
from warpfit.vision.device.sizes import PROGRAMS, SIZES

COUNTER = wf.uint32  # an export takes at most 10^9 elements


class Exportable(NamedTuple):
    program: Any
    arrays: str


def _by_size(operator: str, x: wf.Array, run: Callable[[Any], Any], longest_untiled: int | None) -> Any:
    """`run(tile)`. A CPU only asks whether there is one."""
    *limited, (_, _, last) = size_classes(operator)
    if longest_untiled is not None and x.shape[-1] <= longest_untiled:
        return run(None)
    for longest, most, tile in wf.unroll(() if wf.this_chip.is_cpu else limited):
        if _is_within(x.shape[-1], longest) and _is_within(math.prod(x.shape), most):
            return run(tile)
    return run(last)


def _is_within(count: Any, limit: float) -> Any:
    return limit == math.inf or count <= int(limit)


# NMS


def _suppress(boxes: Any, scores: Any, idxs: Any, iou: Any, floor: Any, keep: Any, count: Any) -> Any:
    assert 0 <= iou <= 1, "iou_threshold lies in [0, 1]"
    assert floor is None or not wf.isnan(floor), "score_threshold is a number"
    if count is None and min(len(keep), len(scores)) == 0:
        return 0
    room = keep[: min(len(keep), len(scores))] if count is None else keep
    for size, program in wf.unroll(zip(SIZES[: 1 if wf.this_chip.is_cpu else None], PROGRAMS, strict=False)):
        if len(scores) <= size:
            return program(boxes, scores, idxs, iou, floor, room, count)
    return PROGRAMS[-1](boxes, scores, idxs, iou, floor, room, count)


@wf.program
def nms(
    boxes: wf.Array,
    scores: wf.Array,
    iou_threshold: float,
    keep: wf.Array,
    score_threshold: float | None = None,
) -> Any:
    """Exact greedy NMS of x1, y1, x2, y2 boxes. `keep` starts with the survivors' indices, by falling score.
    The result is their count, for which it waits. A max_detections of n keeps them all.
    """
    return _suppress(boxes, scores, None, iou_threshold, score_threshold, keep, None)


@wf.program
def batched_nms(
    boxes: wf.Array,
    scores: wf.Array,
    idxs: wf.Array,
    iou_threshold: float,
    keep: wf.Array,
    score_threshold: float | None = None,
) -> Any:
    """Exact greedy NMS within each class. `keep` starts with the survivors' indices, by falling score.
    The result is their count, for which it waits. A max_detections of n keeps them all.
    """
    return _suppress(boxes, scores, idxs, iou_threshold, score_threshold, keep, None)


@wf.program
def nms_padded(
    boxes: wf.Array,
    scores: wf.Array,
    iou_threshold: float,
    keep: wf.Array,
    count: wf.Array,
    idxs: wf.Array | None = None,
    score_threshold: float | None = None,
) -> None:
    """Exact greedy NMS that never waits. `keep` gets the survivors' indices by falling score, and then -1."""
    _suppress(boxes, scores, idxs, iou_threshold, score_threshold, keep, count)


@wf.program
def soft_nms(
    boxes: wf.Array,
    scores: wf.Array,
    gaussian: bool,
    sigma: float,
    iou_threshold: float,
    score_threshold: float,
    indices: wf.Array,
    decayed: wf.Array,
) -> int:
    """Soft NMS, with Gaussian decay or else linear. The result is the count of boxes selected."""
    assert sigma > 0 and 0 <= iou_threshold <= 1, "sigma is positive, and iou_threshold lies in [0, 1]"
    assert not wf.isnan(score_threshold), "score_threshold is a number"
    room = min(len(indices), len(scores))
    if room == 0:
        return 0
    return soften(
        boxes, scores, gaussian, sigma, iou_threshold, score_threshold, indices[:room], decayed[:room]
    )


@wf.program
def multiclass_nms(
    boxes: wf.Array,
    scores: wf.Array,
    score_threshold: float,
    iou_threshold: float,
    box_format: int,
    background_class: int,
    class_agnostic: bool,
    sigmoid: bool,
    out_count: wf.Array,
    out_boxes: wf.Array,
    out_scores: wf.Array,
    out_classes: wf.Array,
    out_indices: wf.Array,
    max_per_class: int | None = None,
    multi_label: wf.Const[bool] = True,
) -> None:
    """A detector's whole post-processing, which never waits. Past each image's count, classes and indices are
    -1 and the rest is 0. box_format is 0 for xyxy, 1 for xywh or 2 for cxcywh.
    background_class is -1 if there is none.
    """
    assert 0 <= iou_threshold <= 1 and 0 <= box_format <= 2, (
        "iou_threshold lies in [0, 1], and box_format in 0..2"
    )
    assert not sigmoid or 0 <= score_threshold <= 1, "with sigmoid, score_threshold lies in [0, 1]"
    assert not wf.isnan(score_threshold), "score_threshold is a number"
    assert -1 <= background_class < scores.shape[2], "background_class is a class, or -1"
    assert max_per_class is None or max_per_class >= 0, "max_per_class is a count"
    p = wf.float64(score_threshold)
    quota = None if max_per_class is None else min(max_per_class, out_classes.shape[1])
    detect_into(
        boxes, scores, wf.log(p / (1 - p)) if sigmoid else p, iou_threshold, box_format,
        background_class, class_agnostic, sigmoid, quota,
        out_count, out_boxes, out_scores, out_classes, out_indices, multi_label,
    )  # fmt: skip


# Array operators, along the last axis


def _reduce(x: Any, out: Any, monoid: Monoid) -> None:
    _by_size("reduce", x, lambda tile: reduce_rows(x, out, monoid, tile), LONGEST_FOR_A_THREAD)


def _reduction(name: str, monoid: Monoid, result: str, meaning: str) -> Exportable:
    def reduction(x: wf.Array, out: wf.Array) -> None:
        assert monoid is SUM or x.shape[-1] > 0, "an empty axis has no extreme"
        _reduce(x, out, monoid)

    reduction.__name__, reduction.__doc__ = name, meaning
    return Exportable(wf.program(reduction), f"x=T[...n] out={result}[...]")


@wf.program
def mean(x: wf.Array, out: wf.Array) -> None:
    """The mean, which is NaN for no elements."""
    sums = wf.scratch(wf.float64 if x.dtype.bits == 64 else accumulator(sum_type(x.dtype, None)), out.shape)
    _reduce(x, sums, SUM)
    divide(sums, x.shape[-1], out)


@wf.kernel(checked=False)
def divide(sums: wf.Array, count: int, out: wf.Array) -> None:
    for i in wf.grid(math.prod(out.shape)):
        out[position(out.shape, i)] = sums[position(out.shape, i)] / count


@wf.program
def reduce(x: wf.Array, out: wf.Array, op: wf.Const[Any], identity: wf.Const[float]) -> None:
    """The total under an associative operator."""
    _reduce(x, out, Monoid(op, identity))


@wf.program
def scan(
    x: wf.Array,
    out: wf.Array,
    op: wf.Const[Any],
    identity: wf.Const[float],
    exclusive: wf.Const[bool] = False,
) -> None:
    """Running totals under an associative operator."""
    _scan(x, out, Monoid(op, identity), exclusive)


@wf.program
def cumsum(x: wf.Array, out: wf.Array, exclusive: wf.Const[bool] = False) -> None:
    """Running sums."""
    _scan(x, out, SUM, exclusive)


def _scan(x: Any, out: Any, monoid: Monoid, exclusive: bool) -> None:
    _by_size("scan", x, lambda tile: scan_rows(x, out, None, monoid, exclusive, tile), LONGEST_FOR_A_THREAD)


def _select(mask: Any, x: Any, out: Any, count: Any, fill: Any) -> Any:
    return _by_size("select", mask, lambda tile: select(mask, x, out, count, fill, COUNTER, tile), None)


@wf.program
def flatnonzero(x: wf.Array, out: wf.Array) -> Any:
    """`out` starts with the indices of the nonzero elements. It waits for their count, the result."""
    return _select(x, None, out, None, None)


@wf.program
def flatnonzero_padded(x: wf.Array, out: wf.Array, count: wf.Array) -> None:
    """`out` gets the indices of the elements that are not zero, and then -1. It never waits."""
    _select(x, None, out, count, -1)


@wf.program
def compress(mask: wf.Array, x: wf.Array, out: wf.Array) -> Any:
    """`out` starts with the elements that the mask chooses. It waits for their count, the result."""
    return _select(mask, x, out, None, None)


@wf.program
def compress_padded(mask: wf.Array, x: wf.Array, out: wf.Array, count: wf.Array) -> None:
    """`out` gets the elements that the mask chooses, and then 0. It never waits."""
    _select(mask, x, out, count, 0)


def _sort(keys: Any, values: Any, out_keys: Any, out_values: Any, descending: Any) -> None:
    def run(tile: Any) -> None:
        sort_rows(keys, values, out_keys, out_values, descending, COUNTER, tile)

    _by_size("sort", keys, run, None if wf.this_chip.is_cpu else SHORT.size)


@wf.program
def sort(x: wf.Array, descending: bool, out: wf.Array) -> None:
    """A stable sort, in which NaN is largest."""
    _sort(x, None, out, None, descending)


@wf.program
def argsort(x: wf.Array, descending: bool, out: wf.Array) -> None:
    """The indices of a stable sort, in which NaN is largest."""
    _sort(x, None, None, out, descending)


@wf.program
def sort_pairs(
    keys: wf.Array, values: wf.Array, descending: bool, out_keys: wf.Array, out_values: wf.Array
) -> None:
    """A stable sort by the keys, in which NaN is largest."""
    _sort(keys, values, out_keys, out_values, descending)


@wf.program
def topk(x: wf.Array, largest: bool, values: wf.Array, indices: wf.Array) -> None:
    """The k largest or smallest elements, best first and ties by lower index."""
    k, tile = values.shape[-1], size_classes("sort")[-1][-1]  # for a k so large that it sorts
    assert k <= x.shape[-1], "k is at most n"
    if k == 0:
        return
    if wf.this_chip.is_cpu or x.shape[-1] <= SHORT.size:
        top_of_rows(x, values, indices, largest, None, COUNTER, None)
        return
    for threads in wf.unroll((*SELECTING_BLOCKS, None)):
        if threads is None or k <= threads:
            top_of_rows(x, values, indices, largest, threads, COUNTER, tile)
            return


_LIST, _KEEP = "boxes=T[n,4] scores=T[n]", "keep=int64[max_detections]"
EXPORTABLE = {
    x.program.name: x
    for x in (
        Exportable(nms, f"{_LIST} {_KEEP}"),
        Exportable(batched_nms, f"{_LIST} idxs=int64[n] {_KEEP}"),
        Exportable(nms_padded, f"{_LIST} {_KEEP} count=int64[]"),
        Exportable(soft_nms, f"{_LIST} indices=int64[max_detections] decayed=T[max_detections]"),
        Exportable(
            multiclass_nms,
            "boxes=T[images,anchors,4] scores=T[images,anchors,classes] out_count=int64[images] "
            "out_boxes=T[images,max_detections,4] out_scores=T[images,max_detections] "
            "out_classes=int64[images,max_detections] out_indices=int64[images,max_detections]",
        ),
        _reduction("sum", SUM, "S", "The sum. Halves add up in float32."),
        _reduction("max", MAX, "T", "The greatest element, or NaN if any is."),
        _reduction("min", MIN, "T", "The least element, or NaN if any is."),
        _reduction("argmax", ARGMAX, "int64", "The index of the first NaN, or else of the first greatest."),
        _reduction("argmin", ARGMIN, "int64", "The index of the first NaN, or else of the first least."),
        Exportable(mean, "x=T[...n] out=M[...]"),
        Exportable(reduce, "x=T[...n] out=T[...]"),
        Exportable(cumsum, "x=T[...n] out=S[...n]"),
        Exportable(scan, "x=T[...n] out=T[...n]"),
        Exportable(flatnonzero, "x=T[n] out=int64[n]"),
        Exportable(flatnonzero_padded, "x=T[n] out=int64[n] count=int64[]"),
        Exportable(compress, "mask=bool[n] x=T[n] out=T[n]"),
        Exportable(compress_padded, "mask=bool[n] x=T[n] out=T[n] count=int64[]"),
        Exportable(sort, "x=T[...n] out=T[...n]"),
        Exportable(argsort, "x=T[...n] out=int64[...n]"),
        Exportable(sort_pairs, "keys=T[...n] values=int32[...n] out_keys=T[...n] out_values=int32[...n]"),
        Exportable(topk, "x=T[...n] values=T[...k] indices=int64[...k]"),
    )
}
