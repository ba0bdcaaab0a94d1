"""Integers as polynomials over the things that are not known about them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import count

from warpfit.ir import arithmetic as a, nodes as n, types as t

_clock = count()


@dataclass(eq=False)
class Atom:
    """A value that is no polynomial: a parameter, a counter, a load, or an operator on polynomials."""

    low: int
    high: int
    expr: n.Expr | None  # computes it anywhere that its `roots` exist
    depth: int = 0  # of a root: 0 for what the host knows, 1 for a thread, and one more for each loop
    op: n.Op | None = None
    args: tuple[Poly, ...] = ()
    cases: tuple[tuple[tuple[Poly, ...], Poly], ...] = ()  # where all of these are >= 0, it has that value
    age: int = field(default_factory=lambda: next(_clock))

    @cached_property
    def roots(self) -> frozenset[Atom]:
        return frozenset().union(*(arg.roots for arg in self.args)) if self.args else frozenset([self])


Monomial = tuple[Atom, ...]  # oldest first


class Poly:
    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        summed: dict[Monomial, int] = defaultdict(int)
        for monomial, factor in terms:
            summed[monomial] += factor
        self.terms = {monomial: factor for monomial, factor in summed.items() if factor}

    @staticmethod
    def of(value: Poly | Atom | int) -> Poly:
        if isinstance(value, Poly):
            return value
        return Poly([((value,), 1) if isinstance(value, Atom) else ((), value)])

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __add__(self, other: Poly | int) -> Poly:
        return Poly([*self.terms.items(), *Poly.of(other).terms.items()])

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    def __mul__(self, other: Poly | int) -> Poly:
        return Poly(
            (tuple(sorted(one + two, key=_age)), x * y)
            for one, x in self.terms.items()
            for two, y in Poly.of(other).terms.items()
        )

    @property
    def constant(self) -> int | None:
        return None if self.atoms else self.terms.get((), 0)

    @cached_property
    def atoms(self) -> list[Atom]:
        """Oldest first."""
        return sorted({atom for monomial in self.terms for atom in monomial}, key=_age)

    @cached_property
    def roots(self) -> frozenset[Atom]:
        return frozenset().union(*(atom.roots for atom in self.atoms))

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, factor in self.terms.items():
            ends = [factor]
            for atom in monomial:
                ends = [x * y for x in (min(ends), max(ends)) for y in (atom.low, atom.high)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def split(self, atom: Atom) -> tuple[Poly, Poly]:
        """The `slope` and `rest` that make it `slope * atom + rest`. The slope may have the atom again."""
        slope = (
            ((*m[: m.index(atom)], *m[m.index(atom) + 1 :]), x) for m, x in self.terms.items() if atom in m
        )
        return Poly(slope), Poly(term for term in self.terms.items() if atom not in term[0])

    def given(self, atom: Atom, value: Poly) -> Poly:
        if atom not in self.atoms:
            return self
        slope, rest = self.split(atom)
        return slope.given(atom, value) * value + rest

    def tightened(self) -> Poly:
        """The plainest polynomial that is >= 0 for the same integers."""
        common = math.gcd(*(factor for monomial, factor in self.terms.items() if monomial))
        return Poly((m, x // common) for m, x in self.terms.items()) if common > 1 else self

    @property
    def is_computable(self) -> bool:
        parts = (Poly([term]).bounds for term in self.terms.items())
        alone = len(self.terms) == 1 and [*self.terms.values()] == [1] and len(*self.terms) == 1
        if any(abs(x) > t.int64.max for x in self.terms.values()):  # even beside an atom that is always 0
            return False
        return all(x.expr for x in self.atoms) and (alone or sum(max(-x, y) for x, y in parts) <= t.int64.max)

    def expr(self, type: t.DType = t.weak_int) -> n.Expr:
        """A value that is no integer is a single atom."""
        if type.is_float or type.lanes > 1 or (type is t.bool_ and self.atoms):
            (atom,) = self.atoms
            assert atom.expr
            return atom.expr
        total = a.expr(0)
        for monomial, factor in sorted(
            self.terms.items(), key=lambda x: (not x[0], x[1] < 0, [*map(_age, x[0])])
        ):
            term = reduce(
                a.mul, (a.cast(x.expr, t.weak_int) for x in monomial if x.expr), a.expr(abs(factor))
            )
            total = a.add(total, term) if factor > 0 else a.sub(total, term)
        return a.cast(total, type)

    def _sides(self) -> tuple[n.Op, Poly, Poly]:
        left, is_strict = Poly(term for term in self.terms.items() if term[1] > 0), self.terms.get((), 0) < 0
        return n.Op.GT if is_strict else n.Op.GE, left, left - self - int(is_strict)

    @property
    def is_testable(self) -> bool:
        return all(side.is_computable for side in self._sides()[1:])

    def holds(self) -> n.Expr:
        """Whether it is >= 0, with each term on the side where it is positive."""
        op, left, right = self._sides()
        return a.compare(op, left.expr(), right.expr())


def _age(atom: Atom) -> int:
    return atom.age
