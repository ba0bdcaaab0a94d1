"""The NMS operators of TVM 0.8, as its CPU computes them.

Two things differ: scores of zero or less are ordinary scores, and a threshold of zero or less suppresses
nothing but still sorts and limits.
"""

import math
from typing import Any

import warpfit as wf
from warpfit.compat.arguments import EXAMPLES, check_length, choose_in_each_class, one_integer, one_number
from warpfit.compat.device.labelled_rows import suppress_rows
from warpfit.compat.device.per_class import list_by_image, list_triples
from warpfit.compat.device.valid_rows import MOST_COLUMNS, sift
from warpfit.derived.door import adapter
from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.jit.arrays import dtype_of, empty_like, merged
from warpfit.vision.arguments import float_type
from warpfit.vision.device.batch import keeps_many

__all__ = ["all_class_non_max_suppression", "get_valid_counts", "non_max_suppression"]


@adapter("data=T[2,900,6]", EXAMPLES)
def get_valid_counts(
    data: wf.Array, score_threshold: Any = 0, id_index: int = 0, score_index: int = 1
) -> Any:
    """`(valid_count, out, out_indices)`. Rows of the (B, N, K) `data` move to the front, in their order, if
    their score is above the threshold and their class is not negative. -1 pads the rest.
    """
    dtype, columns = _check_rows(data), _score_and_id(data, score_index, id_index)
    floor = one_number("score_threshold", score_threshold)
    count, indices = (empty_like(data, tuple(data.shape[:rank]), wf.int32) for rank in (1, 2))
    out = empty_like(data, tuple(data.shape), dtype)
    usual_width = data.shape[2] if data.shape[2] in (5, 6) else None
    sift(data, floor, *columns, count, merged(out, (math.prod(data.shape),)), indices, usual_width)
    return count, out, indices


@adapter("data=T[2,900,6] valid_count=int32[2] indices=int32[2,900]", EXAMPLES)
def non_max_suppression(
    data: wf.Array,
    valid_count: wf.Array,
    indices: Any,
    max_output_size: Any = -1,
    iou_threshold: Any = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Any:
    """Of each image's first `valid_count` rows. A box goes when its IoU is at least the threshold.

    It gives `(box_indices, count)`, mapped through `indices`, or else the sorted rows, -1 where removed.
    """
    dtype, (score_index, id_index) = _check_rows(data), _score_and_id(data, score_index, id_index)
    images, n, _ = data.shape
    _check_integers("valid_count", valid_count, (images,))
    most = one_integer("max_output_size", max_output_size)
    options = (
        n if most < 0 else min(most, n),
        one_number("iou_threshold", iou_threshold),
        force_suppress,
        min(top_k, n) if top_k > 0 else n,
        _column("coord_start", coord_start, data, width=4),
        score_index,
        id_index,
    )
    many = keeps_many(options[0], options[3])
    if return_indices:
        _check_integers("indices", indices, (images, n))
        kept, count = empty_like(data, (images, n), wf.int32), empty_like(data, (images, 1), wf.int32)
        suppress_rows(data, valid_count, indices, *options, kept, count, "indices", many)
        return kept, count
    out = empty_like(data, tuple(data.shape), dtype)
    layout = "ranked" if not invalid_to_bottom else "sifted" if score_index else "dense"
    suppress_rows(
        data, valid_count, None, *options, merged(out, (math.prod(data.shape),)), None, layout, many
    )
    return out


@adapter("boxes=T[2,900,4] scores=T[2,80,900]", EXAMPLES)
def all_class_non_max_suppression(
    boxes: wf.Array,
    scores: wf.Array,
    max_output_boxes_per_class: Any = -1,
    iou_threshold: Any = -1.0,
    score_threshold: Any = -1.0,
    output_format: str = "onnx",
) -> Any:
    """NMS within each class, of (B, N, 4) boxes and (B, C, N) scores. A limit of zero or less is none.

    "onnx" gives `(indices, total)`, with rows of (batch, class, box). "tensorflow" gives
    `(indices, scores, totals)`, with rows of (class, box) for each image.
    """
    if output_format not in ("onnx", "tensorflow"):
        raise ArgumentError(f"output_format is {output_format!r}; pass 'onnx' or 'tensorflow'")
    most = one_integer("max_output_boxes_per_class", max_output_boxes_per_class)
    options = one_number("iou_threshold", iou_threshold), one_number("score_threshold", score_threshold), 0
    starts, anchors, _ = choose_in_each_class(
        boxes, scores, most if most > 0 else math.inf, options, is_tvm=True
    )
    images, classes, n = scores.shape
    if output_format == "onnx":
        triples, total = (
            empty_like(boxes, (images * classes * n, 3), wf.int64),
            empty_like(boxes, 1, wf.int64),
        )
        list_triples(starts, anchors, classes, triples, total)
        return triples, total
    pairs, totals = empty_like(boxes, (images, classes * n, 2), wf.int64), empty_like(boxes, images, wf.int64)
    chosen_scores = empty_like(boxes, (images, classes * n), dtype_of("scores", scores))
    list_by_image(starts, anchors, scores, pairs, chosen_scores, totals)
    return pairs, chosen_scores, totals


def _check_rows(data: Any) -> Any:
    dtype = float_type("data", data)
    if data.ndim != 3:
        raise ArgumentError(
            f"data has shape {tuple(data.shape)}, not (batch, boxes, columns); give one image as a batch"
        )
    check_length(data.shape[1])
    if data.shape[2] > MOST_COLUMNS:
        raise ArgumentError(
            f"data has {data.shape[2]:,} columns, and the limit is {MOST_COLUMNS:,}; drop some"
        )
    return dtype


def _score_and_id(data: Any, score_index: Any, id_index: Any) -> tuple[int, int]:
    has_id = id_index >= 0
    return _column("score_index", score_index, data), _column("id_index", id_index, data) if has_id else -1


def _column(name: str, column: int, data: Any, width: int = 1) -> int:
    if not 0 <= column <= data.shape[2] - width:
        raise ArgumentError(
            f"{name} is {column}, but data has {data.shape[2]} columns; pass the first of {width} among them"
        )
    return column


def _check_integers(name: str, array: Any, shape: tuple[int, ...]) -> None:
    if not dtype_of(name, array).is_integer:
        raise ArgumentTypeError(f"{name} holds {array.dtype}; pass integers, as get_valid_counts gives")
    if array.shape != shape:
        raise ArgumentError(
            f"{name} has shape {tuple(array.shape)}, not {shape}; pass what get_valid_counts gives"
        )
