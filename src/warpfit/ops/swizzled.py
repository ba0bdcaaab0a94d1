"""Shared matrices that can be filled along their lines and read across them, both at full speed."""

import math
from typing import Any, NamedTuple

import warpfit as wf

_PIECE, _PIECES = 16, 8  # bytes, and how many of those span the banks


class Swizzled(NamedTuple):
    """Each line has its pieces in another order, so that the same piece of eight lines is in different banks.

    Padding does that too, but lines then straddle the banks, and a copy into them takes a fifth longer.
    """

    memory: Any

    @property
    def shape(self) -> Any:
        return self.memory.shape

    @property
    def ndim(self) -> Any:
        return self.memory.ndim

    @property
    def dtype(self) -> Any:
        return self.memory.dtype

    @property
    def T(self) -> "Swizzled":
        return Swizzled(self.memory.T)

    def __getitem__(self, index: Any) -> Any:
        if self.ndim > 2:
            assert not isinstance(index, tuple), "choose one of the tiles first, as in tiles[stage][i, j]"
            return Swizzled(self.memory[index])
        return self.memory[place(self, *index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.memory[place(self, *index)] = value


def shared_tiles(like: Any, count: int, shape: tuple[int, int]) -> Swizzled:
    """Shared matrices for parts of `like`, to be filled by `wf.block_copy_async` and read by `wf.matrix`.

    `tiles[k]` is one of them, and `tiles[k][i, j]` an element.
    """
    assert all(wf.is_constant(x) for x in shape), "a tile's shape must be known at compile time"
    if like.unit_axis == 0:
        return Swizzled(wf.moveaxis(wf.shared(like.dtype, (count, *shape[::-1])), 1, 2))
    return Swizzled(wf.shared(like.dtype, (count, *shape)))


def memory_of(matrix: Any) -> Any:
    return matrix.memory if isinstance(matrix, Swizzled) else matrix


def place(matrix: Any, i: wf.Int, j: wf.Int) -> Any:
    """Where in its memory an element lies."""
    if not isinstance(matrix, Swizzled):
        return i, j
    if matrix.memory.unit_axis == 0:
        return place(matrix.T, j, i)[::-1]
    length, each = matrix.shape[1], _PIECE // matrix.dtype.itemsize
    orders = 1 if length % each else math.gcd(length // each, _PIECES)
    return i, j ^ i // (_PIECES // orders) % orders * each
