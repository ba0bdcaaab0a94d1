"""Every way in should take about as long as `wf.nms`, and time should grow in step with a list."""

from functools import partial

import numpy as np
import torch
from harness import (
    HARD,
    argument_parser,
    greedy_nms,
    hard_list,
    load_list,
    median_wall_us,
    plain_soft_nms,
    print_header,
    print_row,
)

import warpfit as wf
from warpfit.compat import onnx

SOFT_BOXES = 38_408


def entrances(device: str) -> None:
    data = load_list("mosaic_coco")
    boxes, scores = (torch.from_numpy(data[x]).to(device) for x in ("boxes", "scores"))
    n, head = len(boxes), partial(wf.multiclass_nms, score_threshold=0.0, iou_threshold=0.5)
    calls = {
        "`nms`": (partial(wf.nms, boxes, scores, 0.5), lambda x: x),
        "`multiclass_nms`": (
            partial(head, boxes[None], scores[None, :, None], max_detections=n),
            lambda x: x.indices[0, : x.count[0]],
        ),
        "The ONNX adapter": (
            partial(onnx.non_max_suppression, boxes[None], scores[None, None], n, 0.5),
            lambda x: x[:, 2],
        ),
    }
    print_header(f"Median wall µs for {n:,} boxes, with no limit.", device, [], ["Call", "µs", "Over `nms`"])
    times = []
    for name, (call, indices) in calls.items():
        np.testing.assert_array_equal(indices(call()).cpu(), data["keep"])
        times.append(median_wall_us(call, device))
        print_row(name, f"{times[-1]:,.0f}", f"{times[-1] / times[0]:.2f}")


def soft(device: str) -> None:
    print_header(
        f"Median wall µs of `soft_nms` on the best {SOFT_BOXES:,}.",
        device,
        [],
        ["List", "Linear", "Gaussian"],
    )
    for name in ("mosaic_faces", "mosaic_coco"):
        data = load_list(name)
        best = np.sort(np.argsort(-data["scores"])[:SOFT_BOXES])
        arrays = [data[x][best] for x in ("boxes", "scores")]
        call = partial(wf.soft_nms, *(torch.from_numpy(x).to(device) for x in arrays))
        for found, expected in zip(
            call(method="linear"), plain_soft_nms(*arrays, "linear", max_detections=1000), strict=True
        ):
            np.testing.assert_array_equal(found[:1000].cpu(), expected)
        np.testing.assert_array_equal(
            call(method="linear").indices.cpu(), wf.soft_nms(*arrays, method="linear").indices
        )
        print_row(
            name, *(f"{median_wall_us(partial(call, method=x), device):,.0f}" for x in ("linear", "gaussian"))
        )


def lengths(device: str) -> None:
    columns = ["List", "Threshold", "10,000 boxes", "100,000 boxes", "Ratio"]
    print_header("Median wall µs of `nms`.", device, [], columns)
    for name, threshold in (
        ("lines of text", 0.5),
        ("lines of text", 0.0),
        ("specks", 0.0),
        ("far outlier", 0.0),
    ):
        kind = next(x for x in HARD if x.__name__ == name.replace(" ", "_"))
        lists = [hard_list(kind, n)[:2] for n in (10_000, 100_000)]
        calls = [
            partial(wf.nms, *(torch.from_numpy(x).to(device) for x in arrays), threshold) for arrays in lists
        ]
        np.testing.assert_array_equal(calls[0]().cpu(), greedy_nms(*lists[0], threshold))
        short, long = (median_wall_us(call, device) for call in calls)
        print_row(name, f"{threshold}", f"{short:,.0f}", f"{long:,.0f}", f"{long / short:.1f}")


if __name__ == "__main__":
    device = argument_parser(__doc__).parse_args().device
    entrances(device)
    soft(device)
    lengths(device)
