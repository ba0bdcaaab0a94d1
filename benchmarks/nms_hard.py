"""NMS where it is hardest: on lists that defeat naive pruning, and on a million boxes."""

from functools import partial

import numpy as np
import torch
import torchvision
from harness import (
    HARD,
    argument_parser,
    hard_list,
    load_list,
    median_wall_us,
    print_header,
    print_row,
    run_once,
    timed_once,
)

import warpfit as wf

BOXES = 100_000
COPIES = 7  # of mosaic_coco
PITCH = 8192  # between copies


def arguments_on(device: str, *arrays: np.ndarray | None) -> list[torch.Tensor]:
    return [torch.from_numpy(array).to(device) for array in arrays if array is not None]


def best_first(keep: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """In the contract's order, which torchvision does not promise for ties."""
    return keep[np.lexsort((keep, -scores[keep]))]


def hard_lists(device: str) -> None:
    title = f"Wall ms for {BOXES:,} boxes at IoU 0.5: warpfit's median, and torchvision's best of 1 or 2."
    columns = ["List", "Kept", "torchvision", "warpfit", "Speed-up"]
    print_header(title, device, [f"torchvision {torchvision.__version__}"], columns)
    for kind in HARD:
        boxes, scores, classes = hard_list(kind, BOXES)
        function, arguments = (
            "nms" if classes is None else "batched_nms",
            arguments_on(device, boxes, scores, classes),
        )
        ours, theirs = (
            partial(getattr(library, function), *arguments, 0.5) for library in (wf, torchvision.ops)
        )
        keep, (their_keep, their_us) = ours(), timed_once(theirs, device)
        np.testing.assert_array_equal(keep.cpu(), best_first(their_keep.cpu().numpy(), scores), kind.__name__)
        if their_us < 1e6:
            their_us = min(their_us, timed_once(theirs, device)[1])
        our_us = median_wall_us(ours, device)
        cells = (
            f"{len(keep):,}",
            f"{their_us / 1e3:,.1f}",
            f"{our_us / 1e3:,.2f}",
            f"{their_us / our_us:,.0f}",
        )
        print_row(kind.__name__.replace("_", " "), *cells)


def a_million(device: str) -> None:
    """The corners are put on a grid of 1/128 first, so that shifting them rounds nothing."""
    data = load_list("mosaic_coco")
    boxes, scores, classes = (
        np.round(data["boxes"] * 128) / 128,
        data["scores"],
        data["classes"].astype(np.int64),
    )
    shifted = np.concatenate([boxes + np.float32([k * PITCH, 0] * 2) for k in range(COPIES)])
    lists = (boxes, scores, classes), (shifted, np.tile(scores, COPIES), np.tile(classes, COPIES))
    title = f"Median wall µs and peak MB, for mosaic_coco alone and {COPIES} times side by side."
    print_header(title, device, [], ["Function", "Boxes", "µs", "MB"])
    for function, used in ((wf.nms, 2), (wf.batched_nms, 3)):
        calls = [partial(function, *arguments_on(device, *arrays[:used]), 0.5) for arrays in lists]
        (alone, alone_mb), (tiled, tiled_mb) = (run_once(call, device) for call in calls)
        theirs = getattr(torchvision.ops, function.__name__)(*calls[0].args).cpu().numpy()
        expected = np.add.outer(np.arange(COPIES) * len(boxes), theirs).ravel()
        np.testing.assert_array_equal(alone, best_first(theirs, scores))
        np.testing.assert_array_equal(tiled, best_first(expected, lists[1][1]))
        for call, arrays, megabytes in zip(calls, lists, (alone_mb, tiled_mb), strict=True):
            cells = f"{len(arrays[0]):,}", f"{median_wall_us(call, device):,.0f}", megabytes
            print_row(f"`{function.__name__}`", *cells)


if __name__ == "__main__":
    device = argument_parser(__doc__).parse_args().device
    a_million(device)
    hard_lists(device)
