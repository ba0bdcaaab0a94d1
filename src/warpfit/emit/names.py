"""The author's names and text, made safe for every dialect and otherwise left alone."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import contextmanager
from itertools import count

_KEYWORDS = """
    and break class continue else for if not or return try while
    alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t char16_t char32_t compl concept
    const const_cast consteval constexpr constinit co_await co_return co_yield decltype default delete do
    double dynamic_cast enum explicit export extern false float friend goto inline int long mutable namespace
    new noexcept not_eq nullptr operator or_eq private protected public register reinterpret_cast requires
    restrict short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true typedef typeid typename typeof union unsigned using virtual void volatile wchar_t xor xor_eq
"""
_ENVIRONMENT = """
    threadIdx blockIdx blockDim gridDim warpSize min max printf dprintf memcpy offsetof linux unix errno
    dim3 size_t uintptr_t va_list va_start va_end va_arg va_copy
"""
_MATHS = """
    sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf atan2 hypot
    copysign lgamma tgamma erfc floor ceil trunc rint fma fabs fmod pow
"""
_RESERVED = {*_KEYWORDS.split(), *_ENVIRONMENT.split(), *(x + f for x in _MATHS.split() for f in ("", "f"))}
# Ours, CUDA's atomics and run-time names, and whatever looks like a macro.
_TAKEN_FORMS = re.compile(r"(wf|WF)_.*|u?int\d+_t|atomic[A-Z].*|cuda[A-Z].*|[A-Z][A-Z0-9_]{2,}")
# What a printer derives from a kernel's symbol, and no prefix would keep apart from another kernel's.
_DERIVED_FORMS = re.compile(r".*_kernel(_\d+)?_(thread|block|frame)")


def identifier(name: str, taken: Container[str] = (), number: int = 1) -> str:
    """The first spelling that is not taken, of `name`, `name_2` and so on, from this number up."""
    spelled = re.sub(r"[^A-Za-z0-9_]", lambda c: "_" if c[0] in " .[]'" else f"u{ord(c[0]):04x}", name)
    base = re.sub("__+", "_", spelled).strip("_")
    if not base or base[0].isdigit() or _TAKEN_FORMS.fullmatch(base):
        base = f"v_{base}".rstrip("_")
    if base in _RESERVED or _DERIVED_FORMS.fullmatch(base):
        base += "_"
    spellings = (base if k == 1 else f"{base.rstrip('_')}_{k}" for k in count(number))
    return next(spelling for spelling in spellings if spelling not in taken)


class Namespace:
    """The identifiers in use, in scopes that nest."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # the author's, by identifier
        self._uses: Counter[str] = Counter()  # spares an unrolled loop from trying every number each time

    def add(self, name: str) -> str:
        self._uses[name] += 1
        spelling = identifier(name, self._names, self._uses[name])
        self._names[spelling] = name
        return spelling

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = len(self._names)
        yield
        while len(self._names) > outer:
            self._uses[self._names.popitem()[1]] -= 1


def kernel_symbols(names: list[str]) -> dict[str, str]:
    """The suffix keeps a kernel called `sin` or `select` clear of the C library."""
    symbols: dict[str, str] = {}
    for name in names:
        stem = name.removesuffix("_kernel").strip("_") or "unnamed"
        symbols[name] = identifier(f"{stem}_kernel", symbols.values())
    return symbols


def string_literal(text: str) -> str:
    # "?" is escaped because of trigraphs, and octal because a hexadecimal escape has no end.
    escaped = (
        "\\n" if byte == 10 else chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="backslashreplace")
    )
    return f'"{"".join(escaped)}"'


def comment(text: str) -> str:
    """A backslash at the end of a line, or its trigraph, would pull the next line in."""
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in text.splitlines())
    return "\n".join(re.sub(r"(\\|\?\?/| )+$", "", f"// {line}") for line in printable)
