"""Divides by multiplying, where all threads have the same divisor. A GPU has no integer division.

The host works out the multiplier. For 0 <= x < 2^31 and 2^(s-1) < d <= 2^s, it is m = ceil(2^(31+s) / d),
which has 32 bits, and x // d = 2x * m >> 32 >> s (Granlund and Montgomery, 1994).
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import fields

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.nodes import Op
from warpfit.ir.visit import rewrite
from warpfit.passes.hoisting import Uniforms, with_parameters
from warpfit.passes.ranges import Facts
from warpfit.plan import Chip

_BITS = 31
_MOST_DIVISORS = 16  # a launch has room for only so many arguments


def divide_by_multiplying(module: n.Module, chip: Chip) -> n.Module:
    for kernel in () if chip.is_cpu else module.kernels:
        module = _in_kernel(module, kernel)
    return module


def _in_kernel(module: n.Module, kernel: n.Kernel) -> n.Module:
    facts, uniforms = Facts(module, kernel), Uniforms(kernel)
    reciprocals: dict[Hashable, tuple[n.Var, n.Var]] = {}
    from_host: dict[n.Var, n.Expr] = {}

    def divide(node: n.Apply) -> n.Expr:
        if node.op not in (Op.FLOOR_DIV, Op.MOD) or node.type is not t.weak_int:
            return node
        ranges = [facts.of(x) for x in node.args]
        if ranges[1].low == ranges[1].high or any(x.low < 0 or x.high >> _BITS for x in ranges):
            return node
        if (divisor := uniforms.of(node.args[1])) is None:
            return node
        if (key := _spelling(divisor)) not in reciprocals:
            if len(reciprocals) == _MOST_DIVISORS:
                return node
            _, shift = reciprocals[key] = n.Var(t.uint32, "reciprocal"), n.Var(t.uint32, "shift")
            from_host.update(zip(reciprocals[key], _reciprocal(divisor), strict=True))
            module.ranges[shift] = n.Range(0, _BITS)
        (multiplier, shift), (x, d) = reciprocals[key], (a.cast(x, t.uint32) for x in node.args)
        quotient = a.operate(Op.SHR, n.Apply(t.uint32, Op.MUL_HIGH, (a.mul(x, 2), multiplier)), shift)
        result = quotient if node.op is Op.FLOOR_DIV else a.sub(x, a.mul(quotient, d))
        return n.Bounded(t.weak_int, a.cast(result, t.weak_int), facts.of(node).high)

    body = rewrite(kernel, divide, n.Apply).body
    return with_parameters(module, kernel, body, from_host) if from_host else module


def _reciprocal(divisor: n.Expr) -> tuple[n.Expr, n.Expr]:
    """The host does not pass through whatever test keeps a kernel's divisor from 0."""
    d = a.greatest(divisor, 1)
    shift = a.sub(64, a.count_bits(Op.LEADING_ZEROS, a.sub(d, 1)))
    return a.cast(a.ceil_div(a.operate(Op.SHL, 1 << _BITS, shift), d), t.uint32), a.cast(shift, t.uint32)


def _spelling(part: object) -> Hashable:
    """Equal for two expressions that are written alike."""
    if isinstance(part, n.Expr) and not isinstance(part, n.Var):
        part = (type(part), *(getattr(part, field.name) for field in fields(part) if field.name != "at"))
    return tuple(map(_spelling, part)) if isinstance(part, tuple) else part
