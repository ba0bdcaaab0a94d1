"""The launch that warpfit plans, beside the best of a sweep and beside `wf.launch_config`'s table."""

import json
import math
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from harness import argument_parser, print_header, print_row

import warpfit as wf

SIZES = (17, 21, 25)  # powers of two, roughly: no extent below is a multiple of a block
BLOCKS = {
    1: [(64,), (128,), (256,), (512,), (1024,)],
    2: [(128, 1), (256, 1), (32, 4), (32, 8), (64, 4), (128, 2), (32, 16), (128, 4), (32, 32)],
    3: [(128, 1, 1), (128, 2, 1), (32, 4, 1), (32, 8, 1), (32, 4, 2), (64, 2, 2), (32, 4, 4), (32, 8, 4)],
}
WAVES = (1, 2, 4, 8, 16, 32, 10**6)  # grids, in multiples of the blocks that are resident at once
LIVE = 48  # values that the register-heavy kernels carry through a loop


def stir(seed: Any) -> Any:
    """Written so that it runs on tensors too, which gives the reference."""
    values = [seed + k for k in range(LIVE)]
    for _ in range(3):
        values = [values[k] * 0.5 + values[k - 1] * 0.25 for k in range(LIVE)]
    return sum(values)


@wf.kernel
def scale(x: wf.Array, out: wf.Array) -> None:
    for i in wf.grid(len(x)):
        out[i] = 2 * x[i] + 1


@wf.kernel
def heavy_1d(x: wf.Array, out: wf.Array) -> None:
    for i in wf.grid(len(x)):
        out[i] = stir(x[i])


@wf.kernel
def count_large(x: wf.Array, out: wf.Array) -> None:
    count = wf.int32(0)
    for i in wf.grid(len(x)):
        count += x[i] > 0.75
    count = wf.warp_sum(count)
    if wf.lane_idx == 0:
        wf.atomic_add(out, 0, count)


@wf.kernel
def stencil_2d(x: wf.Array, out: wf.Array) -> None:
    height, width = x.shape
    for i, j in wf.grid(height - 2, width - 2):
        out[i, j] = x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2]


@wf.kernel
def heavy_2d(x: wf.Array, out: wf.Array) -> None:
    for i, j in wf.grid(*x.shape):
        out[i, j] = stir(x[i, j])


@wf.kernel
def stencil_3d(x: wf.Array, out: wf.Array) -> None:
    depth, height, width = x.shape
    for i, j, k in wf.grid(depth - 1, height - 1, width - 1):
        out[i, j, k] = x[i + 1, j, k] + x[i, j + 1, k] + x[i, j, k + 1]


@wf.kernel
def heavy_3d(x: wf.Array, out: wf.Array) -> None:
    for i, j, k in wf.grid(*x.shape):
        out[i, j, k] = stir(x[i, j, k])


class Case(NamedTuple):
    kernel: Any
    rank: int
    reference: Callable[[torch.Tensor], torch.Tensor]


CASES = (
    Case(scale, 1, lambda x: 2 * x + 1),
    Case(heavy_1d, 1, stir),
    Case(count_large, 1, lambda x: (x > 0.75).sum(dtype=torch.int32)[None]),
    Case(stencil_2d, 2, lambda x: x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]),
    Case(heavy_2d, 2, stir),
    Case(stencil_3d, 3, lambda x: x[1:, :-1, :-1] + x[:-1, 1:, :-1] + x[:-1, :-1, 1:]),
    Case(heavy_3d, 3, stir),
)


def sweep(case: Case, x: torch.Tensor, out: torch.Tensor, extents: tuple[int, ...]) -> Iterator[Any]:
    chip = wf.chip("cuda")
    for block in BLOCKS[case.rank]:
        registers = case.kernel.compile(x, out, grid=(1,) * case.rank, block=block).resources.registers
        resident = (
            chip.sm_count * wf.occupancy(chip, registers=registers, threads=math.prod(block)).blocks_per_sm
        )
        grids = set()
        for waves in WAVES:
            grid: list[int] = []
            for extent, threads in zip(extents, block, strict=True):
                grid.append(max(1, min(-(-extent // threads), resident * waves // math.prod(grid))))
            grids.add(tuple(grid))
        yield from ((grid, block) for grid in sorted(grids))


def table_launch(case: Case, x: torch.Tensor, out: torch.Tensor, extents: tuple[int, ...]) -> Any:
    """For the kernel's own registers, as if it had no launch bounds."""
    resources = wf.Resources(case.kernel.compile(x, out).resources.registers)
    config = wf.launch_config(extents if case.rank > 1 else extents[0], wf.chip("cuda"), resources)
    return config.grid[: case.rank], config.block[: case.rank]


def device_us(launch: Callable[..., None], x: torch.Tensor, expected: torch.Tensor) -> float:
    out = torch.zeros_like(expected)
    launch(x, out)
    if not torch.equal(out, expected):
        sys.exit(f"{launch}: the result is wrong.")
    repeats, graph = 20 if x.numel() < 2**23 else 3, torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(repeats):
        launch(x, out)
    graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(7)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:])) * 1000 / repeats


def main() -> None:
    parser = argument_parser(__doc__, devices=["cuda"])
    parser.add_argument("--json", type=Path, help="write every timing here")
    options = parser.parse_args()
    warnings.simplefilter("ignore", wf.FitWarning)  # the sweep tries blocks that spill
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    print_header(
        "Device µs a launch, replayed in a graph.",
        "cuda",
        [],
        ["Kernel", "Shape", "Registers", "Planned", "Best of sweep", "Table", "Best grid and block"],
    )
    rows = []
    for case in CASES:
        for size in SIZES:
            side = round(2 ** (size / case.rank)) // 4 * 4 + 4
            x = torch.rand((side,) * case.rank, device="cuda")
            expected = case.reference(x).contiguous()
            extents = (x if case.kernel is count_large else expected).shape[::-1]
            time = partial(device_us, x=x, expected=expected)
            from_table = table_launch(case, x, expected, extents)
            launches = (*sweep(case, x, expected, extents), from_table)
            swept = {launch: time(case.kernel[launch]) for launch in launches}
            winner = min(swept, key=swept.__getitem__)
            # Timed afresh: the least of many timings is biased low.
            planned, best, table = map(time, (case.kernel, case.kernel[winner], case.kernel[from_table]))
            registers = case.kernel.compile(x, expected).resources.registers
            name, timings = case.kernel.__name__, (f"{us:.2f}" for us in (planned, best, table))
            print_row(name, " x ".join(map(str, x.shape)), str(registers), *timings, str(winner))
            rows.append(
                {
                    "kernel": name,
                    "side": side,
                    "planned": planned,
                    "best": best,
                    "table": table,
                    "sweep": list(swept.items()),
                }
            )
    for rival in ("best", "table"):
        ratios = [row["planned"] / row[rival] for row in rows]
        mean = statistics.geometric_mean(ratios)
        print(f"\nPlanned over {rival}: geometric mean {mean:.3f}, worst {max(ratios):.3f}")
    if options.json:
        options.json.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
