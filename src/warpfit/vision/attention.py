"""Multi-scale deformable attention, as in Deformable DETR, RT-DETR and Mask2Former."""

import math
from functools import partial
from typing import Any

import warpfit as wf
from warpfit.vision.arguments import FLOATS, check_floats, no_second_derivative
from warpfit.vision.device.attention import attend
from warpfit.vision.device.attention_gradients import attend_backward

MOST_CELLS = (1 << 30) - 1  # of one image
MOST_CHANNELS = 4096  # of one head
MOST_LISTED = 1 << 13  # samples of a head in one level, which could all fall on one cell


@wf.operator(
    template="value=T[b,s,h,d] shapes=int64[l,2] starts=int64[l] "
    "locations=T[b,q,h,l,p,2] weights=T[b,q,h,l,p] -> [b,q,c]",
    examples=[{"dtype": x, "l": 1, "p": 4, "s": 64} for x in FLOATS],
)
def deformable_attention(
    value: wf.Array, shapes: wf.Array, starts: wf.Array, locations: wf.Array, weights: wf.Array
) -> wf.Plan:
    """(B, Q, heads x channels): each query's weighted sum of bilinear samples of `value`.

    `value` is (B, cells, heads, channels). A level has the height and width of a row of `shapes`, and
    its cells begin at its start. `locations` is (B, Q, heads, levels, points, 2): x and y, from 0 to 1.
    """
    check_floats("value", value, "B", "cells", "heads", "channels")
    images, cells, heads, channels = value.shape
    if wf.dtype_of(shapes).is_float or wf.dtype_of(starts).is_float:
        raise wf.ArgumentTypeError("shapes and starts must hold integers; convert them, to int64 say")
    if starts.ndim != 1 or tuple(shapes.shape) != (starts.shape[0], 2):
        raise wf.ArgumentError(
            f"shapes is {tuple(shapes.shape)} and starts {tuple(starts.shape)}; "
            "pass (levels, 2) and (levels,)"
        )
    check_floats("locations", locations, images, "Q", heads, starts.shape[0], "points", 2)
    check_floats("weights", weights, *tuple(locations.shape)[:-1])
    queries, points = locations.shape[1], locations.shape[4]

    def fill(out: wf.Array) -> None:
        if cells > MOST_CELLS or channels > MOST_CHANNELS:
            raise wf.ArgumentError(
                f"value has {cells} cells and {channels} channels a head; the limits are {MOST_CELLS:,} and "
                f"{MOST_CHANNELS:,}, so split it"
            )
        run = partial(attend, value, shapes, starts, wf.ravel(locations), wf.ravel(weights), queries)
        run(points, False, out) if channels % 8 else run(points, True, out)

    return wf.Result(value.dtype, (images, queries, heads * channels)), fill


@wf.operator(results=("of_value", "of_locations", "of_weights"))
def deformable_attention_backward(
    gradient: wf.Array,
    value: wf.Array,
    shapes: wf.Array,
    starts: wf.Array,
    locations: wf.Array,
    weights: wf.Array,
    deterministic: wf.Const[bool],
) -> wf.Plan:
    def fill(of_value: wf.Array, of_locations: wf.Array, of_weights: wf.Array) -> None:
        if deterministic:
            method = "reproducible"
        elif not (math.prod(value.shape[:3]) < 1 << 32 and math.prod(weights.shape) < 1 << 29):
            method = "atomics"  # the others number the cells and their terms in 32 bits
        else:
            method = "lists" if weights.shape[1] * weights.shape[4] <= MOST_LISTED else "sort"
        attend_backward(
            gradient, value, shapes, starts, wf.ravel(locations), wf.ravel(weights), weights.shape[4],
            value.shape[3], method, of_value, wf.ravel(of_locations), wf.ravel(of_weights),
        )  # fmt: skip

    return *[wf.Result(x.dtype, tuple(x.shape)) for x in (value, locations, weights)], fill


deformable_attention_backward.backward("gradient", "value", "locations", "weights")(no_second_derivative)


@deformable_attention.backward("value", "locations", "weights")
def _of_attention(
    gradient: Any, value: Any, shapes: Any, starts: Any, locations: Any, weights: Any, deterministic: bool
) -> Any:
    return deformable_attention_backward(gradient, value, shapes, starts, locations, weights, deterministic)
