"""The state of one function while it is lowered, and the means to define the names that act on it."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypeVar

from warpfit.errors import CompileError
from warpfit.ir import nodes as n
from warpfit.ir.builder import Builder
from warpfit.ir.visit import contains
from warpfit.language import compile_time
from warpfit.language.arenas import Arenas, Groups
from warpfit.language.captures import Captures
from warpfit.language.values import Lazy, Symbolic, Value, map_expressions, normalise
from warpfit.language.variables import Assumptions, Variables
from warpfit.plan import Chip, Dim3

P = ParamSpec("P")
R = TypeVar("R")
Side = Literal["kernel", "program"]
Call = Callable[["Context", Value, list[Value], dict[str, Value]], Value]

MAX_STEPS = 20_000
MAX_CALL_DEPTH = 32
MAX_NESTING = 100  # of run-time branches and loops; each `elif` is one level


tracing: ContextVar[Callable[..., Any] | None] = ContextVar("tracing", default=None)
"""While a fused function runs: what takes the calls of intrinsics."""


@dataclass
class Unit:
    """What a program shares with the kernels that it launches."""

    chip: Chip
    captures: Captures
    threads: dict[str, int]  # by kernel, where the planner has overruled its first choice
    overlapping: Set[n.Buffer] = frozenset()  # the arguments that overlap another
    kernels: dict[Hashable, n.Kernel] = field(default_factory=dict)
    lowered_before: dict[Hashable, n.Kernel] = field(default_factory=dict)  # before the planner overruled
    kernel_prefix: str = ""  # tells apart, in a profiler, the users of one generic kernel
    vendor: str = "host"  # whose compiler gets the kernels
    simulated: bool = False  # the checker is to run it
    refusal: Exception | None = None  # of every call; the host function only fills in its message


class Context(Builder):
    """One attempt at lowering one function.

    A variable's type holds every assignment that can reach it, those later in a loop included. So each
    attempt assumes what the last one found, and the first that finds nothing new is kept.
    """

    def __init__(
        self, unit: Unit, side: Side, assumed: Assumptions, call: Call, groups: Groups | None = None
    ) -> None:
        super().__init__()
        self.unit = unit
        self.side = side
        self.variables = Variables(assumed)
        self.arenas = Arenas({} if groups is None else groups)
        self.call = partial(call, self)
        self.block: Dim3 | None = None
        self.rank = 1
        self.grid_axis_read = ""  # a y or z of the grid, such as block_idx.y
        self.checked = True
        self.checks_guests = False  # an operator's unchecked kernel cannot vouch for a user's function
        self.uses_natives, self.is_differentiated = True, False
        self.in_grid_loop = False
        self.loop_depth = 0
        self.name_hint = ""
        self.steps = 0
        self.local_bytes = 0
        self.call_depth = 0
        self.nesting = 0
        self.calls: Counter[Hashable] = Counter()

    def resolve(self, value: Value) -> Value:
        """A Python object, as compiled code sees it."""
        if isinstance(value, Query):
            self.expect(value.side, f"wf.{value.name}")
            value = value.answer(self)
        return normalise(value)

    @contextmanager
    def nested(self) -> Iterator[list[n.Stmt]]:
        if self.nesting >= MAX_NESTING:
            raise CompileError(
                f"branches and loops are nested more than {MAX_NESTING} deep, each elif counting as one; "
                "look the value up in a tuple or an array"
            )
        self.nesting += 1
        with super().nested() as statements:
            yield statements
        self.nesting -= 1

    @property
    def subscript_at(self) -> n.Location:
        """The checker tests a kernel's subscripts itself, and can name the thread."""
        return self.at._replace(checked=False) if self.unit.simulated and self.side == "kernel" else self.at

    def in_order(self, values: Iterable[Value]) -> list[Value]:
        """Takes values as they are computed. Loads are lazy, so they are pinned before any later effect."""
        results: list[Value] = []
        statements, pinned = self.statements, 0
        mark = len(statements)
        for value in values:
            if results and len(statements) > mark:
                later = statements[mark:]
                del statements[mark:]
                if contains(later, n.Store, n.Atomic, n.Barrier, n.Fence, n.AwaitCopies, n.Native):
                    results[pinned:] = map(self.pinned, results[pinned:])
                    pinned = len(results)
                statements += later
            results.append(value)
            mark = len(statements)
        return results

    def pinned(self, value: Value) -> Value:
        """With what it reads from memory read now."""
        return map_expressions(lambda x: self.let("operand", x) if contains(x, n.Load) else x, value)

    def frozen(self, name: str, value: Value) -> Value:
        """With each number in it, an array's layout included, in a form that nothing later can change."""
        return map_expressions(partial(self.freeze, name), value)

    def compute(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Value:
        """Every call into the author's Python objects goes through here."""
        result = compile_time.compute(self.unit.captures, function, *args, **kwargs)
        return Lazy(map(self.resolve, result), self.loop_depth) if isinstance(result, Iterator) else result

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise CompileError(
                f"inlining and unrolling have passed the limit of {MAX_STEPS:,} statements; "
                "loop over a plain range, which stays a loop"
            )

    def expect(self, side: Side | None, what: str) -> None:
        if side and side != self.side:
            remedy = "move it into a kernel" if side == "kernel" else "move it into a @wf.program"
            raise CompileError(f"{what} belongs in a {side}, and this is a {self.side}; {remedy}")


class Callee(Symbolic, ABC):
    """Something that knows what IR a call of it becomes."""

    noun = "a function"

    @abstractmethod
    def lower_call(self, cx: Context, args: list[Value], keywords: dict[str, Value]) -> Value: ...

    def lower_subscript(self, index: Value) -> Value:
        raise CompileError("only a kernel takes [grid, block]; call this directly")


def bound(
    name: str,
    signature: inspect.Signature,
    args: Sequence[Any],
    keywords: dict[str, Any],
    refusal: type[Exception] = CompileError,
) -> dict[str, Any]:
    try:
        call = signature.bind(*args, **keywords)
    except TypeError as error:
        raise refusal(f"{name}(): {error}; it takes ({', '.join(signature.parameters)})") from None
    call.apply_defaults()
    return call.arguments


def bind(
    cx: Context, name: str, signature: inspect.Signature, args: list[Value], keywords: dict[str, Value]
) -> dict[str, Value]:
    return {name: cx.resolve(value) for name, value in bound(name, signature, args, keywords).items()}


class Intrinsic(Callee, Generic[P, R]):
    """A function of the language. Its definition runs at compile time and builds IR."""

    def __init__(self, lower: Callable[Concatenate[Context, P], R], side: Side | None) -> None:
        self.lower = lower
        self.side = side
        self.name = f"wf.{lower.__name__}"
        update_wrapper(self, lower)
        signature = inspect.signature(lower)
        self.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        trace = tracing.get()
        if trace is None:
            places = "a @wf.kernel or a @wf.program" if self.side else "a @wf.kernel, @wf.program or @wf.fuse"
            raise CompileError(f"{self.name} has a meaning only inside {places}")
        result: R = trace(self, args, kwargs)
        return result

    def lower_call(self, cx: Context, args: list[Value], keywords: dict[str, Value]) -> Value:
        cx.expect(self.side, self.name)
        bind(cx, self.name, self.__signature__, args, keywords)
        return self.lower(cx, *args, **keywords)


def intrinsic(lower: Callable[Concatenate[Context, P], R]) -> Intrinsic[P, R]:
    return Intrinsic(lower, None)


def kernel_intrinsic(lower: Callable[Concatenate[Context, P], R]) -> Intrinsic[P, R]:
    return Intrinsic(lower, "kernel")


def program_intrinsic(lower: Callable[Concatenate[Context, P], R]) -> Intrinsic[P, R]:
    return Intrinsic(lower, "program")


def compiled_as(lowered: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """For a function that works in Python too: what compiled code calls in its place."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        vars(function)["in_compiled_code"] = lowered
        return function

    return decorate


@dataclass(frozen=True, repr=False)
class Query(Symbolic):
    """A name such as `wf.warp_size`, which gets its value when compiled code mentions it."""

    noun = "a whole index"  # `resolve` answers any that is named
    remedy = "name one axis, as in wf.thread_idx.x"
    name: str
    side: Side | None
    answer: Callable[[Context], Value]

    def __repr__(self) -> str:
        return f"<wf.{self.name}: it has a value only in compiled code>"


def query(name: str, side: Side | None, answer: Callable[[Context], Value]) -> Any:
    return Query(name, side, answer)
