"""The one definition of when a box suppresses another, for scalars and vectors alike."""

import math
from typing import Any, NamedTuple

import warpfit as wf

MOST_BOXES = (1 << 30) - 1  # so that 32 bits can number them, with two to spare
MARGIN = 1e-3  # rounding moves an IoU by far less than this...
LEAST_TRUSTED_AREA = 2.0**-100  # ...unless areas underflow


class Box(NamedTuple):
    x1: Any
    y1: Any
    x2: Any
    y2: Any
    label: Any  # 0 where there are no classes

    @property
    def area(self) -> Any:
        return (self.x2 - self.x1) * (self.y2 - self.y1)

    @property
    def is_inert(self) -> Any:
        """Flipped, empty, infinite or NaN: it neither suppresses nor is suppressed."""
        return not (self.x1 < self.x2 and 0 < self.area < math.inf)

    def iou(self, other: "Box") -> Any:
        """Step for step as torchvision's CPU kernel rounds it. A NaN corner gives NaN, through the area."""
        width = max(0, min(self.x2, other.x2) - max(self.x1, other.x1))
        height = max(0, min(self.y2, other.y2) - max(self.y1, other.y1))
        intersection = width * height
        return intersection / (self.area + other.area - intersection)

    def suppresses(self, other: "Box", threshold: Any) -> Any:
        return (self.label == other.label) & (self.iou(other) > threshold)

    def least_overlap(self, threshold: Any) -> Any:
        """If an IoU is above the threshold, the overlap is more than this share of each width and height."""
        return max(threshold - MARGIN, 0) if self.area > LEAST_TRUSTED_AREA else 0

    def core(self, threshold: Any) -> "Box":
        """What every suppressor reaches. It is flipped if a suppressor must cover the middle."""
        share = self.least_overlap(threshold)
        across, down = share * (self.x2 - self.x1), share * (self.y2 - self.y1)
        return Box(self.x1 + across, self.y1 + down, self.x2 - across, self.y2 - down, self.label)

    def reaches(self, core: "Box") -> Any:
        """Five comparisons, which spare nearly every pair the division."""
        across = (self.x1 <= core.x2) & (core.x1 <= self.x2)
        return across & (self.y1 <= core.y2) & (core.y1 <= self.y2) & (self.label == core.label)


NOWHERE = Box(0, 0, 0, 0, 0)


def label_type(dtype: Any) -> Any:
    return dtype.unsigned if dtype.is_float or dtype == wf.bool_ else dtype


def as_label(value: Any) -> Any:
    """An integer that equal classes share. Adding 0 makes one class of the two zeros."""
    return (
        wf.bitcast(value + 0, label_type(value.dtype))
        if value.dtype.is_float
        else label_type(value.dtype)(value)
    )


class Boxes(NamedTuple):
    corners: Any  # (N, 4)
    labels: Any  # (N,), or None

    def get(self, i: Any) -> Box:
        x1, y1, x2, y2 = arithmetic_type(self.corners)(wf.load(self.corners, (i, 0), lanes=4))
        return Box(x1, y1, x2, y2, 0 if self.labels is None else as_label(self.labels[i]))

    def put(self, i: Any, box: Box) -> None:
        wf.store(self.corners, (i, 0), wf.vector(box.x1, box.y1, box.x2, box.y2))
        if self.labels is not None:
            self.labels[i] = box.label

    def like(self, allocate: Any, count: Any) -> "Boxes":
        """Room for `count` such boxes, from `wf.shared` or `wf.scratch`."""
        corners = allocate(arithmetic_type(self.corners), (count, 4))
        labels = None if self.labels is None else allocate(label_type(self.labels.dtype), count)
        return Boxes(corners, labels)


class Candidates(NamedTuple):
    """What one NMS is asked."""

    boxes: Boxes
    scores: Any
    threshold: Any  # as `comparable` gives it
    floor: Any  # what a score must be above, or None

    def passes(self, i: Any) -> Any:
        return self.floor is None or self.scores[i] > self.floor

    def is_inert(self, box: Box) -> Any:
        return box.is_inert or self.threshold >= 1  # rounding never takes an IoU above 1


def arithmetic_type(floats: Any) -> Any:
    return wf.float64 if floats.dtype == wf.float64 else wf.float32


def comparable(threshold: float, dtype: Any) -> Any:
    """The contract compares an IoU with a double. Rounding that down first gives the same answers."""
    nearest = dtype(threshold)
    return just_below(nearest) if wf.float64(nearest) > threshold else nearest


def just_below(positive: Any) -> Any:
    return wf.bitcast(wf.bitcast(positive, positive.dtype.unsigned) - 1, positive.dtype)
