"""Deformable attention, forward and backward, beside mmcv's kernels and deformops."""

import statistics
from functools import partial
from typing import Any

import deformops.registry
import mmcv_kernels
import torch
from harness import argument_parser, backward_of, median_device_us, print_header, print_row

import warpfit as wf

HEADS, CHANNELS, POINTS = 8, 32, 4
ENCODER, DECODER = [(100, 167), (50, 84), (25, 42), (13, 21)], [(80, 80), (40, 40), (20, 20)]
CASES = {
    "Encoder": (2, ENCODER, None),
    "Decoder, batch 1": (1, DECODER, 300),
    "Decoder, batch 16": (16, DECODER, 300),
}


def inputs(
    batch: int, levels: list[tuple[int, int]], queries: int | None, dtype: torch.dtype
) -> list[torch.Tensor]:
    """An encoder has a query at each cell. Points lie a normal 2.5 cells from their query."""
    shapes = torch.tensor(levels)
    cells = shapes.prod(1)
    centres = [torch.cartesian_prod(*[(torch.arange(n) + 0.5) / n for n in x]).flip(1) for x in levels]
    places = torch.rand(batch, queries, 2) if queries else torch.cat(centres).expand(batch, -1, -1)
    shape = batch, places.shape[1], HEADS, len(levels), POINTS
    locations = places[:, :, None, None, None] + 2.5 * torch.randn(*shape, 2) / shapes.flip(1)[:, None]
    weights = torch.randn(shape).flatten(-2).softmax(-1).view(shape)
    value = torch.randn(batch, int(cells.sum()), HEADS, CHANNELS)
    return [value.to(dtype), shapes, cells.cumsum(0) - cells, locations.to(dtype), weights.to(dtype)]


def compare(mmcv: Any, args: list[torch.Tensor]) -> list[list[float]]:
    value, shapes, starts, locations, weights = args

    def ours(value: Any, locations: Any, weights: Any) -> Any:
        return wf.deformable_attention(value, shapes, starts, locations, weights)

    def theirs(value: Any, locations: Any, weights: Any) -> Any:
        return deformops.registry.msda(value, shapes, starts, locations, weights.flatten(-2))

    floats, exact = [value, locations, weights], [x.double() if x.is_floating_point() else x for x in args]
    gradient = torch.randn_like(ours(*floats))
    forward = partial(mmcv.attention, *args), partial(theirs, *floats), partial(ours, *floats)
    backward = [backward_of(x, floats, gradient.view_as(x(*floats))) for x in (theirs, ours)]
    expected = mmcv.attention(*exact), *mmcv.attention_backward(*exact, gradient.double())
    for found, right in zip([forward[-1](), *backward[-1]()], expected, strict=True):
        is_off = (found - right).abs() > (2e-3 if value.itemsize == 2 else 1e-4) * right.abs().max()
        assert is_off.float().mean() < 1e-4  # a point within rounding of a cell's edge has either slope
    torch.testing.assert_close(forward[1]().view_as(gradient), forward[2](), rtol=0, atol=0.1)
    backward.insert(0, partial(mmcv.attention_backward, *args, gradient))
    return [median_device_us(*calls, flush_bytes=1 << 32) for calls in (forward, backward)]


def main() -> None:
    argument_parser(__doc__, ["cuda"]).parse_args()
    mmcv, ratios, peers = mmcv_kernels.load(), [], ["mmcv", "deformops", "warpfit", "Speed-up"]
    columns = ["Shape", "dtype", *peers, "mmcv, backward", *peers[1:]]
    print_header("Deformable attention, in µs.", "cuda", ["mmcv 2.2.0", "deformops 3.0.1"], columns)
    torch.manual_seed(0)
    for name, case in CASES.items():
        for dtype in (torch.float32, torch.float16):
            times = compare(mmcv, [x.cuda() for x in inputs(*case, dtype)])
            ratios.append([min(x[:2]) / x[2] for x in times])
            cells = [
                [*(f"{us:,.0f}" for us in x), f"{y:.2f}"] for x, y in zip(times, ratios[-1], strict=True)
            ]
            print_row(name, str(dtype).removeprefix("torch."), *cells[0], *cells[1])
    means = [statistics.geometric_mean(x) for x in zip(*ratios, strict=True)]
    print("\nThe geometric means of the speed-ups are {:.2f} and {:.2f}.".format(*means))


if __name__ == "__main__":
    main()
