"""Builds from compare-and-swap the atomic updates that the chip lacks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.builder import Builder
from warpfit.ir.nodes import Op
from warpfit.ir.visit import map_kernels, rewrite
from warpfit.plan import Chip


def expand_atomics(module: n.Module, chip: Chip) -> n.Module:
    def expand(atomic: n.Atomic) -> n.Atomic | n.Body:
        if _is_native(atomic.op, atomic.address.buffer.dtype, chip):
            return atomic
        return retry_loop(atomic, lambda b, old, operand: updated(b, atomic.op, old, operand))

    return map_kernels(module, lambda kernel: rewrite(kernel, expand, n.Atomic))


def _is_native(op: n.AtomicOp, dtype: t.DType, chip: Chip) -> bool:
    if op in ("load", "store", "cas"):
        return True
    if dtype.bits < 32:
        return False
    if dtype.is_float and op != "exchange":
        return op == "add" and (
            chip.has_float32_atomic_add if dtype is t.float32 else chip.has_float64_atomic_add
        )
    return True


def retry_loop(atomic: n.Atomic, update: Callable[..., n.Expr]) -> n.Body:
    """`update` takes a builder, the old value and the operands."""
    b, dtype = Builder(atomic.at), atomic.address.buffer.dtype
    axes = (replace(axis, index=b.freeze("at", axis.index)) for axis in atomic.address.axes)
    address, operands = replace(atomic.address, axes=tuple(axes)), [b.hold("operand", x) for x in atomic.args]
    expected, seen = n.Var(dtype, "expected", mutable=True), n.Var(dtype, "seen")
    b.emit(n.Atomic(expected, "load", address, (), "relaxed"))
    with b.while_(True):
        desired = a.cast(update(b, expected, *operands), dtype)
        b.emit(n.Atomic(seen, "cas", address, (expected, desired), atomic.order))
        bits = (a.bitcast(x, dtype.unsigned) if dtype.is_float else x for x in (seen, expected))
        with b.if_(a.compare(Op.EQ, *bits)):
            b.emit(n.Break())
        b.assign(expected, seen)
    if atomic.target:
        b.assign(atomic.target, expected)
    return b.body


def updated(b: Builder, op: n.AtomicOp, old: n.Expr, operand: n.Expr) -> n.Expr:
    if op in ("min", "max"):
        return b.extreme(Op[op.upper()], old, operand)
    return operand if op == "exchange" else a.operate(Op[op.upper()], old, operand)
