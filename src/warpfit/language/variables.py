"""Variables for the names that are assigned more than once.

A type belongs to a value, not to a name. So each assignment starts with a variable of its own, and only
those that can reach the same use end up sharing one, of a type that holds them all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from warpfit.errors import CompileError
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.visit import map_all, map_children, rewrite
from warpfit.language.captures import same
from warpfit.language.values import Value, normalise

Candidates = frozenset[t.Candidate]
Assumptions = dict[Hashable, Candidates]  # for each name and loop, what comes round from the trip before

_RUN_TIME_INT, _UINT32 = t.Candidate(t.weak_int), t.Candidate(t.uint32)


@dataclass(eq=False)
class Reaching:
    """The assignments that can reach a point: one, or those of all its `parts`."""

    owner: Hashable  # the Python name, in one call
    name: str
    candidates: Candidates
    parts: list[Reaching] = field(default_factory=list)
    constant: Value = None  # the value, if that is known
    var: n.Var | None = None  # where paths join, there is none until something reads it
    loop: Hashable = None  # at the head of one, its key in the assumptions
    is_updated: bool = False  # by an operator, in that loop


class Variables:
    """Those of one attempt at lowering a function."""

    def __init__(self, assumed: Assumptions) -> None:
        self.assumed = dict(assumed)
        self.joins: list[Reaching] = []
        self.known: dict[n.Var, Reaching] = {}

    def assigned(self, owner: Hashable, name: str, value: a.Operand) -> Reaching:
        candidate = a.candidate(value)
        constant = normalise(value) if not isinstance(value, n.Expr) or isinstance(value, n.Const) else None
        one = Reaching(owner, name, frozenset([candidate]), constant=constant)
        self._variable(one, candidate.type)
        return one

    def joined(self, parts: Sequence[Reaching], loop: Hashable = None, is_updated: bool = False) -> Reaching:
        first = parts[0]
        join = Reaching(first.owner, first.name, frozenset(), list(parts), loop=loop, is_updated=is_updated)
        if loop is None and all(same(first.constant, part.constant) for part in parts):
            join.constant = first.constant
        self.joins.append(join)
        self._gather(join)
        return join

    def come_round(self, head: Reaching, end: Reaching) -> None:
        head.parts.append(end)
        self._gather(head)

    def read(self, reaching: Reaching) -> Value:
        if reaching.constant is not None:
            return reaching.constant
        return reaching.var or self._variable(reaching, t.join(reaching.candidates))

    def _variable(self, reaching: Reaching, type: t.DType) -> n.Var:
        reaching.var = n.Var(type, reaching.name, mutable=True)
        self.known[reaching.var] = reaching
        return reaching.var

    def _gather(self, join: Reaching) -> bool:
        """Brings its candidates up to date, and says whether they changed."""
        found = frozenset[t.Candidate]().union(*(part.candidates for part in join.parts))
        if join.loop is not None:
            later = self.assumed.get(join.loop, frozenset()).union(*(x.candidates for x in join.parts[1:]))
            self.assumed[join.loop] = later
            found |= later
            if join.is_updated and _UINT32 in later:  # a hash that starts as an `int` wraps, as in NumPy
                found -= {_RUN_TIME_INT}
        changed, join.candidates = found != join.candidates, found
        return changed

    def unsettled(self) -> set[str]:
        """The names that were read with another type than has turned out to reach them."""
        while sum(map(self._gather, self.joins)):
            pass
        return {x.name for x in self.joins if x.var and x.var.type is not t.join(x.candidates)}

    def shared(self, body: n.Body) -> n.Body:
        """The body, with one variable for each web of assignments and the uses that they reach."""
        webs = self._webs()
        renamed: dict[n.Var, n.Var] = {}
        for var, reaching in self.known.items():
            renamed[var] = webs[reaching].get(var.type) or replace(var, mutable=False)

        def assign(stmt: n.Assign, value: n.Expr) -> list[n.Assign]:
            own, reaching = renamed[stmt.target], self.known[stmt.target]
            source = own if reaching.constant is None else reaching.constant
            try:
                others = {
                    x: a.coerce(source, x.type, stmt.at) for x in webs[reaching].values() if x is not own
                }
            except CompileError as error:
                raise CompileError(f"{own.name} is assigned at {stmt.at}, where {error}") from None
            return [n.Assign(var, x, at=stmt.at) for var, x in ({own: value} | others).items()]

        def rename(node: Any) -> Any:
            return rewrite(node, lambda var: renamed.get(var, var), n.Var)

        def visit(node: Any) -> Any:
            if isinstance(node, n.Assign) and node.target in self.known:
                return assign(node, rename(node.value))
            return map_children(node, visit) if isinstance(node, n.Stmt) else rename(node)

        return map_all(body, visit) if self.known else body

    def _webs(self) -> dict[Reaching, dict[t.DType, n.Var]]:
        """For each assignment and join, the variable through which it reaches the uses of each type."""
        links: dict[tuple[Reaching, t.DType], list[Reaching]] = defaultdict(list)
        pending = [(x, x.var.type) for x in self.joins if x.var]
        seen = set(pending)
        while pending:
            join, type = pending.pop()
            for part in join.parts:
                links[join, type].append(part)
                links[part, type].append(join)
                if (part, type) not in seen:
                    seen.add((part, type))
                    pending.append((part, type))
        webs: dict[Reaching, dict[t.DType, n.Var]] = defaultdict(dict)
        for start, type in links:
            var, members = n.Var(type, start.name, mutable=True), [start]
            while members:
                if type not in webs[member := members.pop()]:
                    webs[member][type] = var
                    members += links[member, type]
        return webs
