"""`warpfit nms`: suppress the overlapping boxes of a file."""

import reprlib
import time
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click
import numpy as np

import warpfit as wf
from warpfit import files
from warpfit.cli.coco import CocoFile
from warpfit.cli.detections import DetectionFile, Image, Survivors
from warpfit.cli.npz import NpzFile
from warpfit.cli.pictures import PICTURES, check_drawable
from warpfit.errors import ArgumentError
from warpfit.jit.targets import fastest_here
from warpfit.vision.merging import Combination
from warpfit.vision.shapes.formats import FORMATS
from warpfit.vision.shapes.measures import MEASURES

_FORMATS: dict[str, type[DetectionFile]] = {".npz": NpzFile, ".json": CocoFile}
_DEFAULT_IOU = 0.5
_TITLES = {"iou": "IoU", "ios": "IoS", "probiou": "ProbIoU", "bev": "BEV IoU"}

_DESTINATION = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--iou",
    type=float,
    help=f"Drop a box whose IoU with a better, kept box exceeds this. [default: FILE's, else {_DEFAULT_IOU}]",
)
@click.option(
    "--box-format",
    type=click.Choice(list(FORMATS)),
    help="What the numbers of a box are. Angles are in radians. [default: xyxy, or xywh for COCO]",
)
@click.option(
    "--measure", type=click.Choice(list(MEASURES)), default="iou", help="What to use in place of IoU."
)
@click.option(
    "--merge",
    type=click.Choice(get_args(Combination)),
    help="Replace each kept box by one that encloses, or averages, those that it suppresses and itself.",
)
@click.option(
    "--target",
    metavar="NAME",
    envvar="WARPFIT_TARGET",
    help="Where to run: cpu, cuda, opencl or sim. [default: WARPFIT_TARGET, else a GPU, else the CPU]",
)
@click.option("-o", "--output", type=_DESTINATION, help="Write the kept boxes here, in FILE's format.")
@click.option("--plot", type=_DESTINATION, help=f"Draw the boxes before and after: {', '.join(PICTURES)}.")
def nms(
    file: Path,
    iou: float | None,
    box_format: str | None,
    measure: str,
    merge: str | None,
    target: str | None,
    output: Path | None,
    plot: Path | None,
) -> None:
    """Suppress overlapping boxes, exactly.

    FILE is an .npz of boxes, scores and optional classes, or a .json of COCO results,
    which is suppressed per image and category.
    """
    _check_request(file, iou, output, plot)
    target = target or fastest_here()
    with wf.target(target):
        detections = _FORMATS[file.suffix.lower()](file, box_format)
        iou, iou_origin = _choose_threshold(iou, detections)
        suppress = partial(
            _suppress, detections.images, iou, merge, box_format=detections.box_format, measure=measure
        )
        (_, first_seconds), (keeps, seconds) = suppress(), suppress()

    report = {
        "boxes in": f"{sum(len(image.boxes) for image in detections.images):,} ({detections.describe()})",
        "kept": f"{sum(len(x.indices) for x in keeps):,}" + (f" (merged: {merge})" if merge else ""),
        _TITLES.get(measure, measure): f"{iou} ({iou_origin})",
        "target": target,
        "time": f"{seconds * 1e3:,.3f} ms warm ({first_seconds:,.2f} s with kernels to compile or load)",
    }
    if output:
        with files.replacing(output) as stream:
            report["output"] = f"{click.format_filename(output)} ({detections.write(stream, keeps)})"
    if plot:
        _plot_busiest_image(plot, detections, keeps, f"{_TITLES.get(measure, measure)} threshold {iou:g}")
        report["plot"] = click.format_filename(plot)
    for label, value in report.items():
        click.echo(f"{label:<10}{value}")


def _check_request(file: Path, iou: float | None, output: Path | None, plot: Path | None) -> None:
    """Refuses what is bound to fail, before any time is spent."""
    suffix = file.suffix.lower()
    if suffix not in _FORMATS:
        raise ArgumentError(f"{file}: unknown format. Give a NumPy .npz, or COCO results as .json.")
    if iou is not None and not 0 <= iou <= 1:
        raise ArgumentError(f"--iou is {iou}. Give a number from 0 to 1.")
    if output:
        if output.suffix.lower() != suffix:
            raise ArgumentError(
                f"-o {output}: the output has the input's format. End its name with {suffix}."
            )
        if output.exists() and output.samefile(file):
            raise ArgumentError(
                f"-o {output}: that is the input, whose boxes would be lost. Name another file."
            )
        files.check_writable(output)
    if plot:
        check_drawable(plot)


def _choose_threshold(given: float | None, detections: DetectionFile) -> tuple[float, str]:
    if given is not None:
        return given, "from --iou"
    if (stored := detections.iou_threshold()) is not None:
        return stored, "from the file"
    return _DEFAULT_IOU, "the default"


def _suppress(images: list[Image], iou: float, merge: Any, **options: Any) -> tuple[list[Survivors], float]:
    """Each image's survivors, and the seconds taken. A call an image keeps the time linear in images."""

    def survivors(image: Image) -> Survivors:
        if merge:
            found = wf.merge_boxes(
                image.boxes, image.scores, iou, idxs=image.classes, combine=merge, **options
            )
            return Survivors(found.indices, found.boxes)
        if image.classes is None:
            return Survivors(wf.nms(image.boxes, image.scores, iou, **options))
        return Survivors(wf.batched_nms(image.boxes, image.scores, image.classes, iou, **options))

    start = time.perf_counter()
    return [*map(survivors, images)], time.perf_counter() - start


def _plot_busiest_image(path: Path, detections: DetectionFile, keeps: list[Survivors], rule: str) -> None:
    from warpfit.cli.plot import draw

    nothing = Image(None, np.empty((0, 8)), np.empty(0), None), Survivors(np.empty(0, np.int64))
    results = zip(detections.images, keeps, strict=True)
    image, keep = max(results, key=lambda result: len(result[0].boxes), default=nothing)
    title = f"{detections.path.name}, {rule}"
    if image.id is not None:
        title += f": image {reprlib.repr(image.id)}, the busiest of {len(keeps):,}"
    with files.replacing(path) as stream:
        draw(stream, path.suffix.lower().lstrip("."), title, image, detections.box_format, keep)
