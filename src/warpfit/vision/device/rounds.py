"""Deciding a long list's fates where no block may wait for another.

In each round, a box is dropped if a rival has been kept, and kept if all have been dropped. Real chains of
rivals are short, so a few rounds settle nearly everything. One warp then takes what is left in order of rank.
"""

from typing import Any

import warpfit as wf
from warpfit.ops.block import warp_count
from warpfit.vision.device.lineup import DROPPED, KEPT, UNDECIDED, Cells, Lineup
from warpfit.vision.device.rivals import Search

ROUNDS = 16
MOST_WARPS = 1 << 14


def decide_in_rounds(lineup: Lineup, cells: Cells | None, threshold: Any, threads: int) -> None:
    """In a program."""
    unsettled = wf.scratch(wf.uint32, ROUNDS + 1, zeroed=True)
    for turn in range(ROUNDS + 1):
        warps = min(len(lineup.fates), MOST_WARPS) if turn < ROUNDS else 1
        blocks = wf.ceil_div(warps, threads // wf.warp_size)
        decide_if_known[blocks, threads](lineup, cells, threshold, warps, unsettled, turn)


@wf.kernel(checked=False)
def decide_if_known(
    lineup: Any, cells: Any, threshold: Any, warps: int, unsettled: wf.Array, turn: int
) -> None:
    warp, n = wf.block_idx.x * warp_count() + wf.warp_idx, len(lineup.fates)
    if warp >= warps or (turn > 0 and not unsettled[turn - 1]):
        return
    for first in range(warp, n, warps * wf.warp_size):
        mine = first + wf.lane_idx * warps
        undecided = wf.ballot(mine < n and wf.load(lineup.fates, mine, order="volatile") == UNDECIDED)
        while undecided:
            rank, undecided = first + wf.trailing_zeros(undecided) * warps, undecided & undecided - 1
            fate = _fate_so_far(lineup, cells, threshold, wf.uint32(rank))
            if wf.lane_idx == 0 and fate == UNDECIDED:
                wf.store(unsettled, turn, 1, order="volatile")
            elif wf.lane_idx == 0:
                wf.store(lineup.fates, rank, fate, order="volatile")
            wf.warp_barrier()


def _fate_so_far(lineup: Lineup, cells: Cells | None, threshold: Any, rank: Any) -> Any:
    box, in_doubt = lineup.boxes.get(rank), wf.local(wf.bool_, 1)
    in_doubt[0] = False

    def fate_of(other: Any) -> Any:
        fate = wf.load(lineup.fates, other, order="volatile")
        in_doubt[0] |= fate == UNDECIDED
        return KEPT if fate == KEPT else DROPPED  # so that the search goes on

    search = Search(rank, box, box.core(threshold), threshold, fate_of, wf.local(wf.uint32, 1))
    if search.finds_a_kept_rival(lineup.boxes, cells):
        return DROPPED
    return UNDECIDED if wf.ballot(in_doubt[0]) else KEPT
