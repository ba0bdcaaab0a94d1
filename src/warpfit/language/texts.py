"""Finding the text that Python compiled a function from, though its file may have been edited since.

A text is the right one if compiling it again gives the function's instructions.
"""

from __future__ import annotations
import __future__

import ast
import linecache
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from inspect import CO_NESTED
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

Lines = tuple[str, ...]

_POSTPONED = __future__.annotations.compiler_flag
_versions: dict[str, dict[Lines, None]] = {}  # by file: each text that it was seen to have, oldest first
_received: dict[tuple[CodeType, str], Lines] = {}


class Text(NamedTuple):
    lines: Lines  # of the whole file or notebook cell
    code: CodeType  # with the function's place in these lines, which an edit above it has moved


def read(file: str) -> Lines:
    """Its text now, which is kept in case it changes."""
    linecache.checkcache(file)
    if lines := tuple(linecache.getlines(file)):
        _versions.setdefault(file, {})[lines] = None
    return lines


def receive(code: CodeType, lines: Lines) -> None:
    """Takes a text that another process has checked. Its Python may have compiled it a little differently."""
    _received[code, code.co_filename] = lines


def text_of(code: CodeType) -> Text | None:
    file = code.co_filename
    if lines := _received.get((code, file)):
        return _match(code, lines, _compiled(code, lines)) or Text(lines, code)
    now = read(file)
    for lines in filter(None, dict.fromkeys([now, *reversed([*_versions.get(file, ())])])):
        if text := _match(code, lines, _compiled(code, lines)):
            return text
    return _match(code, now, _imported(file)) if now else None


def parse(lines: Lines) -> ast.Module:
    with _quietly():
        return ast.parse("".join(lines))


@contextmanager
def _quietly() -> Iterator[None]:
    """Python has given its warnings about this text once already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _match(code: CodeType, lines: Lines, compilations: Iterator[list[CodeType]]) -> Text | None:
    meaning = _meaning(code)
    for codes in compilations:
        if twins := [x for x in codes if x.co_name == code.co_name and _meaning(x) == meaning]:
            nearest = min(twins, key=lambda x: (x != code, abs(x.co_firstlineno - code.co_firstlineno)))
            return Text(lines, nearest)
    return None


def _meaning(constant: object) -> object:
    """Equal for code that differs only in where it stands."""
    if isinstance(constant, CodeType):
        code = constant
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
        return (
            code.co_code,
            _meaning(code.co_consts),
            names,
            counts,
            code.co_flags & ~(_POSTPONED | CO_NESTED),
        )
    if isinstance(constant, (tuple, frozenset)):
        return type(constant)(map(_meaning, constant))
    return type(constant), constant if isinstance(constant, int) else repr(constant)  # 0.0 is not -0.0


def _compiled(code: CodeType, lines: Lines) -> Iterator[list[CodeType]]:
    """As a module, and then a statement at a time as a notebook does, which gives other instructions."""
    by_pytest = any("@pytest_ar" in x.co_names for x in _within(code))
    for whole in (True, False):
        yield _compile(code.co_filename, lines, code.co_flags & _POSTPONED, by_pytest, whole)


@lru_cache(maxsize=64)
def _compile(file: str, lines: Lines, flags: int, by_pytest: bool, whole: bool) -> list[CodeType]:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with _quietly(), suppress(SyntaxError, ValueError):
        tree = parse(lines)
        if by_pytest and (rewriter := sys.modules.get("_pytest.assertion.rewrite")):
            hooks = (x for x in sys.meta_path if type(x) is rewriter.AssertionRewritingHook)
            config = getattr(next(hooks, None), "config", None)
            rewriter.rewrite_asserts(tree, "".join(lines).encode(), file, config)
        parts = [tree] if whole else [ast.Module([statement], []) for statement in tree.body]
        return [x for part in parts for x in _within(compile(part, file, "exec", flags, dont_inherit=True))]
    return []


def _imported(file: str) -> Iterator[list[CodeType]]:
    """What the file's own loader makes of it: an import hook may add checks, as typeguard's does."""
    for module in [*sys.modules.values()]:
        spec = vars(module).get("__spec__") if type(module) is ModuleType else None
        if spec and spec.origin == file and isinstance(spec.loader, SourceFileLoader):
            with suppress(ImportError, OSError, SyntaxError, ValueError):
                yield _within(spec.loader.source_to_code(spec.loader.get_data(file), file))
                # Bytecode from another patch release differs, and is sound unless the file is the newer.
                if spec.cached and Path(file).stat().st_ctime_ns < Path(spec.cached).stat().st_mtime_ns:
                    yield _within(spec.loader.get_code(spec.name))


def _within(code: object) -> list[CodeType]:
    if not isinstance(code, CodeType):
        return []
    return [code, *(inner for constant in code.co_consts for inner in _within(constant))]
