"""From decorated functions and the types of their arguments to a module of IR."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from warpfit.errors import ArgumentTypeError, CompileError
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.view import View
from warpfit.ir.visit import find
from warpfit.language import values as v
from warpfit.language.arenas import Groups
from warpfit.language.context import Callee, Context, Side, Unit, bind
from warpfit.language.definitions import Definition
from warpfit.language.expressions import LocatedError
from warpfit.language.statements import Raised, call, inline
from warpfit.language.structs import ArrayOfRecords
from warpfit.language.values import Value
from warpfit.language.variables import Assumptions

MAX_RESULTS = 16  # as in warpfit.h
_MAX_ATTEMPTS = 24


def lower_module(
    unit: Unit, name: str, params: tuple[n.Var | n.Buffer, ...], body: Callable[[Context], Value]
) -> n.Module:
    """A host function with this body, and the kernels that it launches."""

    def with_return(cx: Context) -> None:
        try:
            result = body(cx)
        except Raised as raised:
            unit.refusal, result = raised.at_once(), None
            if not raised.needs_values:
                raise unit.refusal from None
            cx.emit(raised.at_run_time())
        results = () if result is None else v.as_tuple(result)
        if len(results) > MAX_RESULTS or not all(v.is_number(x) and a.type_of(x).lanes == 1 for x in results):
            raise CompileError(
                f"the program {name} returns {v.describe(result)}; it can return a number or a tuple of "
                f"up to {MAX_RESULTS}, and writes arrays through its arguments"
            )
        values = (a.cast(x, t.float64) if a.type_of(x).is_float else a.expr(x) for x in results)
        cx.emit(n.Return(tuple(values), isinstance(result, tuple)))

    try:
        host = n.Function(name, params, settle(unit, "program", with_return).body)
    except LocatedError as error:
        raise CompileError(str(error)) from error.__cause__  # without the interpreter's own frames
    except RecursionError:
        raise CompileError(
            f"{name} nests too deeply for Python's stack; split up its longest expression"
        ) from None
    launched = {launch.kernel for launch in find(host, n.Launch)}
    return n.Module(host, tuple(kernel for kernel in unit.kernels.values() if kernel.name in launched))


def settle(unit: Unit, side: Side, lower: Callable[[Context], None]) -> Context:
    """Lowers again and again, until every variable has a type that holds all that reaches it."""
    assumed: Assumptions = {}
    groups: Groups = {}
    unsettled = set[str]()
    for _ in range(_MAX_ATTEMPTS):
        cx = Context(unit, side, assumed, call, groups)
        try:
            lower(cx)
        except CompileError:
            # It may be the wrong assumption that failed.
            if cx.arenas.has_changed:
                continue
            if not (unsettled := cx.variables.unsettled()) or cx.variables.assumed == assumed:
                raise
        else:
            if not (unsettled := cx.variables.unsettled()):
                cx.statements = list(cx.variables.shared(cx.body))
                return cx
        assumed = cx.variables.assumed
    names = ", ".join(sorted(unsettled))
    raise CompileError(f"the type of {names} does not settle; convert it, as in wf.float32(x)")


def checked_arguments(
    cx: Context, definition: Definition, args: list[Value], keywords: dict[str, Value]
) -> dict[str, Value]:
    """The arguments by name, each checked against its annotation and converted to it."""
    cx.unit.captures.function(definition.function)
    arguments = bind(cx, definition.name, definition.signature, args, keywords)
    for name, value in arguments.items():
        expected, wanted = definition.expected[name], ""
        if expected == "const":
            runtime = any(
                isinstance(x, (View, n.Expr)) and not isinstance(x, n.Const) for x in v.leaves(value)
            )
            wanted = "a compile-time value" if runtime else ""
        elif value is not None and (kind := definition.kinds.get(name)):
            wanted = "" if v.is_number(value) and a.type_of(value).kind in kind.kinds else kind.noun
        elif value is None or expected == "anything":
            continue
        elif not isinstance(expected, t.DType):
            wanted = "" if isinstance(value, (View, ArrayOfRecords)) else "an array"
            if isinstance(value, View) and name in definition.shapes:
                arguments[name] = _with_shape(
                    cx, f"{definition.name}(): {name}", value, definition.shapes[name]
                )
        elif not v.is_number(value) or (a.type_of(value).is_float and not expected.is_float):
            wanted = f"a number that {expected} can hold"
        elif not (expected is t.weak_float and a.type_of(value) is t.float64):
            arguments[name] = v.normalise(a.coerce(value, expected, cx.at))
        if wanted:
            raise ArgumentTypeError(f"{definition.name}(): {name} must be {wanted}, not {v.describe(value)}")
    return arguments


def _with_shape(cx: Context, subject: str, array: View, declared: tuple[int | None, ...]) -> View:
    spelled = f"({', '.join('any' if x is None else str(x) for x in declared)})"
    if array.ndim != len(declared):
        raise ArgumentTypeError(f"{subject} has {array.ndim} dimension(s); pass an array of shape {spelled}")
    shape = tuple(x if y is None else a.expr(y) for x, y in zip(array.shape, declared, strict=True))
    for axis, (given, wanted) in enumerate(zip(array.shape, shape, strict=True)):
        if given is not wanted:
            text = f"{subject} has length ", given, f" on axis {axis}; pass an array of shape {spelled}"
            cx.require(a.compare(n.Op.EQ, given, wanted), "argument", *text)
    return replace(array, shape=shape)


class ProgramDefinition(Definition, Callee):
    noun = "a program"

    def lower_call(self, cx: Context, args: list[Value], keywords: dict[str, Value]) -> Value:
        cx.expect("program", f"calling the program {self.name}")
        return inline(cx, self.source, self.function, checked_arguments(cx, self, args, keywords))
