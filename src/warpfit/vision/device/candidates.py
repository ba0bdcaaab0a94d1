"""What one NMS is asked, and the arrays in which kernels keep its boxes."""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.device.rules import Rule
from warpfit.vision.shapes.boxes import Box
from warpfit.vision.shapes.formats import Rows

DROPPED, KEPT, UNDECIDED = range(3)  # once all are decided, the states are a mask


def label_type(dtype: wf.DType) -> wf.DType:
    return dtype.unsigned if dtype.is_float or dtype == wf.bool_ else dtype


def as_label(value: wf.Number) -> wf.Int:
    """An integer that equal classes share. Adding 0 makes one class of the two zeros."""
    return (
        wf.bitcast(value + 0, label_type(value.dtype))
        if value.dtype.is_float
        else label_type(value.dtype)(value)
    )


class Boxes(NamedTuple):
    corners: wf.Array  # (N, 4)
    labels: wf.Array | None
    sources: wf.Array | None

    def get(self, i: wf.Int) -> Box:
        x1, y1, x2, y2 = wf.load(self.corners, (i, 0), lanes=4)
        return Box(x1, y1, x2, y2, *[0 if x is None else x[i] for x in self[1:]])

    def put(self, i: wf.Int, box: Box) -> None:
        wf.store(self.corners, (i, 0), wf.vector(box.x1, box.y1, box.x2, box.y2))
        if self.labels is not None:
            self.labels[i] = box.label
        if self.sources is not None:
            self.sources[i] = box.source

    def like_but_unlabelled(self) -> "Boxes":
        sources = None if self.sources is None else wf.scratch(wf.uint32, len(self.sources))
        return Boxes(wf.scratch(self.corners.dtype, (len(self.corners), 4)), None, sources)


def boxes_for(given: Any, allocate: Any, count: wf.Int) -> Boxes:
    """From `wf.shared` or `wf.scratch`. `given` has a `rule`, and the dtypes of its corners and labels."""
    labels = None if given.label_type is None else allocate(given.label_type, count)
    sources = allocate(wf.uint32, count) if given.rule.reads_sources else None
    return Boxes(allocate(given.real, (count, 4)), labels, sources)


class Candidates(NamedTuple):
    bounds: Rows
    rule: Rule
    labels: wf.Array | None
    scores: wf.Array
    floor: wf.Float | None  # what a score must be above, or None

    @property
    def real(self) -> wf.DType:
        return self.bounds.real

    @property
    def label_type(self) -> wf.DType | None:
        return None if self.labels is None else label_type(self.labels.dtype)

    def box(self, i: wf.Int) -> Box:
        x1, y1, x2, y2, _, _ = self.bounds.get(i)
        return Box(x1, y1, x2, y2, 0 if self.labels is None else as_label(self.labels[i]), wf.uint32(i))

    def passes(self, i: wf.Int) -> wf.Bool:
        return self.floor is None or self.scores[i] > self.floor

    def entry(self, rank: wf.Int, source: wf.Int) -> tuple[Box, wf.Int]:
        """The box, and the state that it starts in."""
        box = self.box(source)
        return box, first_state(self.rule, box, self.passes(source))


def first_state(rule: Rule, box: Box, takes_part: wf.Bool) -> wf.Int:
    return DROPPED if not takes_part else KEPT if rule.is_inert(box) else UNDECIDED


class Kept(NamedTuple):
    """Where the answer goes."""

    indices: wf.Array  # it stops once these are full
    total: wf.Array
    owners: wf.Array | None = None  # for each candidate, the best kept one that suppresses it, or else itself
