"""Finds the extremes that only keep an exponential in range, as a softmax's maximum does.

They cancel out of the results. So their gradient is 0, and not worth another pass over each row.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from warpfit.fusion.tape import Node
from warpfit.ir import types as t
from warpfit.language import maths
from warpfit.ops.device.monoids import SUM


class Law(NamedTuple):
    """How a value changes when the extreme grows by d: by adding k d, or by a factor of exp(k d)."""

    kind: str  # "shift", "scale" or "unknown"
    times: int = 1  # k is this,
    factors: tuple[Any, ...] = ()  # multiplied or divided by some of the tape's numbers


_UNKNOWN = Law("unknown")
_COMBINING = {"shift": (operator.add, operator.sub), "scale": (operator.mul, operator.truediv)}
_BETWEEN = {("shift", maths.exp): "scale", ("scale", maths.log): "shift"}


def cancels(nodes: Sequence[Node], extreme: int, results: Collection[int]) -> bool:
    laws = {extreme: Law("shift")}
    for number, node in enumerate(nodes):
        if any(k in laws for k in node.args) and (law := _law(nodes, node, laws, nodes[extreme])).times:
            laws[number] = law
    return not any(k in laws for k in results)


def _law(nodes: Sequence[Node], node: Node, laws: dict[int, Law], extreme: Node) -> Law:
    known = [laws[k] for k in node.args if k in laws]
    law, first, last = known[0], node.args[0], node.args[-1]
    if law is _UNKNOWN or len({(x.kind, x.factors) for x in known}) > 1 or not node.dtype.is_float:
        return _UNKNOWN
    if node.what in _COMBINING[law.kind]:
        one, other = (laws[k].times if k in laws else 0 for k in node.args)
        return law._replace(times=one + other if node.what is _COMBINING[law.kind][0] else one - other)
    if (
        law.kind == "shift"
        and node.what in _COMBINING["scale"]
        and last not in laws
        and nodes[last].size == 1
    ):
        return law._replace(factors=(*law.factors, node.what, last))
    if (law.kind, node.what) in _BETWEEN:
        return law._replace(kind=_BETWEEN[law.kind, node.what])
    is_along_row = node.what is SUM and (len(nodes[first].shape), node.axes) == (
        len(extreme.shape),
        extreme.axes,
    )
    return law if isinstance(node.what, t.DType) or (law.kind == "scale" and is_along_row) else _UNKNOWN
