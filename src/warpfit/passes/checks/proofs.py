"""Proving that a polynomial is never negative, by putting a bound in place of its newest atom."""

from __future__ import annotations

from collections.abc import Iterator

from warpfit.ir.nodes import Op
from warpfit.passes.checks.polynomials import Atom, Poly
from warpfit.passes.checks.symbols import System

_MOST_STEPS = 150  # of one proof; giving up only leaves a check in place
_MOST_FACTS = 12  # about one atom

Known = dict[Atom, System]  # each fact under its newest atom


def knowing(known: Known, facts: System) -> Known:
    more = dict(known)
    for fact in facts:
        if fact.atoms and fact.bounds[0] < 0:
            newest = fact.atoms[-1]
            more[newest] = (fact.tightened(), *more.get(newest, ()))[:_MOST_FACTS]
    return more


def proves(known: Known, goal: Poly) -> bool:
    return _Proof().shows(known, goal)


def refutes(known: Known, system: System) -> bool:
    return any(proves(knowing(known, system[:k] + system[k + 1 :]), -x - 1) for k, x in enumerate(system))


class _Proof:
    def __init__(self) -> None:
        self.steps = 0

    def shows(self, known: Known, goal: Poly) -> bool:
        if goal.bounds[0] >= 0 or goal.bounds[1] < 0:
            return goal.bounds[0] >= 0
        self.steps += 1
        if self.steps > _MOST_STEPS:
            return False
        goal = goal.tightened()
        atom = goal.atoms[-1]
        if goal in known.get(atom, ()):
            return True
        slope, _ = goal.split(atom)
        sign = 0 if atom in slope.atoms else next((x for x in (1, -1) if self.shows(known, slope * x)), 0)
        for fact in self.facts(known, atom) if sign else ():
            step, _ = fact.split(atom)
            if step == slope:
                rest = goal - fact
            elif atom not in step.atoms and self.shows(known, step * sign - 1):
                # A multiple of the goal that is above minus the multiplier is not negative either.
                rest = (goal * step - fact * slope + step) * sign - 1
            else:
                continue
            if self.shows(known, rest):
                return True
        return bool(atom.cases) and all(
            self.shows(knowing(known, system), goal.given(atom, value))
            or any(self.shows(known, -x - 1) for x in system)
            for system, value in atom.cases
        )

    def facts(self, known: Known, atom: Atom) -> Iterator[Poly]:
        yield from known.get(atom, ())
        value = Poly.of(atom)
        match atom.op, atom.args:
            case Op.SHR, (dividend, count) if count.constant is not None and 0 <= count.constant < 63:
                divisor = 1 << count.constant
                yield from (dividend - value * divisor, value * divisor + divisor - 1 - dividend)
            case Op.FLOOR_DIV, (dividend, by) if self.shows(known, by - 1):
                yield from (dividend - value * by, value * by + by - 1 - dividend)
            case Op.MOD, (dividend, by) if self.shows(known, by - 1):
                yield from (value, by - 1 - value)
                if self.shows(known, dividend):
                    yield dividend - value
            case Op.AND, masks:
                for mask in masks:
                    if self.shows(known, mask):
                        yield from (value, mask - value)
        yield from (value - atom.low, -value + atom.high)
