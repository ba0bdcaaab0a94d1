"""What scans and reductions combine elements with."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf


def is_half(dtype: wf.DType) -> bool:
    return dtype.is_float and dtype.bits == 16


def accumulator(dtype: wf.DType) -> wf.DType:
    return wf.float32 if is_half(dtype) else dtype


class Monoid(NamedTuple):
    op: Any
    identity: Any  # a number, or the name of a dtype's limit
    commutative: bool = False
    key: Callable[[Any], Any] | None = None  # with this, the result is the index of the first least key
    averages: bool = False  # the total is divided by the number of elements

    def in_type_of(self, out: wf.Array) -> Any:
        """In compiled code: the operator and the identity, in the type that accumulates for `out`."""
        dtype = accumulator(out.dtype)
        identity = dtype(getattr(dtype, self.identity) if self.identity in ("min", "max") else self.identity)
        if self.op is operator.add and dtype != wf.bool_:
            return self.op, identity  # which the collectives know a quicker way for
        return lambda left, right: dtype(self.op(left, right)), identity


SUM = Monoid(operator.add, 0, commutative=True)
MEAN = SUM._replace(averages=True)
MAX = Monoid(wf.maximum, "min", commutative=True)
MIN = Monoid(wf.minimum, "max", commutative=True)
