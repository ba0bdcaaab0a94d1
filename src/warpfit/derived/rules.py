"""An operator's backward rules: what each needs kept from a call, and the gradients that they give."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from warpfit.errors import ArgumentError, CompileError
from warpfit.jit.tensors import lost_gradient


class Rule(NamedTuple):
    arrays: tuple[str, ...]  # whose gradients it gives
    function: Callable[..., Any]
    takes: tuple[str, ...]  # after the result's gradient

    @staticmethod
    def of(
        function: Callable[..., Any], arrays: Sequence[str], own_arrays: Collection[str], own: Iterable[str]
    ) -> Rule:
        if not arrays or not all(x in own_arrays for x in arrays):
            raise CompileError(
                f'a backward rule names some of the arrays, as in backward("{next(iter(own_arrays))}")'
            )
        known = [*own, *(f"{x}_shape" for x in own_arrays), "result", "deterministic"]
        takes = tuple(x for x in inspect.signature(function).parameters if x != "out")[1:]
        for name in (x for x in takes if x not in known):
            raise CompileError(
                f"{function.__name__} takes {name}; after the gradient, it can take {', '.join(known)}"
            )
        return Rule(tuple(arrays), function, takes)


def rules_for(operator: str, rules: Sequence[Rule], wanted: Collection[str]) -> list[Rule]:
    for name in wanted:
        if not any(name in x.arrays for x in rules):
            raise lost_gradient(name, operator)
    return [x for x in rules if any(name in wanted for name in x.arrays)]


def kept(rules: Sequence[Rule], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, and the shapes of arguments, that they take."""
    shapes = {f"{name}_shape": tuple(x.shape) for name, x in given.items() if hasattr(x, "shape")}
    return {
        name: x for name, x in (shapes | dict(given)).items() if any(name in rule.takes for rule in rules)
    }


def pulled_back(rules: Sequence[Rule], gradient: Any, known: Mapping[str, Any]) -> dict[str, Any]:
    """By the name of an argument."""
    gradients: dict[str, Any] = {}
    for arrays, function, takes in rules:
        found = function(gradient, **{name: known[name] for name in takes})
        if len(arrays) > 1 and not (isinstance(found, (tuple, list)) and len(found) == len(arrays)):
            raise ArgumentError(f"{function.__name__} must return a gradient for each of {', '.join(arrays)}")
        gradients |= dict(zip(arrays, found if len(arrays) > 1 else [found], strict=True))
    return gradients
