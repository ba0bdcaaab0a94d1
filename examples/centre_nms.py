"""NMS by the distance between centres, as CenterPoint does it. A row starts with x and y, in metres."""

import numpy as np

import warpfit as wf

RADIUS = 2.0


def too_close(better: wf.Array, worse: wf.Array) -> bool:
    return (better[0] - worse[0]) ** 2 + (better[1] - worse[1]) ** 2 < RADIUS**2


def square(row: wf.Array) -> tuple[float, ...]:
    """Two of these meet wherever the rule can hold."""
    return row[0] - RADIUS / 2, row[1] - RADIUS / 2, row[0] + RADIUS / 2, row[1] + RADIUS / 2


centres = np.array([[0, 0], [1, 1], [5, 0]], np.float32)
print(wf.suppress(centres, np.array([0.8, 0.9, 0.7]), too_close, bounds=square))
