"""From the key of a variant to the parameters of its host function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from warpfit.backends import ffi
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.view import View
from warpfit.jit.arrays import unsupported_dtype
from warpfit.language.launches import axis_names
from warpfit.language.values import Value


class Signature:
    """The host function's parameters, in the order of native/arguments.c, and what is known of them."""

    def __init__(self, names: Sequence[str], key: ffi.Key) -> None:
        self.params: list[n.Var | n.Buffer] = []
        self.ranges: dict[n.Var, n.Range] = {}
        self.extents: dict[n.Buffer, n.Extent] = {}
        self.overlapping: set[n.Buffer] = set()
        self.wide = key.wide
        self.values: dict[str, Value] = {}
        for name, argument in zip(names, key.arguments, strict=True):
            if isinstance(argument, ffi.ArrayKey):
                self.values[name] = self.array(name, argument)
            elif argument is t.weak_int:
                self.values[name] = self.integer(name, signed=True, widest=t.int64.max)
            else:
                self.values[name] = argument and self.scalar(name, argument)

    def annotate(self, module: n.Module) -> n.Module:
        return replace(
            module, ranges=self.ranges, extents=self.extents, overlapping=frozenset(self.overlapping)
        )

    def positions(self, buffers: set[n.Buffer]) -> frozenset[int]:
        arguments = enumerate(self.values.values())
        return frozenset(k for k, value in arguments if isinstance(value, View) and value.buffer in buffers)

    def scalar(self, name: str, dtype: t.DType) -> n.Expr:
        """A float of any width arrives as a double."""
        var = n.Var(t.weak_float if dtype.is_float else dtype, name)
        self.params.append(var)
        return a.cast(var, dtype)

    def integer(self, name: str, signed: bool, widest: int = ffi.WIDE, multiple: int = 1) -> n.Var:
        var, limit = n.Var(t.weak_int, name), widest if self.wide else ffi.NARROW
        self.params.append(var)
        self.ranges[var] = n.Range(-limit - 1 if signed else 0, limit, multiple)
        return var

    def array(self, name: str, key: ffi.ArrayKey) -> View:
        if key.dtype is None:
            raise unsupported_dtype(name)
        buffer, itemsize = n.Buffer(name, key.dtype), key.dtype.itemsize
        self.params.append(buffer)
        self.extents[buffer] = n.Extent(
            t.int64.max if self.wide else ffi.NARROW, 16 if key.aligned else itemsize
        )
        if key.overlaps:
            self.overlapping.add(buffer)
        labels, multiple = axis_names(name, key.ndim), 16 // itemsize if key.aligned else 1
        shape = [self.integer(label, signed=False) for label in labels[: key.ndim]]
        strides: list[n.Expr] = [
            self.integer(label, signed=True, multiple=multiple) for label in labels[key.ndim :]
        ]
        if key.unit_axis >= 0:
            strides[key.unit_axis] = a.expr(1)
        return View(buffer, tuple(shape), tuple(strides), is_small=not self.wide)
