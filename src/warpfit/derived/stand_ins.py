"""Arrays that lie in memory as a caller's did, at other lengths. They hold zeros, which any check accepts."""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from warpfit.backends.ffi import NARROW
from warpfit.jit.arrays import library_of, strides_of
from warpfit.plan.integers import round_up

Lengths = Mapping[Hashable, int]  # by label

_ALIGNMENT = 16  # in bytes; code is compiled for no more


class Axis(NamedTuple):
    label: Hashable | None  # axes with the same one are resized together, and those with none are not
    extent: int
    stride: int


class Layout(NamedTuple):
    """In elements. Views of the same memory have one `owner`, and `offset` is that of the lowest element."""

    dtype: Any  # PyTorch's or NumPy's
    axes: tuple[Axis, ...]
    owner: int
    offset: int

    @staticmethod
    def of(array: Any, labels: Sequence[Hashable | None], owners: dict[int, int]) -> Layout:
        """`owners` numbers the blocks of memory that a call's arrays have been found in."""
        shape, strides, (start, first) = tuple(array.shape), strides_of(array), _addresses(array)
        offset = (first - start + start % _ALIGNMENT) // array.dtype.itemsize
        offset += sum(min(stride, 0) * (n - 1) for n, stride in zip(shape, strides, strict=True))
        if 0 in shape:  # which has no strides to speak of
            strides = tuple(math.prod(max(n, 1) for n in shape[k + 1 :]) for k in range(len(shape)))
            start, offset = id(array), 0
        axes = tuple(map(Axis, labels, shape, strides))
        return Layout(array.dtype, axes, owners.setdefault(start, len(owners)), offset)

    @property
    def span(self) -> int:
        return self.offset + 1 + sum(abs(x.stride) * max(x.extent - 1, 0) for x in self.axes)

    def resized(self, lengths: Lengths) -> Layout:
        """A distance that spans whole axes grows with them, and any padding stays as it was."""
        whole = max(self.span, *(x.extent * abs(x.stride) for x in self.axes), 0)
        # An axis of one element may have been given no stride, and is then taken for the outermost.
        axes = [x._replace(stride=whole) if x.extent == 1 and not x.stride else x for x in self.axes]
        outwards = sorted(range(len(axes)), key=lambda k: (abs(axes[k].stride), axes[k].extent > 1, -k))

        def moved(distance: int, within: list[int]) -> int:
            if not within:
                return distance
            (label, extent, stride), inner = axes[within[-1]], within[:-1]
            if not stride:
                return moved(distance, inner)
            times, rest = divmod(distance, abs(stride) * max(extent, 1))
            return times * max(lengths.get(label, extent), 1) * moved(abs(stride), inner) + moved(rest, inner)

        def resized_axis(k: int) -> Axis:
            label, extent, stride = axes[k]
            step = moved(abs(stride), outwards[: outwards.index(k)])
            return Axis(label, lengths.get(label, extent), -step if stride < 0 else step)

        offset = moved(self.offset, outwards)
        return self._replace(axes=tuple(map(resized_axis, range(len(axes)))), offset=offset)

    def view_of(self, memory: Any) -> Any:
        shape, strides = [x.extent for x in self.axes], [x.stride for x in self.axes]
        first = self.offset - sum(min(x.stride, 0) * max(x.extent - 1, 0) for x in self.axes)
        if not isinstance(self.dtype, np.dtype):  # NumPy has no bfloat16, so a tensor stays one
            return sys.modules["torch"].from_numpy(memory).view(self.dtype).as_strided(shape, strides, first)
        size = self.dtype.itemsize
        return np.ndarray(shape, self.dtype, memory, first * size, [x * size for x in strides])


def stand_ins(layouts: Sequence[Layout]) -> list[Any]:
    """On the host, where memory that is never touched costs only address space."""
    if any(x.span > NARROW for x in layouts):
        raise MemoryError(f"an array would have more than {NARROW:,} elements")
    sizes: dict[int, int] = {}
    for x in layouts:
        sizes[x.owner] = max(sizes.get(x.owner, 0), x.span * x.dtype.itemsize)
    memory = {owner: np.zeros(round_up(size, _ALIGNMENT), np.uint8) for owner, size in sizes.items()}
    return [x.view_of(memory[x.owner]) for x in layouts]


def _addresses(array: Any) -> tuple[int, int]:
    """Of the memory that it is a view of, and of its first element."""
    if library_of(type(array)) == "torch":
        return array.untyped_storage().data_ptr(), array.data_ptr()
    if library_of(type(array)) == "cupy":
        return array.data.mem.ptr, array.data.ptr
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner.ctypes.data, array.ctypes.data
