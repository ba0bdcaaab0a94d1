"""The gradient of an eager call under PyTorch. It comes from the very tape that ran, and is a tape itself."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import torch

from warpfit.fusion.gradients import pull_back
from warpfit.fusion.launches import execute
from warpfit.fusion.tape import Node
from warpfit.fusion.traced import Trace
from warpfit.jit.arrays import strides_of
from warpfit.jit.tensors import is_differentiated


def executed(name: str, trace: Trace, outputs: Sequence[int]) -> list[Any]:
    if not (is_differentiated(trace.arrays) and any(trace.nodes[k].dtype.is_float for k in outputs)):
        return execute(name, trace, outputs)
    tape = copy(trace)
    tape.arrays = []
    return [*_Call.apply((name, tape, tuple(outputs)), *trace.arrays)]


def _on(trace: Trace, arrays: Sequence[Any]) -> Trace:
    """The same tape, for arrays of the same shapes and dtypes."""
    fresh = Trace()
    fresh.arrays, fresh.names, fresh.scalars = [*arrays], [*trace.names], [*trace.scalars]
    fresh.nodes = [
        x._replace(axes=strides_of(arrays[x.what])) if x.kind == "input" else x for x in trace.nodes
    ]
    return fresh


class _Call(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(call: Any, *arrays: Any) -> tuple[Any, ...]:
        return tuple(
            x.detach() for x in execute(call[0], _on(call[1], arrays), call[2])
        )  # so that none is a view

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.call, *arrays = inputs
        ctx.others = [None if isinstance(x, torch.Tensor) else x.copy() for x in arrays]
        ctx.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in arrays])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        (name, tape, outputs), needs = ctx.call, ctx.needs_input_grad[1:]
        if all(x is None for x in given):
            return (None,) * (1 + len(needs))
        trace = _on(tape, [y if x is None else x for x, y in zip(ctx.saved_tensors, ctx.others, strict=True)])
        pairs = zip(outputs, given, strict=True)
        seeds = tuple(
            (k, trace.input("gradient", x.resolve_neg(), object())) for k, x in pairs if x is not None
        )
        wanted = tuple(k for k, x in enumerate(tape.nodes) if x.kind == "input" and needs[x.what])
        deterministic = torch.are_deterministic_algorithms_enabled()
        nodes, scalars, results = _backward_tape(
            tuple(trace.nodes), len(trace.scalars), seeds, wanted, deterministic
        )
        trace.nodes, trace.scalars = nodes, trace.scalars + scalars
        gradients = iter(executed(f"{name}_backward", trace, results))
        return None, *(next(gradients) if x else None for x in needs)


@lru_cache(maxsize=256)
def _backward_tape(
    nodes: tuple[Node, ...], scalars: int, seeds: Any, wanted: Any, deterministic: bool
) -> tuple[list[Node], list[Any], list[int]]:
    """All the nodes, the scalars that are added, and the results."""
    trace = Trace()
    trace.nodes, trace.scalars = [*nodes], [None] * scalars
    results = [trace.output(x, k) for k, x in enumerate(pull_back(trace, seeds, wanted, deterministic))]
    return trace.nodes, trace.scalars[scalars:], results
