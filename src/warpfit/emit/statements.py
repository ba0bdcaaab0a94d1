"""Statements in the C family. Each variable is declared in the narrowest scope that holds all its uses."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from warpfit.emit.expressions import INFIX, WIDTH, ExpressionPrinter, Level
from warpfit.emit.names import Namespace, identifier
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.visit import bodies, children, mentioned, operands, targets, walk, written_buffers

Name = n.Var | n.Buffer

_IN_PLACE = INFIX.keys() - {n.Op.DIV}  # each dialect has its own ways to divide


class StatementPrinter(ExpressionPrinter):
    restrict = "restrict"
    reserved: re.Pattern[str] | None = None  # names that are taken in this dialect alone

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.depth = 0
        self.visible, self.label_names = Namespace(), Namespace()
        self.labels: dict[n.Label, str] = {}
        self.undeclared: set[Name] = set()  # named, and to be declared by the statement that sets them

    def source(self, *includes: str) -> str:
        prelude = "\n".join(text + "\n" * ("\n" in text) for text in self.prelude.values())
        parts = ("\n".join(includes), prelude, "\n".join(self.lines))
        return "\n\n".join(part.strip() for part in parts if part) + "\n"

    def line(self, text: str = "") -> None:
        self.lines.append("  " * self.depth + text if text else "")

    @contextmanager
    def braces(self, head: str, tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self.depth += 1
        with self.visible.scope():
            yield
        self.depth -= 1
        self.line("}" + tail)

    @contextmanager
    def function(self, head: str, params: Iterable[str]) -> Iterator[None]:
        """Give `params` lazily: naming them belongs to the function's scope."""
        self.names, self.visible, self.label_names = {}, Namespace(), Namespace()
        listed = list(params)
        if len(head) + sum(map(len, listed)) + 2 * len(listed) > WIDTH:
            self.line(f"{head}(")
            head = "    " + ",\n    ".join(listed)
        else:
            head += f"({', '.join(listed)}"
        with self.braces(f"{head})"):
            self.lines[-1] = f"{head}) {{"
            yield
        self.line()

    # Names

    def name(self, node: Name) -> str:
        self.names[node] = self.visible.add(self.unreserved(node.name))
        return self.names[node]

    def unreserved(self, name: str) -> str:
        return f"v_{name}" if self.reserved and self.reserved.fullmatch(identifier(name)) else name

    def declarator(self, node: Name) -> str:
        """The type, up to where the name goes."""
        return (
            f"{self.type(node.type)} " if isinstance(node, n.Var) else self.pointer_to(node.dtype, node.space)
        )

    def parameters(self, kernel: n.Kernel) -> Iterator[str]:
        written = written_buffers(kernel)
        for param in kernel.params:
            const = "const " * (isinstance(param, n.Buffer) and param not in written)
            yield (
                const
                + self.declarator(param)
                + f"{self.restrict} " * (param in kernel.unaliased)
                + self.name(param)
            )

    def declare(self, node: Name, lifetime: n.Body, by_statement: bool) -> None:
        """`lifetime` runs from the first statement that mentions the name to the last."""
        self.name(node)
        if by_statement:
            self.undeclared.add(node)
        else:
            self.line(f"{self.declarator(node)}{self.names[node]};")

    def target(self, node: Name) -> str:
        declares = node in self.undeclared
        self.undeclared.discard(node)
        return self.declarator(node) * declares + self.names[node]

    def body(self, body: n.Body) -> None:
        mentions = [*map(mentioned, body)]
        last = {node: k for k, nodes in enumerate(mentions) for node in nodes}
        for k, stmt in enumerate(body):
            sets = (stmt.buffer,) if isinstance(stmt, n.Allocate) else targets(stmt)
            confined = _confined_names(stmt)
            for node in mentions[k]:
                if node in self.names or (isinstance(stmt, n.For) and node in sets):
                    continue
                if last[node] > k or node not in confined:
                    self.declare(node, body[k : last[node] + 1], by_statement=node in sets)
            self.statement(stmt)

    # Statements

    def statement(self, stmt: n.Stmt) -> None:
        match stmt:
            case n.Assign(target, value):
                self.assign(target, value)
            case n.Store(address, value):
                self.store(address, value)
            case n.If():
                self.if_(stmt)
            case n.While(condition, body):
                with self.braces(f"while ({self.text(condition)})"):
                    self.body(body)
            case n.For():
                with self.visible.scope():
                    self.for_(stmt)
            case n.Break() | n.Continue():
                self.line(f"{type(stmt).__name__.lower()};")
            case n.Block(label, body):
                self.labels[label] = self.label_names.add(self.unreserved(label.name))
                with self.braces(""):
                    self.body(body)
                self.line(f"{self.labels[label]}:;")
            case n.Exit(label):
                self.line(f"goto {self.labels[label]};")
            case n.Print(message):
                self.print(message)
            case n.Assert(n.Const(value=False)):
                self.fail(stmt)
            case n.Assert(condition):
                with self.braces(f"if ({self.text(a.negation(condition))})"):
                    self.fail(stmt)
            case n.Return():
                self.return_(stmt)
            case _:
                self.other_statement(stmt)

    def assign(self, target: n.Var, value: n.Expr) -> None:
        in_place = target.type.lanes == 1 and target.type is not t.bool_ and children(value)[:1] == (target,)
        if in_place and isinstance(value, n.Apply) and value.op in _IN_PLACE and not self.needs_helper(value):
            self.line(f"{self.names[target]} {INFIX[value.op][0]}= {self.text(value.args[1])};")
        else:
            self.line(f"{self.target(target)} = {self.text(value)};")

    def store(self, address: n.Address, value: n.Expr) -> None:
        place = self.element(address)
        if value.type.lanes > 1:
            place = f"*({self.pointer_to(value.type, address.buffer.space)})&{place}"
        self.line(f"{place} = {self.text(value)};")

    def if_(self, stmt: n.If) -> None:
        with self.braces(f"if ({self.text(stmt.condition)})"):
            self.body(stmt.then)
        if stmt.otherwise:
            start = len(self.lines)
            with self.braces("else"):
                self.body(stmt.otherwise)
            _, first, *rest = self.lines[start:]
            if list(map(type, stmt.otherwise)) == [n.If] and first.lstrip().startswith("if ("):
                self.lines[start:] = [f"else {first.lstrip()}", *(x.removeprefix("  ") for x in rest[:-1])]
            self.lines[start - 1 : start + 1] = [f"{self.lines[start - 1]} {self.lines[start].lstrip()}"]

    def for_(self, loop: n.For) -> None:
        self.declare(loop.target, (loop,), by_statement=True)
        counter, stop, step = (
            self.names[loop.target],
            self.text(loop.stop, Level.SHIFT),
            self.text(loop.step, Level.SHIFT),
        )
        known_step = loop.step.value if isinstance(loop.step, n.Const) else 0
        if loop.rising or known_step < 0:
            condition = f"{counter} {'<' if loop.rising else '>'} {stop}"
        else:
            condition = f"{step} > 0 ? {counter} < {stop} : {step} < 0 && {counter} > {stop}"
        advance = {1: f"{counter}++", -1: f"{counter}--"}.get(int(known_step), f"{counter} += {step}")
        with self.braces(
            f"for ({self.target(loop.target)} = {self.text(loop.start)}; {condition}; {advance})"
        ):
            self.body(loop.body)

    def print(self, message: n.Message) -> None:
        self.line(f"printf({self.format_arguments(message)});")

    def return_(self, stmt: n.Return) -> None:
        self.line("return;")

    @abstractmethod
    def fail(self, stmt: n.Assert) -> None: ...

    @abstractmethod
    def other_statement(self, stmt: n.Stmt) -> None:
        """Those that belong to kernels alone, or to the host alone."""


def _confined_names(stmt: n.Stmt) -> set[n.Node]:
    """What just one of the statement's bodies mentions, and so can be declared in there."""
    inside: set[n.Node] = set()
    for body in bodies(stmt):  # at most two
        inside ^= set().union(*map(mentioned, body))
    return inside and inside.difference(walk(operands(stmt)))
