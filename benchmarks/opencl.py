"""Through OpenCL, with inputs on the device: NMS beside torchvision's, and an add and a sum beside a copy."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools
import torch
import torchvision
from harness import LISTS, argument_parser, median_wall_us, nms_case, print_header, print_row, verdict

import warpfit as wf
from warpfit.plan.opencl import find_device

BACK_TO_BACK = 20  # so that the device, not the host, sets the time
COLUMNS = ["List", "Function", "Boxes", "torchvision µs", "warpfit µs", "Speed-up", "torchvision's answer"]


def finished_us(queue: cl.CommandQueue, call: Callable[[], object], times: int = 1) -> float:
    def run() -> None:
        for _ in range(times):
            call()
        queue.finish()

    return median_wall_us(run, "cpu") / times


def compare_nms(queue: cl.CommandQueue, upload: Callable, name: str, function: str, device: str) -> None:
    arrays, threshold, expected = nms_case(name, function)
    ours = partial(getattr(wf, function), *map(upload, arrays), threshold)
    theirs = partial(
        getattr(torchvision.ops, function), *(torch.from_numpy(x).to(device) for x in arrays), threshold
    )
    if not np.array_equal(ours().get(), expected):
        sys.exit(f"warpfit's {function} is wrong on {name}.")
    their_answer = verdict(theirs().cpu().numpy(), expected)
    their_us, our_us = median_wall_us(theirs, device), finished_us(queue, ours)
    cells = f"{len(arrays[0]):,}", f"{their_us:,.0f}", f"{our_us:,.0f}", f"{their_us / our_us:.1f}"
    print_row(name, f"`{function}`", *cells, their_answer)


@wf.fuse
def add(a, b):
    return a + b


def compare_bandwidth(queue: cl.CommandQueue, upload: Callable, n: int) -> None:
    host = np.random.default_rng(0).random(n, np.float32)
    a, b = upload(host), upload(host)
    if not (
        np.array_equal(add(a, b).get(), host + host) and np.isclose(wf.sum(a).get(), host.sum(dtype=float))
    ):
        sys.exit("warpfit's add or sum is wrong.")
    calls = {"Copy": (2, lambda: cl.enqueue_copy(queue, b.data, a.data)), "Add": (3, lambda: add(a, b))}
    calls["Sum"] = (1, lambda: wf.sum(a))
    rates = {
        name: passes * host.nbytes / finished_us(queue, call, BACK_TO_BACK)
        for name, (passes, call) in calls.items()
    }
    for name, rate in rates.items():
        print_row(name, f"{rate / 1e3:,.0f}", f"{rate / rates['Copy']:.0%}")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--opencl", default="", metavar="NAME", help="the OpenCL device, by name or index")
    parser.add_argument("--lists", nargs="+", choices=LISTS, default=LISTS, metavar="NAME")
    options = parser.parse_args()
    queue = cl.CommandQueue(cl.Context([find_device(options.opencl)]))
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    upload = partial(cl.array.to_device, queue, allocator=pool)
    software = [
        f"torchvision {torchvision.__version__}",
        f"{queue.device.name} on {queue.device.platform.version}",
    ]

    print_header("Median wall time of one call.", options.device, software, COLUMNS)
    for name in options.lists:
        for function in ("nms", "batched_nms"):
            compare_nms(queue, upload, name, function, options.device)
    print_header("2^26 float32 elements.", options.device, software[1:], ["", "GB/s", "Of the copy's"])
    compare_bandwidth(queue, upload, 1 << 26)


if __name__ == "__main__":
    main()
