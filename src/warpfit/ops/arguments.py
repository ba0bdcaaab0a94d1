"""What the array operators share: an axis as rows, the tile for their size, and their typical calls."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.tiles import TILES, Tile

# A thread takes a whole row if it is this short, or if neighbouring threads then read neighbouring elements.
LONGEST_FOR_A_THREAD = 16
FEWEST_ROWS_ABREAST = 4096
LONGEST_FOR_32_BITS = (1 << 30) - 1  # a counter needs two bits to spare

Axis = wf.Const[int | None]

EXAMPLES: list[dict[str, Any]] = [
    {"n": n, "dtype": dtype}
    for n in (10, 100, 1000, 100_000, 1_000_000, 10_000_000)  # one of each size class
    for dtype in ("float32", "int64")
]
array_operator: Callable[..., Callable[[Callable[..., wf.Plan]], wf.Operator[...]]] = partial(
    wf.operator, examples=EXAMPLES, handles_overlap=True
)


class Rows(NamedTuple):
    """A shape, and the axis to work along."""

    shape: tuple[int, ...]
    axis: int
    is_flattened: bool

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    def with_axis(self, *extents: int) -> tuple[int, ...]:
        return self.shape[: self.axis] + extents + self.shape[self.axis + 1 :]

    def of(self, *arrays: wf.Array | None) -> Any:
        """Arguments and results, as the programs take them. The first one's layout decides."""
        if self.is_flattened or len(self.shape) == 1:
            return [x if x is None or x.ndim == 1 else wf.ravel(x) for x in arrays]
        return wf.coalesced(arrays, self.axis)[0]

    def counter(self) -> Any:
        """An unsigned type for indices and counts."""
        if self.length > LONGEST_FOR_32_BITS:
            if wf.is_constant(self.length):
                return wf.uint64
            raise wf.ArgumentError(
                f"in a program, a row has at most {LONGEST_FOR_32_BITS:,} elements; split it"
            )
        return wf.uint32

    def with_tile(self, operator: str, run: Callable[[Tile], Any]) -> Any:
        length, elements = self.shape[self.axis], math.prod(self.shape)
        for longest, most, tile in TILES[operator]:
            if (longest is None or length <= longest) and (most is None or elements <= most):
                return run(tile)
        raise AssertionError("the last line of the table has no limit")

    def with_tile_unless_serial(self, operator: str, run: Callable[[Tile | None], None]) -> None:
        abreast = self.axis < len(self.shape) - 1 and math.prod(self.with_axis()) >= FEWEST_ROWS_ABREAST
        if abreast or self.shape[self.axis] <= LONGEST_FOR_A_THREAD:
            run(None)
        else:
            self.with_tile(operator, run)


def rows_of(name: str, x: wf.Array, axis: int | None) -> Rows:
    """An axis of None flattens the array."""
    if axis is None:
        return Rows((math.prod(x.shape),), 0, True)
    return Rows(tuple(x.shape), axis_of(name, axis, x.ndim), False)


def axis_of(name: str, axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        options = f"one from {-ndim} to {ndim - 1}, or None" if ndim else "None"
        raise wf.ArgumentError(f"axis is {axis}, but {name} has {ndim} dimension(s); pass {options}")
    return axis % ndim


def sum_type(dtype: Any, out: Any = None) -> Any:
    """As in NumPy, integers add up in 64 bits unless `out` says otherwise."""
    if out is None:
        return dtype if dtype.is_float else wf.uint64 if dtype.kind == "uint" else wf.int64
    wanted = wf.dtype_of(out[0] if isinstance(out, tuple) else out)
    if wanted is wf.bool_ or (dtype.is_float and not wanted.is_float):
        raise wf.ArgumentTypeError(
            f"out holds {wanted}, which cannot hold sums of {dtype}; pass a wider kind"
        )
    return wanted


def number_for(name: str, value: float, dtype: Any) -> Any:
    """A Python number that the dtype can hold."""
    if dtype.is_float:
        return float(value)
    if not (dtype.min <= value <= dtype.max and value == int(value)):
        raise wf.ArgumentError(f"{name} is {value}, which {dtype} cannot hold; pass one that it can")
    return int(value)
