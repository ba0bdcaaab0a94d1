"""Deals out each `wf.grid` loop: in strides on a GPU, and in contiguous chunks where a CPU is free to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.builder import Builder, capped_product, launch_index
from warpfit.ir.nodes import Op
from warpfit.ir.visit import contains, is_resumable, map_kernels, rewrite
from warpfit.plan import Chip


def takes_chunks(kernel: n.Kernel, chip: Chip) -> bool:
    """A kernel that never asks which thread it is cannot tell how its loops are dealt out."""
    return chip.is_cpu and not contains(kernel, n.LaunchIndex) and not is_resumable(kernel)


def expand_grid_loops(module: n.Module, chip: Chip) -> n.Module:
    def expand(kernel: n.Kernel) -> n.Kernel:
        chunked = takes_chunks(kernel, chip)

        def deal(loop: n.GridFor) -> n.Body:
            if not loop.is_flattened:
                return _expand(loop, kernel, chunked)
            return _by_rows(loop, kernel) if chunked else _by_odometer(loop, kernel)

        return rewrite(kernel, deal, n.GridFor)

    return map_kernels(module, expand)


def _expand(loop: n.GridFor, kernel: n.Kernel, chunked: bool) -> n.Body:
    b, rank = Builder(loop.at), len(loop.targets)
    nest: list[tuple[n.Var, n.Expr, n.Expr, n.Expr]] = []
    for axis, target, extent in zip(range(rank - 1, -1, -1), loop.targets, loop.extents, strict=True):
        # The outermost axis takes whatever further axes the launch has.
        position, threads = _position(kernel, range(axis, 3 if axis == rank - 1 else axis + 1))
        if chunked:
            size = b.let(f"{target.name}_chunk", a.ceil_div(a.greatest(extent, 0), threads))
            start = b.let(f"{target.name}_start", a.mul(position, size))
            nest.append(
                (target, start, b.let(f"{target.name}_stop", a.least(a.add(start, size), extent)), a.expr(1))
            )
        else:
            nest.append((target, position, extent, threads))
    body = loop.body
    for header in reversed(nest):
        body = (n.For(*header, body, at=loop.at),)
    return b.body + body


def _by_rows(loop: n.GridFor, kernel: n.Kernel) -> n.Body:
    """A CPU thread takes whole rows, whose loop can be vectorised."""
    b, row, (*outer, length) = Builder(loop.at), n.Var(t.weak_int, "row"), loop.extents
    for target, digit in zip(loop.targets, _digits(b, row, outer), strict=False):
        b.assign(target, digit)
    body = (*b.body, n.For(loop.targets[-1], a.expr(0), length, a.expr(1), loop.body, at=loop.at))
    return _expand(n.GridFor((row,), (capped_product(outer),), body, at=loop.at), kernel, True)


def _by_odometer(loop: n.GridFor, kernel: n.Kernel) -> n.Body:
    """A thread's point and its stride are each written in the extents' mixed radix, and added digit by digit.

    So no trip divides, and nothing needs more bits than an extent does, however many points there are.
    """
    b, (position, threads) = Builder(loop.at), _position(kernel, range(3))
    extents = [
        b.hold(f"{x.name}_stop", a.greatest(y, 0)) for x, y in zip(loop.targets, loop.extents, strict=True)
    ]
    starts, strides = (_digits(b, b.hold("number", x), extents) for x in (position, threads))
    point = [b.let(f"next_{x.name}", y, mutable=True) for x, y in zip(loop.targets, extents, strict=True)]
    with b.if_(a.compare(Op.GT, reduce(a.least, extents), 0)):  # or else it starts past the end
        for digit, start in zip(point, starts, strict=True):
            b.assign(digit, start)
    with b.while_(a.compare(Op.LT, point[0], extents[0])):
        carry = a.expr(0)
        for axis in reversed(range(len(point))):
            b.assign(loop.targets[axis], point[axis])
            total, extent = b.let("total", a.add(a.add(point[axis], strides[axis]), carry)), extents[axis]
            if axis:
                carry = b.let("carry", a.cast(a.compare(Op.GE, total, extent), t.weak_int))
            # The bounds tell range analysis what it could not follow round the loop.
            wrapped = a.greatest(a.sub(total, a.mul(carry, extent)), 0) if axis else total
            b.assign(point[axis], a.least(wrapped, extent))
        b.statements += loop.body
    return b.body


def _digits(b: Builder, number: n.Expr, extents: Sequence[n.Expr]) -> list[n.Expr]:
    """The first may be past its extent."""
    if len(extents) == 1:
        return [number]
    radix = a.greatest(extents[-1], 1)
    rest = b.let("rest", a.floor_div(number, radix))
    return [*_digits(b, rest, extents[:-1]), b.let("digit", a.operate(Op.MOD, number, radix))]


def _position(kernel: n.Kernel, axes: range) -> tuple[n.Expr, n.Expr]:
    """The thread's number among those that differ from it only on these axes, and how many they are."""
    position, count = a.expr(0), a.expr(1)
    for axis in axes:
        block, width, thread, blocks = (
            launch_index(kind, axis, kernel.block, kernel.rank)
            for kind in ("block_idx", "block_dim", "thread_idx", "grid_dim")
        )
        position = a.add(position, a.mul(a.add(a.mul(block, width), thread), count))
        count = a.mul(count, a.mul(blocks, width))
    return position, count
