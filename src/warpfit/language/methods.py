"""A named tuple's own special methods, found as Python finds them, and inlined."""

from __future__ import annotations

from warpfit.language import values as v
from warpfit.language.context import Context
from warpfit.language.values import Value

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def own_method(cx: Context, name: str, owner: Value, *args: Value) -> Value:
    """What `owner.__name__(*args)` gives. NotImplemented if it has none, or if Python can just run it."""
    if not isinstance(owner, tuple) or type(owner) is tuple or v.is_static((owner, *args)):
        return NotImplemented
    method = cx.unit.captures.attribute(type(owner), f"__{name}__", None)
    if method is None or method is getattr(tuple, f"__{name}__", None):
        return NotImplemented
    return cx.call(method, [owner, *args], {})


def own_operator(cx: Context, name: str, left: Value, *right: Value) -> Value:
    """Likewise, trying the right operand too: first if it is of a subclass, and not if a tuple's would do."""
    attempts = [(name, left, *right)]
    for other in right:
        reflected = (_MIRRORED.get(name, f"r{name}"), other, left)
        if type(other) is not type(left) and isinstance(other, type(left)):
            attempts.insert(0, reflected)
        elif name not in _MIRRORED or getattr(type(left), f"__{name}__") is not getattr(tuple, f"__{name}__"):
            attempts.append(reflected)
    results = (own_method(cx, *attempt) for attempt in attempts)
    return next((result for result in results if result is not NotImplemented), NotImplemented)
