"""What checking costs: everyday kernels as they are compiled by default, and with `checked=False`."""

import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from harness import CASES, argument_parser, median_device_us, print_header, print_row, timed_once

SIDES = {"cuda": 8192, "cpu": 1024}


def median_cpu_us(*calls: Callable[[], object]) -> list[float]:
    """They take turns, and so meet the same neighbours."""
    rounds = [[timed_once(call, "cpu")[1] for call in calls] for _ in range(61)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    device = argument_parser(__doc__).parse_args().device
    print_header("Everyday kernels, in µs.", device, [], ["Kernel", "Checked", "Unchecked", "Ratio"])
    ratios = []
    for name, make in CASES.items():
        case, calls = make(SIDES[device]), []
        args = [torch.tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in case.arguments]
        for checked in (True, False):
            args[-1].copy_(torch.from_numpy(case.arguments[-1]))
            calls.append(partial(case.bound(checked), *args))
            calls[-1]()
            np.testing.assert_allclose(args[-1].cpu().numpy(), case.expected, rtol=1e-4, atol=1e-4)
        checked_us, unchecked_us = (median_device_us if device == "cuda" else median_cpu_us)(*calls)
        ratios.append(checked_us / unchecked_us)
        print_row(name, f"{checked_us:,.0f}", f"{unchecked_us:,.0f}", f"{ratios[-1]:.2f}")
    print_row("Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
