"""The adjoints of warp operations: each lane's gradient goes back to the lanes that its value came from."""

from __future__ import annotations

from warpfit.gradients.chain_rule import refusal
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.builder import Builder, linear_index
from warpfit.ir.nodes import Expr, Op


def exchanged_back(b: Builder, stmt: n.WarpOp, gradient: Expr, kernel: n.Kernel, warp_size: int) -> Expr:
    value, *partner = stmt.args
    if kernel.threads % warp_size:
        raise refusal(
            f"the shuffle at {stmt.at.chain} is in a block that ends within a warp", "use whole warps"
        )
    if stmt.kind == "sum" or (stmt.kind == "shuffle_xor" and isinstance(partner[0], n.Const)):
        return b.warp_op(stmt.kind, gradient, *partner)
    if stmt.kind in ("min", "max"):
        is_extreme = a.compare(Op.EQ, value, stmt.target)
        count = b.warp_op("sum", a.cast(is_extreme, t.int32))
        return a.select(
            is_extreme, a.operate(Op.DIV, b.warp_op("sum", gradient), a.cast(count, gradient.type)), 0
        )
    lane = a.operate(Op.MOD, linear_index("thread_idx", kernel.block, kernel.rank), warp_size)
    source = b.warp_op(stmt.kind, a.cast(lane, t.int32), *partner)
    total = b.let("d_shuffled", a.cast(0, gradient.type), mutable=True)
    with b.for_("taker", 0, warp_size) as taker:
        theirs, their_source = (b.warp_op("shuffle", x, taker) for x in (gradient, source))
        b.assign(total, a.add(total, a.select(a.compare(Op.EQ, their_source, lane), theirs, 0)))
    return total
