"""Makes a kernel one loop, each trip of which runs from a barrier to the next.

PoCL copies the rest of a kernel for each conditional barrier, which takes exponential time. Here a thread
notes the barrier that it has reached and goes round, and then skips all that lies before that place.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import groupby

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.builder import Builder
from warpfit.ir.nodes import Op
from warpfit.ir.view import View
from warpfit.ir.visit import contains, find, rewrite, substitute

RUNNING, ENDED = 0, -1


def hoist_barriers(kernel: n.Kernel) -> n.Kernel:
    if not contains(kernel, n.Barrier):
        return kernel
    trips = _Trips()
    resumable = trips.resumable(rewrite(kernel, trips.ending, n.Return, n.Assert).body)
    lasting = {x: replace(x, mutable=True) for x in trips.outliving(resumable) if x not in kernel.params}
    b = Builder()
    for var in lasting.values():
        b.assign(var, a.cast(0, var.type))
    # The block leaves the loop together: after a trip on which no thread reached a barrier, or one failed.
    b.emit(trips.allocation)
    b.store(trips.last_waited, 0)
    b.store(trips.has_failed, 0)
    trip = b.let("trip", a.cast(0, t.uint32), mutable=True)
    with b.while_(True):
        b.emit(n.Barrier("block"))  # with only the other, PoCL 3 miscompiles the loop
        b.assign(trip, a.add(trip, 1))
        with b.if_(trips.is_(Op.NE, ENDED)):
            b.emit(n.Block(trips.meeting, (*resumable, trips.at(ENDED))))
        with b.if_(trips.is_(Op.NE, ENDED)):
            b.store(trips.last_waited, trip)
        b.emit(n.Barrier("block"))
        with b.if_(
            a.select(
                a.truth(b.load(trips.has_failed)), True, a.compare(Op.NE, b.load(trips.last_waited), trip)
            )
        ):
            b.emit(n.Break())
    return substitute(replace(kernel, body=b.body), lasting)


class _Trips:
    def __init__(self) -> None:
        self.place, self.meeting = n.Var(t.int32, "place", mutable=True), n.Label("meet")
        self.places, self.runs = 0, list[n.Body]()
        self.allocation = n.Allocate(n.Buffer("progress", t.uint32, "shared"), a.expr(2))
        words = View.dense(self.allocation.buffer, [a.expr(2)])
        self.last_waited, self.has_failed = words.element([0]), words.element([1])

    def at(self, place: int) -> n.Stmt:
        return n.Assign(self.place, a.cast(place, t.int32))

    def is_(self, op: Op, place: int) -> n.Expr:
        return a.compare(op, self.place, place)

    def ending(self, stmt: n.Return | n.Assert) -> n.Stmt | n.Body:
        end = self.at(ENDED), n.Exit(self.meeting)
        if isinstance(stmt, n.Return):
            return end
        b = Builder(stmt.at)
        b.emit(replace(stmt, condition=a.expr(False), failure="noted"))
        b.store(self.has_failed, 1)
        return n.If(a.negation(stmt.condition), (*b.body, *end))

    def outliving(self, body: n.Body) -> list[n.Var]:
        """The variables that something besides one run of plain statements mentions."""
        everywhere, runs = Counter(find(body, n.Var)), (Counter(find(run, n.Var)) for run in self.runs)
        confined = {x for run in runs for x in run if run[x] == everywhere[x]} - {self.place}
        return [x for x in everywhere if x not in confined]

    def resumable(self, body: n.Body) -> n.Body:
        result: list[n.Stmt] = []
        for meets, statements in groupby(body, lambda x: contains(x, n.Barrier)):
            if meets:
                result += map(self._entered, statements)
            else:
                self.runs.append(tuple(statements))
                result.append(n.If(self.is_(Op.EQ, RUNNING), self.runs[-1]))
        return tuple(result)

    def _entered(self, stmt: n.Stmt) -> n.Stmt:
        """By a thread that is running, or whose place lies within."""
        running = self.is_(Op.EQ, RUNNING)
        if isinstance(stmt, n.Barrier):
            self.places += 1
            resume = n.If(self.is_(Op.EQ, self.places), (self.at(RUNNING),))
            return n.If(running, (self.at(self.places), n.Exit(self.meeting)), (resume,))
        if isinstance(stmt, n.If):
            then, last = self.resumable(stmt.then), self.places
            condition = a.select(running, stmt.condition, self.is_(Op.LE, last))
            inner: n.Body = (n.If(condition, then, self.resumable(stmt.otherwise)),)
        elif isinstance(stmt, n.While):
            inner = (n.While(a.select(running, stmt.condition, True), self.resumable(stmt.body)),)
        elif isinstance(stmt, n.For):
            inner = self._counted(stmt, running)
        else:
            assert isinstance(stmt, n.Block), "nothing else has a body by now"
            inner = (replace(stmt, body=self.resumable(stmt.body)),)
        return n.If(self.is_(Op.LE, self.places), inner)

    def _counted(self, loop: n.For, running: n.Expr) -> n.Body:
        b, counter, upcoming = Builder(loop.at), loop.target, replace(loop.target, mutable=True)
        with b.if_(running):
            b.assign(upcoming, loop.start)
        below, above = (a.compare(op, upcoming, loop.stop) for op in (Op.LT, Op.GT))
        goes_on = below if loop.rising else a.select(a.compare(Op.GT, loop.step, 0), below, above)
        with b.while_(a.select(running, goes_on, True)):
            with b.if_(running):
                b.assign(counter, upcoming)
                b.assign(upcoming, a.add(counter, loop.step))
            b.statements += self.resumable(loop.body)
        return b.body
