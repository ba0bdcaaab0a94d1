"""What ONNX's and TVM's dialects share: any two opposite corners make a box, and results are positions."""

from typing import Any, NamedTuple

from warpfit.vision.device.head import Found, Head
from warpfit.vision.device.rules import just_below
from warpfit.vision.shapes.boxes import Box


class Chosen(NamedTuple):
    """For each list, its survivors, best first. What lies past the count is not written."""

    count: Any
    anchors: Any
    ranks: Any = None


class Choosing(Head):
    def room(self, out: Chosen) -> Any:
        return out.anchors.shape[1]

    def report(self, out: Chosen, image: Any, row: Any, found: Found) -> None:
        out.anchors[image, row] = found.candidate
        if out.ranks is not None:
            out.ranks[image, row] = found.rank

    def pad(self, out: Chosen, image: Any, row: Any) -> None:
        pass


def upright(box: Box) -> Box:
    """A NaN stays, so that the box is still inert."""
    x1, x2 = (box.x2, box.x1) if box.x2 < box.x1 else (box.x1, box.x2)
    y1, y2 = (box.y2, box.y1) if box.y2 < box.y1 else (box.y1, box.y2)
    return Box(x1, y1, x2, y2, box.label)


def from_inclusive(threshold: float, dtype: Any) -> Any:
    """An IoU is at least TVM's threshold when it is above this. One of zero or less suppresses nothing."""
    nearest = dtype(threshold)
    return just_below(nearest) if 0 < nearest <= 1 else dtype(1)
