"""Deciding a long list where blocks have no guarantee of forward progress.

In each round, a box is dropped if a suppressor has been kept, and kept if all have been dropped. Real chains
are short, so a few rounds settle nearly everything. One warp then takes what is left in order of rank.
"""

import warpfit as wf
from warpfit.vision.device.candidates import DROPPED, KEPT, UNDECIDED
from warpfit.vision.device.ranking import Ranking, SpatialHash
from warpfit.vision.device.rules import Rule
from warpfit.vision.device.search import Search

ROUNDS = 16
MOST_WARPS = 1 << 14


def decide_in_rounds(ranking: Ranking, cells: SpatialHash | None, rule: Rule, threads: int) -> None:
    """In a program."""
    unsettled = wf.scratch(wf.uint32, ROUNDS + 1, zeroed=True)
    for turn in range(ROUNDS + 1):
        warps = min(len(ranking.states), MOST_WARPS) if turn < ROUNDS else 1
        blocks = wf.ceil_div(warps, threads // wf.warp_size)
        decide_if_known[blocks, threads](ranking, cells, rule, warps, unsettled, turn)


@wf.kernel(checked=False)
def decide_if_known(
    ranking: Ranking,
    cells: SpatialHash | None,
    rule: Rule,
    warps: int,
    unsettled: wf.Array,
    turn: int,
) -> None:
    warp, n = wf.block_idx.x * wf.warp_count() + wf.warp_idx, ranking.size
    if warp >= warps or (turn > 0 and not unsettled[turn - 1]):
        return
    for first in range(warp, n, warps * wf.warp_size):
        mine = first + wf.lane_idx * warps
        undecided = wf.ballot(mine < n and wf.load(ranking.states, mine, order="volatile") == UNDECIDED)
        while undecided:
            rank, undecided = first + wf.trailing_zeros(undecided) * warps, undecided & undecided - 1
            state = _state_so_far(ranking, cells, rule, wf.uint32(rank))
            if wf.lane_idx == 0 and state == UNDECIDED:
                wf.store(unsettled, turn, 1, order="volatile")
            elif wf.lane_idx == 0:
                wf.store(ranking.states, rank, state, order="volatile")
            wf.warp_barrier()


def _state_so_far(ranking: Ranking, cells: SpatialHash | None, rule: Rule, rank: wf.Int) -> wf.Int:
    in_doubt = wf.local(wf.bool_, 1)
    in_doubt[0] = False

    def state_of(other: wf.Int) -> wf.Int:
        state = wf.load(ranking.states, other, order="volatile")
        in_doubt[0] |= state == UNDECIDED
        return KEPT if state == KEPT else DROPPED  # so that the search goes on

    if Search(ranking, cells, rule, rank, ranking.boxes.get(rank)).finds_a_kept_suppressor(state_of):
        return DROPPED
    return UNDECIDED if wf.ballot(in_doubt[0]) else KEPT
