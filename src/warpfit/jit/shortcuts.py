"""A straight-line test that a call is like the last one, so that it can skip every lookup.

Looping over the arguments in Python costs more than launching the kernel, so the test is written out.
Its text holds only identifiers: what it compares with lives in its namespace.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from keyword import iskeyword
from types import BuiltinMethodType, MethodType
from typing import Any

from warpfit.backends import ffi
from warpfit.jit import targets
from warpfit.jit.arrays import library_of
from warpfit.jit.tensors import not_traced, quick_admission
from warpfit.language.captures import ABSENT, Attribute, Captures, Contents, Fact, Global, same
from warpfit.language.launches import Block

Call = Callable[[tuple[int, ...], Block, tuple[Any, ...]], Any]

_TEMPLATE = """
def shortcut(grid, block, args):
    try:
        [{arguments}], [{axes}] = args, grid
        if block == same_block and {tests}:
            reply = {call}
        else:
            reply = b"K"
    except (AttributeError, BufferError, KeyError, RuntimeError, TypeError, ValueError):
        reply = b"K"  # nothing has run, and the long way will say what is wrong
    if type(reply) is not bytes:
        return reply
    return long_way(grid, block, args) if reply[:1] == b"K" else outcome(reply)
"""


class Namespace:
    """The globals of a function that is written out. Python is quick to read them only from a plain dict."""

    def __init__(self, **names: Any) -> None:
        self._names = names

    def bound(self, value: Any) -> str:
        self._names[name := f"bound{len(self._names)}"] = value
        return name

    def call(self, function: Callable[..., Any], args: Iterable[str]) -> str:
        """As text. A partial is spelled out, which is quicker."""
        if type(function) is partial and not function.keywords:
            return self.call(function.func, [*map(self.bound, function.args), *args])
        return f"{self.bound(function)}({', '.join(args)})"

    def function(self, name: str, text: str) -> Callable[..., Any]:
        exec(text, self._names)
        return self._names[name]  # type: ignore[no-any-return]


def make_shortcut(
    example: tuple[tuple[int, ...], Block, tuple[Any, ...]],
    constants: Mapping[int, Any],
    captures: Captures,
    native: Callable[..., ffi.Reply],
    variants: ffi.Variants,
    long_way: Call,
) -> Call:
    """`constants` are the compile-time arguments, by position, that `variants` were compiled from."""
    grid, block, args = example
    namespace = Namespace(long_way=long_way, outcome=ffi.outcome, same=same, same_block=block)
    bound = namespace.bound
    bound(variants)  # `native` has only their address
    arguments, axes = [f"arg{k}" for k in range(len(args))], [f"axis{k}" for k in range(len(grid))]
    tests = [
        f"({name} is {bound(constants[k])} or same({name}, {bound(constants[k])}))"
        if k in constants
        else f"type({name}) is {bound(type(value))}"
        for k, (name, value) in enumerate(zip(arguments, args, strict=True))
    ]
    passed = [name for k, name in enumerate(arguments) if k not in constants]
    values = (x for k, x in enumerate(args) if k not in constants)
    tensors = {k: passed[k] for k, x in enumerate(values) if library_of(type(x)) == "torch"}
    tests += unchanged(captures, bound)
    if tensors:
        written = [x for k, x in tensors.items() if k in variants.written]
        tests += [
            *not_traced(bound),
            *quick_admission([*tensors.values()], written, variants.gives_floats, bound),
        ]
    text = _TEMPLATE.format(
        arguments=", ".join(arguments),
        axes=", ".join(axes),
        tests=" and ".join(tests),
        call=namespace.call(native, passed + axes),
    )
    return namespace.function("shortcut", text)


def unchanged(captures: Captures, bound: Callable[[Any], str]) -> list[str]:
    """Tests, as text, that the target and all that was captured are as they are now."""
    tests = [f"({_untouched(fact, bound)} or {bound(fact.holds)}())" for fact in captures.facts.values()]
    return [f"{bound(targets.chosen.get)}() is {bound(targets.chosen.get())}", *tests]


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
        case Contents(container, ()) if type(container) in (dict, list, set):
            return f"not {bound(container)}"
    return "False"


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name)
