"""Checking the arguments that the NMS family shares. A small call spends much of its time here."""

import math
from numbers import Real
from typing import Any

from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.jit.arrays import dtype_of, library_of
from warpfit.ops.arguments import integer
from warpfit.vision.device.boxes import MOST_BOXES

_float_types: dict[tuple[type, Any], Any] = {}  # by an array's own type and dtype


def float_type(name: str, array: Any) -> Any:
    try:
        return _float_types[type(array), array.dtype]
    except (AttributeError, KeyError):
        dtype = dtype_of(name, array)
    if not dtype.is_float:
        raise ArgumentTypeError(
            f"{name} holds {array.dtype}, but NMS needs floats; convert it, to float32 say"
        )
    return _float_types.setdefault((type(array), array.dtype), dtype)


def count_boxes(boxes: Any, scores: Any, idxs: Any) -> int:
    float_type("boxes", boxes)
    float_type("scores", scores)
    shape = boxes.shape
    if (len(shape) != 2 or shape[1] != 4) and shape != (0,):
        raise ArgumentError(
            f"boxes has shape {tuple(shape)}, not (N, 4); give each box a row of x1, y1, x2, y2"
        )
    n: int = shape[0]
    if scores.shape != (n,):
        raise _one_for_each("scores", scores, n)
    if idxs is not None:
        dtype_of("idxs", idxs)
        if idxs.shape != (n,):
            raise _one_for_each("idxs", idxs, n)
    if n > MOST_BOXES:
        raise ArgumentError(
            f"there are {n:,} boxes, and the limit is {MOST_BOXES:,}; split them by image or class"
        )
    return n


def _one_for_each(name: str, array: Any, n: int) -> ArgumentError:
    return ArgumentError(
        f"{name} has shape {tuple(array.shape)}, not ({n},); give one for each of the {n} boxes"
    )


def _float(name: str, value: Any) -> float:
    if library_of(type(value)) and math.prod(value.shape) == 1:
        value = value.item()
    if not isinstance(value, (float, Real)):
        raise ArgumentTypeError(f"{name} is a {type(value).__name__}; pass a number, such as 0.5")
    return float(value)


def number(name: str, value: Any) -> float:
    if math.isnan(result := value if type(value) is float else _float(name, value)):
        raise ArgumentError(f"{name} is nan; pass a number, such as 0.5")
    return result


def fraction(name: str, value: Any, what: str = "an IoU") -> float:
    if not 0 <= (result := value if type(value) is float else _float(name, value)) <= 1:
        raise ArgumentError(f"{name} is {value}, but {what} lies in [0, 1]; pass a fraction, such as 0.5")
    return result


def limit(name: str, value: Any) -> int:
    if (result := value if type(value) is int else integer(name, value)) < 0:
        raise ArgumentError(f"{name} is {value}; pass a count, from 0 up")
    return result
