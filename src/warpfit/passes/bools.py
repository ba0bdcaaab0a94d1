"""A bool in the caller's memory is a byte, and true unless it is 0. Pillow's masks, for one, hold 255."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.builder import Builder
from warpfit.ir.visit import map_kernels, rewrite
from warpfit.passes.atomics import retry_loop, updated
from warpfit.plan import Chip


def read_bools_as_bytes(module: n.Module, chip: Chip) -> n.Module:
    module = replace(module, host=rewrite(module.host, _read, n.Read))
    return map_kernels(module, _in_kernel)


def _read(read: n.Read) -> n.Read | n.Body:
    if read.target.type is not t.bool_:
        return read
    byte = n.Var(t.uint8, "byte")
    return replace(read, target=byte), n.Assign(read.target, a.truth(byte), at=read.at)


def _in_kernel(kernel: n.Kernel) -> n.Kernel:
    given = (x for x in kernel.params if isinstance(x, n.Buffer) and x.dtype is t.bool_)
    as_bytes = {buffer: replace(buffer, dtype=t.uint8) for buffer in given}

    def access(node: Any) -> Any:
        if isinstance(node, n.Buffer):
            return as_bytes.get(node, node)
        if node.address.buffer not in as_bytes.values():
            return node
        if isinstance(node, n.Load):
            return a.cast(replace(node, type=t.uint8.with_lanes(node.type.lanes)), node.type)
        if isinstance(node, n.Store):
            return replace(node, value=a.cast(node.value, t.uint8.with_lanes(node.value.type.lanes)))
        return _atomic(node)

    return rewrite(kernel, access, n.Buffer, n.Load, n.Store, n.Atomic) if as_bytes else kernel


def _atomic(atomic: n.Atomic) -> n.Body:
    old = atomic.target and n.Var(t.uint8, "byte")
    on_byte = replace(atomic, target=old, args=tuple(a.cast(x, t.uint8) for x in atomic.args))

    def update(b: Builder, byte: n.Expr, *operands: n.Expr) -> n.Expr:
        first, *rest = map(a.truth, operands)
        if atomic.op == "cas":
            return a.select(a.compare(n.Op.EQ, a.truth(byte), first), rest[0], a.truth(byte))
        return a.truth(updated(b, atomic.op, a.truth(byte), first))

    body = (on_byte,) if atomic.op in ("load", "store") else retry_loop(on_byte, update)
    return (*body, n.Assign(atomic.target, a.truth(old), at=atomic.at)) if atomic.target and old else body
