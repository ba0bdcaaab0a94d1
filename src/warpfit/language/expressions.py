"""Python expressions to values. What can be computed now is; the rest becomes IR."""

from __future__ import annotations

import ast
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from copy import copy
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from warpfit.errors import CompileError
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.nodes import Op
from warpfit.language import operators, values as v
from warpfit.language.context import Context
from warpfit.language.records import field_count
from warpfit.language.scope import Scope
from warpfit.language.source import Source
from warpfit.language.values import Value

Thunk = Callable[[], Value]

_REMEDIES: dict[type[ast.AST], str] = {
    ast.Dict: "use a named tuple, or build the dict outside and capture it",
    ast.NamedExpr: "assign in a statement of its own",
    ast.Try: "an error here cannot be caught; test for the condition with `if`",
    ast.Global: "captured values are constants; write to an array instead",
    ast.Nonlocal: "return the new value instead",
    ast.Import: "import at the top of the file",
    ast.ImportFrom: "import at the top of the file",
    ast.Match: "use if and elif",
    ast.Yield: "return a tuple, or take a function to call for each item",
    ast.Set: "use a tuple",
    ast.ClassDef: "define a NamedTuple outside, and use it here",
    ast.Delete: "leave it out, since a variable costs nothing after its last use",
    ast.With: "put it around the call instead",
}
_CONVERSIONS: dict[int, Callable[[Value], Value]] = {
    ord("s"): str,
    ord("r"): repr,
    ord("a"): ascii,
}


class LocatedError(CompileError):
    """A refusal that quotes the source, and then each call that led there."""

    def __init__(self, message: str, evaluator: Evaluator | None = None) -> None:
        super().__init__(message)
        self.evaluator = evaluator  # the one whose source was quoted last


class Evaluator:
    """Evaluates the expressions of one call of one function. `statements.Frame` completes it."""

    def __init__(self, cx: Context, source: Source, scope: Scope, outer: Evaluator | FunctionType) -> None:
        self.cx = cx
        self.source = source
        self.scope = scope
        self.outer = outer  # where free names are looked up
        self.comprehension_names: ChainMap[str, Value] = ChainMap()
        self.assigned_to: dict[ast.expr, str] = {}  # so that an array that a call makes gets its name
        self.totals: Set[str] = frozenset()  # the names that the present statement assigns

    def dispatch(self, node: ast.expr | ast.stmt) -> Value:
        try:
            method = getattr(self, f"on_{type(node).__name__}", None)
            if method is None:
                remedy = _REMEDIES.get(type(node), "say it with if, for, while, assignments and calls")
                raise CompileError(
                    f"this syntax ({type(node).__name__}) is not part of the language; {remedy}"
                )
            return method(node)
        except CompileError as error:
            quote = self.source.quote(node)
            if isinstance(error, LocatedError) and (error.evaluator is self or quote in str(error)):
                error.evaluator = self
                raise
            raise LocatedError(f"{error}\n{quote}", self) from error.__cause__

    def evaluate(self, node: ast.expr) -> Value:
        return operators.bounded(self.cx, self.dispatch(node))

    def in_order(self, thunks: Iterable[Thunk]) -> list[Value]:
        return self.cx.in_order(thunk() for thunk in thunks)

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Value]:
        """Likewise, spreading any starred items."""
        results: list[Value] = []
        for node, value in zip(nodes, self.in_order(partial(self.evaluate, x) for x in nodes), strict=True):
            results += value if isinstance(node, ast.Starred) else [value]
        return results

    def lookup(self, name: str) -> Value:
        if name in self.comprehension_names:
            return self.comprehension_names[name]
        if name in self.source.assignments:
            return self.scope.read(name)
        if isinstance(self.outer, Evaluator):
            return self.outer.lookup(name)
        return self.cx.resolve(self.cx.unit.captures.free_name(self.outer, name))

    # Atoms

    def on_Constant(self, node: ast.Constant) -> Value:
        return v.normalise(node.value)

    def on_Name(self, node: ast.Name) -> Value:
        return self.lookup(node.id)

    def on_Tuple(self, node: ast.Tuple | ast.List) -> Value:
        return tuple(self.evaluate_all(node.elts))

    on_List = on_Tuple

    def on_Starred(self, node: ast.Starred) -> Value:
        return operators.unpack(self.cx, self.evaluate(node.value))

    def on_Slice(self, node: ast.Slice) -> Value:
        parts = (node.lower, node.upper, node.step)
        return slice(*self.evaluate_all([part or ast.Constant(None) for part in parts]))

    def on_Attribute(self, node: ast.Attribute) -> Value:
        owner = self.evaluate(node.value)
        member = getattr(type(owner), node.attr, None)
        if isinstance(owner, tuple) and isinstance(member, property) and member.fget:
            return self.cx.call(MethodType(member.fget, owner), [], {})
        return self.cx.resolve(operators.attribute(self.cx, owner, node.attr))

    def on_Subscript(self, node: ast.Subscript) -> Value:
        return self.cx.resolve(operators.subscript(self.cx, *self.evaluate_all([node.value, node.slice])))

    def on_Call(self, node: ast.Call) -> Value:
        if any(keyword.arg is None for keyword in node.keywords):
            raise CompileError("** in a call is not part of the language; name each argument")
        if owner := self.assigned_to.get(node):  # as in `room = Pairs(wf.scratch(...), wf.scratch(...))`
            self.assigned_to |= dict.fromkeys(node.args, owner)
        if len(node.args) == 1 and isinstance(star := node.args[0], ast.Starred) and not node.keywords:
            function, items = self.evaluate_all([node.func, star.value])
            args = [*operators.unpack(self.cx, items, field_count(function))]  # a row fills a record
        else:
            function, *args = self.evaluate_all([node.func, *node.args, *(k.value for k in node.keywords)])
        split = len(args) - len(node.keywords)
        keywords = {str(k.arg): value for k, value in zip(node.keywords, args[split:], strict=True)}
        self.cx.name_hint = self.assigned_to.get(node, "")
        return self.cx.resolve(self.cx.call(function, args[:split], keywords))

    def on_JoinedStr(self, node: ast.JoinedStr) -> Value:
        parts = [part for piece in self.evaluate_all(node.values) for part in message(piece)]
        return "".join(map(str, parts)) if all(isinstance(p, str) for p in parts) else v.Text(tuple(parts))

    def on_FormattedValue(self, node: ast.FormattedValue) -> Value:
        value = self.evaluate(node.value)
        spec = self.evaluate(node.format_spec) if node.format_spec else ""
        if v.is_static(value):
            if node.conversion in _CONVERSIONS:
                value = self.cx.compute(_CONVERSIONS[node.conversion], value)
            return self.cx.compute(format, value, spec)
        if not spec:
            return v.Text(message(value))
        scalar = a.expr(v.number(value))
        allowed = r"\d*(\.\d+)?[efg]" if scalar.type.is_float else r"\d*[dx]"
        if scalar.type.lanes > 1 or not (isinstance(spec, str) and re.fullmatch(allowed, spec)):
            raise CompileError(
                "a run-time value takes formats such as 4d and 08x, or .3f and .2e for a float"
            )
        return v.Text((n.Field(a.index(scalar) if scalar.type is t.bool_ else scalar, spec),))

    # Operators

    def on_BinOp(self, node: ast.BinOp) -> Value:
        kind, (left, right) = type(node.op), self.evaluate_all([node.left, node.right])
        if getattr(node.left, "id", None) in self.totals:
            right = operators.addend(kind, left, right)
        elif getattr(node.right, "id", None) in self.totals:
            left = operators.addend(kind, right, left)
        return operators.operate(self.cx, kind, left, right)

    def on_UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return operators.negate(self.cx, self.condition(node.operand))
        return operators.operate(self.cx, type(node.op), self.evaluate(node.operand))

    def on_Compare(self, node: ast.Compare) -> Value:
        def chain(left: Thunk, k: int) -> Value:
            operands = self.in_order([left, partial(self.evaluate, node.comparators[k])])
            if k + 1 == len(node.ops):
                return operators.compare(self.cx, type(node.ops[k]), *operands)
            operands[1] = self.cx.pinned(operands[1])
            result = operators.compare(self.cx, type(node.ops[k]), *operands)
            return self.choose(
                operators.truth(self.cx, result), lambda: chain(lambda: operands[1], k + 1), lambda: False
            )

        return chain(partial(self.evaluate, node.left), 0)

    def on_IfExp(self, node: ast.IfExp) -> Value:
        branches = (partial(self.evaluate, branch) for branch in (node.body, node.orelse))
        return self.choose(self.condition(node.test), *branches)

    def on_BoolOp(self, node: ast.BoolOp, evaluate: Callable[[ast.expr], Value] | None = None) -> Value:
        evaluate = evaluate or self.evaluate
        conjunction = isinstance(node.op, ast.And)
        result = evaluate(node.values[0])
        for operand in node.values[1:]:
            if isinstance(result, n.Expr) and result.type is not t.bool_:
                result = self.cx.hold("operand", result)
            # Where the left side decides and is a bool, its value is known.
            decided = not conjunction if isinstance(result, n.Expr) and result.type is t.bool_ else result
            branches: list[Thunk] = [partial(evaluate, operand), partial(v.normalise, decided)]
            result = self.choose(
                operators.truth(self.cx, result), *(branches if conjunction else branches[::-1])
            )
            result = operators.bounded(self.cx, result)
        return result

    def condition(self, node: ast.expr) -> Any:
        """A bool, known now or at run time."""
        if isinstance(node, ast.BoolOp):
            return self.on_BoolOp(node, self.condition)
        return operators.truth(self.cx, self.evaluate(node))

    def choose(self, condition: bool | n.Expr, then: Thunk, otherwise: Thunk) -> Value:
        """The value of one branch, with only that branch's effects."""
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        with self.cx.nested() as then_effects:
            chosen = then()
        with self.cx.nested() as other_effects:
            other = otherwise()
        if not (then_effects or other_effects):
            if other is False and v.is_number(chosen) and a.type_of(chosen) is t.bool_:
                return v.normalise(a.operate(Op.AND, condition, chosen))
            if chosen is True and v.is_number(other) and a.type_of(other) is t.bool_:
                return v.normalise(a.operate(Op.OR, condition, other))
            return operators.select(self.cx, condition, chosen, other)
        if chosen is None and other is None:
            result = None
        else:
            typed = operators.select(self.cx, condition, chosen, other)
            result = v.map_leaves(
                lambda leaf, path: n.Var(leaf.type, v.leaf_name("chosen", typed, path), mutable=True), typed
            )
            for effects, value in ((then_effects, chosen), (other_effects, other)):
                pairs = zip(v.leaves(result), v.leaves(value), strict=True)
                at = self.cx.at
                effects += [n.Assign(var, a.coerce(leaf, var.type, at), at=at) for var, leaf in pairs]
        self.cx.emit(n.If(condition, tuple(then_effects), tuple(other_effects)))
        return result

    # Comprehensions unroll.

    def on_GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp) -> Value:
        first = self.cx.frozen("item", self.evaluate(node.generators[0].iter))
        inner = copy(self)
        inner.comprehension_names = self.comprehension_names.new_child()
        items = (inner.evaluate(node.elt) for _ in inner._rounds(node.generators, first))
        return v.Lazy(items, self.cx.loop_depth)

    def on_ListComp(self, node: ast.ListComp) -> Value:
        return operators.unpack(self.cx, self.on_GeneratorExp(node))

    def _rounds(self, generators: Sequence[ast.comprehension], items: Value) -> Iterator[None]:
        """Binds the comprehension's names for each item of its result in turn."""
        generator, *inner = generators
        for item in operators.iterate(self.cx, self.cx.pinned(items)):
            self.cx.spend()
            for target, value in self.destructure(generator.target, item):
                if not isinstance(target, ast.Name):
                    raise CompileError("a comprehension can set only names; use a for loop")
                held = v.map_expressions(partial(self.cx.hold, target.id), value)
                self.comprehension_names[target.id] = held
            if all(map(self._filter, generator.ifs)):
                yield from self._rounds(inner, self.evaluate(inner[0].iter)) if inner else [None]

    def _filter(self, test: ast.expr) -> bool:
        passed = self.condition(test)
        if not isinstance(passed, bool):
            raise CompileError("a comprehension's `if` must be known at compile time; use a for loop")
        return passed

    def destructure(self, target: ast.expr, value: Value) -> Iterator[tuple[ast.expr, Value]]:
        """Pairs each name or element in an assignment's target with its part of the value."""
        if not isinstance(target, (ast.Tuple, ast.List)):
            yield (target.value if isinstance(target, ast.Starred) else target), value
            return
        stars = [k for k, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
        items = operators.unpack(self.cx, value, None if stars else len(target.elts))
        if stars and (end := stars[0] + len(items) - len(target.elts) + 1) >= stars[0]:
            items = (*items[: stars[0]], items[stars[0] : end], *items[end:])
        if len(items) != len(target.elts):
            raise CompileError(
                f"cannot unpack {len(items)} values into {len(target.elts)} targets; match them"
            )
        for part, item in zip(target.elts, items, strict=True):
            yield from self.destructure(part, item)


def message(value: Value) -> n.Message:
    """The value as `print` shows it."""
    if isinstance(value, v.Text):
        return value.parts
    if v.is_static(value):
        return (str(value),)
    if isinstance(value, n.Expr) and value.type.lanes > 1:
        value = tuple(a.lane(value, k) for k in range(value.type.lanes))
    if isinstance(value, tuple):
        fields = getattr(value, "_fields", ())
        labels = [f"{field}=" for field in fields] or [""] * len(value)
        items = ((repr(item),) if v.is_static(item) else message(item) for item in v.fields(value))
        parts = [part for label, item in zip(labels, items, strict=True) for part in (", ", label, *item)]
        if fields:
            return (f"{type(value).__name__}(", *parts[1:], ")")
        return ("(", *parts[1:], ",)" if len(value) == 1 else ")")
    return (n.Field(a.expr(v.number(value))),)
