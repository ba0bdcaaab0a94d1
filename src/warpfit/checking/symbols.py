"""Kernel names as people write them."""

import re
from functools import cache

import pydemumble

# Separate compilation puts the file's identity in front of a static kernel's symbol.
_STATIC_PREFIX = re.compile(r"^__nv_static_\w+?_(?=_Z)")
_SHORT = 50


@cache
def demangle(symbol: str) -> str:
    """The signature, as "void ns::scale<4>(float*)". An extern "C" name stays as it is."""
    mangled = _STATIC_PREFIX.sub("", symbol)
    return (mangled.startswith("_Z") and pydemumble.demangle(mangled)) or symbol


def brief(symbol: str) -> str:
    """The signature if it is short, else "ns::scale<4>(...)"."""
    text, _, ends = _parse(symbol)
    signature = demangle(symbol)
    return signature if len(signature) <= _SHORT or not text.endswith(")") else f"{text[: ends[-1]]}(...)"


@cache
def spellings(symbol: str) -> set[str]:
    """The symbol, its signature, and "ns::scale<4>", "ns::scale", "scale<4>" and "scale"."""
    text, starts, ends = _parse(symbol)
    return {symbol, demangle(symbol), text, *(text[start:end] for start in starts for end in ends)}


def _parse(symbol: str) -> tuple[str, list[int], list[int]]:
    """The signature less its boilerplate, where each scope starts in it, and where the name may end."""
    text = demangle(symbol).removeprefix("void ").replace("(anonymous namespace)::", "")
    ends: list[int] = []
    starts, depth = [0], 0
    for position, character in enumerate(text):
        if depth == 0:
            if character == "(":
                return text, starts, [*ends, position]
            if character == "<":
                ends.append(position)
            if text.startswith("::", position):
                starts.append(position + 2)
                ends.clear()
        depth += (character == "<") - (character == ">")
    return text, starts, [*ends, len(text)]
