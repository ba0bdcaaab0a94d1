"""Deals out each `wf.grid` loop: in strides on a GPU, and in contiguous chunks where a CPU is free to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.builder import Builder, capped_product, launch_index
from warpfit.ir.nodes import Op
from warpfit.ir.visit import contains, is_resumable, map_children, map_launches, rewrite
from warpfit.passes.hoisting import Uniforms, in_arguments, with_parameters
from warpfit.passes.ranges import Facts, infer_ranges
from warpfit.plan import Chip

MOST_TRIPS = 2_000_000_000


def takes_chunks(kernel: n.Kernel, chip: Chip) -> bool:
    """A kernel that never asks which thread it is cannot tell how its loops are dealt out."""
    return chip.is_cpu and not contains(kernel, n.LaunchIndex) and not is_resumable(kernel)


def expand_grid_loops(module: n.Module, chip: Chip) -> n.Module:
    for kernel in module.kernels:
        if contains(kernel, n.GridFor):
            module = _in_kernel(module, kernel, chip)
    return module


def _in_kernel(module: n.Module, kernel: n.Kernel, chip: Chip) -> n.Module:
    chunked, from_host, limits = takes_chunks(kernel, chip), dict[n.Var, n.Expr](), Builder(kernel.at)
    position, threads = _position(kernel, range(3))

    def deal(loop: n.GridFor) -> n.Body:
        if not loop.is_flattened:
            return _expand(loop, kernel, chunked)
        if chunked:
            return _by_rows(loop, kernel)
        points = capped_product(loop.extents)
        trips = a.ceil_div(a.sub(points, position), threads)
        if uniform := Uniforms(kernel).of(points):  # then no thread need divide, or count in 64 bits
            rounds, rest = (a.operate(op, uniform, a.greatest(threads, 1)) for op in (Op.FLOOR_DIV, Op.MOD))
            text = f"{loop.at}: this wf.grid has over {MOST_TRIPS:,} points a thread; launch more threads"
            limits.require(
                a.operate(Op.OR, a.compare(Op.LE, rounds, MOST_TRIPS), a.compare(Op.EQ, threads, 0)),
                "fit",
                text,
            )
            whole, left = n.Var(t.weak_int, "rounds"), n.Var(t.weak_int, "left_over")
            from_host.update({whole: n.Bounded(t.weak_int, rounds, MOST_TRIPS), left: rest})
            trips = a.add(whole, a.cast(a.compare(Op.LT, position, left), t.weak_int))
        known = infer_ranges(replace(module, kernels=(kernel,)), chip)
        return _by_odometer(loop, kernel, trips, Facts(known, known.kernels[0]))

    def guard(launch: n.Launch, launched: n.Kernel) -> n.Body:
        tests = (x for x in limits.body if launched is kernel)
        return *(map_children(x, lambda part: in_arguments(part, kernel, launch)) for x in tests), launch

    body = rewrite(kernel, deal, n.GridFor).body
    return with_parameters(map_launches(module, guard) if limits.body else module, kernel, body, from_host)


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


def _by_odometer(loop: n.GridFor, kernel: n.Kernel, trips: n.Expr, facts: Facts) -> n.Body:
    """A thread's point and its stride are each written in the extents' mixed radix, and added digit by digit.

    So no trip divides, and no index needs more bits than its extent does, however many points there are.
    The trips are counted apart, which lets a GPU's compiler unroll them.
    """
    b, (position, threads) = Builder(loop.at), _position(kernel, range(3))
    extents = [b.hold(f"{x.name}_stop", y) for x, y in zip(loop.targets, loop.extents, strict=True)]
    position, threads = b.hold("position", position), b.hold("threads", threads)
    starts, strides = (_digits(b, x, extents) for x in (position, threads))
    point = [b.let(f"next_{x.name}", y, mutable=True) for x, y in zip(loop.targets, starts, strict=True)]
    with b.for_("trip", 0, trips):
        carry = a.expr(False)
        for axis, extent in reversed(list(enumerate(extents))):
            most = max(facts.of(loop.extents[axis]).high - 1, 0)  # which range analysis could not follow
            b.assign(loop.targets[axis], n.Bounded(t.weak_int, point[axis], most))
            total = b.let("total", a.add(a.add(loop.targets[axis], strides[axis]), a.cast(carry, t.weak_int)))
            if axis:
                carry = b.let("carry", a.compare(Op.GE, total, extent))
                total = b.let("total", a.select(carry, a.sub(total, extent), total))
            b.assign(point[axis], n.Bounded(t.weak_int, total, most) if axis else a.least(total, most))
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
