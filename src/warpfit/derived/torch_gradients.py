"""An operator's backward rules, for PyTorch's autograd: in an eager call, and as a custom op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from warpfit.derived.operators import Operator
from warpfit.derived.rules import kept, pulled_back, rules_for
from warpfit.errors import ArgumentError


def save(
    ctx: Any, operator: Operator[...], given: dict[str, Any], results: Any, wanted: Sequence[str]
) -> None:
    results = results if isinstance(results, tuple) else (results,)
    wanted = wanted if any(x.is_floating_point() for x in results) else ()
    ctx.operator, ctx.rules = operator, rules_for(operator.name, operator.rules, wanted)
    known = kept(ctx.rules, given)
    saved = {name: x for name, x in known.items() if isinstance(x, torch.Tensor)}
    ctx.names, ctx.known = [*saved], {name: x for name, x in known.items() if name not in saved}
    ctx.save_for_backward(*saved.values(), *results * any("result" in x.takes for x in ctx.rules))


def gradients_of(ctx: Any, given: Sequence[Any]) -> dict[str, Any]:
    saved, wrapped = ctx.saved_tensors, ctx.operator.wrapped
    known = {
        "result": wrapped(saved[len(ctx.names) :]),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
    }
    return pulled_back(
        ctx.rules, wrapped(given), known | ctx.known | dict(zip(ctx.names, saved, strict=False))
    )


class _Call(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(operator: Operator[...], *args: Any) -> tuple[Any, ...]:
        found = operator.detour(dict(zip(operator.parameters, args, strict=True)))
        return tuple(
            x.detach() for x in (found if isinstance(found, tuple) else [found])
        )  # so that none is a view

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        given = dict(zip(inputs[0].parameters, inputs[1:], strict=True))
        save(
            ctx, inputs[0], given, output, [k for k, x in given.items() if getattr(x, "requires_grad", False)]
        )

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        return None, *map(gradients_of(ctx, given).get, ctx.operator.parameters)


def differentiated(operator: Operator[...], given: dict[str, Any]) -> Any:
    if given.get("out") is not None:
        raise ArgumentError(f"{operator.name} takes no out= where a gradient is required; use its result")
    found = _Call.apply(operator, *map(operator.giving_all(given).get, operator.parameters))
    return operator.those_asked_for(given, found)
