"""Boxes as a CPU likes them, an array for each coordinate, and its NMS for when few are kept."""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.device.serial_sort import sort_serially
from warpfit.vision.device.boxes import NOWHERE, Box, Candidates, arithmetic_type, label_type

LANES = 8


class Columns(NamedTuple):
    """A vector may run past the last box, so leave LANES more that overlap nothing."""

    corners: wf.Array  # (4, N)
    labels: wf.Array | None  # (N,), or None

    def get(self, i: wf.Int, lanes: int = 1) -> Box:
        x1, y1, x2, y2 = (wf.load(self.corners, (corner, i), lanes=lanes) for corner in range(4))
        return Box(x1, y1, x2, y2, 0 if self.labels is None else wf.load(self.labels, i, lanes=lanes))

    def put(self, i: wf.Int, box: Box) -> None:
        self.corners[0, i], self.corners[1, i], self.corners[2, i], self.corners[3, i] = box[:4]
        if self.labels is not None:
            self.labels[i] = box.label

    def clear_lanes(self, i: wf.Int) -> None:
        for k in range(LANES):
            self.put(i + k, NOWHERE)

    def spare(self, box: Box, count: wf.Int, threshold: wf.Float) -> bool:
        """Whether none of the `count` that are here suppresses the box."""
        for k in range(0, count, LANES):  # noqa: SIM110
            if any(self.get(k, LANES).suppresses(box, threshold)):
                return False
        return True

    def append(self, box: Box, count: wf.Int) -> None:
        if count % LANES == 0:
            self.clear_lanes(count)
        self.put(count, box)


def columns_for(given: Candidates, count: wf.Int) -> Columns:
    labels = None if given.boxes.labels is None else wf.scratch(label_type(given.boxes.labels.dtype), count)
    return Columns(wf.scratch(arithmetic_type(given.boxes.corners), (4, count)), labels)


class Sorting(NamedTuple):
    """Room for one thread to sort by falling score. The last two axes are (side, place)."""

    keys: wf.Array
    values: wf.Array

    def put(self, i: wf.Int, score: wf.Float, value: wf.Int) -> None:
        self.keys[0, i], self.values[0, i] = wf.order_key(score, descending=True), value

    def sorted(self, count: wf.Int) -> Any:
        side = sort_serially(self.keys, self.values, count)
        return self.values[side, :count]


def sorting_for(scores: wf.Array, *shape: Any) -> Sorting:
    return Sorting(wf.scratch(scores.dtype.unsigned, shape), wf.scratch(wf.uint32, shape))


def finish(keep: wf.Array, kept: wf.Int, count: wf.Array, padded: bool) -> None:
    count[()] = kept
    if padded:
        for i in range(kept, len(keep)):
            keep[i] = -1


def suppress_serially(given: Candidates, keep: wf.Array, count: wf.Array, padded: bool) -> None:
    """In a program: each box in turn against the boxes kept so far."""
    n = len(given.scores)
    kept = columns_for(given, min(n, len(keep)) + LANES)
    greedy[1](given, sorting_for(given.scores, 2, n), kept, keep, count, padded)


@wf.kernel(block=1, checked=False)
def greedy(
    given: Candidates,
    sorting: Sorting,
    kept: Columns,
    keep: wf.Array,
    count: wf.Array,
    padded: wf.Const[bool],
) -> None:
    passing, total = 0, 0
    for i in range(len(given.scores)):
        sorting.put(passing, given.scores[i], i)
        passing += given.passes(i)
    for source in sorting.sorted(passing):
        if total == len(keep):
            break
        box = given.boxes.get(source)
        if kept.spare(box, total, given.threshold):
            kept.append(box, total)
            keep[total] = source
            total += 1
    finish(keep, total, count, padded)
