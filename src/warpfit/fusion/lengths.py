"""Extents that a program learns only as it runs.

They are no ints, so that a plan cannot come to depend on one by accident: it may only multiply them, ask
whether two are the same, and go by an `estimate` where any answer is right.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from warpfit.ir import arithmetic as a, nodes as n


@dataclass(eq=False)
class Unknown:
    value: n.Expr
    guess: int = 1 << 40  # a stride keeps this one


@dataclass(frozen=True)
class Length:
    """A product."""

    factors: tuple[Unknown, ...]
    scale: int = 1

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Length):
            return Length(tuple(sorted(self.factors + other.factors, key=id)), self.scale * other.scale)
        return Length(self.factors, self.scale * other) if other else 0

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "?"


class Unsettled(Exception):
    """Two extents must be equal. Once that is noted, the function is traced again."""


def estimate(extent: Any) -> int:
    return extent.scale * math.prod(x.guess for x in extent.factors) if type(extent) is Length else extent


def value_of(extent: Any) -> Any:
    if type(extent) is not Length:
        return extent
    return a.product([*(x.value for x in extent.factors), a.expr(extent.scale)])


def is_known(*extents: Any) -> bool:
    return not any(isinstance(x, (Length, n.Expr)) for x in extents)


def agree(one: Any, other: Any) -> bool:
    if one != other and not is_known(one, other):
        raise Unsettled(*((other, one) if is_known(one) else (one, other)))
    return bool(one == other)


class Lengths:
    """Those of one call, which outlive each attempt to trace it."""

    def __init__(self) -> None:
        self.unknown: dict[Hashable, Length] = {}
        self.equal: dict[Length, Any] = {}

    def of(self, value: n.Expr, key: Hashable = None) -> Any:
        if isinstance(value, n.Const):
            return value.value
        found = self.unknown.setdefault(key or value, Length((Unknown(value),)))
        while found in self.equal:
            found = self.equal[found]
        return found

    def computed(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self.of(a.expr(function(*map(value_of, operands))), (function, *operands))
