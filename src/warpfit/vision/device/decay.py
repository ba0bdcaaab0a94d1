"""Soft NMS: pick the best box, lower the scores of those that it overlaps, and go round again."""

import math
from typing import NamedTuple

import warpfit as wf
from warpfit.ops.block import block_of
from warpfit.vision.device.boxes import NOWHERE, Box, Boxes, arithmetic_type, comparable
from warpfit.vision.device.columns import LANES, Columns

THREADS = 512
OUT = -math.inf  # the score of a box that was picked or has fallen too low


class Decay(NamedTuple):
    gaussian: wf.Bool
    sigma: wf.Float
    threshold: wf.Float
    floor: wf.Float

    def unless_low(self, score: wf.Float) -> wf.Float:
        return score if score > self.floor else OUT

    def lowered(self, score: wf.Float, box: Box, picked: Box) -> wf.Float:
        overlap = picked.iou(box)
        if self.gaussian and overlap > 0:
            return self.unless_low(score * score.dtype(wf.exp(-(overlap * overlap) / self.sigma)))
        if not self.gaussian and overlap > self.threshold:
            return self.unless_low(score * score.dtype(1 - overlap))
        return score


@wf.program
def soften(
    corners: wf.Array,
    scores: wf.Array,
    gaussian: bool,
    sigma: float,
    iou_threshold: float,
    score_threshold: float,
    all_indices: wf.Array,
    all_decayed: wf.Array,
    given_count: wf.Array | None,
) -> int | None:
    """With no `given_count`, it waits and returns that."""
    indices, decayed = all_indices[: len(scores)], all_decayed[: len(scores)]
    real, score_type, n = arithmetic_type(corners), arithmetic_type(scores), len(scores)
    decay = Decay(gaussian, real(sigma), comparable(iou_threshold, real), score_type(score_threshold))
    boxes, count = Boxes(corners, None), wf.scratch(wf.int64, ()) if given_count is None else given_count
    if wf.this_chip.is_cpu:
        vectors = wf.ceil_div(n, LANES)
        columns = Columns(wf.scratch(real, (4, vectors * LANES), zeroed=True), None)
        current, bests = wf.scratch(score_type, (vectors, LANES)), wf.scratch(score_type, vectors)
        pick_serially[1](boxes, scores, decay, columns, current, bests, indices, decayed, count)
    else:
        current = wf.scratch(score_type, n)
        pick_in_a_block[1, block_of(THREADS)](boxes, scores, decay, current, indices, decayed, count)
    return int(count[()]) if given_count is None else None


@wf.kernel
def pad(indices: wf.Array, decayed: wf.Array, count: wf.Array) -> None:
    for i in wf.grid(len(indices) + 1):
        if i < len(indices):
            indices[i], decayed[i] = -1, 0
        else:
            count[()] = 0


def _better(left: tuple[wf.Float, wf.Int], right: tuple[wf.Float, wf.Int]) -> tuple[wf.Float, wf.Int]:
    return right if (right[0], left[1]) > (left[0], right[1]) else left


@wf.kernel(checked=False)
def pick_in_a_block(
    boxes: Boxes,
    scores: wf.Array,
    decay: Decay,
    current: wf.Array,
    indices: wf.Array,
    decayed: wf.Array,
    count: wf.Array,
) -> None:
    picked, picks = NOWHERE, 0
    for i in range(wf.thread_idx.x, len(scores), wf.block_dim.x):
        current[i] = decay.unless_low(current.dtype(scores[i]))
    while picks < len(indices):
        best = (current.dtype(OUT), wf.uint32(0))
        for i in range(wf.thread_idx.x, len(scores), wf.block_dim.x):
            score, box = current[i], boxes.get(i)
            if score > OUT and picked.reaches(box):
                score = current[i] = decay.lowered(score, box, picked)
            if score > best[0]:
                best = (score, wf.uint32(i))
        score, source = wf.block_reduce(best, _better)
        if score == OUT:
            break
        if wf.thread_idx.x == source % wf.block_dim.x:
            indices[picks], decayed[picks], current[source] = source, score, OUT
        picked, picks = boxes.get(source), picks + 1
    if wf.thread_idx.x == 0:
        count[()] = picks


@wf.kernel(block=1, checked=False)
def pick_serially(
    boxes: Boxes,
    scores: wf.Array,
    decay: Decay,
    columns: Columns,
    current: wf.Array,
    bests: wf.Array,
    indices: wf.Array,
    decayed: wf.Array,
    count: wf.Array,
) -> None:
    """`current` has a row for each vector of boxes, and `bests` has each row's greatest."""
    for row in range(len(current)):
        for lane in range(LANES):
            i = row * LANES + lane
            current[row, lane] = decay.unless_low(current.dtype(scores[i])) if i < len(scores) else OUT
            if i < len(scores):
                columns.put(i, boxes.get(i))
        bests[row] = max(current[row])
    picked, picks = NOWHERE, 0
    while picks < len(indices):
        best_row, score = 0, current.dtype(OUT)
        for row in range(len(current)):
            if bests[row] > OUT and any(columns.get(row * LANES, LANES).reaches(picked)):
                for lane in range(LANES):
                    current[row, lane] = decay.lowered(
                        current[row, lane], columns.get(row * LANES + lane), picked
                    )
                bests[row] = max(current[row])
            if bests[row] > score:
                best_row, score = row, bests[row]
        if score == OUT:
            break
        best_lane = 0
        while current[best_row, best_lane] != score:
            best_lane += 1
        source = best_row * LANES + best_lane
        indices[picks], decayed[picks], current[best_row, best_lane] = source, score, OUT
        bests[best_row] = max(current[best_row])
        picked, picks = columns.get(source), picks + 1
    count[()] = picks
