"""Python's operators, attributes and subscripts, applied to the compiler's values."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial, reduce
from types import FunctionType, ModuleType
from typing import Any

from warpfit.errors import CompileError
from warpfit.ir import arithmetic as a, checks, nodes as n, types as t
from warpfit.ir.nodes import Op
from warpfit.ir.view import View
from warpfit.ir.visit import contains, walk
from warpfit.language import values as v
from warpfit.language.context import Callee, Context
from warpfit.language.methods import own_method, own_operator
from warpfit.language.shapes import Flat, Reshape, flat_element
from warpfit.language.structs import Complex, fill
from warpfit.language.tables import Table, among_constants
from warpfit.language.values import Value

OPERATORS: dict[type[ast.AST], tuple[Op, Callable[..., Any]]] = {
    ast.Add: (Op.ADD, operator.add),
    ast.Sub: (Op.SUB, operator.sub),
    ast.Mult: (Op.MUL, operator.mul),
    ast.Div: (Op.DIV, operator.truediv),
    ast.FloorDiv: (Op.FLOOR_DIV, operator.floordiv),
    ast.Mod: (Op.MOD, operator.mod),
    ast.Pow: (Op.POW, operator.pow),
    ast.BitAnd: (Op.AND, operator.and_),
    ast.BitOr: (Op.OR, operator.or_),
    ast.BitXor: (Op.XOR, operator.xor),
    ast.LShift: (Op.SHL, operator.lshift),
    ast.RShift: (Op.SHR, operator.rshift),
    ast.USub: (Op.NEG, operator.neg),
    ast.Invert: (Op.NOT, operator.invert),
    ast.Lt: (Op.LT, operator.lt),
    ast.LtE: (Op.LE, operator.le),
    ast.Gt: (Op.GT, operator.gt),
    ast.GtE: (Op.GE, operator.ge),
    ast.Eq: (Op.EQ, operator.eq),
    ast.NotEq: (Op.NE, operator.ne),
}


_METHODS = {kind: function.__name__.strip("_") for kind, (_, function) in OPERATORS.items()}
_METHODS |= {ast.UAdd: "pos", ast.MatMult: "matmul"}

NOT_ASSIGNABLE = "only names and array elements can be assigned; build a new value, or use wf.local"


def update(cx: Context, kind: type[ast.AST], total: Value, item: Value) -> Value:
    """`total += item`, and the like."""
    name = f"i{_METHODS[kind]}"
    if isinstance(total, tuple) and hasattr(total, f"__{name}__"):
        return cx.call(cx.unit.captures.attribute(type(total), f"__{name}__"), [total, item], {})
    return operate(cx, kind, total, addend(kind, total, item))


def addend(kind: type[ast.AST], total: Value, item: Value) -> Value:
    grows = kind in (ast.Add, ast.Sub, ast.Mult) and v.is_number(total) and v.is_number(item)
    return a.addend(total, item) if grows else item


def operate(cx: Context, kind: type[ast.AST], *operands: Value) -> Value:
    has_tuple = any(isinstance(x, tuple) for x in operands)
    if has_tuple and (result := own_operator(cx, _METHODS[kind], *operands)) is not NotImplemented:
        return result
    if kind is ast.UAdd:
        return operate(cx, ast.Mult, 1, *operands) if _is_bool(operands[0]) else v.number(operands[0])
    if kind not in OPERATORS:
        raise CompileError("@ is not part of the language; write the product as a loop")
    op, in_python = OPERATORS[kind]
    if op is Op.NOT and type(operands[0]) is bool:
        return not operands[0]
    if isinstance(operands[0], (str, v.Text)) and not v.is_static(operands):
        raise CompileError("text takes run-time values only through an f-string, as in f'{x}'")
    if not any(isinstance(x, (n.Expr, View, Table, v.Symbolic)) for x in operands):
        if op not in n.COMPARISONS or v.is_static(operands):
            return v.normalise(cx.compute(in_python, *operands))
        return _compare_tuples(cx, kind, *operands)
    numbers = [v.number(x) for x in operands]
    if op in (Op.AND, Op.OR) and _is_bool(numbers[1]) and contains(a.expr(numbers[1]), n.Checked):
        numbers = [cx.hold("operand", a.expr(x)) for x in numbers]  # the IR's stop early, but & and | do not
    return v.normalise(a.compare(op, *numbers) if op in n.COMPARISONS else a.operate(op, *numbers, at=cx.at))


def _is_bool(value: Value) -> bool:
    return v.is_number(value) and a.type_of(value).kind == "bool"


def bounded(cx: Context, value: Value) -> Value:
    return cx.bounded(value) if isinstance(value, n.Expr) else value


def compare(cx: Context, kind: type[ast.AST], left: Value, right: Value) -> Value:
    if kind in (ast.Is, ast.IsNot):
        if v.is_number(left) and v.is_number(right) and not v.is_static((left, right)):
            raise CompileError("`is` cannot compare run-time numbers; use ==")
        return (left is right) == (kind is ast.Is)
    if kind in (ast.In, ast.NotIn):
        if v.is_static((left, right)):
            found = cx.compute(operator.contains, right, left)
        elif (found := own_method(cx, "contains", right, left)) is NotImplemented:
            items = v.fields(right) if isinstance(right, tuple) else iterate(cx, right)
            found = until(cx, True, (operate(cx, ast.Eq, x, left) for x in items))
        return truth(cx, found) if kind is ast.In else negate(cx, found)
    return operate(cx, kind, left, right)


def _compare_tuples(cx: Context, kind: type[ast.AST], left: Value, right: Value) -> Value:
    """In lexicographic order, as Python compares them."""
    if not (isinstance(left, tuple) and isinstance(right, tuple)):
        raise CompileError(f"cannot compare {v.describe(left)} with {v.describe(right)}; compare numbers")
    left, right = v.fields(left), v.fields(right)
    if not (left and right):
        return OPERATORS[kind][1](len(left), len(right))
    pairs = list(zip(left, right, strict=False))
    if kind in (ast.Eq, ast.NotEq):
        differences = (negate(cx, operate(cx, ast.Eq, *pair)) for pair in pairs)
        differ = len(left) != len(right) or until(cx, True, differences)
        return differ if kind is ast.NotEq else negate(cx, differ)
    if len(left) == len(right):
        result = operate(cx, kind, *pairs.pop())
    else:
        result = OPERATORS[kind][1](len(left), len(right))
    for pair in reversed(pairs):
        tied = a.truth(operate(cx, ast.Eq, *pair))
        result = cx.bounded(a.select(tied, result, operate(cx, kind, *pair)))
    return v.normalise(result)


def combine(cx: Context, kind: type[ast.AST], items: Iterable[Value], start: Value) -> Value:
    return reduce(
        lambda total, x: bounded(cx, operate(cx, kind, total, addend(kind, total, x))), items, start
    )


def until(cx: Context, decisive: bool, items: Iterator[Value]) -> Value:
    """`any` or `all`: no item is computed after the first whose truth is `decisive`."""
    result: Value = not decisive
    conditions = (truth(cx, item) for item in items)
    while result is not decisive:
        with cx.nested() as effects:
            condition = next(conditions, None)
        if condition is None:
            break
        cx.spend()
        if effects and isinstance(result, n.Expr):
            result = cx.let("found" if decisive else "holds", result, mutable=True)
            with cx.if_(a.negation(result) if decisive else result):
                cx.statements += effects
                cx.assign(result, condition)
        else:
            cx.statements += effects
            result = bounded(cx, v.normalise(a.operate(Op.OR if decisive else Op.AND, result, condition)))
    return result


def truth(cx: Context, value: Value) -> bool | n.Expr:
    if isinstance(value, View):
        raise CompileError("an array is neither true nor false; test len(x), an element, or `x is None`")
    for name in ("bool", "len"):
        if (result := own_method(cx, name, value)) is not NotImplemented:
            return truth(cx, result)
    return v.normalise(a.truth(value)) if isinstance(value, n.Expr) else cx.compute(bool, value)  # type: ignore[no-any-return]


def negate(cx: Context, value: Value) -> Value:
    condition = truth(cx, value)
    return not condition if isinstance(condition, bool) else a.negation(condition)


def select(cx: Context, condition: n.Expr, chosen: Value, other: Value, promoted: bool = False) -> Value:
    """The result keeps the value chosen, or if `promoted` has the type that NumPy's `where` gives."""
    if (
        isinstance(chosen, tuple)
        and type(chosen) is type(other)
        and len(v.fields(chosen)) == len(v.fields(other))
    ):
        pairs = zip(v.fields(chosen), v.fields(other), strict=True)
        return v.like(chosen, [select(cx, condition, x, y, promoted) for x, y in pairs])
    if not (v.is_number(chosen) and v.is_number(other)):
        raise CompileError(
            f"cannot choose between {v.describe(chosen)} and {v.describe(other)} at run time; "
            "only numbers can be chosen, or tuples of numbers that have one class and length"
        )
    if promoted:
        chosen, other = a.promoted(chosen, other, at=cx.at)
    return a.select(condition, chosen, other, cx.at)


_OF_AN_ARRAY: dict[str, Callable[[View], Value]] = {
    **{name: operator.attrgetter(name) for name in ("shape", "ndim", "dtype", "size", "unit_axis")},
    "space": lambda x: x.buffer.space,
    "T": lambda x: x.transposed(range(x.ndim)[::-1]),
    "reshape": lambda x: Reshape(x),
    "flat": lambda x: Flat(x),
}


def attribute(cx: Context, owner: Value, name: str) -> Value:
    if isinstance(owner, View):
        if name in _OF_AN_ARRAY:
            return _OF_AN_ARRAY[name](owner)
        known: dict[str, Any] = _OF_AN_ARRAY
    elif isinstance(owner, Table):
        shape = owner.shape
        known = {"shape": shape, "ndim": len(shape), "dtype": owner.dtype, "size": math.prod(shape)}
    elif v.is_number(owner) and (name == "dtype" or isinstance(owner, n.Expr)):
        dtype = a.type_of(owner).scalar
        known = {"dtype": t.deferred32 if dtype is t.weak_float else dtype}
        if (lanes := a.type_of(owner).lanes) > 1:
            known |= {letter: a.lane(owner, k) for k, letter in enumerate("xyzw"[:lanes]) if letter == name}
        else:
            known |= {"real": owner, "imag": a.cast(0, dtype)}
    elif type(owner) is tuple and hasattr(list, name) and not hasattr(tuple, name):
        raise CompileError(
            f"a list here is a tuple, which has no {name}; build it with a comprehension, or use wf.local"
        )
    elif isinstance(owner, v.Symbolic):
        if name in owner.attributes:
            return getattr(owner, name)
        raise CompileError(f"{v.describe(owner)} has no attribute {name} here; read it outside")
    elif _is_plain_member(owner, name):
        return cx.unit.captures.attribute(owner, name)
    else:
        return cx.compute(cx.unit.captures.attribute, owner, name)
    if name not in known:
        raise CompileError(f"{v.describe(owner)} has no attribute {name}; it has {', '.join(known)}")
    return known[name]


def _is_plain_member(owner: Value, name: str) -> bool:
    """Most are a named tuple's field or method, or a module's name, and reading one runs nothing."""
    if not isinstance(owner, tuple):
        return type(owner) is ModuleType and name in vars(owner)
    is_plain = type(getattr(type(owner), name, None)) in (FunctionType, type(Flat.array))
    return is_plain and type(owner).__getattribute__ is tuple.__getattribute__


def indices(index: Value) -> list[a.Operand | slice]:
    def checked(item: Value) -> a.Operand | slice:
        if isinstance(item, slice):
            return slice(*(None if bound is None else v.number(bound) for bound in v.leaves(item)))
        return v.number(item)

    return list(map(checked, v.as_tuple(index)))


def subscript(cx: Context, owner: Value, index: Value) -> Value:
    if isinstance(owner, View):
        view = owner.subscript(indices(index), cx.subscript_at)
        if cx.side == "kernel" and any(isinstance(x, slice) for x in v.as_tuple(index)):
            view = view.map(partial(_named_if_clamped, cx, view.buffer.name))
        return view if view.ndim else read(cx, view)
    if isinstance(owner, Flat):
        return read(cx, flat_element(cx, owner.array, index))
    if isinstance(owner, Table):
        return owner.subscript(tuple(map(v.number, v.as_tuple(index))), cx.at)
    if isinstance(owner, Callee):
        return owner.lower_subscript(cx.frozen("grid", index))
    if isinstance(owner, FunctionType):
        raise CompileError(f"{owner.__name__} is not a kernel; decorate it with @wf.kernel to launch it")
    if isinstance(owner, n.Expr):
        if owner.type.lanes == 1:
            raise CompileError(f"{v.describe(owner)} cannot be indexed; there is one index too many")
        return a.lane(owner, v.number(index), cx.at)
    if (item := own_method(cx, "getitem", owner, index)) is not NotImplemented:
        return item
    if isinstance(owner, tuple) and cx.at.checked:
        owner = evaluated(cx, owner)
    if isinstance(index, n.Const):
        index = index.value
    if v.is_static(index):
        return cx.compute(operator.getitem, owner, index)
    if not (isinstance(owner, Sequence) and owner and v.is_number(index)):
        raise CompileError(
            f"{v.describe(owner)} cannot be indexed with {v.describe(index)} at run time; "
            "use a tuple of numbers or an array, and one integer"
        )
    items = v.fields(owner) if isinstance(owner, tuple) else unpack(cx, owner)
    position = cx.hold(
        "position", checks.subscript(a.index(index), a.expr(len(items)), "a tuple", "it", cx.at)
    )

    def among(start: int, stop: int) -> Value:
        middle = (start + stop) // 2
        if middle == start:
            return items[start]
        return select(cx, a.compare(Op.LT, position, middle), among(start, middle), among(middle, stop))

    def column(parts: Sequence[Value]) -> Value:
        """A table for each field, or None."""
        if not all(
            type(x) is type(parts[0]) and isinstance(x, tuple) and len(x) == len(parts[0]) for x in parts
        ):
            return among_constants(tuple(parts), position)
        found = [column(x) for x in zip(*map(v.fields, parts), strict=True)]
        return None if any(x is None for x in found) else v.like(parts[0], found)

    return among(0, len(items)) if (found := column(items)) is None else found


def assign(cx: Context, owner: Value, index: Value, value: Value) -> None:
    """`owner[index] = value`. A row takes as many items, or one number for them all."""
    if isinstance(owner, Flat):
        owner, index = flat_element(cx, owner.array, index), ()
    if own_method(cx, "setitem", owner, index, value) is not NotImplemented:
        return
    if not isinstance(owner, View):
        raise CompileError(NOT_ASSIGNABLE)
    cx.expect("kernel", "writing to an array")
    target, is_scalar = (
        owner.subscript(indices(index), cx.subscript_at),
        v.is_number(value) and a.type_of(value).lanes == 1,
    )
    if isinstance(value, Complex):
        raise CompileError(f"{owner.buffer.name} holds {owner.dtype}; store .real, or pass a complex array")
    if not target.ndim:
        if v.is_number(value) and not is_scalar:
            raise CompileError("a vector does not fit in one element; use wf.store(x, i, v)")
        cx.store(target, v.number(value))
    elif is_scalar:
        cx.call(fill, [target, cx.hold("value", value) if isinstance(value, n.Expr) else value], {})
    else:
        known = target.shape[0]
        items = unpack(cx, value, int(known.value) if isinstance(known, n.Const) else None)
        items = v.map_expressions(partial(cx.hold, "item"), tuple(_copied(cx, x) for x in items))
        target = cx.frozen("bound", target)
        if cx.at.checked:
            cx.let("length", checks.unpacked(target.shape[0], len(items), owner.buffer.name, cx.at))
        for k, item in enumerate(items):
            assign(cx, target, k, item)


def _copied(cx: Context, value: Value) -> Value:
    """All of it is read before any is written, as NumPy does it."""
    return tuple(_copied(cx, x) for x in unpack(cx, value)) if isinstance(value, View) else value


def _named_if_clamped(cx: Context, array: str, value: n.Expr) -> n.Expr:
    """Or a slice's bounds would be worked out again in every access."""
    is_clamped = any(isinstance(x, n.Apply) and x.op is Op.SELECT for x in walk(value))
    return cx.let(f"{array}_slice", value) if is_clamped else value


def evaluated(cx: Context, value: Value) -> Value:
    """With its checks made now, as Python makes them even for a value that it then drops."""
    if isinstance(value, tuple) and not any(isinstance(x, (n.Expr, View, tuple)) for x in v.fields(value)):
        return value
    return v.map_expressions(lambda x: cx.let("item", x) if contains(x, n.Checked) else x, value)


def read(cx: Context, element: View) -> n.Expr:
    if cx.side == "kernel":
        return cx.load(element)
    value = n.Var(element.dtype, f"{element.buffer.name}_value")
    cx.emit(n.Read(value, element.address(cx.at)))
    return value


def unpack(cx: Context, value: Value, count: int | None = None) -> tuple[Value, ...]:
    """The items of something whose length is known now. An array's may be taken to be `count`."""
    if (
        isinstance(value, View)
        and value.ndim
        and count is not None
        and not isinstance(value.shape[0], n.Const)
    ):
        if cx.at.checked:
            cx.let("length", checks.unpacked(value.shape[0], count, value.buffer.name, cx.at))
        return tuple(subscript(cx, value, k) for k in range(count))
    items = tuple(cx.in_order(iterate(cx, value)))
    cx.spend(len(items) // 8 if isinstance(value, v.Lazy) else 0)
    return items


def iterate(cx: Context, value: Value) -> Iterator[Value]:
    """Likewise, one at a time: an array's elements are read, and a generator's computed, when asked for."""
    if isinstance(value, v.Lazy):
        if value.items is None or cx.loop_depth > value.loop_depth:
            raise CompileError(
                "an iterator gives its items only once; make it a tuple or a list to use them again"
            )
        items, value.items = value.items, None
        return items
    if isinstance(value, n.Expr) and value.type.lanes > 1:
        vector = cx.hold("lanes", value)
        return (a.lane(vector, k) for k in range(value.type.lanes))
    if isinstance(value, View) and value.ndim and isinstance(value.shape[0], n.Const):
        cx.spend(length := int(value.shape[0].value))
        array = cx.frozen("bound", value)
        return (subscript(cx, array, k) for k in range(length))
    if isinstance(value, Table) and value.shape:
        cx.spend(value.shape[0])
        return (v.normalise(subscript(cx, value, k)) for k in range(value.shape[0]))
    if (own := own_method(cx, "iter", value)) is not NotImplemented:
        return iterate(cx, own)
    if isinstance(value, (View, n.Expr, v.Symbolic)) or not isinstance(value, Iterable):
        raise CompileError(
            f"this needs items that can be counted at compile time, not {v.describe(value)}; "
            "use a tuple, or a plain for loop over a range"
        )
    if type(value) is tuple or (isinstance(value, tuple) and not v.is_static(value)):
        cx.spend(len(v.fields(value)) // 8)
        return map(cx.resolve, v.fields(value))
    if isinstance(value, Sized):
        cx.spend(cx.compute(len, value) // 8)
    return iterate(cx, cx.compute(iter, value))
