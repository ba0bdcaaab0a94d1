"""Deals out each `wf.grid` loop: in strides on a GPU, and in contiguous chunks where a CPU is free to."""

from __future__ import annotations

from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.builder import Builder, launch_index
from warpfit.ir.visit import contains, is_resumable, map_kernels, rewrite
from warpfit.plan import Chip


def takes_chunks(kernel: n.Kernel, chip: Chip) -> bool:
    """A kernel that never asks which thread it is cannot tell how its loops are dealt out."""
    return chip.is_cpu and not contains(kernel, n.LaunchIndex) and not is_resumable(kernel)


def expand_grid_loops(module: n.Module, chip: Chip) -> n.Module:
    def expand(kernel: n.Kernel) -> n.Kernel:
        chunked = takes_chunks(kernel, chip)
        return rewrite(kernel, lambda loop: _expand(loop, kernel, chunked), n.GridFor)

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
