"""A straight-line test that a call is like the last one, so that it can skip every lookup.

Looping over the arguments in Python costs more than launching the kernel, so the test is written out.
Its text holds only identifiers: what it compares with lives in its namespace.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from keyword import iskeyword
from types import BuiltinMethodType, MethodType
from typing import Any

from warpfit.backends import ffi
from warpfit.jit import targets
from warpfit.jit.arrays import library_of
from warpfit.jit.tensors import quick_admission
from warpfit.language.captures import ABSENT, Attribute, Captures, Fact, Global, same
from warpfit.language.launches import Block

Call = Callable[[tuple[int, ...], Block, tuple[Any, ...]], Any]

_TEMPLATE = """
def shortcut(grid, block, args):
    try:
        [{arguments}], [{axes}] = args, grid
        if block == same_block and chosen() is same_target and {tests}:
            reply = native({passed})
        else:
            reply = b"K"
    except (AttributeError, BufferError, KeyError, RuntimeError, TypeError, ValueError):
        reply = b"K"  # nothing has run, and the long way will say what is wrong
    if not isinstance(reply, bytes):
        return reply
    return long_way(grid, block, args) if reply[:1] == b"K" else outcome(reply)
"""


def make_shortcut(
    example: tuple[tuple[int, ...], Block, tuple[Any, ...]],
    constants: Mapping[int, Any],
    captures: Captures,
    native: Callable[..., ffi.Reply],
    variants: ffi.Variants,
    long_way: Call,
    inputs: Collection[int] | None = None,
) -> Call:
    """`constants` are the compile-time arguments, by position, that `variants` were compiled from.

    With `inputs`, the caller vouches that nothing is tracing, that the arguments have the example's types and
    constants, and that any array at another position is fresh.
    """
    grid, block, args = example
    namespace: dict[str, Any] = {"native": native, "long_way": long_way, "outcome": ffi.outcome}
    namespace |= {"same_block": block, "chosen": targets.chosen.get, "same_target": targets.chosen.get()}
    namespace |= {"same": same, "variants": variants}  # `native` has only their address

    def bound(value: Any) -> str:
        namespace[name := f"bound{len(namespace)}"] = value
        return name

    arguments, axes = [f"arg{k}" for k in range(len(args))], [f"axis{k}" for k in range(len(grid))]
    tests = [
        f"({name} is {bound(constants[k])} or same({name}, {bound(constants[k])}))"
        if k in constants
        else f"type({name}) is {bound(type(value))}"
        for k, (name, value) in enumerate(zip(arguments, args, strict=True))
        if inputs is None
    ]
    tests += [f"({_untouched(fact, bound)} or {bound(fact.holds)}())" for fact in captures.facts.values()]
    passed = [name for k, name in enumerate(arguments) if k not in constants]
    values = (x for k, x in enumerate(args) if k not in constants)
    tested = arguments if inputs is None else [arguments[k] for k in inputs]
    tensors = {
        k: passed[k] for k, x in enumerate(values) if library_of(type(x)) == "torch" and passed[k] in tested
    }
    tests += quick_admission(tensors, variants, bound, inputs is None) if tensors else []
    passed += axes
    lists = {"arguments": arguments, "axes": axes, "passed": passed}
    text = _TEMPLATE.format(tests=" and ".join(tests) or True, **{k: ", ".join(x) for k, x in lists.items()})
    exec(text, namespace)
    shortcut: Call = namespace["shortcut"]
    return shortcut


def _untouched(fact: Fact, bound: Callable[[Any], str]) -> str:
    """A test that calls nothing, and is enough for the fact to hold."""
    match fact:
        case Global(namespace, name, value) if value is ABSENT:
            return f"{bound(name)} not in {bound(namespace)}"
        case Global(namespace, name, value):
            return f"{bound(namespace)}[{bound(name)}] is {bound(value)}"
        case Attribute(owner, name, value) if value is not ABSENT and _is_plain(name):
            made_anew = isinstance(value, (MethodType, BuiltinMethodType))
            return f"{bound(owner)}.{name} {'==' if made_anew else 'is'} {bound(value)}"
    return "False"


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name)
