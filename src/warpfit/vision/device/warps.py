"""Greedy NMS of a long list on a GPU, with a warp for each box.

A box is kept exactly when none of its suppressors is: the better boxes that would suppress it. So each warp
finds its box's suppressors and waits until they are decided. There is no sweep and no N x N mask, and real
chains are short. Blocks take boxes by ticket, best first, so they wait only for blocks that have started.
"""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.block import block_of
from warpfit.ops.device.select import select
from warpfit.ops.tiles import Tile
from warpfit.vision.device.boxes import Candidates
from warpfit.vision.device.ranking import (
    DROPPED,
    KEPT,
    UNDECIDED,
    rank_and_hash,
    rank_by_counting,
)
from warpfit.vision.device.rounds import decide_in_rounds
from warpfit.vision.device.search import Search

THREADS = 128
ONE_KEPT = 1 << 32  # the ticket counter also tallies the boxes kept, above the tickets
SELECTING = Tile(256, 8)


class InCells(NamedTuple):
    bucket_bits: int
    tile: Tile


def suppress_by_warps(
    given: Candidates, keep: wf.Array, count: wf.Array, padded: bool, in_cells: InCells | None = None
) -> None:
    """In a program."""
    if in_cells is None:
        ranking, cells = rank_by_counting(given), None
    else:
        ranking, cells = rank_and_hash(given, *in_cells)
    threads = block_of(THREADS)
    if wf.this_chip.blocks_keep_running:
        blocks = wf.ceil_div(len(given.scores), threads // wf.warp_size)
        tickets = wf.scratch(wf.uint64, 1, zeroed=True)
        decide[blocks, threads](ranking, cells, given.threshold, len(keep), tickets)
    else:
        decide_in_rounds(ranking, cells, given.threshold, threads)
    if padded:
        pad(keep)
    select(ranking.states, ranking.sources, keep, count, None, wf.uint32, SELECTING)


@wf.kernel(checked=False)
def pad(keep: wf.Array) -> None:
    for i in wf.grid(len(keep)):
        keep[i] = -1


@wf.kernel(checked=False)
def decide(ranking: Any, cells: Any, threshold: wf.Float, wanted: int, tickets: wf.Array) -> None:
    own_states = wf.shared(wf.uint32, wf.warp_count())  # a long chain goes far quicker through these
    if wf.lane_idx == 0:
        own_states[wf.warp_idx] = UNDECIDED
    kept_already, ticket = divmod(wf.take_ticket(tickets), ONE_KEPT)
    first = wf.uint32(ticket) * wf.warp_count()
    rank = first + wf.warp_idx
    if rank >= len(ranking.states):
        return

    def state_of(other: wf.Int) -> wf.Int:
        if other >= first:
            return wf.atomic_or(own_states, other - first, 0)  # racecheck would object to a volatile load
        return wf.load(ranking.states, other, order="volatile")

    state, box = ranking.states[rank], ranking.boxes.get(rank)
    if state == UNDECIDED:
        search = Search(rank, box, box.core(threshold), threshold, state_of, wf.local(wf.uint32, 1))
        is_dropped = kept_already >= wanted or search.finds_a_kept_suppressor(ranking.boxes, cells)
        state = wf.uint32(DROPPED if is_dropped else KEPT)
    wf.warp_barrier()
    if wf.lane_idx == 0:
        wf.atomic_exchange(own_states, wf.warp_idx, state)
        wf.store(ranking.states, rank, state, order="volatile")
        if state == KEPT and wanted < len(ranking.states):
            wf.atomic_add(tickets, 0, ONE_KEPT)
