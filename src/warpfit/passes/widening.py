"""Computes 8- and 16-bit values in 32 bits, and narrows each result.

For integers that is what C does anyway. For halves, float32 has enough bits to spare that rounding
twice gives the correctly rounded sum, difference, product, quotient and square root.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.visit import map_functions, rewrite
from warpfit.plan import Chip


def widen_narrow_types(module: n.Module, chip: Chip) -> n.Module:
    def widen(function: Any) -> Any:
        function = rewrite(function, _widen, n.Apply, n.Math, n.Cast, n.Field)
        return rewrite(function, _without_round_trip, n.Cast) if chip.is_cpu else function  # a GPU has halves

    return map_functions(module, widen)


def _without_round_trip(node: n.Cast) -> n.Expr:
    match node.value:
        case n.Cast(half, wide) if wide.type is node.type and half.is_float and _is_exact(wide, half):
            return wide
    return node


def _is_exact(wide: n.Expr, half: t.DType) -> bool:
    if isinstance(wide, n.Apply) and wide.op in (n.Op.NEG, n.Op.ABS, n.Op.MIN, n.Op.MAX):
        return all(_is_exact(x, half) for x in wide.args)
    return isinstance(wide, n.Cast) and wide.value.type is half


def _wide(type: t.DType) -> t.DType:
    if type.bits >= 32 or type.kind == "bool":
        return type
    return (t.float32 if type.is_float else t.int32).with_lanes(type.lanes)


def _widen(node: n.Apply | n.Math | n.Cast | n.Field) -> n.Node:
    if isinstance(node, n.Field):
        return replace(node, value=a.cast(node.value, _wide(node.value.type)))
    if isinstance(node, n.Cast):
        # Halves convert only to and from float32, and from float64, which must round once.
        source, result = node.value.type, node.type
        if source.is_float and source.bits == 16 and result.scalar is not t.float32:
            return a.cast(a.cast(node.value, _wide(source)), result)
        if result.is_float and result.bits == 16 and not source.is_float:
            return a.cast(a.cast(node.value, _wide(result)), result)
        return node
    if _wide(node.args[-1].type) is node.args[-1].type or getattr(node, "op", None) is n.Op.SELECT:
        return node
    args = tuple(a.cast(arg, _wide(arg.type)) for arg in node.args)
    return a.cast(replace(node, type=_wide(node.type), args=args), node.type)
