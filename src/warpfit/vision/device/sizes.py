"""The NMS program for each size of list. They are apart so that a call compiles only its own."""

from collections.abc import Callable
from typing import Any

import warpfit as wf
from warpfit.ops.tiles import Tile
from warpfit.vision.arguments import count_boxes, fraction, number
from warpfit.vision.device.boxes import Boxes, Candidates, arithmetic_type, comparable
from warpfit.vision.device.columns import suppress_serially
from warpfit.vision.device.parts import suppress_in_parts
from warpfit.vision.device.tile import TILE, suppress_in_a_block
from warpfit.vision.device.warps import InCells, suppress_by_warps

FEW_KEPT = 512  # up to here, a CPU needs no cells


def _program(on_gpu: Callable[..., None], on_cpu: Callable[..., None], *options: Any) -> Any:
    def nms(
        corners: wf.Array,
        scores: wf.Array,
        labels: wf.Array | None,
        iou_threshold: float,
        score_threshold: float | None,
        room: wf.Array,
        count: wf.Array | None,
    ) -> wf.Int | None:
        """With a `count`, it pads the room. With none, it waits and returns that."""
        n = count_boxes(corners, scores, labels)
        fraction("iou_threshold", iou_threshold)
        if score_threshold is not None:
            number("score_threshold", score_threshold)
        if corners.ndim == 1:  # an empty list, which has lost its columns
            return 0 if count is None else keep_nothing(room, count)
        keep = room[:n] if count is None else room
        if count is None and len(keep) == 0:
            return 0
        floor = None if score_threshold is None else arithmetic_type(scores)(score_threshold)
        threshold = comparable(iou_threshold, arithmetic_type(corners))
        given = Candidates(Boxes(corners, labels), scores, threshold, floor)
        kept = wf.scratch(wf.int64, ()) if count is None else count
        if wf.this_chip.is_cpu:
            on_cpu(given, keep, kept, count is not None)
        else:
            on_gpu(given, keep, kept, count is not None, *options)
        return kept[()] if count is None else None

    return wf.program(nms)


def _short_on_a_gpu(given: Candidates, keep: wf.Array, count: wf.Array, padded: bool) -> None:
    (suppress_in_a_block if wf.widest_block() >= TILE else suppress_by_warps)(given, keep, count, padded)


def _long_on_a_cpu(given: Candidates, keep: wf.Array, count: wf.Array, padded: bool) -> None:
    if len(keep) <= FEW_KEPT:
        suppress_serially(given, keep, count, padded)
    else:
        suppress_in_parts(given, keep, count, padded)


@wf.kernel
def keep_nothing(keep: wf.Array, count: wf.Array) -> None:
    for i in wf.grid(len(keep) + 1):
        if i < len(keep):
            keep[i] = -1
        else:
            count[()] = 0


SIZE_CLASSES = (  # the most boxes for each program
    (TILE, _program(_short_on_a_gpu, suppress_serially)),
    (8192, _program(suppress_by_warps, _long_on_a_cpu)),
    (1 << 18, _program(suppress_by_warps, _long_on_a_cpu, InCells(16, Tile(256, 4)))),
)
LONGEST = _program(suppress_by_warps, _long_on_a_cpu, InCells(24, Tile(512, 16)))
