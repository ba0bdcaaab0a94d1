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


def counted(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"
