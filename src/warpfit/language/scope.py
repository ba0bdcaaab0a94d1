"""Local names: what each is bound to, and what is left of that where control flow joins."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from warpfit.errors import CompileError
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.language import values as v
from warpfit.language.captures import same
from warpfit.language.context import Context
from warpfit.language.values import Path, Value


class Binding(NamedTuple):
    value: Value  # the best that is known here, which may be a constant
    home: Value  # the variables that hold it whichever way control came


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

    def read(self, name: str) -> Value:
        binding = self.bindings.get(name, UNASSIGNED)
        if isinstance(binding, Unusable):
            raise CompileError(f"{name} {binding.reason}")
        return binding.value

    def has(self, name: str) -> bool:
        return isinstance(self.bindings.get(name), Binding)

    def alias(self, name: str, value: Value) -> None:
        self.bindings[name] = Binding(value, value)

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
        homes: dict[Path, Value] = {}

        def keep(leaf: Value, path: Path) -> Value:
            if not v.is_number(leaf):
                homes[path] = self._frozen(name, leaf)
                return homes[path]
            type = t.uint64 if isinstance(leaf, int) and leaf > t.int64.max else a.type_of(leaf)
            homes[path] = self.cx.variable((self.key, name, path), v.leaf_name(name, value, path), type)
            self.cx.assign(homes[path], leaf)
            constant = not isinstance(leaf, n.Expr) or isinstance(leaf, n.Const)
            return (
                v.normalise(a.coerce(leaf, homes[path].type))
                if constant and type.lanes == homes[path].type.lanes
                else homes[path]
            )

        known = v.map_leaves(keep, value)
        self.cx.spend(len(homes) // 8)
        self.bindings[name] = Binding(known, v.map_leaves(lambda _, path: homes[path], value))

    def _frozen(self, name: str, value: Value) -> Value:
        return v.map_expressions(partial(self.cx.freeze, f"{name}_at"), value)

    def variables(self, names: Iterable[str]) -> set[n.Var]:
        bound = (self.bindings.get(name) for name in names)
        homes = tuple(binding.home for binding in bound if isinstance(binding, Binding))
        return {leaf for leaf in v.leaves(homes) if isinstance(leaf, n.Var)}

    def enter_loop(self, assigned: Iterable[str]) -> None:
        """Forgets whatever an earlier trip may have changed."""
        for name in assigned:
            if isinstance(binding := self.bindings.get(name), Binding):
                steady = in_variables(binding)
                self.bindings[name] = Binding(binding.home, binding.home) if steady else _UNSTEADY


def in_variables(binding: Binding | Unusable) -> bool:
    return isinstance(binding, Binding) and all(isinstance(leaf, n.Var) for leaf in v.leaves(binding.home))


def check_next_trip(entry: Bindings, end: Bindings) -> None:
    for name, before in entry.items():
        after = end.get(name)
        if isinstance(before, Binding) and not (isinstance(after, Binding) and same(before.home, after.home)):
            raise CompileError(
                f"{name} holds another kind of value on the next trip of this loop; use a new name"
            )


def join(paths: Sequence[Bindings]) -> Bindings:
    names = dict.fromkeys(name for path in paths for name in path)
    return {name: _join([path.get(name, UNASSIGNED) for path in paths]) for name in names}


def _join(options: list[Binding | Unusable]) -> Binding | Unusable:
    bound = [option for option in options if isinstance(option, Binding)]
    if len(bound) < len(options):
        return next(option for option in options if isinstance(option, Unusable))
    first, *others = bound
    if not all(same(first.home, other.home) for other in others):
        return _UNSTEADY
    return (
        first if all(same(first.value, other.value) for other in others) else Binding(first.home, first.home)
    )
