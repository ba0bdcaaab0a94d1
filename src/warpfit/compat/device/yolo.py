"""Detections as rows of box, score, class and any further channels."""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.device.batch import detect_all
from warpfit.vision.device.head import UPRIGHT, Found, Head
from warpfit.vision.device.rules import Rule, comparable
from warpfit.vision.device.subjects import Geometry
from warpfit.vision.shapes.formats import real_type


class Channels(NamedTuple):
    extra: wf.Array  # (B, A, E)
    is_wanted: wf.Array | None  # for each class, or None


class Table(NamedTuple):
    count: Any
    rows: wf.Array
    anchors: wf.Array | None
    turned: wf.Array | None  # for an oriented head: each row's box with its angle


class Yolo(Head):
    def passes(self, image: wf.Int, anchor: wf.Int, label: wf.Int) -> wf.Bool:
        is_wanted = self.dialect.is_wanted is None or self.dialect.is_wanted[label]
        return Head.passes(self, image, anchor, label) & is_wanted

    def room(self, out: Table) -> wf.Int:
        return out.rows.shape[1]

    def report(self, out: Table, image: wf.Int, row: wf.Int, found: Found) -> None:
        (anchor, label), line = self.anchor_and_class(found.candidate), out.rows[image, row]
        box = found.box[:4] if out.turned is None else [self.boxes[image, anchor, k] for k in range(4)]
        for k, value in enumerate((*box, found.score, label)):
            line[k] = value
        for k in range(self.dialect.extra.shape[2]):
            line[6 + k] = self.dialect.extra[image, anchor, k]
        if out.turned is not None:
            for k, value in enumerate((*box, line[len(line) - 1])):
                out.turned[image, row, k] = value
        if out.anchors is not None:
            out.anchors[image, row] = anchor

    def pad(self, out: Table, image: wf.Int, row: wf.Int) -> None:
        pass


@wf.program
def detect_rows(
    prediction: wf.Array,
    classes: int,
    score_threshold: float,
    iou_threshold: float,
    agnostic: bool,
    max_candidates: int,
    is_wanted: wf.Array | None,
    count: wf.Array,
    rows: wf.Array,
    anchors: wf.Array | None,
    turned: wf.Array | None,
    multi_label: wf.Const[bool],
    may_keep_many: wf.Const[bool],
) -> None:
    """`prediction` is (B, 4 + classes + E, A)."""
    real, by_anchor = real_type(prediction.dtype), wf.moveaxis(prediction, 1, 2)
    after_box = by_anchor[:, :, 4:]
    head = Yolo(
        by_anchor[:, :, :4],
        after_box[:, :, :classes],
        real(score_threshold),
        Rule(comparable(iou_threshold, real)),
        UPRIGHT.index("cxcywh"),
        class_agnostic=agnostic,
        max_candidates=max_candidates,
        dialect=Channels(after_box[:, :, classes:], is_wanted),
    )
    detect_all(head, Table(count, rows, anchors, turned), may_keep_many, multi_label)


class FastNms(Geometry):
    """Ultralytics' rule for oriented boxes."""

    def prepared(self, boxes: wf.Array, threshold: float) -> Any:
        bounds, rule = Geometry.prepared(self, boxes, threshold)
        return bounds, rule._replace(suppressors="any")


@wf.kernel
def choose_confident(
    rows: wf.Array, floor: float, classes: wf.Array | None, chosen: wf.Array, count: wf.Array
) -> None:
    """Of an end-to-end head's rows, which are a few hundred an image."""
    for image in wf.grid(len(rows)):
        total = 0
        for i in range(rows.shape[1]):
            is_wanted = classes is None
            for label in () if classes is None else classes:
                is_wanted |= rows[image, i, 5] == label
            if is_wanted and rows[image, i, 4] > real_type(rows.dtype)(floor) and total < chosen.shape[1]:
                chosen[image, total], total = i, total + 1
        count[image] = total


@wf.kernel
def gather(given: wf.Array, chosen: wf.Array, count: wf.Array, out: wf.Array) -> None:
    for image, row in wf.grid(*chosen.shape):
        if row < count[image]:
            if given.ndim == 2:
                out[image, row] = given[image, chosen[image, row]]
            else:
                for k in range(given.shape[2]):
                    out[image, row, k] = given[image, chosen[image, row], k]
