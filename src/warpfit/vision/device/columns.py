"""Boxes as a CPU likes them, an array for each coordinate, and its NMS for when few are kept."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.device.serial_sort import sort_serially
from warpfit.vision.device.candidates import Candidates, Kept
from warpfit.vision.device.rules import Rule
from warpfit.vision.shapes.boxes import NOWHERE, Box, bits_of

LANES = 8
STRUCK_OUT = -math.inf  # the x2 of a box that no longer takes part, which then overlaps nothing


class Columns(NamedTuple):
    """A vector may run past the last box, so leave LANES more that overlap nothing."""

    corners: wf.Array  # (4, N)
    labels: wf.Array | None
    sources: wf.Array | None

    def get(self, i: wf.Int, lanes: int = 1) -> Box:
        x1, y1, x2, y2 = (wf.load(self.corners, (corner, i), lanes=lanes) for corner in range(4))
        return Box(x1, y1, x2, y2, *[0 if x is None else wf.load(x, i, lanes=lanes) for x in self[1:]])

    def put(self, i: wf.Int, box: Box) -> None:
        self.corners[0, i], self.corners[1, i], self.corners[2, i], self.corners[3, i] = box[:4]
        if self.labels is not None:
            self.labels[i] = box.label
        if self.sources is not None:
            self.sources[i] = box.source

    def after(self, first: wf.Int) -> "Columns":
        return Columns(self.corners[:, first:], *[None if x is None else x[first:] for x in self[1:]])

    def clear_lanes(self, i: wf.Int) -> None:
        for k in range(LANES):
            self.put(i + k, NOWHERE)

    def any_near(self, first: wf.Int, core: Box, test: Callable[[Any], Any]) -> wf.Bool:
        """Of a vector of boxes, tests the place of each that reaches `core`, until one passes."""
        near = self.get(first, LANES).reaches(core)
        lanes = bits_of(near) if any(near) else 0
        while lanes:
            if test(first + wf.trailing_zeros(lanes)):
                return True
            lanes &= lanes - 1
        return False

    def spare(self, box: Box, count: wf.Int, rule: Rule) -> bool:
        """Whether none of the `count` that are here suppresses the box."""
        core, threshold = rule.core(box), rule.threshold_for(box)
        for k in range(0, count, LANES):
            if rule.is_costly:
                if self.any_near(k, core, lambda i: rule.suppresses(self.get(i), box, threshold)):
                    return False
            elif any(rule.suppresses(self.get(k, LANES), box, threshold)):
                return False
        return True

    def append(self, box: Box, count: wf.Int) -> None:
        if count % LANES == 0:
            self.clear_lanes(count)
        self.put(count, box)


def columns_for(given: Any, count: wf.Int) -> Columns:
    labels = None if given.label_type is None else wf.scratch(given.label_type, count)
    sources = wf.scratch(wf.uint32, count) if given.rule.reads_sources else None
    return Columns(wf.scratch(given.real, (4, count)), labels, sources)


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


def finish(kept: Kept, count: wf.Int, padded: bool) -> None:
    kept.total[()] = count
    if padded:
        for i in range(count, len(kept.indices)):
            kept.indices[i] = -1


def suppress_serially(given: Candidates, kept: Kept, padded: bool) -> None:
    """In a program: each box in turn against the boxes kept so far."""
    n = len(given.scores)
    so_far = columns_for(given, min(n, len(kept.indices)) + LANES)
    greedy[1](given, sorting_for(given.scores, 2, n), so_far, kept, padded)


@wf.kernel(block=1, checked=False)
def greedy(given: Candidates, sorting: Sorting, so_far: Columns, kept: Kept, padded: wf.Const[bool]) -> None:
    passing, total = 0, 0
    for i in range(len(given.scores)):
        sorting.put(passing, given.scores[i], i)
        passing += given.passes(i)
    for source in sorting.sorted(passing):
        if total == len(kept.indices):
            break
        box = given.box(source)
        if so_far.spare(box, total, given.rule):
            so_far.append(box, total)
            kept.indices[total] = source
            total += 1
    finish(kept, total, padded)
