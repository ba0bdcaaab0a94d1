"""Rewrites a tape so that halves are computed in float32, and rounded only by a conversion.

Every result is a conversion. What the planner stores between launches is then float32 too.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from warpfit.fusion.tape import Node
from warpfit.ir import types as t
from warpfit.language import maths
from warpfit.ops.device.monoids import SUM

HALVES = (t.float16, t.bfloat16)
# These only choose a value or its sign, so rounding before them is the same as rounding after.
_CHOOSING = (operator.neg, operator.abs, maths.relu, maths.minimum, maths.maximum, maths.where)
# Chips do these on pairs of halves, with the bits that rounding a float32 would give.
_PACKED = (operator.add, operator.sub, operator.mul)


def widen_halves(tape: Sequence[Node]) -> list[Node]:
    """Each node keeps its number, and the new ones come last."""
    nodes, unrounded = list(tape), _needed_unrounded(tape)
    widened: dict[int, int] = {}

    def added(node: Node) -> int:
        nodes.append(node)
        return len(nodes) - 1

    def wide(number: int) -> int:
        if nodes[number].dtype in HALVES and number not in widened:
            widened[number] = added(Node("apply", t.float32, t.float32, nodes[number].shape, (number,)))
        return widened.get(number, number)

    for number, node in enumerate(tape):
        if node.dtype not in HALVES or node.kind == "input" or node.what is node.dtype:
            continue
        exact = all(_holds(node.dtype, nodes[k]) for k in _values(node))
        if exact and (_chooses(node) or (node.what in _PACKED and number not in unrounded)):
            continue
        args = node.args if node.kind == "gather" else tuple(map(wide, node.args))
        nodes[number] = node._replace(dtype=t.float32, args=args)
        if exact and node.kind == "reduce" and node.what is not SUM:  # the extreme of halves is one of them
            nodes[number] = Node("apply", node.dtype, node.dtype, node.shape, (added(nodes[number]),))
    return nodes


def _needed_unrounded(tape: Sequence[Node]) -> set[int]:
    """The nodes of which some use could tell whether they were rounded."""
    needed: set[int] = set()
    for number, node in reversed(list(enumerate(tape))):
        rounds = node.what is node.dtype or (_chooses(node) and number not in needed)
        blind = [k for k in _values(node) if rounds and tape[k].dtype is node.dtype]
        needed.update(k for k in node.args if node.args.count(k) > blind.count(k))
    return needed


def _chooses(node: Node) -> bool:
    return node.kind == "gather" or node.what in _CHOOSING


def _values(node: Node) -> tuple[int, ...]:
    """Its arguments, without subscripts and conditions."""
    return node.args[:1] if node.kind == "gather" else node.args[node.what is maths.where :]


def _holds(half: t.DType, node: Node) -> bool:
    if node.kind == "literal":
        return bool(t.convert(node.what.value, half) == node.what.value)
    return node.dtype in (half, t.bool_)
