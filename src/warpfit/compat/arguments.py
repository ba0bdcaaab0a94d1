"""What ONNX's and TVM's calls have in common."""

import math
from typing import Any

import warpfit as wf
from warpfit.compat.device.per_class import choose_by_class
from warpfit.derived.parameters import integer, real
from warpfit.errors import ArgumentError
from warpfit.jit.arrays import empty_like, library_of
from warpfit.vision.arguments import MOST_BOXES, float_type, number
from warpfit.vision.device.batch import keeps_many

EXAMPLES = [{"dtype": "float16"}, {"dtype": "float32"}]


def scalar(name: str, value: Any) -> Any:
    """Graphs pass their numbers as arrays of one element."""
    if not library_of(type(value)):
        return value[0] if isinstance(value, (list, tuple)) and len(value) == 1 else value
    if math.prod(value.shape) != 1:
        raise ArgumentError(f"{name} has shape {tuple(value.shape)}; pass one number")
    return value.item()


def one_number(name: str, value: Any) -> float:
    return number(name, float(real(name, scalar(name, value))))


def one_integer(name: str, value: Any) -> int:
    return integer(name, scalar(name, value))


def check_length(n: int) -> None:
    if n > MOST_BOXES:
        raise ArgumentError(f"an image has {n:,} boxes, and the limit is {MOST_BOXES:,}; split it")


def choose_in_each_class(
    boxes: Any, scores: Any, most: float, options: tuple[float, float | None, int], is_tvm: bool
) -> tuple[Any, Any, Any]:
    """The `starts` and `anchors` that `choose_by_class` fills, and its result."""
    float_type("boxes", boxes)
    float_type("scores", scores)
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ArgumentError(
            f"boxes has shape {tuple(boxes.shape)} and scores {tuple(scores.shape)}; "
            "pass (batch, boxes, 4) and (batch, classes, boxes)"
        )
    images, classes, n = scores.shape
    check_length(n)
    starts = empty_like(boxes, images * classes + 1, wf.int64)
    anchors = empty_like(boxes, (images * classes, int(min(most, n))), wf.int32)
    return (
        starts,
        anchors,
        choose_by_class(boxes, scores, *options, starts, anchors, is_tvm, keeps_many(anchors.shape[1])),
    )
