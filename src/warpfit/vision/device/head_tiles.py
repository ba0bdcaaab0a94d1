"""From a detector's head to detections on a GPU.

One launch reads every score and pools each image's candidates. In a second, a block for each image draws
a tile of the best that are left, and settles it, until it has enough detections.
"""

from typing import Any

import warpfit as wf
from warpfit.ops.bitonic import covering
from warpfit.ops.block import block_of
from warpfit.ops.keys import index_of, key_of, ranked
from warpfit.vision.device.candidates import boxes_for
from warpfit.vision.device.head import PIECE, Found, Head, most_candidates, most_kept
from warpfit.vision.device.pools import Pool, draw, pool_for
from warpfit.vision.device.tile import TILE, settle_tile, survives
from warpfit.vision.shapes.boxes import NOWHERE

SHORTLIST = 32 * TILE  # tiles are drawn from this many, so that a vast pool is not searched for each
SIZE_SPACING = 64  # words between two images' counters, so that their atomics do not queue together


def detect_in_tiles(head: Head, out: Any, multi_label: bool, is_done: wf.Array | None = None) -> None:
    """In a program. It does nothing if `is_done[0]` turns out to be true."""
    images, candidates = head.shape[0], most_candidates(head, multi_label)
    pools = pool_for(
        head.scores, wf.scratch, (images, candidates + (SHORTLIST if candidates > SHORTLIST else 0))
    )
    sizes = wf.scratch(wf.int32, (images, SIZE_SPACING), zeroed=True)[:, 0]
    (pool_all_classes if multi_label else pool_best_classes)[None, block_of(128)](head, pools, sizes, is_done)

    threads = block_of(min(TILE, wf.widest_block() // 2))  # each needs more than 64 registers
    kept = wf.scratch(wf.uint32, (images, most_kept(head, out, multi_label) + threads))
    tallies = None if head.max_per_class is None else wf.scratch(wf.int32, (images, head.classes), True)
    detect[images, threads](head, pools, sizes, kept, tallies, out, is_done)


def _add(head: Head, pools: Pool, image: wf.Int, place: wf.Int, anchor: wf.Int, label: wf.Int) -> None:
    pools.keys[image, place] = wf.order_key(head.scores_of(image)[anchor, label], descending=True)
    pools.numbers[image, place] = anchor * head.classes + label


@wf.kernel(checked=False)
def pool_all_classes(head: Head, pools: Pool, sizes: wf.Array, is_done: wf.Array | None) -> None:
    if is_done is not None and is_done[0]:
        return
    images, anchors, classes = head.shape
    for image, piece, anchor in wf.grid(images, wf.ceil_div(classes, PIECE), anchors):
        first = piece * PIECE
        if head.above_floor(head.scores_of(image)[anchor], first):
            passing = wf.uint32(0)
            for k in range(min(PIECE, classes - first)):
                passing |= wf.uint32(head.passes(image, anchor, first + k)) << k
            place = wf.atomic_add(sizes, image, wf.popcount(passing))
            while passing:
                _add(head, pools, image, place, anchor, first + wf.trailing_zeros(passing))
                place, passing = place + 1, passing & passing - 1


@wf.kernel(checked=False)
def pool_best_classes(head: Head, pools: Pool, sizes: wf.Array, is_done: wf.Array | None) -> None:
    if is_done is not None and is_done[0]:
        return
    for image, anchor in wf.grid(*head.shape[:2]):
        if head.has_candidates(image, anchor):
            label = head.best_class(image, anchor)
            if head.passes(image, anchor, label):
                _add(head, pools, image, wf.atomic_add(sizes, image, 1), anchor, label)


@wf.kernel(checked=False)
def detect(
    head: Head,
    pools: Pool,
    sizes: wf.Array,
    all_kept: wf.Array,
    tallies: wf.Array | None,
    out: Any,
    is_done: wf.Array | None,
) -> None:
    if is_done is not None and is_done[0]:
        return
    t, threads, image, limit = wf.thread_idx.x, wf.block_dim.x, wf.block_idx.x, head.wanted(out)
    pool, size, kept = Pool(pools.keys[image], pools.numbers[image]), sizes[image], all_kept[image]
    shortlist = pool.after(len(pool.keys) - SHORTLIST if size > SHORTLIST else 0)  # a short pool is its own
    tile = pool_for(head.scores, wf.shared, threads)
    room = boxes_for(head, wf.shared, threads)
    start, left = (tile.keys.dtype(0), wf.uint32(0)), size
    listed, listed_left, total, rows = wf.int32(0), wf.int32(0), wf.int32(0), wf.int32(0)
    while left and rows < limit:
        if not head.visits(size - left):
            break
        if not listed_left:
            listed = listed_left = draw(pool, size, start, left, shortlist) if size > SHORTLIST else size
        count = draw(shortlist, listed, start, listed_left, tile)
        rank, left, listed_left = size - left + t, left - count, listed_left - count
        candidate, start = _sort(tile, count)
        box, score = (head.box(image, candidate), head.score(image, candidate)) if t < count else (NOWHERE, 0)
        label, alive = head.anchor_and_class(candidate)[1], t < count and head.visits(rank)
        if tallies is not None:
            alive = alive and (head.class_agnostic or tallies[image, label] < head.max_per_class)

        for first in range(0, total if head.can_suppress else 0, threads):
            if first + t < total:
                room.put(t, head.box(image, kept[first + t]))
            wf.barrier()
            alive = alive and survives(box, room, 0, min(total - first, threads), head.rule)
            wf.barrier()
        wanted = limit - rows if tallies is None else threads
        won, place, added = settle_tile(box, alive, count, wanted, head.rule, room)
        stays, slot, more = won, place, added
        if tallies is not None:
            won = _is_within_quota(won, place, label, tallies[image], head.max_per_class)
            _, place, added = wf.block_scan(wf.int32(won))
            if not head.class_agnostic:  # a full class needs no suppressors
                stays, slot, more = won, place, added
        if stays:
            kept[total + slot] = candidate
        total += more
        if won and rows + place < limit:
            head.report(out, image, rows + place, Found(candidate, rank, box, score))
        rows += added
        wf.barrier()

    for row in range(min(rows, limit) + t, head.room(out), threads):
        head.pad(out, image, row)
    if t == 0:
        out.count[image] = min(int(rows), limit)


def _sort(tile: Pool, count: wf.Int) -> Any:
    """Gives thread t the t-th best candidate, and all of them the standing after the last."""
    t, key_type = wf.thread_idx.x, tile.keys.dtype
    key, number = (tile.keys[t], tile.numbers[t]) if t < count else (key_type(key_type.max), wf.uint32.max)
    standing = wf.block_sort(ranked(key, number), covering(count))
    wf.barrier()
    if t == count - 1:
        tile.keys[0], tile.numbers[0] = key_of(standing), index_of(standing)
    wf.barrier()
    return index_of(standing), (tile.keys[0], tile.numbers[0] + 1)


def _is_within_quota(won: wf.Bool, place: wf.Int, label: wf.Int, tallies: wf.Array, quota: wf.Int) -> wf.Bool:
    """Also adds the winners to their classes' tallies."""
    labels = wf.shared(wf.uint32, wf.block_dim.x)
    if won:
        labels[place] = label
    earlier = tallies[label] if won else 0
    wf.barrier()
    if won:
        wf.atomic_add(tallies, label, 1)
        for other in labels[:place]:
            earlier += other == label
    return won and earlier < quota
