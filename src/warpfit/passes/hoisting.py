"""Restating what a kernel computes from its arguments alone, so that the host can compute it first."""

from __future__ import annotations

from dataclasses import replace

from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.nodes import Op
from warpfit.ir.visit import (
    children,
    contains,
    find,
    is_stable,
    map_children,
    map_kernels,
    map_launches,
    rewrite,
    substitute,
    targets,
    walk,
)

_MOST_NODES = 500  # each step of a chain can double an expression


def in_parameters(expr: n.Expr, where: n.Stmt, kernel: n.Kernel) -> n.Expr | None:
    """The value at that statement. None if it depends on the thread, on memory or on control flow."""
    reached = next(k for k, stmt in enumerate(kernel.body) if where in walk(stmt)) + 1
    for stmt in reversed(find(kernel.body[:reached], n.Stmt)):
        for var in set(targets(stmt)).intersection(find(expr, n.Var)):
            if not isinstance(stmt, n.Assign):
                return None
            if stmt not in kernel.body and (var.mutable or not is_stable(stmt.value)):
                return None
            expr = substitute(expr, {var: stmt.value})
            if len(walk(expr)) > _MOST_NODES:
                return None
    if contains(expr, n.Load, n.LaunchIndex) or not set(find(expr, n.Var)) <= set(kernel.params):
        return None
    return rewrite(expr, never_by_zero, n.Apply)


class Uniforms:
    """Likewise, for the expressions that have one value wherever in the kernel they stand."""

    def __init__(self, kernel: n.Kernel) -> None:
        self._values: dict[n.Expr, n.Expr | None] = {x: x for x in kernel.params if isinstance(x, n.Var)}
        for stmt in find(kernel, n.Assign):
            if not stmt.target.mutable:
                self._values[stmt.target] = self.of(stmt.value)

    def of(self, expr: n.Expr) -> n.Expr | None:
        if expr not in self._values:
            self._values[expr] = self._restated(expr)
        return self._values[expr]

    def _restated(self, expr: n.Expr) -> n.Expr | None:
        if (
            not isinstance(expr, (n.Const, n.Apply, n.Math, n.Cast, n.Bounded, n.Lookup))
            or expr.type.lanes > 1
        ):
            return None
        if not all(isinstance(x, n.Expr) and self.of(x) for x in children(expr)):
            return None
        restated = map_children(expr, self.of)
        if len(walk(restated)) > _MOST_NODES:
            return None
        return never_by_zero(restated) if isinstance(restated, n.Apply) else restated


def never_by_zero(node: n.Apply) -> n.Apply:
    """The host does not pass through whatever test guards the kernel's division."""
    if node.op not in (Op.FLOOR_DIV, Op.MOD) or node.type.is_float or isinstance(node.args[1], n.Const):
        return node
    dividend, divisor = node.args
    return replace(node, args=(dividend, a.add(divisor, a.cast(a.compare(Op.EQ, divisor, 0), divisor.type))))


def with_parameters(
    module: n.Module, kernel: n.Kernel, body: n.Body, values: dict[n.Var, n.Expr]
) -> n.Module:
    """Gives a kernel a new body and more parameters, whose values the host computes from its others."""

    def extend(launch: n.Launch, launched: n.Kernel) -> n.Launch:
        more = (in_arguments(x, kernel, launch) for x in values.values() if launched is kernel)
        return replace(launch, args=(*launch.args, *more))

    changed = replace(kernel, params=(*kernel.params, *values), body=body)
    return map_kernels(
        map_launches(module, extend) if values else module, lambda x: changed if x is kernel else x
    )


def in_arguments(expr: n.Expr, kernel: n.Kernel, launch: n.Launch) -> n.Expr:
    """An expression of the kernel's parameters, as the host sees it at this launch.

    Once the launch is planned, it may mention the size of the grid and of the block too.
    """
    sizes = {"grid_dim": launch.grid, "block_dim": launch.block}
    expr = substitute(expr, dict(zip(kernel.params, launch.args, strict=True)))
    return rewrite(rewrite(expr, lambda x: sizes[x.kind][x.axis], n.LaunchIndex), a.refold, n.Apply, n.Cast)
