"""Detections as rows of box, score, class and any further channels."""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.device.batch import detect_all
from warpfit.vision.device.head import UPRIGHT, Found, Head
from warpfit.vision.device.rules import Rule, comparable
from warpfit.vision.shapes.formats import arithmetic_type


class Channels(NamedTuple):
    extra: wf.Array  # (B, A, E)
    is_wanted: wf.Array | None  # for each class, or None


class Table(NamedTuple):
    count: Any
    rows: wf.Array
    anchors: wf.Array | None  # or None


class Yolo(Head):
    def passes(self, image: wf.Int, anchor: wf.Int, label: wf.Int) -> wf.Bool:
        is_wanted = self.dialect.is_wanted is None or self.dialect.is_wanted[label]
        return Head.passes(self, image, anchor, label) & is_wanted

    def room(self, out: Table) -> wf.Int:
        return out.rows.shape[1]

    def report(self, out: Table, image: wf.Int, row: wf.Int, found: Found) -> None:
        (anchor, label), line = self.anchor_and_class(found.candidate), out.rows[image, row]
        for k, value in enumerate((*found.box[:4], found.score, label)):
            line[k] = value
        for k in range(self.dialect.extra.shape[2]):
            line[6 + k] = self.dialect.extra[image, anchor, k]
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
    multi_label: wf.Const[bool],
    may_keep_many: wf.Const[bool],
) -> None:
    """`prediction` is (B, A, 4 + classes + E)."""
    real, after_box = arithmetic_type(prediction), prediction[:, :, 4:]
    head = Yolo(
        prediction[:, :, :4],
        after_box[:, :, :classes],
        real(score_threshold),
        Rule(comparable(iou_threshold, real)),
        UPRIGHT.index("cxcywh"),
        class_agnostic=agnostic,
        max_candidates=max_candidates,
        dialect=Channels(after_box[:, :, classes:], is_wanted),
    )
    detect_all(head, Table(count, rows, anchors), may_keep_many, multi_label)
