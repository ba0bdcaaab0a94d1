"""The picture of one image's boxes before and after NMS. Importing this needs matplotlib."""

import warnings
from typing import Any, BinaryIO

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from warpfit.cli.detections import Image, Survivors, corners
from warpfit.cli.wording import counted

_PANEL_INCHES = 6.5
_FARTHEST = 1e30  # matplotlib's own arithmetic overflows on coordinates near a double's limit
_MOST_VECTOR_BOXES = 5000  # past this, an SVG or PDF embeds pixels and stays small


def draw(
    stream: BinaryIO, file_format: str, title: str, image: Image, box_format: str, kept: Survivors
) -> None:
    boxes = corners(image.boxes, box_format)
    after = boxes.copy()
    if kept.merged is not None:
        after[kept.indices] = corners(kept.merged, box_format)
    both = np.hstack([boxes, after])
    drawable = np.abs(both).max(axis=(1, 2)) < _FARTHEST
    (left, top), (right, bottom) = _extent(both[drawable])
    shape = float(np.clip((bottom - top) / (right - left), 0.3, 1.3))
    figure = Figure(figsize=(2 * _PANEL_INCHES + 0.8, shape * _PANEL_INCHES + 1.2), layout="constrained")
    figure.suptitle(_printable(title), parse_math=False, usetex=False, fontsize=13)
    figure.supxlabel("Coloured by class. The higher the score, the stronger the line.", fontsize=9)

    classes = np.zeros(len(boxes), np.int64) if image.classes is None else image.classes
    hues = _ranks(-np.bincount(classes))[classes]  # the commonest classes never share one
    strengths = (_ranks(image.scores) + 1) / len(boxes)  # by rank, which suits logits too
    # The best are drawn last, on top.
    panels = {"Before": (boxes, np.argsort(image.scores)), "After": (after, kept.indices[::-1])}
    for axes, (label, (outlines, rows)) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        axes.set_title(f"{label}: {counted(len(rows), 'box', 'boxes')}", loc="left", fontsize=11)
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")  # y runs down, as in a photo
        axes.tick_params(labelsize=8, colors="0.4")
        axes.spines[:].set_color("0.8")
        if len(drawn := rows[drawable[rows]]):
            _outline(axes, outlines[drawn], hues[drawn], strengths[drawn])

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a title in a script that the font lacks
        figure.savefig(stream, format=file_format, dpi=150)


def _outline(axes: Axes, boxes: NDArray[Any], hues: NDArray[Any], strengths: NDArray[Any]) -> None:
    # A few boxes must each be seen; a crowd must not merge into one blot.
    crowding = np.log10(len(boxes) + 1)
    line_width = np.interp(crowding, [1, 4, 5], [1.6, 0.5, 0.25])
    faintest = np.interp(crowding, [1.5, 3, 5], [0.5, 0.15, 0.03])
    colours = colormaps["tab10"](hues % 10, alpha=faintest + (1 - faintest) * strengths**4)
    outlines = PolyCollection(list(boxes), facecolors="none", edgecolors=colours, linewidths=line_width)
    outlines.set_rasterized(len(boxes) > _MOST_VECTOR_BOXES)
    axes.add_collection(outlines, autolim=False)


def _extent(boxes: NDArray[Any]) -> NDArray[Any]:
    """The top left and bottom right of a view that holds every box, with a margin."""
    points = boxes.reshape(-1, 2) if len(boxes) else np.zeros((1, 2))
    low, high = points.min(axis=0), points.max(axis=0)
    margin = max(0.02 * (high - low).max(), 1e-6 * np.abs(points).max()) or 1.0
    return np.array([low - margin, high + margin])


def _ranks(values: NDArray[Any]) -> NDArray[np.intp]:
    return np.argsort(np.argsort(values, kind="stable"))


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "\N{REPLACEMENT CHARACTER}" for letter in text)
