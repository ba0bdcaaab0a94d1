"""Local names: what each is bound to, and what is left of that where control flow joins."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from warpfit.errors import CompileError
from warpfit.ir import nodes as n
from warpfit.ir.visit import find
from warpfit.language import values as v
from warpfit.language.arenas import as_arrays
from warpfit.language.captures import same
from warpfit.language.context import Context
from warpfit.language.records import as_variable
from warpfit.language.source import updated_names
from warpfit.language.values import Path, Value
from warpfit.language.variables import Reaching


class Binding(NamedTuple):
    value: Value
    reassigned: bool = False  # then each number in the value is a `Reaching`


class Unusable(NamedTuple):
    reason: str


Bindings = dict[str, Binding | Unusable]

UNASSIGNED = Unusable("may be unassigned here; give it a value before the branch or loop that sets it")
_UNSTEADY = Unusable(
    "depends on run-time control flow, and only numbers and tuples of numbers can; "
    "choose an index instead, as in pair[side], or make the choice at compile time"
)


class Scope:
    def __init__(self, cx: Context, key: Hashable) -> None:
        self.cx = cx
        self.key = key  # tells this inlined call from every other, in every attempt
        self.bindings: Bindings = {}
        self.loops: Counter[Hashable] = Counter()

    def read(self, name: str) -> Value:
        binding = self.bindings.get(name, UNASSIGNED)
        if isinstance(binding, Unusable):
            raise CompileError(f"{name} {binding.reason}")
        if not binding.reassigned:
            return binding.value
        read = self.cx.variables.read
        return as_arrays(v.map_leaves(lambda x, _: read(x) if isinstance(x, Reaching) else x, binding.value))

    def has(self, name: str) -> bool:
        return isinstance(self.bindings.get(name), Binding)

    def alias(self, name: str, value: Value) -> None:
        self.bindings[name] = Binding(value)

    def define(self, name: str, value: Value, borrow: bool = False) -> None:
        """Binds a name that nothing else assigns. It may `borrow` variables that stay as they are."""

        def keep(leaf: Value, path: Path) -> Value:
            if not isinstance(leaf, n.Expr):
                return self._frozen(name, leaf)
            if isinstance(leaf, n.Const) or (borrow and isinstance(leaf, (n.Var, n.LaunchIndex))):
                return leaf
            return self.cx.let(v.leaf_name(name, value, path), leaf)

        self.alias(name, v.map_leaves(keep, value))

    def assign(self, name: str, value: Value) -> None:
        """Binds a name that other statements assign too."""
        value = as_variable(self.cx.arenas.as_places(value), self._field)

        def keep(leaf: Value, path: Path) -> Value:
            if not v.is_number(leaf):
                return self._frozen(name, leaf)
            reaching = self.cx.variables.assigned((self.key, name), v.leaf_name(name, value, path), leaf)
            assert reaching.var
            self.cx.assign(reaching.var, leaf)
            return reaching

        self.bindings[name] = Binding(v.map_leaves(keep, value), reassigned=True)
        self.cx.spend(sum(1 for _ in v.leaves(value)) // 8)

    def _field(self, record: Value, name: str) -> Value:
        return self.cx.resolve(self.cx.unit.captures.attribute(record, name))

    def _frozen(self, name: str, value: Value) -> Value:
        return self.cx.frozen(f"{name}_at", value)

    def mentions(self, expr: n.Expr, names: Iterable[str]) -> bool:
        """Whether assigning to these names can change the expression."""
        owners, known = {(self.key, name) for name in names}, self.cx.variables.known
        return any(var in known and known[var].owner in owners for var in find(expr, n.Var))

    def enter_loop(self, loop: ast.AST, assigned: Iterable[str]) -> None:
        """Forgets whatever an earlier trip may have changed."""
        self.loops[loop] += 1
        updated = updated_names(loop)

        def head(name: str, leaf: Reaching, path: Path) -> Reaching:
            return self.cx.variables.joined(
                [leaf], (self.key, loop, self.loops[loop], name, path), name in updated
            )

        names = dict.fromkeys(assigned)
        self.cx.arenas.gather(x.value for x in map(self.bindings.get, names) if isinstance(x, Binding))
        for name in names:
            if isinstance(binding := self.bindings.get(name), Binding):
                if all(isinstance(leaf, Reaching) for leaf in v.leaves(binding.value)):
                    self.bindings[name] = Binding(v.map_leaves(partial(head, name), binding.value), True)
                else:
                    self.bindings[name] = _UNSTEADY

    def go_round(self, entry: Bindings, end: Bindings) -> None:
        """Carries the values with which a trip ends to the head of its loop."""
        for name, before in entry.items():
            after = end.get(name)
            if isinstance(before, Binding) and after is not before:
                if not (isinstance(after, Binding) and _alike(before.value, after.value)):
                    raise CompileError(
                        f"{name} holds another kind of value on the next trip of this loop; use a new name"
                    )
                for head, last in zip(v.leaves(before.value), v.leaves(after.value), strict=True):
                    if isinstance(head, Reaching) and head is not last:
                        self.cx.variables.come_round(head, last)

    def join(self, paths: Sequence[Bindings]) -> Bindings:
        names = dict.fromkeys(name for path in paths for name in path)
        return {name: self._join([path.get(name, UNASSIGNED) for path in paths]) for name in names}

    def _join(self, options: list[Binding | Unusable]) -> Binding | Unusable:
        bound = [option for option in options if isinstance(option, Binding)]
        if len(bound) < len(options):
            return next(option for option in options if isinstance(option, Unusable))
        if all(option is bound[0] for option in bound):
            return bound[0]
        if not all(_alike(bound[0].value, other.value) for other in bound[1:]):
            self.cx.arenas.gather(x.value for x in bound)
            return _UNSTEADY
        return Binding(self._merged([option.value for option in bound]), bound[0].reassigned)

    def _merged(self, options: Sequence[Value]) -> Value:
        first = options[0]
        if isinstance(first, tuple):
            return v.like(first, [self._merged(items) for items in zip(*map(v.fields, options), strict=True)])
        if isinstance(first, Reaching) and len(distinct := list(dict.fromkeys(options))) > 1:
            return self.cx.variables.joined(distinct)
        return first


def in_variables(binding: Binding | Unusable) -> bool:
    return isinstance(binding, Binding) and all(
        isinstance(x, (n.Var, Reaching)) for x in v.leaves(binding.value)
    )


def _alike(one: Value, other: Value) -> bool:
    """Whether they differ only in which assignments their numbers come from."""
    if isinstance(one, tuple) and type(one) is type(other):
        one, other = v.fields(one), v.fields(other)
        return len(one) == len(other) and all(map(_alike, one, other))
    return (isinstance(one, Reaching) and isinstance(other, Reaching)) or same(one, other)
