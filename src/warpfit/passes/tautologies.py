"""Decides the comparisons of an integer with itself, which copies had hidden and C compilers warn of."""

from __future__ import annotations

from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.nodes import Op
from warpfit.ir.types import bool_
from warpfit.ir.visit import map_functions, rewrite
from warpfit.plan import Chip


def fold_tautologies(module: n.Module, chip: Chip) -> n.Module:
    return map_functions(module, lambda function: rewrite(function, _folded, n.Apply))


def _folded(expr: n.Apply) -> n.Expr:
    match expr:
        case n.Apply(type, op, (n.Var() as one, other)) if one is other and op in n.COMPARISONS:
            return a.expr(op in (Op.EQ, Op.LE, Op.GE)) if type is bool_ and not one.type.is_float else expr
        case n.Apply(type, Op.AND | Op.OR as op, (n.Const() as known, rest) | (rest, n.Const() as known)):
            if type is bool_:
                return rest if bool(known.value) == (op is Op.AND) else known
        case n.Apply(_, Op.SELECT, (n.Const(value=chosen), then, otherwise)):
            return then if chosen else otherwise
    return expr
