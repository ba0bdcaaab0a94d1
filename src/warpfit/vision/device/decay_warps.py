"""Soft NMS of a long list on a GPU, with every warp picking boxes at once.

Scores only fall. So a box whose score beats those of all the live boxes that could lower it can be picked
now, whatever goes on elsewhere, and the picks are sorted at the end. A box that cannot be picked yet sleeps
until its best rival has fallen behind it or gone. Its score meanwhile is a bound from above. On waking, it is
worked out from the picked neighbours, best first, and so rounds just as it would in turn. No pick can come
before those that beat its best rival, so the next waking starts after them.

Where nearly every box is near every other, one block is quicker, and the warps give up in its favour.
"""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.block import block_of
from warpfit.ops.device.onesweep import Pairs, radix_sort
from warpfit.ops.keys import index_of, ranked
from warpfit.ops.records import arrays_for, get, put
from warpfit.ops.tiles import SORTING
from warpfit.vision.device.candidates import DROPPED, UNDECIDED, boxes_for
from warpfit.vision.device.decay import OUT, Decay, Picks
from warpfit.vision.device.neighbours import NOBODY, Batch, Walk
from warpfit.vision.device.ranking import InCells, Ranking, SpatialHash, enter_and_hash
from warpfit.vision.shapes.boxes import bits_of

THREADS = 128
TESTS_FOR_A_PICK = 16  # for each box: the GPU makes them in half the time that one block takes for a pick


class Board(NamedTuple):
    """What the warps share. A box's word is its score, with the sign set once it is picked, or all ones."""

    words: wf.Array
    tallies: wf.Array  # the tests made, less what the picks have earned; the picks
    gave_up: wf.Array

    @property
    def picked(self) -> wf.Int:
        return self.words.dtype(1 << self.words.dtype.bits - 1)

    @property
    def out(self) -> wf.Int:
        return self.words.dtype(self.words.dtype.max)

    def is_overdrawn(self) -> wf.Bool:
        """The first picks take longest to find, so there is a loan to start with."""
        n = len(self.words)
        return wf.load(self.tallies, 0, order="volatile") > n * min(n // 4, 8192) + (1 << 22)

    def give_up(self) -> None:
        """From now on, a box that wakes is out."""
        if not wf.atomic_exchange(self.gave_up, 0, 1):
            wf.atomic_add(self.tallies, 0, 1 << 62)

    def read(self, i: wf.Int) -> wf.Int:
        return wf.load(self.words, i, order="volatile")

    def standing(self, word: wf.Int, i: wf.Int) -> Any:
        """The least is best."""
        return ranked(~(word | self.picked), i)

    @property
    def last(self) -> Any:
        return ranked(self.out, NOBODY)


class Sleepers(NamedTuple):
    """What each box's own warp remembers of it."""

    rivals: wf.Array
    scores: wf.Array  # after the picks up to the one with this standing
    standings: Any


def soften_by_warps(decay: Decay, picks: Picks, gave_up: wf.Array) -> None:
    """In a program."""
    given, n = decay.given, len(decay.given.scores)
    ranking = Ranking(None, boxes_for(given, wf.scratch, n), wf.scratch(wf.uint32, n))
    cells = enter_and_hash(given, ranking, InCells(24, SORTING))
    board = Board(wf.scratch(decay.score_type.unsigned, n), wf.scratch(wf.int64, 2, zeroed=True), gave_up)
    scores, finals = wf.scratch(decay.score_type, n), wf.scratch(decay.score_type, n)
    sleepers = Sleepers(wf.scratch(wf.uint32, n), scores, arrays_for(board.last, wf.scratch, n))
    blocks = wf.at_most(wf.ceil_div(n, block_of(THREADS) // wf.warp_size))
    pick_together[blocks, block_of(THREADS)](decay, ranking, cells, board, sleepers, finals)
    in_order = Pairs(wf.scratch(decay.score_type, n), wf.scratch(wf.uint32, n))
    radix_sort(Pairs(finals, None), in_order, True, decay.score_type.bits, wf.uint32, SORTING)
    list_picks(board, in_order, picks)


@wf.kernel(checked=False)
def pick_together(
    decay: Decay, ranking: Ranking, cells: SpatialHash, board: Board, sleepers: Sleepers, finals: wf.Array
) -> None:
    n, warps = len(finals), wf.grid_dim.x * wf.warp_count()
    for i in wf.grid(n):
        score, is_out = decay.first_score(i) + 0, ranking.states[i] == DROPPED
        board.words[i] = board.out if is_out else wf.bitcast(score, board.words.dtype)
        put(sleepers, i, (wf.uint32(i), score, board.standing(board.out, 0)))
        finals[i] = OUT
        if score < 0 and not is_out:  # it would rise
            board.give_up()
    wf.grid_barrier()

    is_busy = True
    while is_busy:
        is_busy = False
        for first in range(wf.block_idx.x * wf.warp_count() + wf.warp_idx, n, warps * wf.warp_size):
            mine = first + wf.lane_idx * warps
            word = board.read(mine) if mine < n else board.out
            is_busy |= bool(wf.ballot(word < board.picked))
            awake = wf.ballot(
                word < board.picked and not _is_held_back(board, word, mine, sleepers.rivals[mine])
            )
            while awake:
                i, awake = first + wf.trailing_zeros(awake) * warps, awake & awake - 1
                _wake(decay, ranking, cells, board, wf.uint32(i), sleepers, finals)
                wf.warp_barrier()


def _is_held_back(board: Board, word: wf.Int, i: wf.Int, rival: wf.Int) -> wf.Bool:
    theirs = board.read(rival)
    return theirs < board.picked and board.standing(theirs, rival) < board.standing(word, i)


def _wake(
    decay: Decay,
    ranking: Ranking,
    cells: SpatialHash,
    board: Board,
    i: wf.Int,
    sleepers: Sleepers,
    finals: wf.Array,
) -> None:
    score, rival, tests = decay.first_score(i) + 0, board.last, 0
    if wf.ballot(board.is_overdrawn()):
        score = OUT
        if wf.lane_idx == 0:
            board.give_up()
    elif ranking.states[i] == UNDECIDED:
        score, rival, tests = _look_around(decay, ranking, cells, board, sleepers, i)
    if wf.lane_idx == 0:
        word = board.out if score == OUT else min(wf.bitcast(score, board.words.dtype), board.read(i))
        if score > OUT and board.standing(wf.bitcast(score, word.dtype), i) < rival:
            word, finals[i], tests = word | board.picked, score, tests - TESTS_FOR_A_PICK * len(finals)
            wf.atomic_add(board.tallies, 1, 1)
        wf.store(board.words, i, word, order="volatile")
        sleepers.rivals[i] = min(index_of(rival), len(finals) - 1)
        wf.atomic_add(board.tallies, 0, tests)


def _look_around(
    decay: Decay, ranking: Ranking, cells: SpatialHash, board: Board, sleepers: Sleepers, i: wf.Int
) -> Any:
    """The box's score, the standing of its best live rival, and how many tests that took.

    Each walk gathers the next picked neighbours in order, one in each lane.
    """
    box, score, last = ranking.boxes.get(i), sleepers.scores[i], board.last
    held, rival, done = [arrays_for(last, wf.local, 1) for _ in range(3)]
    factor, tests = wf.local(decay.score_type, 1), wf.local(wf.int64, 1)

    def insert(standing: Any, its_factor: wf.Float) -> None:
        mine, before = (get(held, 0), factor[0]), wf.shuffle_up((get(held, 0), factor[0]), 1)
        if not wf.ballot(mine[0] == standing) and standing < mine[0]:
            kept = before if wf.lane_idx and standing < before[0] else (standing, its_factor)
            put(held, 0, kept[0])
            factor[0] = kept[1]

    def visit(batch: Batch) -> bool:
        tests[0] += len(batch.ranks) * wf.warp_size
        near = [x and batch.is_of_the_class(k) for k, x in enumerate(batch.near)]
        words = [board.read(x) if near[k] and x != i else board.out for k, x in enumerate(batch.ranks)]
        left = bits_of([word != board.out for word in words])
        while wf.ballot(left):
            standing, its_factor, is_next = last, decay.score_type(1), False
            if left:
                k, left = wf.trailing_zeros(left), left & left - 1
                word, its_factor = words[k], decay.factor(box, batch.boxes[k])
                standing = board.standing(word, batch.ranks[k])
                if its_factor < 1 and word < board.picked:
                    put(rival, 0, min(get(rival, 0), standing))
                is_next = its_factor < 1 and word >= board.picked and standing > get(done, 0)
            lanes = wf.ballot(is_next)
            while lanes:
                insert(*wf.shuffle((standing, its_factor), wf.trailing_zeros(lanes)))
                lanes &= lanes - 1
        return False

    put(rival, 0, last)
    put(done, 0, get(sleepers.standings, i))
    tests[0], found = 0, wf.warp_size
    while found == wf.warp_size and score > OUT:
        put(held, 0, last)
        factor[0] = 1
        Walk(box, decay.given.rule.share(box), lambda: len(board.words), visit).through(ranking.boxes, cells)
        put(rival, 0, wf.warp_reduce(get(rival, 0), min))
        found = wf.popcount(wf.ballot(get(held, 0) != last))
        settled = wf.popcount(wf.ballot(get(held, 0) < get(rival, 0)))
        wf.warp_barrier()
        for lane in range(found):
            score = decay.unless_low(score * wf.shuffle(factor[0], lane))
            if lane == wf.lane_idx == settled - 1:
                sleepers.scores[i] = score
                put(sleepers.standings, i, get(held, 0))
        put(done, 0, wf.shuffle(get(held, 0), wf.warp_size - 1))
    return score, get(rival, 0), tests[0]


@wf.kernel(checked=False)
def list_picks(board: Board, in_order: Pairs, picks: Picks) -> None:
    count = min(board.tallies[1], len(picks.indices))
    for k in wf.grid(len(picks.indices)):
        if k < count and not board.gave_up[0]:
            picks.indices[k], picks.scores[k] = in_order.values[k], in_order.keys[k]
        if k == 0:
            picks.total[()] = count
