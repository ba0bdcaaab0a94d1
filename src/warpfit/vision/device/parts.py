"""Greedy NMS of a long list on a CPU.

The classes are dealt into parts, for threads to share. A part lists its boxes by cell. Then each box that
is kept marks those that it suppresses, a vector at a time, so that the others cost no search.
"""

from typing import NamedTuple

import warpfit as wf
from warpfit.vision.device.candidates import Candidates, Kept, as_label
from warpfit.vision.device.columns import LANES, Sorting, finish, sorting_for
from warpfit.vision.device.spatial_hash import scrambled
from warpfit.vision.device.table import Shelves, shelves_for

MOST_PARTS = 64
FEWEST_IN_A_PART = 2048  # on average, to be worth waking a thread


class Deal(NamedTuple):
    starts: wf.Array  # of each part, and the end of the last
    sources: wf.Array  # by part, and within each rising
    is_kept: wf.Array  # by source


def suppress_in_parts(given: Candidates, kept: Kept, padded: bool) -> None:
    """In a program."""
    n = len(given.scores)
    parts = 1 if given.labels is None else min(n // FEWEST_IN_A_PART + 1, MOST_PARTS)
    dealt = Deal(
        wf.scratch(wf.int64, parts + 2, True), wf.scratch(wf.uint32, n), wf.scratch(wf.bool_, n, True)
    )
    sorting, shelves = sorting_for(given.scores, 2, n), shelves_for(given, n + parts * LANES)
    deal[1](given, dealt, kept.owners)
    suppress_parts(given, dealt, sorting, shelves, wf.scratch(wf.uint32, n), kept, padded)
    if given.labels is not None:
        collect[1](given.scores, dealt.is_kept, sorting, kept, padded)


@wf.kernel(block=1, checked=False)
def deal(given: Candidates, dealt: Deal, owners: wf.Array | None) -> None:
    starts, labels = dealt.starts, given.labels

    def part_of(i: wf.Int) -> wf.Int:
        return (
            0 if labels is None else int(wf.uint64(scrambled(as_label(labels[i]))) * (len(starts) - 2) >> 32)
        )

    if owners is not None:
        for i in range(len(owners)):
            owners[i] = i
    if labels is None:  # a count in memory would make each step wait for the last
        count = 0
        for i in range(len(given.scores)):
            dealt.sources[count] = i
            count += given.passes(i)
        starts[1] = count
        return
    for i in range(len(given.scores)):
        starts[part_of(i) + 2] += given.passes(i)
    for part in range(2, len(starts)):
        starts[part] += starts[part - 1]
    for i in range(len(given.scores)):
        if given.passes(i):
            dealt.sources[starts[part_of(i) + 1]] = i
            starts[part_of(i) + 1] += 1


@wf.kernel(checked=False)
def suppress_parts(
    given: Candidates,
    dealt: Deal,
    sortings: Sorting,
    shelves: Shelves,
    by_place: wf.Array,
    kept: Kept,
    padded: wf.Const[bool],
) -> None:
    for part in wf.grid(len(dealt.starts) - 2):
        start, stop = dealt.starts[part], dealt.starts[part + 1]
        sorting = Sorting(sortings.keys[:, start:stop], sortings.values[:, start:stop])
        room = start + part * LANES, by_place[start:stop]
        total = _suppress_part(given, dealt.sources[start:stop], sorting, shelves, *room, dealt.is_kept, kept)
        if given.labels is None:
            finish(kept, total, padded)


def _suppress_part(
    given: Candidates,
    sources: wf.Array,
    sorting: Sorting,
    shelves: Shelves,
    first: wf.Int,
    by_place: wf.Array,
    is_kept: wf.Array,
    kept: Kept,
) -> wf.Int:
    def placed(i: wf.Int, place: wf.Int) -> None:
        by_place[place] = sources[i]
        sorting.put(i, given.scores[sources[i]], place)

    def name_owner(other: wf.Int) -> None:
        if kept.owners is not None:
            kept.owners[by_place[other]] = by_place[place]

    table = shelves.table(first, given.rule, lambda i: given.box(sources[i]), sorting.values[1], placed)
    total = 0
    for place in sorting.sorted(len(sources)):
        if total == len(kept.indices):
            break
        if not table.is_struck_out(place):
            if given.labels is None:  # the only part, whose order is the answer's
                kept.indices[total] = by_place[place]
            else:
                is_kept[by_place[place]] = True
            table.keep(place, None if kept.owners is None else name_owner)
            total += 1
        elif not given.rule.is_greedy:
            table.strike_with(given.box(by_place[place]))
    return total


@wf.kernel(block=1, checked=False)
def collect(
    scores: wf.Array, is_kept: wf.Array, sorting: Sorting, kept: Kept, padded: wf.Const[bool]
) -> None:
    total = 0
    for i in range(len(scores)):
        sorting.put(total, scores[i], i)
        total += is_kept[i]
    order = sorting.sorted(total)[: len(kept.indices)]
    for i in range(len(order)):
        kept.indices[i] = order[i]
    finish(kept, len(order), padded)
