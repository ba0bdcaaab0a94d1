"""Checking the arguments that the NMS family shares. Programs do most of it, which costs a call nothing."""

from typing import Any

import warpfit as wf
from warpfit.vision.device.boxes import MOST_BOXES

MOST_SCORES = (1 << 30) - 1  # in one image
FLOATS = ("float16", "float32", "float64")


def float_type(name: str, array: wf.Array) -> Any:
    dtype = wf.dtype_of(array)
    if not dtype.is_float:
        raise wf.ArgumentTypeError(f"{name} holds {dtype}, but NMS needs floats; convert it, to float32 say")
    return dtype


def count_boxes(boxes: wf.Array, scores: wf.Array, idxs: wf.Array | None) -> Any:
    float_type("boxes", boxes)
    float_type("scores", scores)
    shape = boxes.shape
    if (len(shape) != 2 or shape[1] != 4) and shape != (0,):
        raise wf.ArgumentError(
            f"boxes has shape {tuple(shape)}, not (N, 4); give each box a row of x1, y1, x2, y2"
        )
    n = shape[0]
    if scores.shape != (n,):
        raise wf.ArgumentError(_one_for_each("scores", scores, n))
    if idxs is not None and idxs.shape != (n,):
        raise wf.ArgumentError(_one_for_each("idxs", idxs, n))
    if n > MOST_BOXES:
        raise wf.ArgumentError(
            f"there are {_count(n)} boxes, and the limit is {MOST_BOXES:,}; split them by image or class"
        )
    return n


def check_score_count(anchors: int, classes: int) -> None:
    if anchors * classes > MOST_SCORES:
        raise wf.ArgumentError(
            f"an image has {_count(anchors * classes)} scores, and the limit is {MOST_SCORES:,}; "
            "split it by class"
        )


def _count(n: int) -> object:
    return f"{n:,}" if wf.is_constant(n) else n


def _one_for_each(name: str, array: wf.Array, n: int) -> str:
    return f"{name} has shape {tuple(array.shape)}, not ({n},); give one for each of the {n} boxes"


def room_for(boxes: wf.Array, max_detections: int | None, is_padded: bool) -> Any:
    n = boxes.shape[0] if boxes.ndim else 0
    if max_detections is None:
        return n
    most = limit("max_detections", max_detections)
    return min(most, n) if wf.is_constant(n) and not is_padded else most


def number(name: str, value: float) -> float:
    if value != value:
        raise wf.ArgumentError(f"{name} is nan; pass a number, such as 0.5")
    return value


def fraction(name: str, value: float, what: str = "an IoU") -> float:
    if not 0 <= value <= 1:
        raise wf.ArgumentError(
            f"{name} is {value:.15g}, but {what} lies in [0, 1]; pass a fraction, such as 0.5"
        )
    return value


def limit(name: str, value: int) -> int:
    if value < 0:
        raise wf.ArgumentError(f"{name} is {value}; pass a count, from 0 up")
    return value
