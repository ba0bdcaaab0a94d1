"""Gives Python integers a width: 32 bits where their ranges prove that 64 would give the same.

The same ranges fold comparisons, and show where C's own operators already have the language's meaning.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.nodes import Expr, Op, Range
from warpfit.ir.visit import find, map_children, map_functions
from warpfit.passes.ranges import Facts, fits
from warpfit.passes.weak_floats import convert_arguments
from warpfit.plan import Chip


def size_weak_integers(module: n.Module, chip: Chip) -> n.Module:
    def size(function: n.Function) -> n.Function:
        narrow = isinstance(function, n.Kernel) and not chip.is_cpu
        return map_children(function, _Narrower(Facts(module, function), narrow).visit)

    return convert_arguments(map_functions(module, size))


class _Narrower:
    def __init__(self, facts: Facts, narrow: bool) -> None:
        self.facts = facts
        self.narrow = narrow  # a 64-bit processor gains nothing
        self.variables: dict[n.Var, n.Var] = {}
        for loop in find(facts.function, n.For):
            # The counter also holds the value that ends the loop.
            counter, step = facts.of(loop.target), facts.of(loop.step)
            past = Range(counter.low + min(step.low, 0), counter.high + max(step.high, 0))
            width = self.width(past, step, facts.of(loop.start), facts.of(loop.stop))
            self.variables[loop.target] = replace(loop.target, type=width)

    def width(self, *ranges: Range) -> t.DType:
        return t.int32 if self.narrow and all(fits(range, t.int32) for range in ranges) else t.int64

    def to(self, expr: Expr, type: t.DType) -> Expr:
        return a.cast(self.visit(expr), type)

    def visit(self, node: n.Node) -> Any:
        match node:
            case n.Var(type) if type.weak:
                if node not in self.variables:
                    self.variables[node] = replace(node, type=self.width(self.facts.of(node)))
                return self.variables[node]
            case n.Apply():
                return self.apply(node)
            case n.Cast(type, value) | n.Bounded(type, value):
                return self.to(value, self.width(self.facts.of(node)) if type.weak else type)
            case n.Expr(type) if type.weak:
                return replace(map_children(node, self.visit), type=self.width(self.facts.of(node)))
            case n.Address(buffer, axes):
                # Whatever its parts, an offset that is in bounds is no larger than the buffer.
                checked = any(axis.extent for axis in axes)
                width = t.int64 if checked else self.width(Range(0, self.facts.module.extents[buffer].span))
                sized = (
                    n.Axis(
                        self.to(x.index, width),
                        self.to(x.stride, width),
                        x.extent and self.to(x.extent, width),
                    )
                    for x in axes
                )
                return replace(node, axes=tuple(sized))
            case n.Assign(target, value):
                target = self.visit(target)
                return replace(node, target=target, value=self.to(value, target.type))
            case n.WarpOp(target, kind, (value, *lane)) if kind not in n.VOTES:
                target = self.visit(target)
                return replace(
                    node, target=target, args=(self.to(value, target.type), *map(self.visit, lane))
                )
            case n.For(target, step=step):
                loop, width = map_children(node, self.visit), self.variables[target].type
                start, stop, stride = (a.cast(x, width) for x in (loop.start, loop.stop, loop.step))
                return replace(loop, start=start, stop=stop, step=stride, rising=self.facts.of(step).low > 0)
        return map_children(node, self.visit)

    def apply(self, node: n.Apply) -> Expr:
        operand = node.args[-1].type
        if not operand.is_integer or node.op in n.BIT_COUNTS:
            type = t.int32 if node.type.weak else node.type
            return a.apply(node.op, type, *map(self.visit, node.args), at=node.at)
        result, ranges = self.facts.of(node), [self.facts.of(arg) for arg in node.args]
        if operand.weak:
            operand = self.width(self.facts.unwrapped(node), *ranges)
        type = operand if node.type.weak else node.type
        if result.low == result.high:
            return a.cast(result.low, type)
        args: list[Expr] = [
            self.to(arg, operand) if arg.type.is_integer else self.visit(arg) for arg in node.args
        ]
        if node.op in (Op.MIN, Op.MAX):
            for smaller in (0, 1):
                if ranges[smaller].high <= ranges[1 - smaller].low:
                    return args[smaller if node.op is Op.MIN else 1 - smaller]
        safe = self.is_safe(node, operand, *ranges[-2:])
        divisor, most, _ = ranges[-1]
        if (
            node.op in (Op.FLOOR_DIV, Op.MOD)
            and not (safe and (type.kind == "uint" or not self.narrow))  # NVVM would correct for a sign
            and 0 < divisor == most
            and divisor.bit_count() == 1
        ):
            op, by = (Op.AND, divisor - 1) if node.op is Op.MOD else (Op.SHR, divisor.bit_length() - 1)
            return n.Apply(type, op, (args[0], a.cast(by, type)), safe=True)
        folded = a.apply(node.op, type, *args, at=node.at)
        return replace(folded, safe=safe) if isinstance(folded, n.Apply) and folded not in args else folded

    def is_safe(self, node: n.Apply, type: t.DType, left: Range, right: Range | None = None) -> bool:
        no_overflow = type.kind == "uint" or fits(self.facts.unwrapped(node), type)
        if right and node.op in (Op.FLOOR_DIV, Op.MOD):
            return left.low >= 0 and right.low > 0
        if right and node.op in (Op.SHL, Op.SHR):
            return (
                right.low >= 0
                and right.high < type.bits
                and (node.op is Op.SHR or (no_overflow and left.low >= 0))
            )
        return no_overflow or (node.type.weak and node.op in (Op.ADD, Op.SUB))
