"""A detector's raw output. A candidate's number is anchor * classes + class, which is how ties go.

Other libraries' dialects subclass `Head`, to change how candidates are read and detections written.
"""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.device.boxes import Box, arithmetic_type

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
PIECE = 16  # scores that are read at once
NO_CLASS = -1


class Detections(NamedTuple):
    """For each image, `max_detections` rows, best first. The first `count` are filled."""

    count: Any
    boxes: Any
    scores: Any
    classes: Any
    indices: Any


class Found(NamedTuple):
    candidate: wf.Int
    rank: wf.Int  # among all the image's candidates
    box: Box
    score: wf.Float


class Head(NamedTuple):
    boxes: wf.Array
    scores: wf.Array
    floor: wf.Float | None  # what a score must be above, or None
    threshold: wf.Float  # as `comparable` gives it
    box_format: wf.Int = 0  # an index into BOX_FORMATS
    background: wf.Int = NO_CLASS
    class_agnostic: wf.Bool = False
    sigmoid: wf.Bool = False
    max_per_class: wf.Int | None = None
    max_candidates: wf.Int | None = None  # if given, only so many of the best take part
    dialect: Any = None  # whatever else a subclass needs

    @property
    def shape(self) -> Any:
        """Images, anchors and classes."""
        return self.scores.shape

    @property
    def classes(self) -> wf.Int:
        return self.shape[2]

    @property
    def can_suppress(self) -> wf.Bool:
        return True

    def scores_of(self, image: wf.Int) -> Any:
        """By anchor and class."""
        return self.scores[image]

    def is_above_floor(self, scores: wf.Float) -> wf.Bool:
        return self.floor is None or scores > self.floor

    def visits(self, rank: wf.Int) -> wf.Bool:
        return self.max_candidates is None or rank < self.max_candidates

    def above_floor(self, scores: wf.Array, first: wf.Int) -> wf.Bool:
        """Whether any of a PIECE of these scores is. Most often none is, so this is the inner loop."""
        if self.floor is None:
            return True
        if first + PIECE <= len(scores):
            return any(wf.load(scores, first, lanes=PIECE) > self.floor)
        found = False
        for i in range(first, len(scores)):
            found |= scores[i] > self.floor
        return found

    def has_candidates(self, image: wf.Int, anchor: wf.Int) -> wf.Bool:
        found = False
        for piece in range(wf.ceil_div(self.classes, PIECE)):
            found |= self.above_floor(self.scores_of(image)[anchor], piece * PIECE)
        return found

    def passes(self, image: wf.Int, anchor: wf.Int, label: wf.Int) -> wf.Bool:
        return self.is_above_floor(self.scores_of(image)[anchor, label]) & (label != self.background)

    def best_class(self, image: wf.Int, anchor: wf.Int) -> wf.Int:
        """As `argmax` chooses, but the background only if there is no other."""
        scores, best = self.scores_of(image)[anchor], 0
        best_key = scores.dtype.unsigned(scores.dtype.unsigned.max)
        for label in range(len(scores)):
            key = wf.order_key(scores[label], descending=True)
            if key < best_key and label != self.background:
                best, best_key = label, key
        return best

    def anchor_and_class(self, candidate: wf.Int) -> Any:
        return divmod(wf.uint32(candidate), wf.uint32(max(self.classes, 1)))

    def box(self, image: wf.Int, candidate: wf.Int) -> Box:
        anchor, label = self.anchor_and_class(candidate)
        given = self.boxes[image, anchor] if self.boxes.ndim == 3 else self.boxes[image, anchor, label]
        x, y, u, v = arithmetic_type(given)(wf.load(given, 0, lanes=4))
        if self.box_format == BOX_FORMATS.index("xywh"):
            u, v = x + u, y + v
        elif self.box_format == BOX_FORMATS.index("cxcywh"):
            x, y, u, v = x - u * 0.5, y - v * 0.5, x + u * 0.5, y + v * 0.5
        return Box(x, y, u, v, 0 if self.class_agnostic else label)

    def threat(self, image: wf.Int, candidate: wf.Int, box: Box) -> Box:
        """The box as worse ones see it."""
        return box

    def score(self, image: wf.Int, candidate: wf.Int) -> wf.Float:
        return arithmetic_type(self.scores)(self.scores_of(image)[self.anchor_and_class(candidate)])

    def room(self, out: Any) -> wf.Int:
        return out.scores.shape[1]

    def report(self, out: Any, image: wf.Int, row: wf.Int, found: Found) -> None:
        anchor, label = self.anchor_and_class(found.candidate)
        wf.store(out.boxes, (image, row, 0), out.boxes.dtype(wf.vector(*found.box[:4])))
        out.scores[image, row] = 1 / (1 + wf.exp(-found.score)) if self.sigmoid else found.score
        out.classes[image, row], out.indices[image, row] = label, anchor

    def pad(self, out: Any, image: wf.Int, row: wf.Int) -> None:
        wf.store(out.boxes, (image, row, 0), out.boxes.dtype(wf.vector(0, 0, 0, 0)))
        out.scores[image, row], out.classes[image, row], out.indices[image, row] = 0, -1, -1


def most_candidates(head: Head, multi_label: bool) -> wf.Int:
    return head.shape[1] * (head.classes if multi_label else 1)


def most_kept(head: Head, multi_label: bool, rows: wf.Int) -> wf.Int:
    """A box that `max_per_class` leaves out is still kept, and may suppress others."""
    candidates = most_candidates(head, multi_label)
    return min(rows, candidates) if head.max_per_class is None else candidates
