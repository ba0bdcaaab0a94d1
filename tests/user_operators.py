"""Operators as a user declares them, for the tests of each way to call one."""

from functools import partial
from typing import Literal, NamedTuple

import warpfit as wf


@wf.kernel
def measure(boxes, scale: float, out):
    for i in wf.grid(len(boxes)):
        out[i] = (boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1]) * scale


@wf.operator(template="boxes=T[n,4] scale -> [n]", examples=[{"dtype": "float32"}, {"dtype": "float64"}])
def areas(boxes: wf.Array, scale: float = 1.0):
    """The area of each box."""
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise ValueError(f"boxes has shape {tuple(boxes.shape)}; pass (N, 4)")
    return wf.Result(boxes.dtype, boxes.shape[0]), partial(measure, boxes, scale)


@wf.kernel
def mirror(x, out):
    for i in wf.grid(len(x)):
        out[i] = x[len(x) - 1 - i]


@wf.operator
def flip(x):
    return wf.Result(x.dtype, list(x.shape)), lambda out: mirror(x, out)


class Extremes(NamedTuple):
    sizes: wf.Array
    indices: wf.Array


@wf.operator(results=Extremes)
def extreme_boxes(boxes: wf.Array, k: int, *, end: Literal["small", "large"] = "large"):
    def fill(sizes, indices):
        wf.topk(areas(boxes), k, largest=end == "large", out=(sizes, indices))

    return wf.Result(boxes.dtype, k), wf.Result(wf.int64, k), fill
