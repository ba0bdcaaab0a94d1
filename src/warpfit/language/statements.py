"""Python statements to IR. Each call of a function, the kernel itself included, is one `Frame`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType

from warpfit.errors import ArgumentError, CompileError
from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.view import View
from warpfit.ir.visit import contains
from warpfit.language import calls, operators, values as v
from warpfit.language.context import MAX_CALL_DEPTH, Callee, Context
from warpfit.language.expressions import Evaluator, message
from warpfit.language.scope import Bindings, Scope, in_variables
from warpfit.language.source import Source, assigned_names
from warpfit.language.values import Value


@dataclass
class _Jump:
    """One way out of the statements being lowered, and the bindings each time that it is taken."""

    statement: n.Stmt
    taken: list[Bindings] = field(default_factory=list)


@dataclass
class Raised(Exception):
    """A `raise`, on its way out to the run-time branch that decides it. With none, compiling raises it."""

    kind: type[Exception]
    message: n.Message

    @property
    def needs_values(self) -> bool:
        return issubclass(ArgumentError, self.kind) and not all(isinstance(x, str) for x in self.message)

    def at_run_time(self) -> n.Assert:
        if not issubclass(ArgumentError, self.kind):
            raise CompileError(f"a program cannot raise {self.kind.__name__} as it runs; raise ValueError")
        return n.Assert(a.expr(False), self.message, "argument")

    def at_once(self) -> Exception:
        return self.kind(_without_values(self.message))


def _without_values(text: n.Message) -> str:
    return "".join(x if isinstance(x, str) else "?" for x in text)


def inline(
    cx: Context,
    source: Source,
    outer: Evaluator | FunctionType,
    arguments: dict[str, Value],
    is_kernel: bool = False,
) -> Value:
    """Lowers a function's body in place, and gives what it returns."""
    if cx.call_depth >= MAX_CALL_DEPTH:
        raise CompileError(
            f"calls are nested more than {MAX_CALL_DEPTH} deep. Every call is inlined, so recursion must end "
            "at compile time; write a loop instead"
        )
    called_at = cx.at
    cx.call_depth += 1
    cx.calls[source.node] += 1
    frame = Frame(cx, source, Scope(cx, (source.node, cx.calls[source.node])), outer)
    result = frame.run(arguments, is_kernel)
    cx.call_depth -= 1
    cx.at = called_at
    return result


def call(cx: Context, function: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
    return calls.call(cx, function, args, keywords, inline)


def _surely_runs(over: v.Span | v.GridSpan | View) -> bool:
    return isinstance(over, v.Span) and v.is_static(over.bounds) and bool(range(*over.bounds))  # type: ignore[arg-type]


class Frame(Evaluator):
    def __init__(self, cx: Context, source: Source, scope: Scope, outer: Evaluator | FunctionType) -> None:
        super().__init__(cx, source, scope, outer)
        self.called_at = cx.at if cx.call_depth > 1 else None
        self.checked = cx.checked or (cx.checks_guests and not source.is_own)
        self.reachable = True
        self.loops: list[tuple[_Jump, _Jump]] = []  # break and continue
        self.branches = 0
        self.unrolling = 0
        self.returns: _Jump | None = None  # a kernel has none: its `return` ends the thread
        self.result: Value = None
        self.result_name = f"{source.name} result"  # the space keeps it apart from every Python name

    def run(self, arguments: dict[str, Value], is_kernel: bool) -> Value:
        for name, value in arguments.items():
            if self.source.assignments[name] > 1:
                self.scope.assign(name, value)
            else:
                self.scope.define(name, value, borrow=not self.source.has_closures)
        if is_kernel:
            self.execute(self.source.body)
            return None
        with self._block(f"{self.source.name}_done") as self.returns:
            self.execute(self.source.body)
            if not self.returns.taken:
                return self.result
            if self.reachable:
                self.scope.assign(self.result_name, None)
        try:
            return self.scope.read(self.result_name)
        except CompileError:
            raise CompileError(
                f"{self.source.name} returns different kinds of value on different run-time paths; "
                "return a number, or a tuple of as many numbers, on every one"
            ) from None

    def execute(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            if self.reachable:
                self.cx.at = n.Location(self.source.file, statement.lineno, self.called_at, self.checked)
                self.cx.spend()
                depth, nesting = self.cx.call_depth, self.cx.nesting
                try:
                    self.dispatch(statement)
                except Raised as raised:
                    if self.cx.nesting != nesting:
                        raise CompileError("only an if statement can lead to a raise; write one") from None
                    if not self._is_conditional():
                        raise
                    self.cx.emit(raised.at_run_time())
                    self.cx.call_depth, self.reachable = depth, False

    def _is_conditional(self) -> bool:
        """Whether a call of this function may go by without getting here."""
        jumps = (self.returns, *(jump for loop in self.loops for jump in loop))
        return bool(self.branches or len(self.loops) > self.unrolling or any(x and x.taken for x in jumps))

    # Where control goes

    def _leave(self, jump: _Jump) -> None:
        self.cx.emit(jump.statement)
        jump.taken.append(dict(self.scope.bindings))
        self.reachable = False

    def _here(self) -> list[Bindings]:
        return [self.scope.bindings] if self.reachable else []

    def _resume(self, paths: list[Bindings]) -> None:
        self.reachable = bool(paths)
        if paths:
            self.scope.bindings = self.scope.join(paths) if len(paths) > 1 else dict(paths[0])

    @contextmanager
    def _block(self, name: str) -> Iterator[_Jump]:
        """Statements that can be left early."""
        label = n.Label(name)
        jump, statements = _Jump(n.Exit(label)), self.cx.statements
        start = len(statements)
        yield jump
        if jump.taken:
            statements[start:] = [n.Block(label, tuple(statements[start:]), at=self.cx.at)]
            self._resume(self._here() + jump.taken)

    def on_Return(self, node: ast.Return) -> None:
        value = self.evaluate(node.value) if node.value else None
        if self.returns is None:
            if value is not None:
                raise CompileError("a kernel cannot return a value; write it to an array")
            self._leave(_Jump(n.Return()))
        elif self.returns.taken or self.loops or self.branches:
            self.scope.assign(self.result_name, value)
            self._leave(self.returns)
        else:
            self.result, self.reachable = value, False

    def on_Break(self, node: ast.Break) -> None:
        self._leave(self.loops[-1][0])

    def on_Continue(self, node: ast.Continue) -> None:
        self._leave(self.loops[-1][1])

    def on_If(self, node: ast.If) -> None:
        condition = self.condition(node.test)
        if isinstance(condition, bool):
            self.execute(node.body if condition else node.orelse)
            return
        before, paths = self.scope.bindings, []
        self.branches += 1
        for branch, body in ((self.cx.if_(condition), node.body), (self.cx.else_(), node.orelse)):
            self._resume([before])
            with branch:
                self.execute(body)
            paths += self._here()
        self.branches -= 1
        self._resume(paths)

    def on_While(self, node: ast.While) -> None:
        self._refuse_else(node)
        self.scope.enter_loop(node, assigned_names(node.body))
        with self.cx.nested() as preparation:
            condition = self.condition(node.test)
        if condition is False:
            self.cx.statements += preparation
            return
        entry, leave = dict(self.scope.bindings), _Jump(n.Break())
        with self.cx.while_(True if preparation else condition):
            self.cx.statements += preparation
            if preparation and condition is not True:
                with self.cx.if_(a.negation(condition)):
                    self.cx.emit(n.Break())
            self._trip(node.body, entry, leave)
        self._resume(leave.taken + ([] if condition is True else [entry]))

    def on_For(self, node: ast.For) -> None:
        self._refuse_else(node)
        over = self.evaluate(node.iter)
        if isinstance(over, range):
            over = v.Span((over.start, over.stop, over.step))
        if isinstance(over, View) and not over.ndim:
            raise CompileError("an array of no dimensions has no items; read its value with [()]")
        if not isinstance(over, (v.Span, v.GridSpan, View)):
            self._unroll(node, over)
            return
        over = self.cx.frozen("bound", over) if isinstance(over, View) else over
        if isinstance(over, v.GridSpan):
            _require_an_axis_for_each(node.target, len(over.extents))
        names, in_body = list(assigned_names([node.target])), set(assigned_names(node.body))
        # A counter takes the author's name unless that name has another life.
        direct = not isinstance(over, View) and not any(
            x in in_body or x in self.source.read_outside_loops or self.scope.has(x) for x in names
        )
        with self._block("grid_done") as past_loop, self._counted_loop(over, names if direct else []) as item:
            self.scope.enter_loop(node, (*names, *in_body))
            entry = dict(self.scope.bindings)
            leave = past_loop if isinstance(item, tuple) else _Jump(n.Break())
            for target, value in self.destructure(node.target, item):
                if direct and isinstance(target, ast.Name):
                    self.scope.alias(target.id, value)
                else:
                    self._bind(target, value)
            ends = self._trip(node.body, entry, leave)
            breaks = [] if leave is past_loop else leave.taken
            paths = [*ends, *breaks] if _surely_runs(over) else [entry, *breaks]
            # Anything but a variable might mention the counter, which dies with the loop.
            counters = names if direct else []
            self._resume(
                [
                    {x: b for x, b in path.items() if x in entry or (in_variables(b) and x not in counters)}
                    for path in paths
                ]
            )

    @contextmanager
    def _counted_loop(self, over: v.Span | v.GridSpan | View, names: list[str]) -> Iterator[Value]:
        if not isinstance(over, v.GridSpan):
            bounds = (0, over.shape[0], 1) if isinstance(over, View) else over.bounds
            with self.cx.for_(names[0] if names else "k", *bounds) as counter:
                yield operators.subscript(self.cx, over, counter) if isinstance(over, View) else counter
            return
        if self.cx.in_grid_loop:
            raise CompileError(
                "wf.grid loops cannot nest; use one wf.grid(h, w), or a range for the inner loop"
            )
        rank = len(over.extents)
        self.cx.in_grid_loop = True
        with self.cx.grid(
            names if len(names) == rank else [*"ijk", *"i" * rank][:rank], over.extents
        ) as indices:
            yield indices if rank > 1 else indices[0]
        self.cx.in_grid_loop = False

    def _trip(self, body: list[ast.stmt], entry: Bindings, leave: _Jump) -> list[Bindings]:
        """Lowers a run-time loop's body, and gives the bindings with which it goes round again."""
        repeat = _Jump(n.Continue())
        self.loops.append((leave, repeat))
        self.cx.loop_depth += 1
        self.execute(body)
        self.cx.loop_depth -= 1
        self.loops.pop()
        ends = self._here() + repeat.taken
        for end in ends:
            self.scope.go_round(entry, end)
        return ends

    def _unroll(self, node: ast.For, over: Value) -> None:
        frozen = partial(self.cx.frozen, "item")
        items = map(frozen, operators.iterate(self.cx, frozen(over)))
        self.unrolling += 1
        with self._block("loop_done") as leave:
            for item in items:
                with self._block("next_item") as repeat:
                    self.loops.append((leave, repeat))
                    for target, value in self.destructure(node.target, item):
                        self._bind(target, value)
                    self.execute(node.body)
                    self.loops.pop()
                if not self.reachable:
                    break
        self.unrolling -= 1

    def _refuse_else(self, loop: ast.For | ast.While) -> None:
        if loop.orelse:
            raise CompileError("`else` on a loop is not part of the language; set a flag before the break")

    # Assignment

    def on_Assign(self, node: ast.Assign) -> None:
        self._assign(node.targets, node.value)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._assign([node.target], node.value)

    def _assign(self, targets: list[ast.expr], expression: ast.expr) -> None:
        for target, part in zip(*(getattr(x, "elts", [x]) for x in (targets[0], expression)), strict=False):
            self.assigned_to[part] = getattr(target, "id", "")
        self.totals = set(assigned_names(targets))
        value = self.evaluate(expression)
        self.totals = frozenset()
        self._assign_value(targets, value)

    def _assign_value(self, targets: list[ast.expr], value: Value) -> None:
        pairs = [pair for whole in targets for pair in self.destructure(whole, value)]
        if len(pairs) > 1 or isinstance(pairs and pairs[0][1], (tuple, View)):
            # Python has the whole right side before it sets anything, as in `a, b = b, a`.
            changing = list(assigned_names(targets))
            stores = any(isinstance(part, ast.Subscript) for target in targets for part in ast.walk(target))

            def protect(expr: n.Expr) -> n.Expr:
                exposed = self.scope.mentions(expr, changing) or (stores and contains(expr, n.Load))
                return self.cx.let("next", expr) if exposed else expr

            pairs = [(target, v.map_expressions(protect, part)) for target, part in pairs]
        for target, part in pairs:
            self._bind(target, part)

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        operate = partial(operators.update, self.cx, type(node.op))
        if isinstance(node.target, ast.Name):
            total = ast.copy_location(ast.Name(node.target.id), node)
            self._assign_value([node.target], operate(*self.evaluate_all([total, node.value])))
            return

        owner, index = self.cx.frozen("index", self._place(node.target))
        (old, change) = self.in_order(
            [partial(operators.subscript, self.cx, owner, index), partial(self.evaluate, node.value)]
        )
        if isinstance(old, View):
            raise CompileError(
                "there is no arithmetic on a whole row; loop over it, or use wf.load and wf.store"
            )
        operators.assign(self.cx, owner, index, operate(old, change))

    def _bind(self, target: ast.expr, value: Value) -> None:
        if not isinstance(target, ast.Name):
            value, (owner, index) = self.in_order([lambda: value, partial(self._place, target)])
            operators.assign(self.cx, owner, index, value)
        elif self.unrolling or self.source.assignments[target.id] > 1:
            self.scope.assign(target.id, value)
        else:
            self.scope.define(target.id, value)

    def _place(self, target: ast.expr) -> tuple[Value, Value]:
        """What is subscripted, and the index."""
        if not isinstance(target, ast.Subscript):
            raise CompileError(operators.NOT_ASSIGNABLE)
        owner, index = self.evaluate_all([target.value, target.slice])
        return owner, index

    # The rest

    def on_Expr(self, node: ast.Expr) -> None:
        if isinstance(operators.evaluated(self.cx, self.evaluate(node.value)), Callee):
            raise CompileError("this is never called, and so does nothing; add () and any arguments")

    def on_Pass(self, node: ast.Pass) -> None:
        pass

    def on_Assert(self, node: ast.Assert) -> None:
        condition = self.condition(node.test)
        if condition is True:
            return
        with self.cx.nested() as effects:
            text = message(self.evaluate(node.msg)) if node.msg else (ast.unparse(node.test),)
        # `assert False` marks a path that must not run; any other known failure is reported now.
        if condition is False and not isinstance(node.test, ast.Constant):
            raise CompileError("assertion failed: " + _without_values(text))
        text = (self.cx.at.chain, ": assertion failed: ", *text)
        if effects:
            with self.cx.if_(operators.negate(self.cx, condition)):
                self.cx.statements += effects
                self.cx.emit(n.Assert(a.expr(False), text))
        else:
            self.cx.emit(n.Assert(a.expr(condition), text))
        self.reachable = condition is not False

    def on_Raise(self, node: ast.Raise) -> None:
        if self.cx.side == "kernel":
            raise CompileError("this syntax (Raise) is not part of a kernel; use `assert condition, message`")
        call = node.exc
        kind = self.evaluate(call.func) if isinstance(call, ast.Call) and len(call.args) == 1 else None
        if not (isinstance(call, ast.Call) and isinstance(kind, type) and issubclass(kind, Exception)):
            raise CompileError('raise takes an exception with one message, as in raise ValueError("...")')
        raise Raised(kind, message(self.evaluate(call.args[0])))

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise CompileError("a nested function takes no decorator; define kernels outside")
        self._bind(ast.Name(node.name), self.on_Lambda(node))

    def on_Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Value:
        held = partial(self.cx.frozen, "default")
        defaults = [held(self.evaluate(default)) for default in node.args.defaults]
        pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        keyword_defaults = {arg.arg: held(self.evaluate(default)) for arg, default in pairs if default}
        source = Source(self.source.file, self.source.lines, node)
        # The copy shares this scope, and sees only the comprehensions that enclose the function.
        return calls.Closure(source, copy(self), source.signature(defaults, keyword_defaults))


def _require_an_axis_for_each(target: ast.expr, rank: int) -> None:
    parts = getattr(target, "elts", ())
    if parts and len(parts) != rank and not any(isinstance(part, ast.Starred) for part in parts):
        raise CompileError(
            f"the loop names {len(parts)} indices, but its wf.grid has {rank} extent(s); "
            "match them, or check the rank of the array whose shape it takes"
        )
