"""Drops the warp operations where a warp is only one lane."""

from __future__ import annotations

from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.visit import map_kernels, rewrite
from warpfit.plan import Chip


def dissolve_single_lanes(module: n.Module, chip: Chip) -> n.Module:
    def dissolve(stmt: n.WarpOp | n.Barrier) -> n.Stmt | n.Body:
        if isinstance(stmt, n.Barrier):
            return () if stmt.scope == "warp" else stmt
        own = 1 if stmt.kind == "match" else stmt.args[0]
        return n.Assign(stmt.target, a.cast(own, stmt.target.type), at=stmt.at)

    if chip.warp_size > 1:
        return module
    return map_kernels(module, lambda kernel: rewrite(kernel, dissolve, n.WarpOp, n.Barrier))
