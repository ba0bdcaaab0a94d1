"""Slices a host function down to what sizes its scratch, so that one allocation can come before it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from warpfit.errors import CompileError
from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.visit import bodies, find, map_all, map_children, operands, targets, walk
from warpfit.passes.dead_code import without_dead_code

_CONTROL = (n.If, n.While, n.For)


def workspace_query(host: n.Function) -> n.Function:
    """Reaches every `Allocate` that the host would, and touches no device.

    Where the host's path depends on a value read from the device, the query takes every path.
    """
    unknown = _unknown_beforehand(host)

    def keep(node: n.Node, whole: bool = True) -> Any:
        if isinstance(node, n.Allocate):
            if unknown & set(walk(node)):
                raise CompileError(
                    f"{node.at}: the size of the scratch array {node.buffer.name} depends on a value "
                    "read from the device, or on a branch taken by a value so read; size it for the "
                    "worst case, from the program's arguments and before any such branch"
                )
            return node
        if isinstance(node, n.Assign):
            return () if node.target in unknown else node
        if isinstance(node, n.Assert) and whole and node.failure in ("check", "argument"):
            # The host will stop here too, and what follows may rely on that, to end a loop say.
            stop = n.If(a.negation(node.condition), (n.Return(),))
            return () if unknown & set(walk(node.condition)) else stop
        if bodies(node) and (not whole or _is_steered_by(node, unknown)):
            return [x for body in bodies(node) for x in map_all(body, lambda stmt: keep(stmt, whole=False))]
        if bodies(node):
            return map_children(node, keep)
        return (
            node
            if not isinstance(node, n.Stmt) or (whole and isinstance(node, (n.Break, n.Continue, n.Exit)))
            else ()
        )

    last = max((k + 1 for k, stmt in enumerate(host.body) if find(stmt, n.Allocate)), default=0)
    query = replace(host, name=f"{host.name}_workspace", body=map_all(host.body[:last], keep))
    return without_dead_code(query, keep_allocations=True)  # type: ignore[no-any-return]


def _is_steered_by(stmt: n.Node, unknown: set[n.Node]) -> bool:
    return any(unknown & set(walk(operands(control))) for control in find(stmt, _CONTROL))


def _unknown_beforehand(host: n.Function) -> set[n.Node]:
    unknown: set[n.Node] = {read.target for read in find(host, n.Read)}
    size = 0
    while size < (size := len(unknown)):
        for stmt in find(host, n.Stmt):
            if isinstance(stmt, n.Assign) and unknown & set(walk(stmt.value)):
                unknown.add(stmt.target)
            elif bodies(stmt) and _is_steered_by(stmt, unknown):
                inside = find(stmt, n.Stmt)
                unknown |= {x for s in inside for x in targets(s) if x.mutable or isinstance(s, n.For)}
    return unknown
