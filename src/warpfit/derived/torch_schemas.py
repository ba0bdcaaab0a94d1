"""A PyTorch schema for a Python signature."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from warpfit.derived.parameters import Kind, Parameter
from warpfit.errors import ArgumentTypeError

TYPES: dict[Kind, str] = {
    "array": "Tensor", "int": "SymInt", "float": "float", "floats": "float", "bool": "bool",
    "number": "Scalar", "integers": "int[1]", "choice": "str", "str": "str",
    "function": "int",  # a schema has no type for one, so its number takes its place
}  # fmt: skip


def by_position_first(parameters: Iterable[Parameter]) -> list[Parameter]:
    """A custom op takes tensors only by position."""
    return sorted(parameters, key=_is_keyword)


def with_twins(parameters: Iterable[Parameter]) -> Iterator[Parameter]:
    """A schema has no type for a number or a tensor, so the tensor gets a parameter of its own."""
    for x in parameters:
        yield x
        if x.kind == "floats":
            twin = x.declared.replace(name=twin_of(x.name), kind=x.declared.KEYWORD_ONLY, default=None)
            yield Parameter(twin, "array", True, ())


def twin_of(name: str) -> str:
    return f"{name}_each"


def _is_keyword(parameter: Parameter) -> bool:
    return parameter.declared.kind is parameter.declared.KEYWORD_ONLY and parameter.kind != "array"


def schema_for(parameters: Iterable[Parameter], returns: str, mutated: Collection[str] = ()) -> str:
    listed: list[str] = []
    for k, x in enumerate(by_position_first(parameters)):
        if x.kind not in TYPES:
            raise ArgumentTypeError(
                f"PyTorch cannot pass {x.name} to a custom op; annotate it wf.Array, int, float, bool or "
                "str, or fix its value in a program"
            )
        kind = (f"Tensor(a{k}!)" if x.name in mutated else TYPES[x.kind]) + "?" * x.is_optional
        listed += ["*"] * (_is_keyword(x) and "*" not in listed)
        has_default = x.declared.default is not x.declared.empty and not callable(x.declared.default)
        listed.append(f"{kind} {x.name}{f'={x.declared.default!r}' * has_default}")
    return f"({', '.join(listed)}) -> {returns}"
