"""Greedy NMS in one block of a GPU, with a thread for each box."""

from typing import NamedTuple

import warpfit as wf
from warpfit.ops.bitonic import covering
from warpfit.ops.keys import index_of, ranked
from warpfit.vision.device.candidates import Boxes, Candidates, Kept, boxes_for
from warpfit.vision.device.rules import Rule
from warpfit.vision.shapes.boxes import NOWHERE, Box

TILE = 512


def suppress_in_a_block(given: Candidates, kept: Kept, padded: bool) -> None:
    """In a program, for up to TILE boxes."""
    sort_and_suppress[1](given, kept.indices, kept.total, padded)


@wf.kernel(block=TILE, checked=False)
def sort_and_suppress(given: Candidates, keep: wf.Array, count: wf.Array, padded: wf.Const[bool]) -> None:
    t, n, unsigned = wf.thread_idx.x, len(given.scores), given.scores.dtype.unsigned
    key, room = unsigned(unsigned.max), boxes_for(given, wf.shared, TILE)
    if t < n:
        key = wf.order_key(given.scores[t], descending=True)
        room.put(t, given.box(t))  # fetched beside the score, so that one wait covers both
    source = index_of(wf.block_sort(ranked(key, t), covering(n)))
    wf.barrier()
    box = room.get(source) if t < n else NOWHERE
    wf.barrier()
    won, place, total = settle_tile(box, t < n and given.passes(source), n, len(keep), given.rule, room)
    if won and place < len(keep):
        keep[place] = source
    if padded:
        for i in range(total + t, len(keep), TILE):
            keep[i] = -1
    if t == 0:
        count[()] = min(total, len(keep))


class Outcome(NamedTuple):
    won: wf.Bool
    place: wf.Int  # among the winners
    total: wf.Int


def settle_tile(box: Box, alive: wf.Bool, count: wf.Int, wanted: wf.Int, rule: Rule, room: Boxes) -> Outcome:
    """Thread t brings the t-th best of `count` boxes. It may stop once there are `wanted` winners.

    The warps take turns. Each puts its winners in `room`, which is shared, for the later ones to test.
    """
    room.put(wf.thread_idx.x, box)
    wf.warp_barrier()
    suppressors = _suppressors(box, room, wf.warp_idx * wf.warp_size, wf.lane_idx if alive else 0, rule)
    wf.warp_barrier()

    totals, total, won, place = wf.shared(wf.int32, wf.warp_count()), wf.int32(0), False, wf.int32(0)
    for turn in range(wf.ceil_div(count, wf.warp_size)):
        if turn == wf.warp_idx:
            winners = _settle_warp(alive, suppressors)
            won, place = bool(winners >> wf.lane_idx & 1), total + wf.popcount(winners & wf.lanes_below())
            if won:
                room.put(place, box)
            if wf.lane_idx == 0:
                totals[turn] = total + wf.popcount(winners)
        wf.barrier()
        tested, total = total, totals[turn]
        if total >= wanted:
            break
        if turn < wf.warp_idx and alive:
            alive = survives(box, room, tested, total, rule)
    return Outcome(won, place, total)


def survives(box: Box, kept: Boxes, start: wf.Int, stop: wf.Int, rule: Rule) -> wf.Bool:
    for first in range(start, stop, wf.warp_size):
        if _suppressors(box, kept, first, min(stop - first, wf.warp_size), rule):
            return False
    return True


def _suppressors(box: Box, others: Boxes, first: wf.Int, count: wf.Int, rule: Rule) -> wf.Int:
    """A bit for each of up to a warp of others that would suppress the box."""
    core, one = rule.core(box), wf.lanes_below().dtype(1)
    near, suppressors = one.dtype(0), one.dtype(0)
    for k in range(count):  # with no branch, so that its loads overlap
        # Doubles go straight to the exact test: several at once would not fit a small chip's registers.
        near |= one.dtype(others.corners.dtype == wf.float64 or others.get(first + k).reaches(core)) << k
    while near:
        k, near = wf.trailing_zeros(near), near & near - 1
        suppressors |= one.dtype(rule.suppresses(others.get(first + k), box, rule.threshold_for(box))) << k
    return suppressors


def _settle_warp(alive: wf.Bool, suppressors: wf.Int) -> wf.Int:
    """The lanes that greedy selection keeps. Each round makes at least one more lane's answer final."""
    winners, before = wf.ballot(alive), suppressors.dtype(0)
    while winners != before:
        winners, before = wf.ballot(alive and not suppressors & winners), winners
    return winners
