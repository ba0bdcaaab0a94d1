"""COCO results: a JSON list of {"image_id", "category_id", "bbox": [x, y, width, height], "score"}."""

import json
import math
import reprlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from warpfit.cli.detections import DetectionFile, Image, Indices, Survivors, corners, fitting_format
from warpfit.cli.wording import counted
from warpfit.vision.shapes.formats import FORMATS

_T = TypeVar("_T")
_Id = int | str

_REMEDY = (
    'Give a list like [{"image_id": 1, "category_id": 18, "bbox": [x, y, width, height], "score": 0.9}].'
)
_OWN_FIELDS = {"cxcywha": "rbox", "quad": "poly"}  # as Ultralytics writes them, beside an upright "bbox"


class CocoFile(DetectionFile):
    usual_format = "xywh"

    def __init__(self, path: Path, box_format: str | None) -> None:
        super().__init__(path, box_format)
        self._check_size("it", path.stat().st_size)
        try:
            self._records = json.loads(path.read_bytes())
        except UnicodeDecodeError as error:
            raise self._error(f"byte {error.start:,} is not valid text. Save the file as UTF-8.") from error
        except (ValueError, RecursionError) as error:
            raise self._error(f"it is not valid JSON ({error}). {_REMEDY}") from error
        if not isinstance(self._records, list):
            raise self._error(f"its top level is not a list, so it is not a COCO results file. {_REMEDY}")

        wanted, own_field = FORMATS[self.box_format], _OWN_FIELDS.get(self.box_format)
        first = self._records[0] if self._records and isinstance(self._records[0], dict) else {}
        self._box_field = own_field if own_field and own_field in first else "bbox"
        spelling = "x, y, width, height" if self.box_format == "xywh" else wanted.spelling
        rows = self._field(self._box_field, partial(_numbers, wanted.columns), f"[{spelling}]")
        boxes = np.fromiter(rows, (np.float64, wanted.columns))
        scores = np.fromiter(self._field("score", _score, "a number"), np.float64)
        self._category_ids, classes = self._numbered("category_id", "category_name")
        image_ids, images = self._numbered("image_id")
        by_image = np.argsort(images, kind="stable")  # ties go to the earlier record
        self._rows = np.split(by_image, np.cumsum(np.bincount(images)))[:-1]
        self.images = [
            Image(image_id, boxes[own], scores[own], classes[own])
            for image_id, own in zip(image_ids, self._rows, strict=True)
        ]

    def describe(self) -> str:
        images = counted(len(self.images), "image", "images")
        return f"{images}, {counted(len(self._category_ids), 'category', 'categories')}"

    def write(self, stream: BinaryIO, keeps: list[Survivors]) -> str:
        kept = [
            self._records[row] if merged is None else self._with_box(self._records[row], merged[k])
            for rows, (keep, merged) in zip(self._rows, keeps, strict=True)
            for k, row in enumerate(rows[keep])
        ]
        stream.write(json.dumps(kept).encode() + b"\n")
        return counted(len(kept), "detection", "detections")

    @np.errstate(all="ignore")
    def _with_box(self, record: dict[str, Any], box: NDArray[Any]) -> dict[str, Any]:
        """Its other spellings of the box follow, and those that this one does not determine go."""
        spellings: dict[str, NDArray[Any]] = {}
        if self._box_field != "bbox":
            (points,) = corners(box[None], self.box_format)
            spellings = {"bbox": np.r_[points.min(0), np.ptp(points, axis=0)], "poly": points.ravel()}
        spellings[self._box_field] = box
        return {
            name: spellings[name].tolist() if name in spellings else value
            for name, value in record.items()
            if name in spellings or name not in _OWN_FIELDS.values()
        }

    def _field(self, name: str, parse: Callable[[Any], _T], expected: str) -> Iterator[_T]:
        for number, record in enumerate(self._records, 1):
            if not isinstance(record, dict) or name not in record:
                raise self._error(f'detection {number:,} has no "{name}". {_REMEDY}')
            try:
                yield parse(record[name])
            except (TypeError, ValueError, OverflowError) as error:
                found = reprlib.repr(record[name])
                hint = fitting_format((len(record[name]),)) if isinstance(error, _OtherLength) else ""
                raise self._error(
                    f'"{name}" of detection {number:,} is {found}. Give {expected}.{hint}'
                ) from error

    def _numbered(self, *names: str) -> tuple[list[_Id | None], Indices]:
        """The distinct ids in order of appearance, and each record's place among them.

        They are under the first name that any record has a value for. With none, all records are alike.
        """
        name = next((x for x in names if any(record.get(x) is not None for record in self._records)), None)
        if name is None:
            return [None] * bool(self._records), np.zeros(len(self._records), np.int64)
        places: dict[_Id, int] = {}
        ids = self._field(name, _id, "a whole number or a string")
        numbers = np.fromiter((places.setdefault(id_, len(places)) for id_ in ids), np.int64)
        spellings: dict[str, _Id] = {}
        for id_ in places:  # 7, "7" and "7 " may or may not mean one image
            if (twin := spellings.setdefault(" ".join(str(id_).split()), id_)) != id_:
                raise self._error(
                    f'"{name}" is {reprlib.repr(twin)} in one place and {reprlib.repr(id_)} in another. '
                    "Use one spelling."
                )
        return list(places), numbers


def _number(value: Any) -> float:
    if isinstance(value, bool):
        raise TypeError
    return float(value)  # also "0.9", which json.dump(default=str) makes of a NumPy float


def _score(value: Any) -> float:
    if math.isnan(score := _number(value)):
        raise ValueError
    return score


class _OtherLength(ValueError):
    pass


def _numbers(count: int, box: Any) -> tuple[float, ...]:
    if not isinstance(box, list):
        raise TypeError
    if len(box) != count:
        raise _OtherLength
    return tuple(map(_number, box))


def _id(value: Any) -> _Id:
    if isinstance(value, str):
        return value
    if not _number(value).is_integer():
        raise ValueError
    return int(value)
