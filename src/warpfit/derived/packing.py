"""Results that share one allocation for each dtype.

An allocation takes as long as a launch, while parts can be cut once the GPU is at work.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from warpfit.derived.replays import Finish
from warpfit.derived.results import Result, dtype_named, shape_of
from warpfit.errors import ArgumentTypeError
from warpfit.ir.types import DType, weak_int
from warpfit.jit.arrays import carving_tools
from warpfit.jit.dispatch import Dispatcher, Generated
from warpfit.jit.functions import Program
from warpfit.language.context import Context
from warpfit.language.values import Value

Groups = tuple[tuple[DType, tuple[int, ...]], ...]  # each dtype, with the numbers of its results


def packed(
    results: tuple[Result, ...], fill: Any, wrapped: Callable[[list[Any]], Any]
) -> tuple[Sequence[Result], Callable[..., Any], Finish]:
    """The whole arrays, what fills those, and what cuts the results from them."""
    if type(fill) is not partial or fill.keywords:
        raise ArgumentTypeError("packed results need a fill of the form partial(program, *arguments)")
    dispatcher, extents, wholes, parts = _layout(fill.func, results)

    def carved(wholes: Sequence[Any], _: None) -> Any:
        split, shaped = carving_tools(wholes[0].__class__)
        arrays: list[Any] = list(results)
        for whole, (sizes, places) in zip(wholes, parts, strict=True):
            for part, (k, shape) in zip(split(whole, sizes), places, strict=True):
                arrays[k] = part if len(shape) == 1 else shaped(part, *shape or [()])
        return wrapped(arrays)

    return wholes, lambda *arrays: dispatcher.call((), None, (*fill.args, *arrays, *extents)), carved


@lru_cache(maxsize=256)
def _layout(
    program: Any, results: tuple[Result, ...]
) -> tuple[Dispatcher, list[int], list[Result], list[Any]]:
    if not isinstance(program, Program) or any(x.trimmed is not None for x in results):
        raise ArgumentTypeError("packed results are filled by a program, and not trimmed; leave out packed")
    shapes, dtypes = [*map(shape_of, results)], [dtype_named(x.dtype) for x in results]
    order = sorted(range(len(results)), key=lambda k: -len(shapes[k]))  # rows of vectors stay aligned
    groups = tuple((x, tuple(k for k in order if dtypes[k] is x)) for x in dict.fromkeys(dtypes))
    sizes = [[math.prod(shapes[k]) for k in members] for _, members in groups]
    wholes = [Result(dtype, sum(n)) for (dtype, _), n in zip(groups, sizes, strict=True)]
    parts = [(n, [(k, shapes[k]) for k in members]) for (_, members), n in zip(groups, sizes, strict=True)]
    return _carving(program, groups, tuple(map(len, shapes))), [n for x in shapes for n in x], wholes, parts


@lru_cache(maxsize=256)
def _carving(program: Program[..., Any], groups: Groups, ranks: tuple[int, ...]) -> Dispatcher:
    """The program, taking the whole arrays and every extent in place of its results."""
    own = dict(list(program.expected.items())[: -len(ranks)])
    wholes = {f"{dtype} results": members for dtype, members in groups}
    axes = [[f"result {k} extent {axis}" for axis in range(rank)] for k, rank in enumerate(ranks)]

    def body(cx: Context, given: dict[str, Value]) -> Value:
        views: dict[int, Value] = {}
        for name, members in wholes.items():
            shapes = tuple(tuple(given[x] for x in axes[k]) for k in members)
            views |= zip(members, cx.call(_carved, [given[name], shapes], {}), strict=True)
        return cx.call(program, [*map(given.get, own), *map(views.get, range(len(ranks)))], {})

    expected = own | dict.fromkeys(wholes, "array") | {x: weak_int for names in axes for x in names}
    return Generated(program.name, expected, body, (program.function, groups, ranks)).dispatcher  # type: ignore[arg-type]


def _carved(whole: Any, shapes: Any) -> Any:
    if not shapes:
        return ()
    size = math.prod([max(x, 0) for x in shapes[0]])
    return whole[:size].reshape(shapes[0]), *_carved(whole[size:], shapes[1:])
