"""The loops and guards that lead to a point of a kernel, and moving a check out through them."""

from __future__ import annotations

from dataclasses import dataclass, field

from warpfit.ir import nodes as n
from warpfit.passes.checks.elimination import Counter, Failure, eliminate
from warpfit.passes.checks.polynomials import Atom, Poly
from warpfit.passes.checks.symbols import Symbols, System


@dataclass(eq=False)
class Loop:
    """A loop, or the launch itself. With no counters, nobody knows which trips it makes."""

    depth: int  # of what exists before it
    counters: list[Counter] = field(default_factory=list)
    is_grid: bool = False
    before: list[n.Stmt] = field(default_factory=list)  # the tests that have moved there
    tested: set[System] = field(default_factory=set)


class Path:
    """The point is reached exactly where every guard holds, on some trip of every loop."""

    def __init__(self, symbols: Symbols, has_own_grid: bool) -> None:
        self.symbols, function = symbols, symbols.ranges.function
        self.threads = _threads(function, symbols) if isinstance(function, n.Kernel) else []
        self.launch = Loop(0, self.threads if has_own_grid else [])
        self.steps: list[System | Loop] = [self.launch]

    def moves(self, ways: list[System], message: n.Message, at: n.Location) -> bool:
        """Tests for these ways of failing as early as it can, if that is before any loop."""
        shown = {part: self.symbols.of(part.value) for part in message if isinstance(part, n.Field)}
        if not (self.threads and all(x.is_computable for x in shown.values())):
            return False
        place = self._furthest([Failure(x) for x in ways], {root for x in shown.values() for root in x.roots})
        if place is None:
            return False
        loop, failures = place
        restated = tuple(x if isinstance(x, str) else n.Field(shown[x].expr(x.value.type)) for x in message)
        for failure in failures:
            if failure.system not in loop.tested:
                loop.tested.add(failure.system)
                loop.before += failure.report(restated, at)
        return True

    def _furthest(self, failures: list[Failure], shown: set[Atom]) -> tuple[Loop, list[Failure]] | None:
        """The outermost loop before which it is known whether one of these will happen."""
        best, in_grid = None, False
        for step in reversed(self.steps):
            if not isinstance(step, Loop):
                failures = [x.under(step) for x in failures]
                continue
            # Of a planned launch, all that is known is that each point of a `wf.grid` gets a thread.
            is_planned = step is self.launch and not step.counters
            if not (in_grid if is_planned else step.counters) or (
                step.is_grid and not self._is_fair(step, failures)
            ):
                break
            in_grid |= step.is_grid
            for counter in reversed(step.counters):
                if (fewer := eliminate(self.symbols, failures, counter)) is None:
                    return best
                failures, shown = fewer, shown - {counter.atom} | counter.start.roots
            needed = shown.union(*(x.roots for x in failures))
            if not all(x.is_testable for failure in failures for x in failure.system):
                break
            if any(
                x.depth > step.depth or (is_planned and isinstance(x.expr, n.LaunchIndex)) for x in needed
            ):
                break
            best = step, failures
        return best

    def _is_fair(self, grid: Loop, failures: list[Failure]) -> bool:
        """Whether it makes no difference which thread gets which point of this `wf.grid`."""
        steps = self.steps[1 : self.steps.index(grid) + 1]
        loops = [x for x in steps if isinstance(x, Loop)]
        counters = [counter for loop in loops for counter in loop.counters]
        systems = [x for x in steps if not isinstance(x, Loop)] + [x.system for x in failures]
        systems += [(x.start, x.stop) for x in counters]
        roots = {root for system in systems for x in system for root in x.roots} - {x.atom for x in counters}
        return all(loop.counters for loop in loops) and not any(root.depth for root in roots)


def _threads(kernel: n.Kernel, symbols: Symbols) -> list[Counter]:
    launch, zero = symbols.launch, Poly.of(0)
    counters = [Counter(launch["block_idx", k], zero, Poly.of(launch["grid_dim", k])) for k in (2, 1, 0)]
    for k in (2, 1, 0):
        size = kernel.block[k] if kernel.block else launch["block_dim", k]
        counters.append(Counter(launch["thread_idx", k], zero, Poly.of(size)))
    return counters
