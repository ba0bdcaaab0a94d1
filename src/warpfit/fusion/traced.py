"""What a fused function gets in place of an array. Each operation on it adds to a tape."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any, NoReturn

import numpy as np

from warpfit.errors import ArgumentError, ArgumentTypeError, CompileError
from warpfit.fusion.indexing import Element, subscript, with_rank
from warpfit.fusion.tape import Node, Shape, Tape, broadcast
from warpfit.fusion.varying import varying
from warpfit.ir import types as t
from warpfit.jit.arrays import library_of, translate_dtype
from warpfit.language import maths
from warpfit.language.context import Intrinsic, bound, tracing
from warpfit.ops.arguments import axes_of, sum_type
from warpfit.ops.device.monoids import MAX, MIN, SUM, Monoid, accumulator

_SUPPORTED = "operators, wf's maths, sum, max, min, mean and wf.compute can be fused"
_ARITHMETIC = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv",
    "remainder": "mod", "power": "pow", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor",
    "left_shift": "lshift", "right_shift": "rshift",
}  # fmt: skip
_ONE_SIDED = {
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq",
    "not_equal": "ne", "negative": "neg", "absolute": "abs", "invert": "invert",
}  # fmt: skip
_NOT_ELEMENT_WISE = (maths.vector, maths.bitcast, maths.popcount, maths.leading_zeros, maths.trailing_zeros)
_MATHS = {
    name: x for name, x in vars(maths).items() if isinstance(x, Intrinsic) and x not in _NOT_ELEMENT_WISE
}
_UFUNCS = {name: getattr(operator, f"__{x}__") for name, x in (_ARITHMETIC | _ONE_SIDED).items()} | {
    getattr(np, name).__name__: x for name, x in _MATHS.items() if hasattr(np, name)
}


class Trace(Tape):
    """A tape that the language's functions can be called on."""

    def __call__(
        self, function: Intrinsic[..., Any], args: tuple[Any, ...], options: dict[str, Any]
    ) -> Traced:
        if function not in _MATHS.values():
            raise CompileError(f"{function.name} cannot be fused, and belongs in a kernel; {_SUPPORTED}")
        if options or len(args) != len(function.__signature__.parameters):
            args = tuple(bound(function.name, function.__signature__, args, options).values())
        if function is maths.add_n:
            return reduce(operator.add, maths.some_terms([*map(self.traced, args[0])]))  # type: ignore[no-any-return]
        return self.operate(function, *args)

    @staticmethod
    def current(what: str) -> Trace:
        if not isinstance(trace := tracing.get(), Trace):
            raise CompileError(f"{what} has a meaning only while a @wf.fuse function runs; move it into one")
        return trace

    def traced(self, value: Any, name: str = "captured") -> Traced:
        if isinstance(value, Traced):
            if value.trace is not self or value.hidden > self.open_axes:
                raise CompileError("a traced value has outlived the function that made it; return it instead")
            return value
        if library_of(type(value)):
            return Traced(self, self.input(name, value, id(value)))
        if not isinstance(value, (numbers.Real, np.generic)):
            raise ArgumentTypeError(
                f"a {type(value).__name__} cannot be an operand; use an array or a number"
            )
        return Traced(
            self,
            self.number(self.lengths.get(value, value) if isinstance(value, int) and value > 1 else value),
        )

    def operate(self, operation: Any, *values: Any) -> Traced:
        operands = [self.traced(value) for value in values]
        most = min((x.dtype.max for x in operands if x.dtype.is_integer), default=math.inf)
        for k, value in enumerate(values):
            if type(value) is int and value > most:  # a literal, then, even if it equals some length
                operands[k] = Traced(self, self.number(value))
        hidden, args = max([x.hidden for x in operands], default=0), [x.number for x in operands]
        if hidden:
            ndim = max(x.ndim for x in operands)
            args = [with_rank(self, x.element, hidden, ndim) for x in operands]
        try:
            broadcast(*[x.extents for x in operands])
        except ValueError:
            raise ArgumentError(
                f"the shapes {' and '.join(str(x.extents) for x in operands if x.ndim)} do not broadcast: "
                "counted from the last axis, extents must be equal or 1; add an axis with x[:, None], or "
                "reduce with keepdims=True"
            ) from None
        return Traced(self, self.apply(operation, *args), hidden)


def _operate(operation: Any, *values: Any) -> Traced:
    return Trace.current("a traced value").operate(operation, *values)


def _refusal(message: str, error: type[Exception] = CompileError) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise error(message)

    return refuse


class _UnknownAttribute(CompileError, AttributeError):
    pass


class Traced:
    """Within `wf.compute`, it stands for a value at every index: its first `hidden` axes are those."""

    remedy_as_argument = f"call this outside the fused function; {_SUPPORTED}"

    def __init__(self, trace: Trace, number: int, hidden: int = 0) -> None:
        self.trace, self.number, self.hidden = trace, number, hidden
        self.node: Node = trace.nodes[number]
        self.dtype: t.DType = self.node.dtype
        self.extents: Shape = self.node.shape[hidden:]
        self.ndim = len(self.extents)

    @property
    def element(self) -> Element:
        return Element(self.number, self.hidden)

    @cached_property
    def shape(self) -> Shape:
        return tuple(map(varying, self.extents))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.extents}>"

    def astype(self, dtype: Any) -> Traced:
        wanted = translate_dtype(dtype)
        return self if wanted is self.dtype else _operate(wanted, self)

    # Axes

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentTypeError("this is one number, and has no length; there is one index too many")
        self.trace.lengths[self.extents[0]] = self.shape[0]
        return self.extents[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[k] for k in range(self.extents[0] if self.ndim else len(self)))

    def __getitem__(self, index: Any) -> Traced:
        trace = Trace.current("a traced value")
        items = index if isinstance(index, tuple) else (index,)
        items = tuple(trace.traced(x).element if isinstance(x, Traced) else x for x in items)
        return Traced(trace, *subscript(trace, trace.traced(self).element, items))

    @property
    def T(self) -> Traced:
        return self.transpose()

    def transpose(self, *axes: Any) -> Traced:
        given = axes[0] if len(axes) == 1 and isinstance(axes[0], (tuple, list)) else axes
        order = axes_of(tuple(given), self.ndim) or range(self.ndim)[::-1]
        if len(order) != self.ndim:
            raise ArgumentError(f"transpose got {len(order)} axes for {self.ndim} dimensions; name each once")
        return self._moved([order.index(k) for k in range(self.ndim)], [self.extents[k] for k in order])

    def _moved(self, axes: Sequence[int], extents: Sequence[int]) -> Traced:
        hidden = self.hidden
        places, shape = (*range(hidden), *(hidden + k for k in axes)), (*self.node.shape[:hidden], *extents)
        return Traced(self.trace, self.trace.arrange(self.number, places, shape), hidden)

    # Reductions

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Traced:
        dtype = sum_type(t.sized_type(self.dtype), None)
        return self._total(SUM, axis, keepdims, dtype).astype(dtype)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Traced:
        dtype = t.sized_type(self.dtype)
        if dtype.is_integer and dtype.bits == 64:  # whose sum could wrap, so its halves are added apart
            low = self.astype(t.int32)
            high = _operate(operator.add, _operate(operator.rshift, self, 32), _operate(operator.lt, low, 0))
            parts = [x.sum(axis, keepdims=keepdims) for x in (high, low)]
            total = _operate(
                operator.add, _operate(operator.mul, parts[0].astype(t.float32), 2.0**32), parts[1]
            )
        else:
            total = self._total(SUM, axis, keepdims, sum_type(dtype, None))
        count = varying(math.prod(self.extents[k] for k in axes_of(axis, self.ndim)))
        return _operate(operator.truediv, total, count).astype(
            self.dtype if self.dtype.is_float else t.float32
        )

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Traced:
        return self._total(MAX, axis, keepdims, t.sized_type(self.dtype)).astype(self.dtype)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Traced:
        return self._total(MIN, axis, keepdims, t.sized_type(self.dtype)).astype(self.dtype)

    def _total(self, monoid: Monoid, axis: Any, keepdims: bool, dtype: t.DType) -> Traced:
        axes, total = axes_of(axis, self.ndim), self.astype(accumulator(dtype))
        if monoid is not SUM and 0 in (self.extents[k] for k in axes):
            raise ArgumentError(
                f"the shape is {self.extents}, and an empty axis has no extreme; test for that first"
            )
        if long := tuple(sorted(self.hidden + k for k in axes if self.extents[k] != 1)):
            shape = tuple(1 if k in long else extent for k, extent in enumerate(self.node.shape))
            node = Node("reduce", monoid, total.dtype, shape, (total.number,), long)
            total = Traced(self.trace, self.trace.add(node), self.hidden)
        if keepdims:
            return total
        kept = [k for k in range(self.ndim) if k not in axes]
        places = [kept.index(k) if k in kept else 0 for k in range(self.ndim)]
        return total._moved(places, [self.extents[k] for k in kept])

    # What cannot be traced

    __bool__ = _refusal(
        "a traced array has no truth value yet, so it cannot steer if, while, and, or, not, min or max; "
        "use wf.where, &, |, ~, wf.minimum or wf.maximum"
    )
    __int__ = __float__ = __index__ = _refusal(
        "a traced array has no value yet, so Python cannot compute with it; use wf's maths and astype, "
        "and pass any array that it indexes as an argument"
    )
    __array__ = _refusal(
        "a traced array has no elements yet; convert it with astype, "
        "and pass any array that it indexes as an argument"
    )
    __round__ = _refusal("round cannot be fused; use wf.rint")
    __setitem__ = _refusal("a fused function writes to no array; build a new one with wf.where or wf.compute")
    __matmul__ = __rmatmul__ = _refusal("@ cannot be fused; write it as wf.sum of a broadcast product")

    def __getattr__(self, name: str) -> NoReturn:
        raise _UnknownAttribute(f"a traced array has no {name}; {self.remedy_as_argument}")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Traced:
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            raise CompileError(f"this call of numpy.{ufunc.__name__} cannot be fused; {_SUPPORTED}")
        return _operate(_UFUNCS[ufunc.__name__], *args)

    def __array_function__(self, function: Any, *_: Any) -> NoReturn:
        raise CompileError(f"numpy.{function.__name__} cannot be fused; use wf's own: {_SUPPORTED}")

    # A TypeError, so that `tensor + traced` goes on to `__radd__`.
    __torch_function__ = classmethod(
        _refusal(f"PyTorch's functions cannot be fused; use wf's own: {_SUPPORTED}", ArgumentTypeError)
    )

    def __divmod__(self, other: Any) -> tuple[Traced, Traced]:
        return _operate(operator.floordiv, self, other), _operate(operator.mod, self, other)

    def __pos__(self) -> Traced:
        return self


def _method(operation: Any, reflected: bool = False) -> Callable[..., Traced]:
    return lambda *args: _operate(operation, *(args[::-1] if reflected else args))


for _name in (*_ARITHMETIC.values(), *_ONE_SIDED.values()):
    setattr(Traced, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
for _name in _ARITHMETIC.values():
    setattr(Traced, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), reflected=True))
