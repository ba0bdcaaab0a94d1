"""Builds from shuffles the warp reductions that the chip lacks."""

from __future__ import annotations

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.builder import Builder
from warpfit.ir.nodes import Op
from warpfit.ir.visit import map_kernels, rewrite
from warpfit.plan import Chip


def expand_warp_reductions(module: n.Module, chip: Chip) -> n.Module:
    def expand(reduction: n.WarpOp) -> n.WarpOp | n.Body:
        type, kind = reduction.target.type, reduction.kind
        if kind not in ("sum", "min", "max") or (chip.has_warp_reduce and type in (t.int32, t.uint32)):
            return reduction
        # A butterfly: both lanes of a pair compute the same value, so all end with the same bits.
        b = Builder(reduction.at)
        total, theirs = (
            b.let(f"warp_{kind}", reduction.args[0], mutable=True),
            n.Var(type, "theirs", mutable=True),
        )
        for bit in reversed(range(chip.warp_size.bit_length() - 1)):
            b.emit(n.WarpOp(theirs, "shuffle_xor", (total, a.cast(1 << bit, t.int32))))
            b.assign(
                total, a.add(total, theirs) if kind == "sum" else b.extreme(Op[kind.upper()], total, theirs)
            )
        b.assign(reduction.target, total)
        return b.body

    return map_kernels(module, lambda kernel: rewrite(kernel, expand, n.WarpOp))
