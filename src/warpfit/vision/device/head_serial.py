"""From a detector's head to detections on a CPU, with a thread for each image."""

from typing import Any

import warpfit as wf
from warpfit.vision.device.boxes import arithmetic_type
from warpfit.vision.device.columns import LANES, Columns, Sorting, sorting_for
from warpfit.vision.device.head import Found, Head, most_candidates, most_kept

STRIP = 1024  # anchors that are sifted together


def detect_serially(head: Head, out: Any, multi_label: bool) -> None:
    """In a program."""
    images, room = head.shape[0], most_kept(head, multi_label, head.room(out)) + LANES
    sorting = sorting_for(head.scores, images, 2, most_candidates(head, multi_label))
    kept = Columns(
        wf.scratch(arithmetic_type(head.boxes), (images, 4, room)), wf.scratch(wf.uint32, (images, room))
    )
    tallies = None if head.max_per_class is None else wf.scratch(wf.int64, (images, head.classes), True)
    detect_images(head, sorting, kept, tallies, out, multi_label)


@wf.kernel(checked=False)
def detect_images(
    head: Head,
    sortings: Sorting,
    all_kept: Any,
    tallies: wf.Array | None,
    out: Any,
    multi_label: wf.Const[bool],
) -> None:
    for image in wf.grid(head.shape[0]):
        sorting = Sorting(sortings.keys[image], sortings.values[image])
        kept, total, rows = Columns(all_kept.corners[image], all_kept.labels[image]), 0, 0
        order = sorting.sorted(_gather(head, image, sorting, multi_label))
        for rank in range(len(order)):
            if rows == head.room(out) or not head.visits(rank):
                break
            candidate = order[rank]
            label = head.anchor_and_class(candidate)[1]
            is_full = tallies is not None and tallies[image, label] >= head.max_per_class
            if is_full and not head.class_agnostic:
                continue
            box = head.box(image, candidate)
            if not head.can_suppress or kept.spare(box, total, head.threshold):
                kept.append(head.threat(image, candidate, box), total)
                total += 1
                if not is_full:
                    head.report(out, image, rows, Found(candidate, rank, box, head.score(image, candidate)))
                    rows += 1
                if tallies is not None:
                    tallies[image, label] += 1
        out.count[image] = rows
        for row in range(rows, head.room(out)):
            head.pad(out, image, row)


def _gather(head: Head, image: wf.Int, sorting: Sorting, multi_label: bool) -> wf.Int:
    """Lists the candidates in order of number, and counts them."""
    scores, count, room = head.scores_of(image), 0, wf.local(wf.uint32, STRIP)
    for first in range(0, len(scores), STRIP):
        flagged = room[: len(scores) - first]
        _mark_candidates(head, image, first, flagged)
        for k in range(len(flagged)):
            if flagged[k]:
                anchor = first + k
                start = 0 if multi_label else head.best_class(image, anchor)
                for label in range(start, head.classes if multi_label else start + 1):
                    if head.passes(image, anchor, label):
                        sorting.put(count, scores[anchor, label], anchor * head.classes + label)
                        count += 1
    return count


def _mark_candidates(head: Head, image: wf.Int, first: wf.Int, flagged: wf.Array) -> None:
    """Which anchors from `first` on have a score above the floor. Memory is read in its own order."""
    scores = head.scores_of(image)
    if head.floor is not None and scores.unit_axis == 0:
        for k in range(len(flagged)):
            flagged[k] = 0
        for label in range(head.classes):
            for k in range(len(flagged)):
                flagged[k] |= head.is_above_floor(scores[first + k, label])
    else:
        for k in range(len(flagged)):
            flagged[k] = head.has_candidates(image, first + k)
