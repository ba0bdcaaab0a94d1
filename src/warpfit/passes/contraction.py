"""Fuses a multiplication into the addition that uses it, in kernels that ask for `fma` or `fast_math`."""

from __future__ import annotations

from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.nodes import Op
from warpfit.ir.visit import map_kernels, rewrite
from warpfit.plan import Chip


def contract(module: n.Module, chip: Chip) -> n.Module:
    return map_kernels(module, lambda kernel: rewrite(kernel, _fuse, n.Apply) if kernel.fma else kernel)


def _fuse(node: n.Apply) -> n.Expr:
    if not node.type.is_float or node.op not in (Op.ADD, Op.SUB):
        return node

    def signed(term: n.Expr) -> n.Expr:
        return a.operate(Op.NEG, term) if node.op is Op.SUB else term

    match node.args:
        case n.Apply(op=Op.MUL, args=(x, y)), z:
            return a.math("fma", x, y, signed(z))
        case z, n.Apply(op=Op.MUL, args=(x, y)):
            return a.math("fma", signed(x), y, z)
    return node
