"""What a kernel's accesses to its arguments say of each other. The kernel is assumed to have no data race."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from warpfit.ir import nodes as n, types as t
from warpfit.ir.nodes import Expr, Op
from warpfit.ir.visit import bodies, children, find, map_all, map_children, rewrite, walk

_ACCESSES: Any = (n.Load, n.Store, n.Atomic)


@dataclass(frozen=True, eq=False)
class Lost(n.Load):
    """A value that a later launch could not read again."""

    why: str
    is_racy: bool = False  # it depends on the order of the threads


def with_lost_values(kernel: n.Kernel) -> n.Kernel:
    """Marks what an atomic gives, and each load that may see what the kernel itself has stored."""

    def marked(load: n.Load, writes: list[n.Address], loops: Sequence[Any]) -> n.Load:
        address = _reach(load)
        rivals = [x for x in writes if _may_meet(address, x)]
        for loop in loops:
            counter = getattr(loop, "target", None)
            rivals += [
                x for x in _writes(loop) if _may_meet(address, x) and not _follow(counter, [address, x])
            ]
        if not rivals:
            return load
        why = (
            f"{address.at.chain} reads {address.buffer.name}, which line {rivals[0].at.line} may have written"
        )
        return Lost(load.type, address, why)

    def block(body: n.Body, writes: list[n.Address], loops: list[n.Stmt]) -> n.Body:
        def visit(node: n.Node) -> Any:
            if not isinstance(node, n.Stmt):
                return rewrite(node, lambda x: marked(x, writes, loops), n.Load)
            if isinstance(node, n.If):
                then, otherwise = (block(x, [*writes], loops) for x in bodies(node))
                result: Any = replace(node, condition=visit(node.condition), then=then, otherwise=otherwise)
            elif isinstance(node, (n.For, n.While)):
                loops.append(node)
                result = map_children(node, visit)
                loops.pop()
            else:
                result = _without_result(map_children(node, visit))
            writes.extend(_writes(node))
            return result

        return map_all(body, visit)

    return replace(kernel, body=block(kernel.body, [], []))


def _without_result(stmt: n.Stmt) -> n.Body:
    if not (isinstance(stmt, n.Atomic) and stmt.target):
        return (stmt,)
    why = f"{stmt.at.chain} uses the value that an atomic gives, which depends on the order of the threads"
    old = n.Assign(stmt.target, Lost(stmt.target.type, stmt.address, why, True), at=stmt.at)
    return (old,) if stmt.op == "load" else (old, replace(stmt, target=None))


def _writes(stmt: n.Node) -> list[n.Address]:
    changes = [*find(stmt, n.Store), *(x for x in find(stmt, n.Atomic) if x.op != "load")]
    return [x for x in map(_reach, changes) if x.buffer.space == "global"]


def _reach(access: Any) -> n.Address:
    """The address, with no particular last index if it is a vector's."""
    address: n.Address = access.address
    if isinstance(access, n.Atomic) or getattr(access, "value", access).type.lanes == 1:
        return address
    return replace(
        address, axes=(*address.axes[:-1], replace(address.axes[-1], index=n.Var(t.weak_int, "lane")))
    )


def is_same(one: Any, other: Any) -> bool:
    """Of two addresses or expressions, in one statement."""
    one, other = _unchecked(one), _unchecked(other)
    if one is other or type(one) is not type(other) or isinstance(one, (n.Var, n.Buffer)):
        return one is other
    if isinstance(one, n.Const):
        return bool(one.value == other.value)
    facts = [
        [getattr(x, k, None) for k in ("type", "op", "name", "kind", "axis", "values")] for x in (one, other)
    ]
    mine, theirs = children(one), children(other)
    return facts[0] == facts[1] and len(mine) == len(theirs) and all(map(is_same, mine, theirs))


def _unchecked(node: Any) -> Any:
    return _unchecked(node.value) if isinstance(node, (n.Checked, n.Bounded)) else node


def _subscripts(addresses: Sequence[n.Address]) -> list[list[Expr]]:
    """By axis, the index of each, if they all index the same view in the same order."""
    if len({len(x.axes) for x in addresses}) > 1:
        return []
    columns = list(zip(*(x.axes for x in addresses), strict=True))
    if not all(x.extent and is_same(x.stride, column[0].stride) for column in columns for x in column):
        return []
    return [[_unchecked(x.index) for x in column] for column in columns]


def _follow(counter: n.Var | None, addresses: Sequence[n.Address]) -> bool:
    """Whether different values of the counter are sure to give different elements."""
    return any(all(x is counter for x in column) for column in _subscripts(addresses))


def _may_meet(one: n.Address, other: n.Address) -> bool:
    def are_apart(x: Expr, y: Expr) -> bool:
        return isinstance(x, n.Const) and isinstance(y, n.Const) and x.value != y.value

    return one.buffer is other.buffer and not any(are_apart(*x) for x in _subscripts([one, other]))


def private_buffers(kernel: n.Kernel, among: Collection[n.Buffer]) -> set[n.Buffer]:
    """Those of which each point of a `wf.grid` has elements to itself."""
    private = set()
    for loop in find(kernel, n.GridFor):
        for buffer in among:
            inside, every = (
                [_reach(x) for x in find(root, _ACCESSES) if x.address.buffer is buffer]
                for root in (loop, kernel)
            )
            if len(inside) == len(every) and all(_follow(x, inside) for x in loop.targets):
                private.add(buffer)
    return private


def addend(stmt: n.Stmt) -> tuple[Expr, int] | None:
    """For `x += term` or `x -= term`, the term and its sign. `x` is a variable or an element."""
    if not isinstance(stmt, (n.Assign, n.Store)):
        return None

    def is_total(x: Expr) -> bool:
        x = _unconverted(x)
        if isinstance(stmt, n.Assign):
            return x is stmt.target
        return isinstance(x, n.Load) and is_same(x.address, stmt.address)

    match _unconverted(stmt.value):
        case n.Apply(op=Op.ADD | Op.SUB as op, args=(total, term)) if is_total(total):
            return term, 1 if op is Op.ADD else -1
        case n.Apply(op=Op.ADD, args=(term, total)) if is_total(total):
            return term, 1
    return None


def _unconverted(x: Expr) -> Expr:
    is_rounding = (
        isinstance(x, n.Cast) and x.value.type.is_float and x.type.is_float and x.type is not x.value.type
    )
    return _unconverted(x.value) if is_rounding else x  # type: ignore[attr-defined]


def only_accumulates(loop: n.Stmt, total: n.Node) -> bool:
    def is_total(stmt: Any) -> bool:
        return total is (stmt.target if isinstance(stmt, n.Assign) else stmt.address.buffer)

    additions = [x for x in find(loop, n.Stmt) if addend(x) and is_total(x)]
    return walk(loop).count(total) == 2 * len(additions)
