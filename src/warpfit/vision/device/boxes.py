"""The one definition of when a box suppresses another, for scalars and vectors alike."""

import math
from typing import Any, NamedTuple

import warpfit as wf

MOST_BOXES = (1 << 30) - 1  # so that 32 bits can number them, with two to spare
MARGIN = 1e-3  # rounding moves an IoU by far less than this...
LEAST_TRUSTED_AREA = 2.0**-100  # ...unless areas underflow


class Box(NamedTuple):
    x1: wf.Vector
    y1: wf.Vector
    x2: wf.Vector
    y2: wf.Vector
    label: wf.Vector  # 0 where there are no classes

    @property
    def area(self) -> wf.Vector:
        return (self.x2 - self.x1) * (self.y2 - self.y1)

    @property
    def is_inert(self) -> wf.Bool:
        """Flipped, empty, infinite or NaN: it neither suppresses nor is suppressed."""
        return not (self.x1 < self.x2 and 0 < self.area < math.inf)

    def iou(self, other: "Box") -> wf.Vector:
        """Step for step as torchvision's CPU kernel rounds it. A NaN corner gives NaN, through the area."""
        width = max(0, min(self.x2, other.x2) - max(self.x1, other.x1))
        height = max(0, min(self.y2, other.y2) - max(self.y1, other.y1))
        intersection = width * height
        return intersection / (self.area + other.area - intersection)

    def suppresses(self, other: "Box", threshold: wf.Float) -> wf.Vector:
        return (self.label == other.label) & (self.iou(other) > threshold)

    def least_overlap(self, threshold: wf.Float) -> wf.Float:
        """If an IoU is above the threshold, the overlap is more than this share of each width and height."""
        return max(threshold - MARGIN, 0) if self.area > LEAST_TRUSTED_AREA else 0

    def core(self, threshold: wf.Float) -> "Box":
        """What every suppressor reaches. It is flipped if a suppressor must cover the middle."""
        share = self.least_overlap(threshold)
        across, down = share * (self.x2 - self.x1), share * (self.y2 - self.y1)
        return Box(self.x1 + across, self.y1 + down, self.x2 - across, self.y2 - down, self.label)

    def reaches(self, core: "Box") -> wf.Vector:
        """Five comparisons, which spare nearly every pair the division."""
        across = (self.x1 <= core.x2) & (core.x1 <= self.x2)
        return across & (self.y1 <= core.y2) & (core.y1 <= self.y2) & (self.label == core.label)


NOWHERE = Box(0, 0, 0, 0, 0)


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
    labels: wf.Array | None  # (N,), or None

    def get(self, i: wf.Int) -> Box:
        x1, y1, x2, y2 = arithmetic_type(self.corners)(wf.load(self.corners, (i, 0), lanes=4))
        return Box(x1, y1, x2, y2, 0 if self.labels is None else as_label(self.labels[i]))

    def put(self, i: wf.Int, box: Box) -> None:
        wf.store(self.corners, (i, 0), wf.vector(box.x1, box.y1, box.x2, box.y2))
        if self.labels is not None:
            self.labels[i] = box.label

    def like(self, allocate: Any, count: wf.Int) -> "Boxes":
        """Room for `count` such boxes, from `wf.shared` or `wf.scratch`."""
        corners = allocate(arithmetic_type(self.corners), (count, 4))
        labels = None if self.labels is None else allocate(label_type(self.labels.dtype), count)
        return Boxes(corners, labels)


class Candidates(NamedTuple):
    """What one NMS is asked."""

    boxes: Boxes
    scores: wf.Array
    threshold: wf.Float  # as `comparable` gives it
    floor: wf.Float | None  # what a score must be above, or None

    def passes(self, i: wf.Int) -> wf.Bool:
        return self.floor is None or self.scores[i] > self.floor

    def is_inert(self, box: Box) -> wf.Bool:
        return box.is_inert or self.threshold >= 1  # rounding never takes an IoU above 1


def arithmetic_type(floats: wf.Array) -> wf.DType:
    return wf.float64 if floats.dtype == wf.float64 else wf.float32


def comparable(threshold: float, dtype: wf.DType) -> wf.Float:
    """The contract compares an IoU with a double. Rounding that down first gives the same answers."""
    nearest = dtype(threshold)
    return just_below(nearest) if wf.float64(nearest) > threshold else nearest


def just_below(positive: wf.Float) -> wf.Float:
    return wf.bitcast(wf.bitcast(positive, positive.dtype.unsigned) - 1, positive.dtype)
