"""Finding a function's syntax tree, and pointing into its text."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, Parameter, Signature
from pathlib import Path
from types import CodeType
from typing import Any

from warpfit.errors import CompileError
from warpfit.language import texts

FunctionNode = ast.FunctionDef | ast.Lambda
_NESTED_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp)


@dataclass(frozen=True, eq=False)
class Source:
    file: str
    lines: tuple[str, ...]
    node: FunctionNode

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")

    @cached_property
    def is_own(self) -> bool:
        """Whether it is part of warpfit."""
        return Path(self.file).is_relative_to(Path(__file__).parents[1])

    @cached_property
    def body(self) -> list[ast.stmt]:
        if isinstance(self.node, ast.Lambda):
            return [ast.copy_location(ast.Return(self.node.body), self.node.body)]
        return self.node.body

    @cached_property
    def assignments(self) -> Counter[str]:
        """How many places set each local name; being a parameter counts as one."""
        parameters = (node.arg for node in ast.iter_child_nodes(self.node.args) if isinstance(node, ast.arg))
        return Counter(parameters) + Counter(assigned_names(self.body))

    @cached_property
    def read_outside_loops(self) -> set[str]:
        """The names that something reads other than the body of a `for` that sets them."""
        names: set[str] = set()
        pending: list[tuple[ast.AST, frozenset[str]]] = [(stmt, frozenset()) for stmt in self.body]
        while pending:
            node, counters = pending.pop()
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in counters:
                names.add(node.id)
            elif isinstance(node, ast.For):
                inside = counters.union(assigned_names([node.target]))
                pending += [(node.iter, counters), *((stmt, inside) for stmt in node.body)]
            else:
                own = assigned_names(x.target for x in getattr(node, "generators", ()))
                inside = counters.union(own)
                pending += [(child, inside) for child in ast.iter_child_nodes(node)]
        return names

    @cached_property
    def has_closures(self) -> bool:
        return any(isinstance(node, FunctionNode) for stmt in self.body for node in ast.walk(stmt))

    @cached_property
    def plain_parameters(self) -> list[str]:
        """All of them, or none if some are starred or take only keywords."""
        args = self.node.args
        return (
            []
            if args.vararg or args.kwarg or args.kwonlyargs
            else [x.arg for x in args.posonlyargs + args.args]
        )

    def signature(self, defaults: Sequence[Any], keyword_defaults: Mapping[str, Any]) -> Signature:
        args = self.node.args
        if args.kwarg:
            raise CompileError(f"{self.name} takes **{args.kwarg.arg}; name each parameter")
        positional = [arg.arg for arg in args.posonlyargs + args.args]
        given = dict(zip(reversed(positional), reversed(defaults), strict=False)) | dict(keyword_defaults)
        kinds: dict[str, Any] = dict.fromkeys(positional, Parameter.POSITIONAL_OR_KEYWORD)
        kinds |= {args.vararg.arg: Parameter.VAR_POSITIONAL} if args.vararg else {}
        kinds |= {arg.arg: Parameter.KEYWORD_ONLY for arg in args.kwonlyargs}
        return Signature(
            [Parameter(x, kind, default=given.get(x, Parameter.empty)) for x, kind in kinds.items()]
        )

    def quote(self, node: ast.stmt | ast.expr) -> str:
        """The node's place, its line, and carets under it."""
        line = self.lines[node.lineno - 1].rstrip().encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        before, marked = line[: node.col_offset].decode().lstrip(), line[node.col_offset : end].decode()
        return (
            f'  File "{self.file}", line {node.lineno}, in {self.name}\n'
            f"    {line.decode().lstrip()}\n    {' ' * len(before)}{'^' * len(marked)}"
        )


@lru_cache(maxsize=4096)
def updated_names(loop: ast.AST) -> set[str]:
    """Those that an operator computes from themselves, as in `h ^= x` or `h = h * 31 + x`."""
    found: set[str] = set()
    for node in ast.walk(loop):
        if isinstance(node, ast.AugAssign):
            found.update(assigned_names([node.target]))
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.BinOp):
            read = {x.id for x in ast.walk(node.value) if isinstance(x, ast.Name)}
            found |= read.intersection(assigned_names(node.targets))
    return found


def assigned_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                yield node.id
        elif isinstance(node, ast.FunctionDef):
            yield node.name
        elif not isinstance(node, (*_NESTED_SCOPES, ast.Call, ast.BinOp, ast.Subscript)):
            yield from assigned_names(ast.iter_child_nodes(node))


def source_of(code: CodeType) -> Source:
    """Found once, so that editing a file changes nothing until Python loads it again."""
    return _source_of(code, id(code))


@lru_cache(maxsize=4096)
def _source_of(code: CodeType, identity: int) -> Source:
    name, file = code.co_name, code.co_filename
    if code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR):
        raise CompileError(f"{name} is async, which is not part of the language; use a plain def")
    if not (text := texts.text_of(code)):
        # Whatever is cached under the name that `exec` gives belongs to someone else's text.
        if file == "<string>" or not texts.read(file):
            raise CompileError(
                f"there is no source to read for {name}, which was defined in {file}; "
                "define it in a file, in IPython or in a notebook"
            )
        raise CompileError(
            f"{file} has changed since Python loaded {name} from it, or the function's code has been "
            "rewritten; reload the module or restart Python, deleting its __pycache__ if this persists"
        )
    found = _candidates(text.code, text.lines)
    if len(found) > 1 and hasattr(text.code, "co_positions"):
        spans = {(line, start, end) for line, _, start, end in text.code.co_positions()}
        found = [
            s for s in found if (s.body[0].lineno, s.body[0].col_offset, s.body[0].end_col_offset) in spans
        ] or [s for s in found if _only_returns(s, code.co_consts[-1:])]
    if len(found) != 1:
        raise CompileError(
            f"cannot tell which function on line {text.code.co_firstlineno} of {file} is {name}; "
            "put each lambda on its own line"
        )
    return found[0]


def _only_returns(source: Source, constants: tuple[Any, ...]) -> bool:
    """Python 3.12 keeps no columns for a lambda that is one constant."""
    return isinstance(source.node, ast.Lambda) and [ast.unparse(source.node.body)] == [*map(repr, constants)]


def _candidates(code: CodeType, lines: tuple[str, ...]) -> list[Source]:
    parameters = code.co_varnames[: code.co_argcount]
    return [
        source
        for source in _functions(code.co_filename, lines).get(code.co_firstlineno, ())
        if source.name == code.co_name.strip("<>")
        and tuple(arg.arg for arg in source.node.args.posonlyargs + source.node.args.args) == parameters
    ]


@lru_cache(maxsize=64)
def _functions(file: str, lines: tuple[str, ...]) -> dict[int, list[Source]]:
    """Every function in a file, by the line on which Python says that it starts."""
    by_line: dict[int, list[Source]] = {}
    for node in ast.walk(texts.parse(lines)):
        if isinstance(node, (ast.FunctionDef, ast.Lambda)):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            by_line.setdefault(first, []).append(Source(file, lines, node))
    return by_line
