"""wf.nms and wf.batched_nms beside torchvision's, on real detections."""

import statistics
import sys
from functools import partial

import numpy as np
import torch
import torchvision
from harness import (
    LISTS,
    argument_parser,
    median_wall_us,
    nms_case,
    print_header,
    print_row,
    run_once,
    verdict,
)
from nms_chart import Times, draw

import warpfit as wf

COLUMNS = ["List", "Function", "Boxes", "torchvision µs", "warpfit µs", "Speed-up"]
COLUMNS += ["torchvision MB", "warpfit MB", "torchvision's answer"]


def compare(name: str, function: str, device: str) -> Times | None:
    """Prints one row. Gives None if warpfit's answer is wrong."""
    arrays, threshold, expected = nms_case(name, function)
    arguments = *(torch.from_numpy(array).to(device) for array in arrays), threshold
    ours = partial(getattr(wf, function), *arguments)
    theirs = partial(getattr(torchvision.ops, function), *arguments)
    row = partial(print_row, name, f"`{function}`", f"{len(arrays[0]):,}")

    our_keep, our_mb = run_once(ours, device)
    if not np.array_equal(our_keep, expected):
        row("", f"**wrong: {verdict(our_keep, expected)}**")
        return None
    their_keep, their_mb = run_once(theirs, device)
    their_us, our_us = median_wall_us(theirs, device), median_wall_us(ours, device)
    speed_up = their_us / our_us
    row(
        f"{their_us:,.0f}",
        f"{our_us:,.0f}",
        f"{speed_up:.1f}",
        their_mb,
        our_mb,
        verdict(their_keep, expected),
    )
    return Times(len(arrays[0]), their_us, our_us)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--lists", nargs="+", choices=LISTS, default=LISTS, metavar="NAME")
    parser.add_argument("--chart", metavar="FILE", help="also draw the times, as .svg or .png")
    options = parser.parse_args()
    print_header(
        "Median wall time of one call, with inputs on the device and a synchronise before and after. "
        "MB is the call's peak in PyTorch's GPU allocator.",
        options.device,
        [f"torchvision {torchvision.__version__}"],
        COLUMNS,
    )
    rows = [(name, function) for name in options.lists for function in ("nms", "batched_nms")]
    times = {row: measured for row in rows if (measured := compare(*row, options.device))}
    speed_ups = {row: measured.theirs / measured.ours for row, measured in times.items()}
    if len(speed_ups) < len(rows):
        sys.exit(f"warpfit's answer is wrong in {len(rows) - len(speed_ups)} of {len(rows)} rows.")
    name, function = worst = min(speed_ups, key=speed_ups.__getitem__)
    print(
        f"\nwarpfit is exact in all {len(rows)} rows. "
        f"Its speed-up has a geometric mean of {statistics.geometric_mean(speed_ups.values()):.1f}, "
        f"and is least for `{function}` on {name}: {speed_ups[worst]:.1f}."
    )
    if options.chart:
        draw(times, torch.cuda.get_device_name() if options.device == "cuda" else "a CPU", options.chart)


if __name__ == "__main__":
    main()
