"""Marks the loops in which a thread may be waiting for another: those that read memory atomically."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from warpfit.ir import nodes as n
from warpfit.ir.visit import find, map_all, map_children, map_kernels, rewrite
from warpfit.plan import Chip


def mark_waits(module: n.Module, chip: Chip) -> n.Module:
    return map_kernels(module, lambda kernel: rewrite(kernel, _mark, n.While))


def _mark(loop: n.While) -> n.While:
    vars_used = find(loop, n.Var)
    if not any(
        x.target and (x.target.mutable or vars_used.count(x.target) > 1) for x in find(loop, n.Atomic)
    ):
        return loop
    pause = n.Pause(at=loop.at)

    def before_continue(node: n.Node) -> Any:
        if isinstance(node, (n.If, n.Block)):
            return map_children(node, before_continue)
        return (pause, node) if isinstance(node, n.Continue) else node

    return replace(loop, body=(*map_all(loop.body, before_continue), pause))
