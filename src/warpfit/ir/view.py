"""Strided N-dimensional arrays. They exist only while IR is built: what remains of them is addresses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from warpfit.errors import CompileError
from warpfit.ir import arithmetic as a, checks, nodes as n
from warpfit.ir.nodes import Expr, Op
from warpfit.ir.types import DType

NARROW = 1_000_000_000  # in most calls, no integer, offset or count of elements is greater


@dataclass(frozen=True, eq=False)
class View:
    buffer: n.Buffer
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]  # in elements
    origin: tuple[n.Axis, ...] = ()  # the subscripts applied so far
    is_dense: bool = False  # known to lie in C order, with no gaps
    is_small: bool = False  # known to have at most NARROW elements

    @staticmethod
    def dense(buffer: n.Buffer, shape: Sequence[Expr]) -> View:
        strides = tuple(a.product(shape[k + 1 :]) for k in range(len(shape)))
        return View(buffer, tuple(shape), strides, is_dense=True)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Expr:
        product = a.product(self.shape)
        return (
            n.Bounded(product.type, product, NARROW)
            if self.is_small and isinstance(product, n.Apply)
            else product
        )

    @property
    def unit_axis(self) -> int | None:
        """The last axis along which elements are known to be neighbours in memory."""
        known = [
            k for k, stride in enumerate(self.strides) if isinstance(stride, n.Const) and stride.value == 1
        ]
        return max(known, default=None)

    def subscript(
        self, items: Sequence[a.Operand | slice], at: n.Location = n.NOWHERE, lanes: int = 1
    ) -> View:
        """NumPy's basic indexing. Indexing every axis leaves a view of no dimensions.

        The last index is that of the first of `lanes` elements.
        """
        if len(items) > self.ndim:
            raise CompileError(
                f"{self.buffer.name} has {self.ndim} dimension(s) here but got {len(items)} indices; "
                "index it with fewer or pass an array with more"
            )
        origin, shape, strides = list(self.origin), [], []
        for axis, (item, extent, stride) in enumerate(zip(items, self.shape, self.strides, strict=False)):
            if isinstance(item, slice):
                start, length, step = resolve_slice(item, extent)
                if not (isinstance(start, n.Const) and start.value == 0):
                    origin.append(n.Axis(start, stride))
                shape.append(length)
                strides.append(a.mul(stride, step))
            else:
                index = a.index(item)
                if isinstance(index, n.Const) and index.value < 0:
                    index = a.add(extent, index)
                reach = lanes if axis == len(items) - 1 else 1
                index = checks.subscript(index, extent, self.buffer.name, f"axis {axis}", at, reach)
                origin.append(n.Axis(index, stride, extent))
        rest = len(items)
        layout = (*shape, *self.shape[rest:]), (*strides, *self.strides[rest:])
        return View(self.buffer, *layout, tuple(origin), is_small=self.is_small)

    def address(self, at: n.Location = n.NOWHERE, aligned: bool = False) -> n.Address:
        """Where the first element is."""
        return n.Address(self.buffer, self.origin, at, aligned)

    def element(self, items: Sequence[a.Operand | slice], at: n.Location = n.NOWHERE, lanes: int = 1) -> View:
        view = self.subscript(items, at, lanes)
        if view.ndim:
            raise CompileError(
                f"this names {view.ndim} whole dimension(s) of {self.buffer.name}, not one element; "
                "give an integer index for every axis"
            )
        return view

    def map(self, change: Callable[[Expr], Expr]) -> View:
        origin = (
            n.Axis(change(x.index), change(x.stride), x.extent and change(x.extent)) for x in self.origin
        )
        shape, strides = tuple(map(change, self.shape)), tuple(map(change, self.strides))
        return replace(self, shape=shape, strides=strides, origin=tuple(origin))

    def transposed(self, order: Sequence[int]) -> View:
        shape, strides = (tuple(axes[k] for k in order) for axes in (self.shape, self.strides))
        return replace(
            self, shape=shape, strides=strides, is_dense=self.is_dense and list(order) == sorted(order)
        )


def resolve_slice(item: slice, extent: Expr) -> tuple[Expr, Expr, int]:
    """A slice's start, length and step, clamped as Python clamps them."""
    step = 1 if item.step is None else item.step
    if type(step) is not int or step < 1:
        raise CompileError("a slice's step is a positive compile-time integer; compute the index instead")

    def bound(given: Any, default: Expr) -> Expr:
        if given is None:
            return default
        value = a.index(given)
        from_end = a.greatest(a.add(value, extent), 0)
        return a.select(a.compare(Op.LT, value, 0), from_end, a.least(value, extent))

    start, stop = bound(item.start, a.expr(0)), bound(item.stop, extent)
    distance = stop if item.start is None else a.greatest(a.sub(stop, start), 0)
    return start, a.ceil_div(distance, step), step
