"""Restating what a kernel computes from its arguments alone, so that the host can compute it first."""

from __future__ import annotations

from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.visit import contains, find, is_stable, rewrite, substitute, targets, walk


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
    if contains(expr, n.Load, n.LaunchIndex) or not set(find(expr, n.Var)) <= set(kernel.params):
        return None
    return expr


def in_arguments(expr: n.Expr, kernel: n.Kernel, launch: n.Launch) -> n.Expr:
    """An expression of the kernel's parameters, as the host sees it at this launch."""
    return rewrite(
        substitute(expr, dict(zip(kernel.params, launch.args, strict=True))), a.refold, n.Apply, n.Cast
    )
