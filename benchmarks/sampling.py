"""RoIAlign beside torchvision's, and masks beside the PyTorch expression."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from harness import argument_parser, backward_of, median_device_us, median_wall_us, print_header, print_row
from torch.nn.functional import interpolate

import warpfit as wf

IMAGE = 800, 1216
ROWS = [
    (count, size, dtype) for count, size in ((1024, 7), (256, 14)) for dtype in (torch.float32, torch.float16)
]
LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}


def timed(device: str, *calls: Callable[[], Any]) -> list[float]:
    return (
        median_device_us(*calls, flush_bytes=1 << 31)
        if device == "cuda"
        else [median_wall_us(x, device) for x in calls]
    )


def random_boxes(count: int, image: tuple[int, int], device: str) -> torch.Tensor:
    """Anywhere in the image, with sides log-uniform from 24 to 640."""
    sides = 24 * torch.exp(torch.rand(count, 2) * math.log(640 / 24))
    corners = torch.rand(count, 2) * (torch.tensor(image[::-1]) - sides)
    return torch.cat([corners, corners + sides], 1).to(device)


def features(stride: int, dtype: torch.dtype, layout: str, device: str) -> torch.Tensor:
    x = torch.randn(2, 256, IMAGE[0] // stride, IMAGE[1] // stride, device=device, dtype=dtype)
    return x.contiguous(memory_format=LAYOUTS[layout])


@wf.kernel(fma=True)
def plain_roi_align(x: wf.Array, boxes: wf.Array, out: wf.Array) -> None:
    """At scale 1/8, with two samples a side, for boxes within the image."""
    count, channels, rows, columns = out.shape
    for k, i, j, c in wf.grid(count, rows, columns, channels):
        image, total = x[int(boxes[k, 0]), c], wf.float32(0)
        x1, y1, x2, y2 = [side / 8 - 0.5 for side in (boxes[k, 1], boxes[k, 2], boxes[k, 3], boxes[k, 4])]
        for dy, dx in ((0.25, 0.25), (0.25, 0.75), (0.75, 0.25), (0.75, 0.75)):
            v = max(y1 + (wf.float32(i) + dy) * (y2 - y1) / rows, 0)
            u = max(x1 + (wf.float32(j) + dx) * (x2 - x1) / columns, 0)
            for row, down in ((int(v), 1 - v % 1), (int(v) + 1, v % 1)):
                for column, across in ((int(u), 1 - u % 1), (int(u) + 1, u % 1)):
                    total += down * across * image[min(row, x.shape[2] - 1), min(column, x.shape[3] - 1)]
        out[k, c, i, j] = total / 4


def by_plain_kernel(x: torch.Tensor, boxes: torch.Tensor, size: int) -> torch.Tensor:
    plain_roi_align(
        x, boxes, out := x.new_empty(len(boxes), size, size, x.shape[1]).permute(0, 3, 1, 2).detach()
    )
    return out


def assert_near(found: torch.Tensor, exact: torch.Tensor) -> None:
    tolerance = 2e-3 if found.dtype == torch.float16 else 3e-4
    torch.testing.assert_close(found.float(), exact, rtol=tolerance, atol=tolerance)


def beside(theirs: float, ours: float) -> list[str]:
    return [f"{theirs:,.0f}", f"{ours:,.0f}", f"{theirs / ours:.1f}"]


def compare(x: torch.Tensor, boxes: torch.Tensor, size: int) -> list[str]:
    options = {"output_size": size, "spatial_scale": 1 / 8, "sampling_ratio": 2, "aligned": True}
    ours, exact = (partial(f, boxes=boxes, **options) for f in (wf.roi_align, torchvision.ops.roi_align))
    theirs, plain = partial(exact, boxes=boxes.to(x.dtype)), partial(by_plain_kernel, boxes=boxes, size=size)
    gradient, device = torch.randn_like(ours(x)), x.device.type
    backward = [backward_of(f, [x], gradient) for f in (theirs, ours, plain)]
    assert_near(ours(x), exact(x.float()))
    for call in backward[1:]:
        assert_near(call()[0], backward_of(exact, [x.float()], gradient.float())()[0])
    *backward_us, derived_us = timed(device, *backward)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    (deterministic_us,) = timed(device, backward[1])
    torch.use_deterministic_algorithms(False)
    cells = beside(*timed(device, partial(theirs, x), partial(ours, x))) + beside(*backward_us)
    return [*cells, f"{deterministic_us:,.0f}", f"{derived_us:,.0f}"]


def one_level(device: str) -> None:
    columns = ["Boxes, output", "dtype", "Layout", "torchvision", "warpfit", "Speed-up"]
    columns += ["torchvision, backward", "warpfit", "Speed-up", "Deterministic", "Derived adjoint"]
    print_header("RoIAlign, in µs.", device, [f"torchvision {torchvision.__version__}"], columns)
    for count, size, dtype in ROWS[:: 1 if device == "cuda" else 4]:
        images = torch.randint(2, (count, 1), device=device)
        boxes = torch.cat([images, random_boxes(count, IMAGE, device)], 1)
        for layout in LAYOUTS:
            name = f"{count:,}, {size} x {size}", str(dtype).removeprefix("torch."), layout
            print_row(*name, *compare(features(8, dtype, layout, device), boxes, size))


def pyramid(device: str) -> None:
    columns = ["Boxes, output", "dtype", "Layout", "torchvision", "warpfit", "Speed-up"]
    print_header("RoIAlign over four levels, in µs.", device, [], columns)
    for count, size, dtype in ROWS[:: 1 if device == "cuda" else 4]:
        each = [*random_boxes(count, IMAGE, device).chunk(2)]
        boxes = torch.cat([torch.nn.functional.pad(x, (1, 0), value=k) for k, x in enumerate(each)])
        pooler = torchvision.ops.MultiScaleRoIAlign([*"0123"], size, 2)
        for layout in LAYOUTS:
            levels = {str(k): features(4 << k, dtype, layout, device) for k in range(4)}
            ours = partial(wf.pyramid_roi_align, [*levels.values()], boxes, size, 0.25, 2)
            assert_near(ours(), pooler({k: x.float() for k, x in levels.items()}, each, [IMAGE] * 2))
            theirs_us, us = timed(
                device, partial(pooler, levels, [x.to(dtype) for x in each], [IMAGE] * 2), ours
            )
            name = f"{count:,}, {size} x {size}", str(dtype).removeprefix("torch."), layout
            print_row(*name, *beside(theirs_us, us))


def in_pytorch(prototypes: torch.Tensor, coefficients: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """The crop is by rows and by columns, and in place, so that no more than bools are made."""
    logits = (coefficients @ prototypes.flatten(1)).view(1, -1, 160, 160)
    masks, at = (
        interpolate(logits, (640, 640), mode="bilinear")[0] > 0,
        torch.arange(640, device=boxes.device),
    )
    masks &= ((boxes[:, 0, None] <= at) & (at < boxes[:, 2, None]))[:, None]
    masks &= ((boxes[:, 1, None] <= at) & (at < boxes[:, 3, None]))[:, :, None]
    return masks


def cropped_first(prototypes: torch.Tensor, coefficients: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """As older releases of Ultralytics have it. This is cheaper, and gives other edges."""
    x1, y1, x2, y2 = (boxes / 4).T[:, :, None, None]
    x, logits = (
        torch.arange(160, device=boxes.device),
        (coefficients @ prototypes.flatten(1)).view(-1, 160, 160),
    )
    logits *= ((x1 <= x) & (x < x2)) & ((y1 <= x[:, None]) & (x[:, None] < y2))
    return interpolate(logits[None], (640, 640), mode="bilinear")[0] > 0


def masks(device: str) -> None:
    torch.set_num_threads(1)
    print_header(
        "Masks of 640 x 640 from 32 prototypes, in µs.",
        device,
        [],
        ["Masks", "PyTorch", "PyTorch, cropped first", "warpfit", "Over the faster"],
    )
    for count in (20, 300):
        args = torch.randn(32, 160, 160, device=device), torch.randn(count, 32, device=device)
        args += (random_boxes(count, (640, 640), device),)
        theirs, ours = partial(in_pytorch, *args), partial(wf.assemble_masks, *args, (640, 640))
        assert (theirs() != ours()).sum() <= count // 10  # a logit within rounding of 0 may go either way
        times = timed(device, theirs, partial(cropped_first, *args), ours)
        print_row(str(count), *(f"{x:,.0f}" for x in times), f"{min(times[:2]) / times[2]:.1f}")


if __name__ == "__main__":
    device = argument_parser(__doc__).parse_args().device
    os.environ["WARPFIT_NUM_THREADS"] = "1"  # as torchvision's RoIAlign has
    torch.manual_seed(0)
    for table in (masks, one_level, pyramid):
        table(device)
