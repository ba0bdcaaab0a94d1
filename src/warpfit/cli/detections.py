"""What `warpfit nms` needs from a file of detections, whatever its format."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpfit.errors import ArgumentError
from warpfit.vision.shapes.formats import DISTINCT_FORMATS, FORMATS

Indices = NDArray[np.int64]

MAX_GIB = 4  # input is held in memory; 20,000 images with 1,000 COCO results each take half of this


@dataclass(frozen=True)
class Image:
    """The boxes that compete with each other."""

    id: int | str | None  # None in a format that holds one image
    boxes: NDArray[np.floating[Any]]  # in the file's `box_format`
    scores: NDArray[np.floating[Any]]
    classes: Indices | None  # numbered from 0


class Survivors(NamedTuple):
    indices: Indices
    merged: NDArray[np.floating[Any]] | None = None  # the boxes that take their places


class DetectionFile(ABC):
    images: list[Image]
    usual_format: ClassVar[str]

    def __init__(self, path: Path, box_format: str | None) -> None:
        self.path, self.box_format = path, box_format or self.usual_format

    @abstractmethod
    def describe(self) -> str:
        """How the boxes are grouped, in a few words."""

    @abstractmethod
    def write(self, stream: BinaryIO, keeps: list[Survivors]) -> str:
        """Writes, in the same format, the boxes that `keeps` lists for each image. Says what it wrote."""

    def iou_threshold(self) -> float | None:
        return None

    def _error(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{self.path}: {problem}")

    def _check_size(self, what: str, size: int) -> None:
        if size > MAX_GIB << 30:
            raise self._error(
                f"{what} holds {size / 2**30:,.1f} GiB, and the limit is {MAX_GIB} GiB. "
                "Split it, or call warpfit.batched_nms from Python."
            )


def fitting_format(shape: tuple[int, ...]) -> str:
    """A sentence to add to an error, if rows of this shape could be another format."""
    for name in DISTINCT_FORMATS:
        if shape in FORMATS[name].row_shapes:
            return f" For {FORMATS[name].spelling}, give --box-format {name}."
    return ""


@np.errstate(all="ignore")
def corners(given: NDArray[Any], box_format: str) -> NDArray[Any]:
    """(N, 4, 2), in order round each shape. A 3-D box is seen from above."""
    rows = given.astype(np.float64)
    if box_format == "quad":
        points = rows.reshape(-1, 4, 2)
        around = np.angle((points - points.mean(1, keepdims=True)) @ [1, 1j])
        return np.take_along_axis(points, np.argsort(around)[..., None], 1)
    start, second = rows[:, None, :2], rows[:, None, 3:5] if box_format == "xyzwlha" else rows[:, None, 2:4]
    steps = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    if box_format in ("xyxy", "xywh"):
        return np.where(steps, second if box_format == "xyxy" else start + second, start)
    turned = ((steps - 0.5) * second) @ [1, 1j] * np.exp(1j * rows[:, -1:] * (box_format != "cxcywh"))
    return np.asarray(start + np.stack([turned.real, turned.imag], -1))
