"""Adds to a tape the nodes that pass gradients back through it. They are then fused like any others."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

from warpfit.errors import CompileError
from warpfit.fusion.indexing import Element, spread
from warpfit.fusion.invariance import cancels
from warpfit.fusion.tape import Node, Shape
from warpfit.fusion.traced import Trace, Traced
from warpfit.fusion.varying import varying
from warpfit.gradients.partials import PARTIALS, STEPS
from warpfit.ir import types as t
from warpfit.language import maths
from warpfit.language.context import tracing
from warpfit.ops.device.monoids import SUM


def pull_back(
    trace: Trace, seeds: Sequence[tuple[int, int]], wanted: Sequence[int], deterministic: bool
) -> list[int]:
    """The gradient of each wanted node. `seeds` pairs some nodes with their gradients."""
    active, trace.most_nodes = set(wanted), 20 * max(len(trace.nodes), trace.most_nodes)
    for number, node in enumerate(trace.nodes):
        if node.dtype.is_float and not _stops(node) and active.intersection(node.args):
            is_extreme = node.kind == "reduce" and node.what is not SUM
            active.update(() if is_extreme and cancels(trace.nodes, number, dict(seeds)) else [number])
    chooses = any(trace.nodes[k].what is maths.where for k in active)
    token, gradients = tracing.set(trace), dict[int, Any]()

    def add(number: int, gradient: Any) -> None:
        gradients[number] = gradients[number] + gradient if number in gradients else gradient

    try:
        for number, seed in seeds:
            add(number, _widened(Traced(trace, seed)))
        for number in sorted(active.difference(wanted), reverse=True):
            if number in gradients and trace.nodes[number].size:
                for arg, gradient in _passed_on(
                    trace, number, gradients[number], active, chooses, deterministic
                ):
                    add(arg, _summed_to(gradient, trace.nodes[arg].shape))
        zero = trace.traced(0.0)
        found = (
            _spread(gradients.get(k, zero), trace.nodes[k].shape).astype(trace.nodes[k].dtype) for k in wanted
        )
        return [x.number for x in found]
    finally:
        tracing.reset(token)


def _name(node: Node) -> str:
    return getattr(node.what, "__name__", "")


def _stops(node: Node) -> bool:
    return _name(node) in STEPS or node.what is maths.stop_gradient


def _widened(x: Traced) -> Traced:
    return x if x.dtype in (t.float32, t.float64) or x.dtype.weak else x.astype(t.float32)


def _spread(x: Traced, shape: Shape) -> Traced:
    return Traced(x.trace, spread(x.trace, Element(x.number, 0), shape).number)


def _summed_to(x: Traced, shape: Shape) -> Traced:
    """The reverse of broadcasting."""
    extra = x.ndim - len(shape)
    if axes := tuple(k for k, extent in enumerate((1,) * extra + shape) if extent != x.extents[k]):
        x = x.sum(axes, keepdims=True)
    return _spread(x, shape)


def _passed_on(
    trace: Trace, number: int, gradient: Traced, active: set[int], chooses: bool, deterministic: bool
) -> Iterator[tuple[int, Traced]]:
    node, result = trace.nodes[number], Traced(trace, number)
    first = node.args[0]
    if node.kind == "gather":
        yield first, _ungathered(trace, node, gradient, deterministic)
    elif node.kind == "scatter":
        yield first, Traced(trace, trace.gather(gradient.number, node.args[1:], trace.nodes[first].shape))
    elif node.kind == "reduce" and node.what is SUM:
        yield first, _spread(gradient, trace.nodes[first].shape)
    elif node.kind == "reduce":  # ties share it
        x = Traced(trace, first)
        is_extreme = (x == result) | maths.isnan(x)
        yield (
            first,
            maths.where(
                is_extreme, gradient / is_extreme.astype(gradient.dtype).sum(node.axes, keepdims=True), 0
            ),
        )
    elif isinstance(node.what, t.DType):
        yield first, gradient.astype(t.float32) if trace.nodes[first].dtype.bits <= 32 else gradient
    else:
        for k, share in _by_argument(trace, node, result, gradient, active, chooses).items():
            yield node.args[k], share


def _by_argument(
    trace: Trace, node: Node, result: Traced, gradient: Traced, active: set[int], chooses: bool
) -> Mapping[int, Traced]:
    places, args = [k for k, x in enumerate(node.args) if x in active], [Traced(trace, k) for k in node.args]
    if node.what is maths.where:
        return {k: maths.where(args[0], *(gradient, 0)[:: 1 if k == 1 else -1]) for k in places if k}
    if node.what is maths.clip:
        chosen = [
            args[0] == result,
            (args[0] != result) & (args[2] != result),
            (args[0] != result) & (args[2] == result),
        ]
        return {k: maths.where(chosen[k], gradient, 0) for k in places}
    if _name(node) not in PARTIALS:
        raise CompileError(
            f"the language lacks the derivative of {_name(node)}; avoid it, or use wf.stop_gradient"
        )

    def operand(x: Traced) -> Any:
        found = trace.nodes[x.number]
        return found.what.value if found.kind == "literal" else x.astype(gradient.dtype)

    operands, partials = [*map(operand, [result, *args])], PARTIALS[_name(node)]
    return {k: _scaled(gradient, partials[k], operands, chooses) for k in places if partials[k]}


def _scaled(gradient: Any, partial: Any, operands: list[Any], chooses: bool) -> Any:
    """A value that `where` did not choose passes on no gradient, even if its derivative is infinite."""
    if isinstance(partial, int):
        return gradient if partial == 1 else -gradient
    factor = partial(*operands)
    product = gradient * factor
    return maths.where(maths.isnan(product) & (gradient == 0), 0, product) if chooses else product


def _ungathered(trace: Trace, node: Node, gradient: Traced, deterministic: bool) -> Traced:
    """Another gather undoes a transposition or a slice. Other subscripts may repeat, and need a scatter."""
    source, *subscripts = node.args
    shape = trace.nodes[source].shape
    lines = {k: _line(trace, x) for k, x in enumerate(subscripts) if shape[k] != 1}
    followed = [x[0] for x in lines.values() if x and x[0] is not None]
    if None in lines.values() or len(set(followed)) < len(followed):
        args = [trace.output(x, -1 - k) for k, x in enumerate((gradient.number, *subscripts))]
        return Traced(trace, trace.add(Node("scatter", deterministic, gradient.dtype, shape, tuple(args))))
    total = gradient.sum(tuple(k for k in range(gradient.ndim) if k not in followed), keepdims=True)
    inverse, inside = [trace.number(0)] * gradient.ndim, []
    for k, (axis, step, start) in lines.items():  # type: ignore[misc]
        position = Traced(trace, trace.index(k, shape[k], len(shape)))
        if axis is None:
            inside.append(position == start)
        elif step == 1 and not isinstance(start, Traced) and node.shape[axis] == shape[k]:
            inverse[axis] = position.number
        else:
            taken = maths.minimum(maths.maximum((position - start) // step, 0), varying(node.shape[axis] - 1))
            inverse[axis] = taken.number
            inside.append(position == taken * step + start)
    result = Traced(trace, trace.gather(total.number, inverse, shape))
    return maths.where(reduce(operator.and_, inside), result, 0) if inside else result


def _line(trace: Trace, number: int) -> tuple[int | None, int, Any] | None:
    """The axis, step and start, if the subscript is index * step + start. With no axis, it is the start."""
    node = trace.nodes[number]
    if not node.shape:
        return None, 0, Traced(trace, number)
    if node.kind == "index":
        return node.what, 1, 0
    if node.what in (operator.add, operator.mul) and (line := _line(trace, node.args[0])):
        (axis, step, start), other = line, trace.nodes[node.args[1]]
        if node.what is operator.add and not other.shape:
            return axis, step, start + Traced(trace, node.args[1])
        if other.kind == "literal" and other.what.value and not isinstance(start, Traced):
            return axis, step * other.what.value, 0
    return None
