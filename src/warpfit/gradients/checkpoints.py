"""A thread's variables and local arrays as some trip of a loop found them, for a sweep that runs backwards.

The state after k trips goes to slot popcount(k). When trip i comes to be reversed, the slots still have every
state whose number is i with its lowest bits cleared. So n trips take n log n steps, and 64 slots.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.builder import Builder
from warpfit.ir.nodes import Expr, Op
from warpfit.ir.view import View

SLOTS = 64


def local(b: Builder, name: str, dtype: t.DType, *shape: a.Operand) -> View:
    buffer = n.Buffer(name, dtype, "local")
    b.emit(n.Allocate(buffer, a.product(shape)))
    return View.dense(buffer, [*map(a.expr, shape)])


def fill(b: Builder, array: View, source: View | None = None) -> None:
    with b.for_("k", 0, array.shape[0]) as k:
        b.store(array.element([k]), b.load(source.element([k])) if source else 0)


class Checkpoints:
    def __init__(
        self, b: Builder, variables: list[n.Var], arrays: Mapping[n.Buffer, Expr], trips: Expr
    ) -> None:
        """`arrays` has the size of each. What is in them all now is the state before the first trip."""
        self.b, self.trips = b, trips
        count = int(trips.value).bit_length() + 1 if isinstance(trips, n.Const) else SLOTS
        self.variables = {
            x: local(b, f"{x.name}_saved", _in_memory(x.type.scalar), count, x.type.lanes) for x in variables
        }
        self.arrays = {
            View.dense(x, [size]): local(b, f"{x.name}_saved", x.dtype, count, size)
            for x, size in arrays.items()
        }
        self._save(a.expr(0))

    def recall(self, trip: Expr, run: Callable[[Expr], Any]) -> None:
        """Trips are recalled from the last to the first. `run` makes the trip with a given number."""
        b, is_last = self.b, a.compare(Op.EQ, a.add(trip, 1), self.trips)
        known = b.let("known", a.select(is_last, 0, a.operate(Op.AND, trip, a.add(trip, 1))))
        slot = b.let("slot", a.count_bits(Op.POPCOUNT, known))
        for var, saved in self.variables.items():
            b.assign(var, b.load(saved.element([slot, 0]), var.type.lanes))
        for array, saved in self.arrays.items():
            fill(b, array, saved.subscript([slot]))
        with b.for_("again", known, trip) as again:
            run(again)
            self._save(b.let("slot", a.count_bits(Op.POPCOUNT, a.add(again, 1))))

    def _save(self, slot: Expr) -> None:
        for var, saved in self.variables.items():
            self.b.store(saved.element([slot, 0]), var)
        for array, saved in self.arrays.items():
            fill(self.b, saved.subscript([slot]), array)


def _in_memory(type: t.DType) -> t.DType:
    """A local array of weak floats gets the width that its values need."""
    return (t.deferred32 if type.is_python else type) if type.is_float else t.sized_type(type)
