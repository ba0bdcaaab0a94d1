"""Walking and rewriting the IR. Untouched subtrees keep their identity."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache
from itertools import chain
from typing import Any, TypeVar

from warpfit.ir import nodes as n

N = TypeVar("N", bound=n.Node)
Rule = Callable[[Any], Any]

_NODE_TYPES = ("Expr", "Var", "Buffer", "Axis", "Address", "Body", "Message")


@cache
def _find_child_fields(kind: Any) -> tuple[str, ...]:
    return tuple(
        f.name for f in fields(kind) if f.name != "unaliased" and any(t in str(f.type) for t in _NODE_TYPES)
    )


_child_fields: Callable[[type], tuple[str, ...]] = _find_child_fields


def children(node: n.Node) -> list[n.Node]:
    found: list[n.Node] = []
    for name in _child_fields(type(node)):
        value = getattr(node, name)
        if type(value) is tuple:
            found += [item for item in value if type(item) is not str]
        elif value is not None:
            found.append(value)
    return found


def _survey(node: n.Node) -> tuple[int, tuple[n.Node, ...]]:
    """The classes in a subtree, and the nodes below its root.

    Passes ask again and again, and most subtrees outlive a pass, so each node keeps its answer.
    """
    survey: tuple[int, tuple[n.Node, ...]] | None = node.__dict__.get("_survey")
    if survey is None:
        classes, below = node.lineage, []
        for child in children(node):
            its_classes, below_it = _survey(child)
            classes |= its_classes
            below.append(child)
            below += below_it
        survey = node.__dict__["_survey"] = classes, tuple(below)
    return survey


_bits: Callable[..., int] = cache(lambda *kinds: sum({kind.bit for kind in kinds}))


def walk(root: n.Node | Iterable[n.Node]) -> tuple[n.Node, ...]:
    """Every node from the root down, in source order."""
    if isinstance(root, n.Node):
        return (root, *_survey(root)[1])
    return tuple(chain.from_iterable(map(walk, root)))


def find(root: n.Node | Iterable[n.Node], kind: type[N] | tuple[type[N], ...]) -> list[N]:
    if not isinstance(root, n.Node):
        return [node for item in root for node in find(item, kind)]
    if not contains(root, *(kind if isinstance(kind, tuple) else [kind])):
        return []
    return [node for node in walk(root) if isinstance(node, kind)]


def contains(root: n.Node | Iterable[n.Node], *kinds: type[n.Node]) -> bool:
    if isinstance(root, n.Node):
        return bool(_survey(root)[0] & _bits(*kinds))
    return any(contains(item, *kinds) for item in root)


def map_children(node: N, rule: Rule) -> N:
    """The node with `rule` applied to each child. For a statement, a rule may return several or none."""
    changes = {}
    for name in _child_fields(type(node)):
        old = getattr(node, name)
        if old is not None:
            new = map_all(old, rule) if type(old) is tuple else rule(old)
            if new is not old:
                changes[name] = new
    return replace(node, **changes) if changes else node


def map_all(items: tuple[Any, ...], rule: Rule) -> tuple[Any, ...]:
    results: list[Any] = []
    for item in items:
        new = item if type(item) is str else rule(item)
        if isinstance(new, (tuple, list)):
            results += new
        else:
            results.append(new)
    mapped = tuple(results)
    return items if mapped == items else mapped


def rewrite(root: N, rule: Rule, *kinds: type[n.Node]) -> N:
    """Applies `rule` to every node of these kinds, children first."""

    wanted = _bits(*kinds)

    def visit(node: n.Node) -> Any:
        if not _survey(node)[0] & wanted:
            return node
        node = map_children(node, visit)
        return rule(node) if type(node) in kinds else node

    result: N = visit(root)
    return result


def map_functions(module: n.Module, change: Callable[[Any], Any]) -> n.Module:
    return replace(map_kernels(module, change), host=change(module.host))


def map_kernels(module: n.Module, change: Callable[[n.Kernel], n.Kernel]) -> n.Module:
    return replace(module, kernels=tuple(map(change, module.kernels)))


def map_launches(module: n.Module, change: Callable[[n.Launch, n.Kernel], Any]) -> n.Module:
    return replace(module, host=rewrite(module.host, lambda x: change(x, module.kernel(x.kernel)), n.Launch))


def substitute(root: N, values: Mapping[Any, n.Node]) -> N:
    return rewrite(root, lambda var: values.get(var, var), n.Var)


def targets(stmt: n.Node) -> tuple[n.Var, ...]:
    """The variables that this very statement sets."""
    if isinstance(stmt, (n.GridFor, n.Native)):
        return stmt.targets
    target = getattr(stmt, "target", None)
    return (target,) if target else ()


def bodies(stmt: n.Node) -> tuple[n.Body, ...]:
    if isinstance(stmt, n.If):
        return stmt.then, stmt.otherwise
    return (stmt.body,) if isinstance(stmt, (n.While, n.For, n.GridFor, n.Block, n.Function)) else ()


def operands(stmt: n.Stmt) -> list[n.Node]:
    """What this very statement reads: its children, less its targets and bodies."""
    inputs = [child for child in children(stmt) if not isinstance(child, n.Stmt)]
    return inputs[len(targets(stmt)) :]


def is_stable(expr: n.Node) -> bool:
    """Whether it makes no difference where the expression is evaluated, or whether it is."""
    return not any(type(x) in (n.Load, n.Checked) or (type(x) is n.Var and x.mutable) for x in walk(expr))


def is_resumable(kernel: n.Kernel) -> bool:
    """Whether its threads depend on each other, so that a CPU cannot run them one after another."""
    shares_memory = any(allocation.buffer.space == "shared" for allocation in find(kernel, n.Allocate))
    return shares_memory or contains(kernel, n.Barrier, n.WarpOp, n.Pause)


def has_dynamic_shared(kernel: n.Kernel) -> bool:
    return any(array.offset for array in find(kernel, n.Allocate))


def written_buffers(root: n.Node | Sequence[n.Node]) -> set[n.Buffer]:
    stores = [s.address.buffer for s in find(root, n.Store)]
    stores += [buffer for s in find(root, n.Native) for buffer in s.written]
    return {*stores, *(s.address.buffer for s in find(root, n.Atomic) if s.op != "load")}
