"""Whole detectors with seeded weights, before and after `wf.patch`."""

import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from types import FrameType

import torch
from harness import argument_parser, median_wall_us, peer_models, print_header, print_row

import warpfit as wf

SIDE = 640
MODELS = {
    **{
        f"YOLO11n, {task}": ("ultralytics", partial(peer_models.ultralytics, f"yolo11n{suffix}"))
        for task, suffix in {"detect": "", "segment": "-seg", "pose": "-pose", "oriented": "-obb"}.items()
    },
    "Mask R-CNN": ("torchvision", peer_models.mask_rcnn),
    "SAHI's sliced prediction": ("sahi", lambda device, side: peer_models.sliced(device, side // 2)),
    "RT-DETR": ("transformers", peer_models.rt_detr),
}


def replaced_calls(predict: Callable[[], object], patch: wf.Patch) -> Callable[[], object]:
    """Just the calls of patched functions that one prediction makes."""
    functions, calls = {id(x.__code__): x for x in map(resolve_name, patch.replaced)}, []

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and (function := functions.get(id(frame.f_code))):
            calls.append(partial(function, *frame.f_locals["args"], **frame.f_locals["kwargs"]))

    sys.setprofile(note)
    predict()
    sys.setprofile(None)
    return torch.inference_mode()(lambda: [call() for call in calls])


def compare(name: str, device: str) -> None:
    library, build = MODELS[name]
    predict = build(device, SIDE)
    exactly = peer_models.without_tf32(predict)
    expected = exactly()
    with wf.patch(library) as patch:
        try:
            torch.testing.assert_close(exactly(), expected, rtol=1e-3, atol=1e-3)
            results = "the same"
        except AssertionError:  # as they may, where the library rounds its class offsets or leaves ties open
            results = "differ"
        calls = replaced_calls(predict, patch), predict
        after = [median_wall_us(x, device) for x in calls]
    before = [median_wall_us(x, device) for x in calls]
    print_row(name, *(f"{x / 1000:,.1f}" for pair in zip(before, after, strict=True) for x in pair), results)


if __name__ == "__main__":
    device = argument_parser(__doc__).parse_args().device
    columns = ["Model", "Replaced calls", "Patched", "Whole", "Patched", "Results"]
    print_header(f"Median wall ms for an image of {SIDE} by {SIDE}", device, [], columns)
    for name in MODELS:
        compare(name, device)
