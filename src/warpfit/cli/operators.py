"""warpfit's own operators, each with calls that reach its usual variants. Add a new operator here."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

import warpfit as wf
from warpfit.compat import onnx, tvm, ultralytics
from warpfit.fusion.reductions import total
from warpfit.jit.compiled import Compiled
from warpfit.jit.interception import first_call
from warpfit.plan import Chip

_FLOATS = ("float16", "float32", "float64")
_LISTS = (100, 5000, 100_000, 1_000_000)  # one of each size class
_ROWS = (10, 100, 1000, 100_000, 1_000_000, 10_000_000)  # likewise


class Example(NamedTuple):
    description: str
    dtype: str
    call: Any  # a partial, which needs no more arguments

    def compile(self, chip: Chip | str | None) -> Compiled:
        program, arguments = first_call(self.call)
        built: Compiled = program.compile(*arguments, target=chip)
        return built


class _FusedExample(Example):
    """Its call may run several programs, of which `first_call` would find only one."""

    def compile(self, chip: Chip | str | None) -> Compiled:
        built: Compiled = self.call.func.compile(*self.call.args, **self.call.keywords, target=chip)
        return built


def _on_boxes(call: Callable[..., object], counts: tuple[int, ...] = _LISTS) -> Iterator[Example]:
    for count in counts:
        for dtype in _FLOATS:
            arrays = np.empty((count, 4), dtype), np.empty(count, dtype), np.empty(count, np.int64)
            yield Example(f"{count:,} {dtype} boxes", dtype, partial(call, *arrays))


def _on_heads() -> Iterator[Example]:
    variants: list[dict[str, Any]] = [{}, {"multi_label": False, "max_per_class": 100}]
    for dtype in _FLOATS:
        arrays = np.empty((2, 8400, 4), dtype), np.empty((2, 8400, 80), dtype)
        for options in variants:
            call = partial(wf.multiclass_nms, *arrays, score_threshold=0.25, iou_threshold=0.5, **options)
            yield Example(", ".join([dtype, *(f"{name}={x}" for name, x in options.items())]), dtype, call)


def _on_dialects() -> Iterator[Example]:
    for dtype in _FLOATS[:2]:
        rows, counts, indices = (
            np.empty((2, 900, 6), dtype),
            np.empty(2, np.int32),
            np.empty((2, 900), np.int32),
        )
        by_class = np.empty((2, 900, 4), dtype), np.empty((2, 80, 900), dtype), 100, 0.5, 0.25
        calls: dict[str, Callable[[], object]] = {
            "ONNX": partial(onnx.non_max_suppression, *by_class),
            "TVM's valid counts": partial(tvm.get_valid_counts, rows),
            "TVM": partial(tvm.non_max_suppression, rows, counts, indices),
            "Ultralytics": partial(ultralytics.non_max_suppression, np.empty((2, 84, 900), dtype)),
        }
        yield from (Example(f"{name}, {dtype}", dtype, call) for name, call in calls.items())


def _on_rows(call: Callable[[Any], object]) -> Iterator[Example]:
    for length in _ROWS:
        for dtype in ("float32", "int64"):
            yield Example(f"{length:,} {dtype}", dtype, partial(call, np.empty(length, dtype)))


def _on_means() -> Iterator[Example]:
    fused: Any = total
    return starmap(_FusedExample, _on_rows(partial(fused, method="mean", axis=None, keepdims=False)))


def _mask_for(x: Any) -> Any:
    return np.empty(x.shape, bool)


OPERATORS: dict[str, Callable[[], Iterator[Example]]] = {
    "nms": partial(_on_boxes, lambda boxes, scores, _: wf.nms(boxes, scores, 0.5)),
    "batched_nms": partial(_on_boxes, partial(wf.batched_nms, iou_threshold=0.5)),
    "nms_padded": partial(
        _on_boxes, lambda boxes, scores, idxs: wf.nms_padded(boxes, scores, 0.5, idxs=idxs, score_threshold=0)
    ),
    "soft_nms": partial(_on_boxes, lambda boxes, scores, _: wf.soft_nms(boxes, scores), _LISTS[:1]),
    "multiclass_nms": _on_heads,
    "compat": _on_dialects,
    **{
        name: partial(_on_rows, getattr(wf, name))
        for name in ("sum", "max", "min", "argmax", "argmin", "cumsum", "sort", "argsort")
    },
    "mean": _on_means,
    "reduce": partial(_on_rows, lambda x: wf.reduce(x, lambda a, b: a * b, 1)),
    "scan": partial(_on_rows, lambda x: wf.scan(x, lambda a, b: a * b, 1)),
    "flatnonzero": partial(_on_rows, wf.flatnonzero),
    "flatnonzero_padded": partial(_on_rows, wf.flatnonzero_padded),
    "compress": partial(_on_rows, lambda x: wf.compress(_mask_for(x), x)),
    "compress_padded": partial(_on_rows, lambda x: wf.compress_padded(_mask_for(x), x)),
    "sort_pairs": partial(_on_rows, lambda x: wf.sort_pairs(x, np.empty_like(x))),
    "topk": partial(_on_rows, lambda x: wf.topk(x, min(max(len(x) // 1000, 1), 1000))),
}
