"""Checking the arguments that these operators share. Programs do most of it, which costs a call nothing."""

from typing import Any

import warpfit as wf
from warpfit.vision.shapes.formats import DISTINCT_FORMATS, FORMATS
from warpfit.vision.shapes.masks import MOST_PIXELS

MOST_BOXES = (1 << 30) - 1  # so that 32 bits can number them, with two to spare
MOST_SCORES = (1 << 30) - 1  # in one image
LONGEST_IMAGE_SIDE = 1 << 24
FLOATS = ("float16", "float32", "float64")


def float_type(name: str, array: wf.Array) -> Any:
    dtype = wf.dtype_of(array)
    if not dtype.is_float:
        raise wf.ArgumentTypeError(f"{name} holds {dtype}, but NMS needs floats; convert it, to float32 say")
    return dtype


def check_floats(name: str, array: wf.Array, *extents: Any, remedy: str = "pass that") -> None:
    """An extent that is text may be anything."""
    if not wf.dtype_of(array).is_float:
        raise wf.ArgumentTypeError(
            f"{name} holds {wf.dtype_of(array)}, not floats; convert it, to float32 say"
        )
    shape = tuple(array.shape)
    if len(shape) != len(extents) or any(
        x != y for x, y in zip(shape, extents, strict=False) if not isinstance(y, str)
    ):
        raise wf.ArgumentError(f"{name} has shape {shape}, not {tuple(extents)}; {remedy}")


def image_size(name: str, size: Any, least: int) -> Any:
    """A height and a width, from those or from one number for both."""
    pair = tuple(size) if isinstance(size, (tuple, list)) else (size, size)
    if len(pair) != 2 or not all(least <= x <= LONGEST_IMAGE_SIDE for x in pair):
        raise wf.ArgumentError(
            f"{name} is {size}; pass a height and a width from {least} to {LONGEST_IMAGE_SIDE:,}"
        )
    return pair


def no_second_derivative(gradient: Any) -> Any:
    raise wf.ArgumentError(
        "the operators of detection have no second derivative; leave out create_graph=True"
    )


def check_boxes(name: str, boxes: wf.Array, box_format: str) -> None:
    shape, wanted = tuple(boxes.shape), FORMATS[box_format]
    if shape != (0,) and not any(shape[1:] == x for x in wanted.row_shapes):
        problem = f"{name} has shape {shape}, not (N, {wanted.columns})"
        refuse_another_format(problem, shape[1:])
        raise wf.ArgumentError(f"{problem}; give each box a row of {wanted.spelling}")


def refuse_another_format(problem: str, row_shape: tuple[int, ...]) -> None:
    for name in DISTINCT_FORMATS:
        if any(row_shape == x for x in FORMATS[name].row_shapes):
            raise wf.ArgumentError(
                f"{problem}; for rows of {FORMATS[name].spelling}, pass box_format='{name}'"
            )


def check_masks(masks: wf.Array) -> None:
    shape = tuple(masks.shape)
    if len(shape) != 3 and shape != (0,):
        raise wf.ArgumentError(
            f"masks has shape {shape}, not (N, H, W); give each mask as an image of its own"
        )
    if len(shape) == 3 and shape[1] * shape[2] > MOST_PIXELS:
        raise wf.ArgumentError(
            f"masks has shape {shape}, and the limit is {MOST_PIXELS:,} pixels each; scale them down"
        )


def count_items(subject: Any, items: wf.Array, scores: wf.Array, idxs: wf.Array | None) -> Any:
    subject.check(items)
    float_type("scores", scores)
    n = items.shape[0]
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
