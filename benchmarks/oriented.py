"""Rotated NMS beside mmcv's on a GPU. On one CPU thread, beside OpenCV's, and merging beside SAHI's."""

import os

os.environ["WARPFIT_NUM_THREADS"] = "1"

import statistics
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from harness import (
    ORIENTED,
    argument_parser,
    load_oriented,
    median_wall_us,
    options_for,
    print_header,
    print_row,
    run_once,
    timed_once,
    verdict,
)

import warpfit as wf

FOOTPRINT = [0, 1, 3, 4, 6]


def lists(device: str) -> Iterator[tuple[str, dict[str, Any], np.ndarray, Any]]:
    """Each one that is here: its name, its arrays, its rectangles and warpfit's call, which is checked."""
    for name in ORIENTED:
        if data := load_oriented(name):
            boxes, scores = (torch.from_numpy(data[x]).to(device) for x in ("boxes", "scores"))
            call = partial(wf.nms, boxes, scores, float(data["iou_threshold"]), **options_for(boxes))
            np.testing.assert_array_equal(call().cpu(), data["keep"])
            yield (
                name.removesuffix("_a"),
                data,
                data["boxes"][:, FOOTPRINT] if boxes.shape[1] == 7 else data["boxes"],
                call,
            )


def beside_mmcv() -> None:
    from mmcv_kernels import load

    mmcv, speed_ups = load(), []
    columns = [
        "List",
        "`nms_rotated` µs",
        "`nms3d` µs",
        "warpfit µs",
        "Speed-up",
        "warpfit MB",
        "`nms_rotated` is",
    ]
    print_header("Median wall µs of one class-agnostic call.", "cuda", ["mmcv 2.2.0"], columns)
    for name, data, rectangles, ours in lists("cuda"):
        solids = np.insert(rectangles, [2, 4], [0, 1], 1)
        flat, solid = (torch.from_numpy(np.ascontiguousarray(x)).cuda() for x in (rectangles, solids))
        theirs = [partial(mmcv.nms_rotated, flat, *ours.args[1:]), partial(mmcv.nms3d, solid, *ours.args[1:])]
        *their_us, our_us = (median_wall_us(call, "cuda") for call in (*theirs, ours))
        speed_ups.append(min(their_us) / our_us)
        cells = (
            *(f"{x:,.0f}" for x in (*their_us, our_us)),
            f"{speed_ups[-1]:,.1f}",
            run_once(ours, "cuda")[1],
        )
        print_row(name, *cells, verdict(theirs[0]().cpu().numpy(), data["keep"]))
    print(f"\nThe geometric mean of the speed-ups is {statistics.geometric_mean(speed_ups):.1f}.")

    print_header(
        "Median wall µs of 2,000 by 30,000 IoUs.", "cuda", [], ["List", "mmcv", "warpfit", "Speed-up"]
    )
    for name, _, rectangles, _ in lists("cuda"):
        if len(rectangles) == 30_000:
            b = torch.from_numpy(np.ascontiguousarray(rectangles)).cuda()
            a = b[::15].contiguous()
            calls = partial(mmcv.box_iou_rotated, a, b), partial(wf.box_iou, a, b, box_format="cxcywha")
            assert ((calls[0]() - calls[1]()).abs() > 1e-3).sum() < len(a)  # mmcv errs where edges coincide
            their_us, our_us = (median_wall_us(call, "cuda") for call in calls)
            print_row(name, f"{their_us:,.0f}", f"{our_us:,.0f}", f"{their_us / our_us:,.1f}")


def beside_opencv() -> None:
    import cv2

    cv2.setNumThreads(1)
    title = "Wall µs of one class-agnostic call on one thread: warpfit's median, and OpenCV's one call."
    print_header(
        title, "cpu", [f"OpenCV {cv2.__version__}"], ["List", "OpenCV", "warpfit", "Speed-up", "OpenCV is"]
    )
    for name, data, rectangles, ours in lists("cpu"):
        boxes = [((x, y), (w, h), np.degrees(angle)) for x, y, w, h, angle in rectangles.tolist()]
        keep, their_us = timed_once(
            partial(cv2.dnn.NMSBoxesRotated, boxes, data["scores"], 0, ours.args[2]), "cpu"
        )
        our_us = median_wall_us(ours, "cpu")
        print_row(
            name,
            f"{their_us:,.0f}",
            f"{our_us:,.0f}",
            f"{their_us / our_us:,.0f}",
            verdict(keep, data["keep"]),
        )


def beside_sahi() -> None:
    from sahi.postprocess.combine import GreedyNMMPostprocess, batched_greedy_nmm
    from sahi.prediction import ObjectPrediction

    data = load_oriented("sliced_a")
    boxes, scores, classes = data["boxes"], data["scores"], data["classes"]
    ours = partial(wf.merge_boxes, boxes, scores, 0.5, idxs=classes, measure="ios")
    rows = np.c_[boxes, scores, classes]
    np.testing.assert_array_equal(ours().owners, data["greedy_owner"])
    objects = [ObjectPrediction(x[:4], int(x[5]), str(x[5]), score=x[4]) for x in rows.tolist()]
    theirs = {
        "Grouping alone": partial(batched_greedy_nmm, rows.astype(np.float32), "IOS", 0.5),
        "Grouping and merging": partial(GreedyNMMPostprocess(0.5, "IOS", class_agnostic=False), objects),
    }
    title = f"Median wall µs for {len(boxes):,} sliced boxes. warpfit's call always groups and merges."
    print_header(title, "cpu", [f"SAHI {version('sahi')}"], ["SAHI's work", "SAHI", "warpfit", "Speed-up"])
    for name, call in theirs.items():
        their_us, our_us = median_wall_us(call, "cpu"), median_wall_us(ours, "cpu")
        print_row(name, f"{their_us:,.0f}", f"{our_us:,.0f}", f"{their_us / our_us:,.0f}")


if __name__ == "__main__":
    if argument_parser(__doc__).parse_args().device == "cuda":
        beside_mmcv()
    else:
        torch.set_num_threads(1)
        beside_sahi()
        beside_opencv()
