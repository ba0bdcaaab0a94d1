"""From a detector's head to detections on a CPU, with a thread for each image."""

from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.device.columns import LANES, Columns, Sorting, columns_for, sorting_for
from warpfit.vision.device.head import FEW_KEPT, PIECE, Found, Head, most_candidates, most_kept
from warpfit.vision.device.table import Shelves, shelves_for

STRIP = 1024  # anchors that are sifted together


class Rooms(NamedTuple):
    """Each image has its share."""

    sortings: Sorting
    so_far: Columns
    tallies: wf.Array | None
    shelves: Shelves | None  # where many may be kept
    by_place: wf.Array | None  # the candidates on the shelves


def detect_serially(head: Head, out: Any, multi_label: bool, may_keep_many: bool) -> None:
    """In a program."""
    images = head.shape[0]
    candidates = most_candidates(head, multi_label)
    kept = most_kept(head, out, multi_label)
    shelved = candidates if may_keep_many and kept > FEW_KEPT else 0
    rooms = Rooms(
        sorting_for(head.scores, images, 2, candidates),
        columns_for(head, images * (FEW_KEPT + LANES if may_keep_many else kept + LANES)),
        None if head.max_per_class is None else wf.scratch(wf.int64, (images, head.classes), True),
        shelves_for(head, images * (shelved + LANES)) if may_keep_many else None,
        wf.scratch(wf.uint32, (images, shelved)) if may_keep_many else None,
    )
    detect_images(head, rooms, out, multi_label)


@wf.kernel(checked=False)
def detect_images(head: Head, rooms: Any, out: Any, multi_label: wf.Const[bool]) -> None:
    for image in wf.grid(head.shape[0]):
        sorting = Sorting(rooms.sortings.keys[image], rooms.sortings.values[image])
        count = _gather(head, image, sorting, multi_label)
        tallies = None if rooms.tallies is None else rooms.tallies[image]
        if rooms.shelves is not None and min(count, rooms.by_place.shape[1]) > FEW_KEPT:
            rows = _detect_many(head, image, sorting, count, rooms, tallies, out)
        else:
            so_far = rooms.so_far.after(image * (rooms.so_far.corners.shape[1] // head.shape[0]))
            rows = _detect_few(head, image, sorting.sorted(count), so_far, tallies, out)
        out.count[image] = rows
        for row in range(rows, head.room(out)):
            head.pad(out, image, row)


def _detect_few(
    head: Head, image: wf.Int, order: wf.Array, so_far: Columns, tallies: Any, out: Any
) -> wf.Int:
    def keeps(candidate: wf.Int, kept: wf.Int) -> bool:
        box = head.box(image, candidate)
        if head.can_suppress and not so_far.spare(box, kept, head.rule):
            return False
        so_far.append(box, kept)
        return True

    return _report_kept(head, image, Resolver(order, lambda _: True, lambda x: x, keeps), tallies, out)


def _detect_many(
    head: Head, image: wf.Int, sorting: Sorting, count: wf.Int, rooms: Any, tallies: Any, out: Any
) -> wf.Int:
    """The table is filled before the sort, while the boxes can be read in their own order."""
    by_place, (numbers, homes) = rooms.by_place[image], [sorting.values[side, :count] for side in range(2)]

    def placed(i: wf.Int, place: wf.Int) -> None:
        by_place[place], numbers[i] = numbers[i], place

    def keeps(place: wf.Int, _: wf.Int) -> bool:
        table.keep(place)
        return True

    first = image * (len(by_place) + LANES)
    table = rooms.shelves.table(first, head.rule, lambda i: head.box(image, numbers[i]), homes, placed)
    resolver = Resolver(
        sorting.sorted(count), lambda x: not table.is_struck_out(x), lambda x: by_place[x], keeps
    )
    return _report_kept(head, image, resolver, tallies, out)


class Resolver(NamedTuple):
    """The candidates, best first, by whatever names its functions take."""

    order: wf.Array
    is_left: Callable[[Any], Any]
    candidate: Callable[[Any], Any]
    keeps: Callable[[Any, Any], bool]  # it also takes the number kept so far


def _report_kept(head: Head, image: wf.Int, resolver: Resolver, tallies: Any, out: Any) -> wf.Int:
    """Gives the rows filled."""
    kept, rows = 0, 0
    for rank in range(len(resolver.order)):
        if rows == head.wanted(out) or not head.visits(rank):
            break
        if not resolver.is_left(resolver.order[rank]):
            continue
        candidate = resolver.candidate(resolver.order[rank])
        label = head.anchor_and_class(candidate)[1]
        is_full = tallies is not None and tallies[label] >= head.max_per_class
        if (head.class_agnostic or not is_full) and resolver.keeps(resolver.order[rank], kept):
            kept += 1
            if not is_full:
                found = Found(candidate, rank, head.box(image, candidate), head.score(image, candidate))
                head.report(out, image, rows, found)
                rows += 1
            if tallies is not None:
                tallies[label] += 1
    return rows


def _gather(head: Head, image: wf.Int, sorting: Sorting, multi_label: bool) -> wf.Int:
    """Lists the candidates in order of number, and counts them."""
    scores, count, flagged = head.scores_of(image), 0, wf.local(wf.uint32, STRIP)
    for first in range(0, len(scores), STRIP):
        length = min(len(scores) - first, STRIP)
        _mark_candidates(head, image, first, flagged[:length])
        for piece in range(0, length, PIECE):
            if piece + PIECE <= length and not any(wf.load(flagged, piece, lanes=PIECE)):
                continue
            for anchor in range(first + piece, first + min(piece + PIECE, length)):
                start, stop = (
                    head.labels_to_try(image, anchor, multi_label) if flagged[anchor - first] else (0, 0)
                )
                for label in range(start, stop):
                    if head.passes(image, anchor, label):
                        sorting.put(count, scores[anchor, label], anchor * head.classes + label)
                        count += 1
    return count


def _mark_candidates(head: Head, image: wf.Int, first: wf.Int, flagged: wf.Array) -> None:
    """Which anchors from `first` on have a score above the floor. Memory is read in its own order."""
    scores = head.scores_of(image)
    if head.floor is not None and (scores.unit_axis == 0 or head.classes == 1):
        for k in range(len(flagged)):
            flagged[k] = head.classes > 0 and head.is_above_floor(scores[first + k, 0], 0)
        for label in range(1, head.classes):
            for k in range(len(flagged)):
                flagged[k] |= head.is_above_floor(scores[first + k, label], label)
    else:
        for k in range(len(flagged)):
            flagged[k] = head.has_candidates(image, first + k)
