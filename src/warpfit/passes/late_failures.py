"""Lets a loop that only computes run to its end, and fail afterwards.

A GPU's compiler will not unroll a loop that can be left early, so each trip would wait for memory alone.
"""

from __future__ import annotations

from dataclasses import replace

from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.builder import Builder
from warpfit.ir.visit import contains, find, map_kernels, rewrite
from warpfit.plan import Chip


def fail_after_loops(module: n.Module, chip: Chip) -> n.Module:
    return module if chip.is_cpu else map_kernels(module, lambda kernel: rewrite(kernel, _defer, n.For))


def _defer(loop: n.For) -> n.Body:
    tests = find(loop, n.Assert)
    only_computes = all(isinstance(x, (n.Assign, n.Assert)) for x in loop.body)
    # With one test, there is no doubt which would have failed first.
    if not (only_computes and len(tests) == 1 and tests[0].at.checked and contains(loop, n.Load)):
        return (loop,)
    b, (test,), place = Builder(loop.at), tests, loop.body.index(tests[0])
    failed = b.let("failed", False, mutable=True)
    fields = [x for x in test.message if isinstance(x, n.Field) and set(find(x, n.Var)) & _set_in(loop)]
    kept = {x: b.let("wrong", a.cast(0, x.value.type), mutable=True) for x in fields}
    with b.nested() as noting:
        with b.if_(a.negation(failed)):
            for field, var in kept.items():
                b.assign(var, field.value)
        b.assign(failed, True)
    rest = n.If(test.condition, loop.body[place + 1 :], tuple(noting), at=test.at)
    message = tuple(
        replace(x, value=kept[x]) if isinstance(x, n.Field) and x in kept else x for x in test.message
    )
    return (
        *b.body,
        replace(loop, body=(*loop.body[:place], rest)),
        replace(test, condition=a.negation(failed), message=message),
    )


def _set_in(loop: n.For) -> set[n.Var]:
    return {loop.target, *(x.target for x in find(loop, n.Assign))}
