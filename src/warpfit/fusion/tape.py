"""What one call of a fused function computes: a list of nodes, each after those that it uses."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from warpfit.errors import ArgumentTypeError, CompileError
from warpfit.fusion.formula import Number, lower_operation
from warpfit.fusion.lengths import Lengths, agree, is_known, value_of
from warpfit.fusion.varying import Varying, plain
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.view import View
from warpfit.jit import jax_arrays
from warpfit.jit.arrays import dtype_of, library_of, strides_of
from warpfit.language.captures import Captures
from warpfit.language.context import Context, Unit
from warpfit.language.statements import call
from warpfit.plan import CPU

MAX_NODES = 2000

Shape = tuple[int, ...]
Kind = Literal[
    "input",  # the array with the number `what`; `axes` are its strides
    "scalar",  # the run-time number with the number `what`
    "literal",  # `what` is a Number
    "index",  # the position along the axis `what`
    "apply",  # the operator, intrinsic, Check or dtype `what`, on its arguments broadcast together
    "gather",  # its first argument, at the subscripts that the others give
    "reduce",  # the total under the Monoid `what` over `axes`, which stay with an extent of 1
    "scatter",  # zeros, with its first argument added at the others; in a fixed order, if `what` is true
    # Only the planner makes these:
    "parts",  # a "reduce" with a total for each part, along the last of `axes`
    "stored",  # what an earlier launch wrote for the node `what`
    "totalled",  # the total of what one wrote for the "parts" `what`, which each reader finds for itself
]


class Node(NamedTuple):
    kind: Kind
    what: Any
    dtype: t.DType
    shape: Shape = ()
    args: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def as_input(dtype: t.DType, shape: Shape) -> Node:
    """Stands, for the planner, for a dense array that an earlier launch has written."""
    return Node("input", None, dtype, shape, (), tuple(math.prod(shape[k + 1 :]) for k in range(len(shape))))


class Tape:
    """Nodes are known by their numbers, and equal ones are recorded once."""

    def __init__(self, unknown: Lengths | None = None) -> None:
        self.unknown = unknown  # in a program
        self.most_nodes = MAX_NODES
        self.requirements: list[tuple[int, Any, str]] = []  # there: the least that a length may be, and why
        self.nodes: list[Node] = []
        self.arrays: list[Any] = []
        self.borrowed: list[Any] = []  # JAX's own, of which `arrays` has views
        self.names: list[str] = []  # of the arrays
        self.scalars: list[Any] = []
        self.open_axes = 0  # of the `wf.compute` calls that are being traced
        self.is_vacuous = False  # one of those axes is empty, so nothing that is traced now will run
        self.spans: list[Any] = []  # what `spans.py` has worked out for the first nodes
        self.lengths: dict[int, int] = {}  # `len` makes a plain int of a varying one, so it is known by value
        self._numbers: dict[Hashable, int] = {}

    def add(self, node: Node) -> int:
        number = self._numbers.setdefault(node, len(self.nodes))
        if number == len(self.nodes):
            if number == self.most_nodes:
                raise CompileError(
                    f"a fused function has at most {MAX_NODES:,} operations; split it, or loop in a kernel"
                )
            self.nodes.append(node)
        return number

    def input(self, name: str, array: Any, key: Hashable) -> int:
        """Arrays with equal keys are the same."""
        if key not in self._numbers:
            if isinstance(array, np.matrix):
                raise ArgumentTypeError(f"{name} is a matrix, whose * is not element-wise; pass its .A")
            if library_of(type(array)) == "jax":
                self.borrowed.append(array)
                array = jax_arrays.borrow(name, array)
            self._numbers[key] = self.add(Node("input", len(self.arrays), *self._layout(name, array)))
            self.arrays.append(array)
            self.names.append(name)
        return self._numbers[key]

    def _layout(self, name: str, array: Any) -> tuple[t.DType, Shape, tuple[()], Shape]:
        if not isinstance(array, View):
            return dtype_of(name, array), tuple(array.shape), (), strides_of(array)
        assert self.unknown, "only a program has views"
        shape, strides = (tuple(map(self.unknown.of, x)) for x in (array.shape, array.strides))
        dense = tuple(math.prod(shape[k + 1 :]) for k in range(len(shape)))
        return array.dtype, shape, (), dense if array.is_dense else strides

    def scalar(self, value: Any, key: Hashable) -> int:
        """A run-time number. Its key says where it came from, since equal values may differ next time."""
        if key not in self._numbers:
            self._numbers[key] = self.add(
                Node("scalar", len(self.scalars), a.type_of(value_of(plain(value))))
            )
            self.scalars.append(value)
        return self._numbers[key]

    def number(self, value: Any) -> int:
        if not is_known(value):
            return self.scalar(value, value)
        if isinstance(value, np.generic):
            dtype = dtype_of("a NumPy scalar", np.asarray(value))
            passed = t.convert(value.item(), t.int64) if dtype is t.uint64 else value.item()
            return self.convert(self.scalar(passed, object()), dtype)
        if isinstance(value, Varying):
            if isinstance(value, float) or t.int64.min <= plain(value) <= t.int64.max:
                return self.scalar(value, id(value))
            value = plain(value)  # no parameter could hold it
        if type(value) not in t.PYTHON_TYPES:
            value = int(value) if isinstance(value, numbers.Integral) else float(value)
        return self.add(Node("literal", Number.of(value), a.type_of(value)))

    def index(self, axis: int, extent: int, rank: int) -> int:
        shape = tuple(extent if k == axis else 1 for k in range(rank))
        return self.add(Node("index", axis, t.weak_int, shape))

    def apply(self, operation: Any, *args: int, dtype: t.DType | None = None) -> int:
        operands = [self.nodes[k] for k in args]
        if dtype is None:
            dtype = result_type(operation, *[x.what if x.kind == "literal" else x.dtype for x in operands])
        return self.add(Node("apply", operation, dtype, broadcast(*[x.shape for x in operands]), args))

    def convert(self, number: int, dtype: t.DType) -> int:
        return number if self.nodes[number].dtype is dtype else self.apply(dtype, number)

    def output(self, number: int, place: int) -> int:
        """A conversion that is this result's alone, so that even equal results get an array each."""
        node = self.nodes[number]
        dtype = t.sized_type(node.dtype)
        return self.add(Node("apply", dtype, dtype, node.shape, (number,), (place,)))

    def gather(self, source: int, subscripts: Sequence[int], shape: Shape) -> int:
        return self.add(Node("gather", None, self.nodes[source].dtype, shape, (source, *subscripts)))

    def arrange(self, source: int, axes: Sequence[int], shape: Shape) -> int:
        """Each axis of the source becomes the one in `axes`, unless its extent is 1."""
        pairs = zip(axes, self.nodes[source].shape, strict=True)
        subscripts = [self.number(0) if size == 1 else self.index(k, size, len(shape)) for k, size in pairs]
        return self.gather(source, subscripts, shape)


@lru_cache(maxsize=1024)
def broadcast(*shapes: Shape) -> Shape:
    """Raises ValueError if they do not."""
    axes = [{*x} - {1} or {1} for x in zip_longest(*[shape[::-1] for shape in shapes], fillvalue=1)]
    if not all(agree(*sorted(x, key=is_known)[:2]) for x in axes if len(x) > 1):
        raise ValueError
    return tuple(x.pop() for x in axes[::-1])


@lru_cache(maxsize=4096)
def result_type(operation: Any, *operands: t.DType | Number) -> t.DType:
    """The language's own answer. Only weak operands give a weak integer, since a vector cannot hold one."""
    if isinstance(operation, t.DType):
        return operation
    values = [x.value if isinstance(x, Number) else n.Var(x, "operand") for x in operands]
    result = a.type_of(
        lower_operation(Context(Unit(CPU, Captures(), {}), "kernel", {}, call), operation, values)
    )
    return result if result.is_float or all(a.type_of(x).weak for x in values) else t.sized_type(result)
