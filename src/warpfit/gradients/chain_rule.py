"""Passes a gradient back through one expression, to the variables and elements that it reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

from warpfit.errors import CompileError
from warpfit.gradients.accesses import Lost
from warpfit.gradients.activity import Activity
from warpfit.gradients.partials import PARTIALS
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.builder import Builder
from warpfit.ir.nodes import Expr, Op
from warpfit.ir.visit import contains, map_children, rewrite
from warpfit.language import maths
from warpfit.language.context import tracing

Names = dict[Any, Any]  # for each of the kernel's variables and local arrays, what holds its value now
Values = dict[n.Node, Any]  # of the nodes of one statement

_NAMES = {Op.DIV: "truediv", Op.MIN: "minimum", Op.MAX: "maximum"}
OWN_RULE = "or declare a @wf.operator, and give it a backward rule"


def refusal(problem: str, remedy: str) -> CompileError:
    return CompileError(f"no gradient can be derived: {problem}; {remedy}, {OWN_RULE}")


def renamed(node: Any, names: Names) -> Any:
    def rule(x: Any) -> Any:
        return names.get(x, x) if not isinstance(x, n.Cast) else x.value if x.type is x.value.type else x

    return rewrite(node, rule, n.Var, n.Buffer, n.Cast)


class ChainRule(Builder):
    def __init__(
        self, active: Activity, gradients: Mapping[n.Buffer, n.Buffer], private: Set[n.Buffer]
    ) -> None:
        super().__init__()
        self.active, self.gradients, self.private = active, dict(gradients), private
        self.least = t.float64 if any(x.dtype is t.float64 for x in gradients) else t.float32
        self.sums: dict[n.Var, Expr] = {}  # of each variable's gradient so far, where that is not zero
        self.cells: dict[n.Var, n.Var] = {}  # likewise, where a branch or a loop is adding to it

    def real(self, type: t.DType) -> t.DType:
        """The type of a value's gradient."""
        return (t.float64 if type.scalar is t.float64 else self.least).with_lanes(type.lanes)

    def evaluate(self, node: Any, names: Names, values: Values) -> Any:
        """Computes it in a form that nothing later can change, and notes the value of each part."""
        if node not in values:
            if isinstance(node, (n.Address, n.Axis)) or (isinstance(node, Expr) and node in self.active):
                value = names.get(node) or map_children(node, lambda x: self.evaluate(x, names, values))
            else:
                value = renamed(node, names)
            if isinstance(value, n.Load):
                value = self.let(f"{value.address.buffer.name}_value", value)
            elif isinstance(value, Expr):
                is_named = isinstance(value, n.Math) or contains(value, n.Load)
                value = (
                    self.let(getattr(value, "name", "part") + "_value", value)
                    if is_named
                    else self.bounded(value)
                )
            values[node] = value
        return values[node]

    def take(self, var: n.Var) -> Expr | None:
        """The gradient of the value that an assignment gave it."""
        if var not in self.cells:
            return self.sums.pop(var, None)
        gradient = self.let(f"d_{var.name}", self.cells[var])
        self.assign(self.cells[var], 0)
        return gradient

    def push(self, node: Expr, gradient: Expr, values: Values) -> None:
        if node not in self.active:
            return
        gradient = a.cast(gradient, self.real(node.type))
        match node:
            case n.Var() if node in self.cells:
                self.assign(self.cells[node], a.add(self.cells[node], gradient))
            case n.Var():
                total = a.add(self.sums[node], gradient) if node in self.sums else gradient
                self.sums[node] = self.hold(f"d_{node.name}", total)
            case Lost(address=address) if node.is_racy or address.buffer not in self.gradients:
                remedy = (
                    "use an atomic only to add"
                    if node.is_racy
                    else f"pass a gradient for {address.buffer.name}"
                )
                raise refusal(node.why, remedy)
            case n.Load(address=address):
                self._add_to_element(address.buffer, values[address], self.hold("d_value", gradient))
            case n.Cast(value=value) | n.Checked(value=value) if value.type.is_float:
                self.push(value, gradient, values)
            case n.Pack(lanes=lanes):
                each = _lanes(self.hold("d_lanes", gradient))
                for lane, share in zip(lanes, each if len(lanes) > 1 else [_total(each)], strict=True):
                    self.push(lane, share, values)
            case n.Lane(vector=vector, index=index):
                chosen = [a.compare(Op.EQ, values[index], k) for k in range(vector.type.lanes)]
                gradient, zero = self.hold("d_lane", gradient), a.cast(0, gradient.type)
                self.push(vector, a.pack([a.select(x, gradient, zero) for x in chosen]), values)
            case n.Apply(op=Op.SELECT, args=(condition, one, other)):
                gradient, zero = self.hold("d_chosen", gradient), a.cast(0, gradient.type)
                self.push(one, a.select(values[condition], gradient, zero), values)
                self.push(other, a.select(values[condition], zero, gradient), values)
            case n.Apply() | n.Math():
                self._push_through_function(node, gradient, values)
            case _:
                raise refusal(f"{self.at.chain} makes a float of another's bits", "use arithmetic")

    def _push_through_function(self, node: n.Apply | n.Math, gradient: Expr, values: Values) -> None:
        name = node.name if isinstance(node, n.Math) else _NAMES.get(node.op, node.op.name.lower())
        if name not in PARTIALS:
            raise refusal(f"{self.at.chain} calls {name}, whose derivative the language lacks", "avoid it")
        gradient = self.hold("d_part", gradient)
        operands = [_Operand(a.cast(values[x], gradient.type)) for x in (node, *node.args)]
        for arg, partial in zip(node.args, PARTIALS[name], strict=True):
            if arg not in self.active or not partial:
                continue
            factor = partial if isinstance(partial, int) else self._computed(partial, operands)
            if name == "pow" and isinstance(arg, n.Apply) and arg.op is Op.ABS:  # as x ** k has, with no kink
                (arg,) = arg.args
                factor = a.mul(factor, a.math("copysign", 1, a.cast(values[arg], gradient.type)))
            self.push(arg, _scaled(gradient, factor), values)

    def _computed(self, partial: Callable[..., Any], operands: list[_Operand]) -> Any:
        def call(function: Any, args: tuple[Any, ...], _: object) -> _Operand:
            args = tuple(map(_plain, args))
            return _Operand(a.select(*args) if function is maths.where else function.lower(self, *args))

        token = tracing.set(call)
        try:
            return _plain(partial(*operands))
        finally:
            tracing.reset(token)

    def place(self, buffer: n.Buffer, address: n.Address, lane: int = 0) -> n.Address:
        """Of an element's gradient, which lies in its own array as the element does."""
        axes = address.axes
        if lane:
            axes = (*axes[:-1], replace(axes[-1], index=a.add(axes[-1].index, lane)))
        return n.Address(self.gradients[buffer], axes, address.at)

    def is_own(self, buffer: n.Buffer) -> bool:
        return buffer.space == "local" or buffer in self.private

    def _add_to_element(self, buffer: n.Buffer, address: n.Address, gradient: Expr) -> None:
        if buffer not in self.gradients:
            return
        gradient = a.cast(gradient, self.gradients[buffer].dtype.with_lanes(gradient.type.lanes))
        if self.is_own(buffer):
            place = self.place(buffer, address)
            self.emit(n.Store(place, a.add(n.Load(gradient.type, place), gradient)))
            return
        for k, lane in enumerate(_lanes(gradient)):
            self.emit(n.Atomic(None, "add", self.place(buffer, address, k), (lane,), "relaxed"))


def _lanes(value: Expr) -> list[Expr]:
    return [value] if value.type.lanes == 1 else [a.lane(value, k) for k in range(value.type.lanes)]


def _total(terms: list[Expr]) -> Expr:
    return terms[0] if len(terms) == 1 else a.add(_total(terms[:-1]), terms[-1])


def _scaled(gradient: Expr, factor: a.Operand) -> Expr:
    """A value that nothing used has no gradient to pass on, even where its derivative is infinite."""
    if isinstance(factor, int):
        return gradient if factor == 1 else a.operate(Op.NEG, gradient)
    product = a.mul(gradient, factor)
    if isinstance(factor, n.Const) and math.isfinite(factor.value):
        return product
    return a.select(a.compare(Op.EQ, gradient, 0), gradient, product)


@dataclass(frozen=True, eq=False)
class _Operand:
    """An expression with Python's operators, for the table of derivatives."""

    expr: Expr


def _plain(x: Any) -> Any:
    return x.expr if isinstance(x, _Operand) else x


def _method(op: Op, order: int = 1) -> Callable[..., _Operand]:
    build: Any = a.compare if op in n.COMPARISONS else a.operate
    return lambda *args: _Operand(build(op, *map(_plain, args[::order])))


for _op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.POW, Op.NEG, Op.EQ, Op.LE):
    _name = _NAMES.get(_op, _op.name.lower())
    setattr(_Operand, f"__{_name}__", _method(_op))
    setattr(_Operand, f"__r{_name}__", _method(_op, -1))
