"""Finds the scratch array in which kernels only leave an answer for the host, such as a count.

A GPU can write that straight to host memory, which saves a copy and often the whole workspace.
"""

from __future__ import annotations

from dataclasses import replace

from warpfit.ir import nodes as n
from warpfit.ir.visit import bodies, contains, find, rewrite, walk
from warpfit.passes.aliasing import buffers_passed
from warpfit.plan import Chip

MAILBOX_BYTES = 256  # as in warpfit.h


def mark_reply(module: n.Module, chip: Chip) -> n.Module:
    scopes = [module.host.body, *(body for stmt in find(module.host, n.Stmt) for body in bodies(stmt))]
    first = [x for body in scopes for x in body if isinstance(x, n.Allocate) and _is_reply(module, x, body)][
        :1
    ]
    host = rewrite(module.host, lambda x: replace(x, reply=True) if x in first else x, n.Allocate)
    return replace(module, host=host)


def _is_reply(module: n.Module, array: n.Allocate, body: n.Body) -> bool:
    """`body` is the one that allocates it."""
    buffer = array.buffer
    if array.zeroed or not isinstance(array.size, n.Const):
        return False
    # The next call gets the same memory, so this one must always wait for the last kernel that writes it.
    waits = [k for k, stmt in enumerate(body) if isinstance(stmt, n.Read) and stmt.address.buffer is buffer]
    launches = [x for x in find(module.host, n.Launch) if buffer in walk(x)]
    return (
        array.size.value * buffer.dtype.itemsize <= MAILBOX_BYTES
        and bool(waits)
        and not contains(body[body.index(array) : waits[-1]], n.Return, n.Exit, n.Break, n.Continue)
        and sum(buffer in walk(x) for x in find(body[: waits[-1]], n.Launch)) == len(launches)
        and not any(_reads(module, launch, buffer) for launch in launches)
    )


def _reads(module: n.Module, launch: n.Launch, buffer: n.Buffer) -> bool:
    kernel = module.kernel(launch.kernel)
    passed = buffers_passed(launch, kernel)
    reads: list[n.Node] = find(kernel, (n.Load, n.Atomic, n.Native))
    return any(passed.get(x) is buffer for x in find(reads, n.Buffer))
