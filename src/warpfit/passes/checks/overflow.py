"""Python's integers have no bounds, and ours have 64 bits: where that could show, and how to test it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.nodes import Expr, Op
from warpfit.ir.visit import children, find, operands
from warpfit.passes.ranges import Facts

_GROWING = (Op.ADD, Op.SUB, Op.MUL, Op.POW, Op.SHL, Op.NEG, Op.ABS)
_MODULAR = (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.AND, Op.OR, Op.XOR, Op.NOT)


def may_grow(node: n.Node) -> bool:
    return isinstance(node, n.Apply) and node.at.checked and node.type is t.weak_int and node.op in _GROWING


def needed_whole(function: n.Function, ranges: Facts) -> set[n.Node]:
    """The values of which more than the low 64 bits can matter. A hash that is masked in the end is none."""
    assigned: dict[n.Node, list[Expr]] = defaultdict(list)
    pending: list[tuple[n.Node, bool]] = []
    for stmt in find(function, n.Stmt):
        if isinstance(stmt, n.Assign) and stmt.target.type is t.weak_int:
            assigned[stmt.target].append(stmt.value)
            pending.append((stmt.value, False))
        else:
            pending += [(x, True) for x in operands(stmt)]
    seen: set[tuple[n.Node, bool]] = set()
    while pending:
        if (item := pending.pop()) not in seen:
            seen.add(item)
            node, whole = item
            pending += [(value, whole) for value in assigned.get(node, ())]
            pending += zip(children(node), _demands(node, whole, ranges), strict=False)
    return {node for node, whole in seen if whole}


def _demands(node: n.Node, whole: bool, ranges: Facts) -> Sequence[bool]:
    match node:
        case n.Cast(type) if type.is_integer and not type.weak and type is not t.int64:
            return [False]
        case n.Apply(type, Op.AND, args) if type.is_integer and any(_is_mask(x, ranges) for x in args):
            return [whole and _is_mask(x, ranges) for x in args]
        case n.Apply(type, Op.MOD, (_, n.Const(value=int(by)))) if by > 0 and by.bit_count() == 1:
            return [False, True]
        case n.Apply(op=Op.SHL | Op.POW):
            return [whole, True]
        case n.Apply(op=Op.SELECT):
            return [True, whole, whole]
        case n.Apply(op=op) if op in _MODULAR:
            return [whole, whole]
    return [True] * len(children(node))


def _is_mask(expr: Expr, ranges: Facts) -> bool:
    return (ranges.of(expr).low >= 0 and ranges.of(expr).high < t.int64.max) or (
        isinstance(expr, n.Const) and expr.value >= 0
    )


def wrapped(op: Op, args: Sequence[Expr]) -> Expr:
    return a.apply(op, t.int64, *(a.cast(x, t.int64) for x in args))


def is_exact(op: Op, args: Sequence[Expr]) -> Expr:
    """Whether the result fits in 64 bits."""
    result, x, y = wrapped(op, args), a.cast(args[0], t.int64), a.cast(args[-1], t.int64)
    if op in (Op.NEG, Op.ABS):
        return a.compare(Op.NE, x, t.int64.min)
    if op is Op.SHL:
        return a.compare(Op.EQ, a.operate(Op.SHR, result, y), x)
    if op in (Op.ADD, Op.SUB):
        rose = a.compare(Op.GT if op is Op.ADD else Op.LT, y, 0)
        return a.compare(Op.EQ, a.compare(Op.GT, result, x), rose)
    # A result that wrapped is 2^64 or more from the truth, which even a float32 can tell.
    estimate = a.apply(op, t.float32, *(a.cast(arg, t.float32) for arg in args))
    return a.compare(Op.LT, a.operate(Op.ABS, a.sub(estimate, a.cast(result, t.float32))), 2.0**62)
