"""Marking where Python would raise. `passes.checks` proves each mark away, moves it or asserts it."""

from __future__ import annotations

from warpfit.ir import nodes as n, types as t
from warpfit.ir.nodes import Expr, Location

_ZERO = n.Const(t.weak_int, 0)


def subscript(index: Expr, extent: Expr, owner: str, axis: str, at: Location, lanes: int = 1) -> Expr:
    """`owner` and `axis` are how a message names what is indexed: "x" and "axis 0", say."""
    if not at.checked:
        return index
    vector = f" for {lanes} lanes" * (lanes > 1)
    says = (f"out of bounds: {owner} gets index ", 0, f"{vector} at {at.chain}, but {axis} has length ", 1)
    remedy = "; guard the access, or count from 0 if the index is negative"
    return n.Checked(index.type, index, _ZERO, extent, (*says, remedy), at, lanes - 1)


def unpacked(length: Expr, count: int, owner: str, at: Location) -> Expr:
    says = (f"out of bounds: {count} values are unpacked from {owner} at {at.chain}, but it has ", 0)
    low, stop = n.Const(t.weak_int, count), n.Const(t.weak_int, count + 1)
    return n.Checked(length.type, length, low, stop, (*says, f"; slice it, as in [:{count}]"), at)


def fitting(value: Expr, to: t.DType, at: Location) -> Expr:
    """A number that is about to become an integer of this type."""
    if not at.checked or (value.type.lanes > 1 and not value.type.is_float):
        return value
    name = t.sized_type(to.scalar)
    if value.type.is_float:
        low, stop = (n.Const(t.weak_float, float(bound)) for bound in (name.min, name.max + 1))
        says = f"out of range: a float that is NaN or does not fit in {name} becomes an integer at {at.chain}"
        return n.Checked(value.type, value, low, stop, (says + "; test or clamp it first",), at)
    return n.Checked(
        value.type,
        value,
        n.Const(value.type, name.min) if name.min > value.type.min else None,
        n.Const(value.type, name.max + 1) if name.max < value.type.max else None,
        (
            "out of range: ",
            0,
            f" does not fit in {name} at {at.chain}; use a wider type, or wrap it with wf.{name}()",
        ),
        at,
    )


def divisor(value: Expr, at: Location) -> Expr:
    if not at.checked or (isinstance(value, n.Const) and value.value):
        return value
    return n.Checked(
        value.type,
        value,
        None,
        None,
        (f"division by zero: the divisor at {at.chain} is 0; test it first",),
        at,
    )


def step(value: Expr, at: Location) -> Expr:
    says = (f"out of range: the step of the range at {at.chain} is 0; test it first",)
    return n.Checked(value.type, value, None, None, says, at) if at.checked else value


def not_negative(value: Expr, what: str, remedy: str, at: Location) -> Expr:
    known = value.type.kind != "int" or (isinstance(value, n.Const) and value.value >= 0)
    if known or not at.checked:
        return value
    says = (f"out of range: {what} is negative at {at.chain}; {remedy}",)
    return n.Checked(value.type, value, _ZERO, None, says, at)
