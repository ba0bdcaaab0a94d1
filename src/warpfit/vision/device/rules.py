"""When one box suppresses another, and how far apart two can be if it does."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Literal, NamedTuple

import warpfit as wf
from warpfit.vision.shapes.boxes import Box
from warpfit.vision.shapes.measures import MARGIN, iou

LEAST_TRUSTED_AREA = 2.0**-100  # below it, underflow can move an IoU by more than MARGIN


def no_share(threshold: wf.Float) -> wf.Float:
    return 0


def upright_share(threshold: wf.Float) -> wf.Float:
    return max(threshold - MARGIN, 0)


def convex_share(threshold: wf.Float) -> wf.Float:
    """A strip that is s of a convex shape's width holds at most 1 - (1 - s)² of it.

    Bounds are padded, which a share of up to a half allows for.
    """
    return min(1 - wf.sqrt(1 - upright_share(threshold)), 0.5)


class Rule(NamedTuple):
    """With no `shapes`, the boxes are what is compared, a vector at a time. Otherwise they are bounds,
    and NaN for a shape that is not proper.
    """

    threshold: Any  # as `comparable` gives it: a number, or an array with one for each class
    compare: Callable[[Any, Any], Any] = iou
    least_share: Callable[[Any], Any] = upright_share  # of each side, that overlaps above a threshold
    shapes: Any = None
    # Or "any", as in Fast NMS. It is text because a bool would reach a kernel as a run-time argument.
    suppressors: Literal["kept", "any"] = "kept"

    @property
    def is_greedy(self) -> bool:
        return self.suppressors == "kept"

    @property
    def is_costly(self) -> bool:
        return self.shapes is not None

    @property
    def is_plain(self) -> bool:
        return self.is_greedy and not self.is_costly

    @property
    def reads_sources(self) -> bool:
        return self.is_costly

    @property
    def least_threshold(self) -> wf.Float:
        return self.threshold if isinstance(self.threshold, Real) else self.threshold.dtype(0)

    def threshold_for(self, box: Box) -> wf.Float:
        return self.threshold if isinstance(self.threshold, Real) else self.threshold[wf.uint32(box.label)]

    def is_inert(self, box: Box) -> wf.Bool:
        """It neither suppresses nor is suppressed. Rounding never takes a measure above 1."""
        is_proper = not wf.isnan(box.x1) if self.is_costly else box.is_proper
        return not (is_proper and self.threshold_for(box) < 1)

    def share(self, box: Box) -> wf.Float:
        return box.x1.dtype(self.least_share(self.threshold_for(box)) if box.size > LEAST_TRUSTED_AREA else 0)

    def core(self, box: Box) -> Box:
        return box.core(self.share(box))

    def measure(self, a: Box, b: Box) -> wf.Vector:
        """0 or NaN where either is not proper."""
        if self.is_costly:
            return self.compare(self.shapes.get(a.source), self.shapes.get(b.source)) if a.reaches(b) else 0
        if self.compare is iou:  # which needs no guard
            return iou(a, b)
        return wf.where(a.is_proper & b.is_proper & a.reaches(b), self.compare(a, b), 0)

    def suppresses(self, better: Box, worse: Box, threshold: wf.Float) -> wf.Vector:
        return (better.label == worse.label) & (self.measure(better, worse) > threshold)


def comparable(threshold: float, dtype: wf.DType) -> wf.Float:
    """The contract compares a measure with a double. Rounding that down first gives the same answers."""
    nearest = dtype(threshold)
    return just_below(nearest) if wf.float64(nearest) > threshold else nearest


def just_below(positive: wf.Float) -> wf.Float:
    return wf.bitcast(wf.bitcast(positive, positive.dtype.unsigned) - 1, positive.dtype)
