"""One image's detections as a NumPy archive: boxes, scores and optional classes."""

import reprlib
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np
from numpy.lib.format import read_array, write_array
from numpy.typing import NDArray

from warpfit.cli.detections import DetectionFile, Image, Indices, Survivors, fitting_format
from warpfit.cli.wording import counted
from warpfit.vision.shapes.formats import FORMATS

_REMEDY = "Save it with numpy.savez(path, boxes=..., scores=..., classes=...); classes are optional."
_NEVER_PER_BOX = ("iou_threshold", "image_hw")  # even in a file of one box, or of two


class NpzFile(DetectionFile):
    usual_format = "xyxy"

    def __init__(self, path: Path, box_format: str | None) -> None:
        super().__init__(path, box_format)
        try:
            with ZipFile(path) as archive:
                self._members = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        except (BadZipFile, NotImplementedError, ValueError) as error:
            raise self._error(f"it is not an .npz archive, or is cut short. {_REMEDY}") from error

        boxes, wanted = self._floats("boxes", self._array("boxes")), FORMATS[self.box_format]
        if boxes.shape == (0,):  # numpy.array([]), from a detector that found nothing
            boxes = boxes.reshape(0, wanted.columns)
        if boxes.shape[1:] not in wanted.row_shapes:
            raise self._error(
                f"'boxes' has shape {boxes.shape}. Save one image's boxes as (N, {wanted.columns}): "
                f"{wanted.spelling}.{fitting_format(boxes.shape[1:])}"
            )
        self._count = len(boxes)
        scores = self._floats("scores", self._column("scores"))
        self.images = [Image(None, boxes, scores, self._classes() if "classes" in self._members else None)]

    def describe(self) -> str:
        classes = self.images[0].classes
        if classes is None:
            return "no 'classes' array, so all compete"
        return counted(len(np.unique(classes)), "class", "classes")

    def iou_threshold(self) -> float | None:
        if "iou_threshold" not in self._members:
            return None
        stored = self._array("iou_threshold")
        if stored.size != 1 or stored.dtype.kind not in "fiu" or not 0 <= stored.item() <= 1:
            found = reprlib.repr(stored.item()) if stored.size == 1 else f"an array of shape {stored.shape}"
            raise self._error(f"'iou_threshold' is {found}, not a number from 0 to 1. Choose one with --iou.")
        return float(stored.item())

    def write(self, stream: BinaryIO, keeps: list[Survivors]) -> str:
        ((keep, merged),) = keeps
        filtered: list[str] = []
        copied: list[str] = []
        # numpy.savez would take an array named "file" or "allow_pickle" for its own argument.
        with ZipFile(stream, "w", ZIP_DEFLATED) as archive:
            for name in self._members:
                array = self._array(name)
                per_box = array.shape[:1] == (self._count,) and name not in _NEVER_PER_BOX
                (filtered if per_box else copied).append(repr(name))
                array = (
                    merged if name == "boxes" and merged is not None else array[keep] if per_box else array
                )
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    write_array(member, array, allow_pickle=False)
        return f"filtered {', '.join(filtered)}" + (f"; copied {', '.join(copied)}" if copied else "")

    def _array(self, name: str) -> NDArray[Any]:
        if name not in self._members:
            raise self._error(f"it has no {name!r} among {reprlib.repr(list(self._members))}. {_REMEDY}")
        self._check_size(repr(name), self._members[name].file_size)
        try:
            with ZipFile(self.path) as archive, archive.open(self._members[name]) as member:
                return read_array(member, allow_pickle=False)
        except Exception as error:  # damage surfaces as errors of zipfile, zlib, tokenize and NumPy alike
            raise self._error(
                f"{name!r} cannot be read ({error}). Save it again as an array of numbers or strings; "
                "pickled objects are never loaded."
            ) from error

    def _column(self, name: str) -> NDArray[Any]:
        array = self._array(name)
        if array.shape not in ((self._count,), (self._count, 1)):
            raise self._error(
                f"{name!r} has shape {array.shape}, and there are {self._count:,} boxes. "
                f"Save one value a box, with shape ({self._count},)."
            )
        return array.reshape(-1)

    def _floats(self, name: str, array: NDArray[Any]) -> NDArray[np.floating[Any]]:
        if array.dtype.kind not in "fiu":
            raise self._error(f"{name!r} has dtype {array.dtype}. Save it as floats or integers.")
        return array.astype(array.dtype.newbyteorder("=") if array.dtype.kind == "f" else np.float64)

    def _classes(self) -> Indices:
        labels, classes = np.unique(self._column("classes"), return_inverse=True)
        # Many detectors give classes as floats, but a fraction means that columns were mixed up.
        if labels.dtype.kind == "f" and len(fractions := labels[labels != np.floor(labels)]):
            raise self._error(f"'classes' holds {fractions[0]!s}. Save whole numbers or names.")
        return classes.astype(np.int64)
