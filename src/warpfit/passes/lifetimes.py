"""When each of a kernel's shared arrays is in use, and so which of them could have the same memory.

A life is a run of the kernel's outermost statements. It ends at the first barrier after the array's last
access, since until then a slower thread may still be making that access.
"""

from __future__ import annotations

from warpfit.ir import nodes as n
from warpfit.ir.visit import bodies, contains, find, operands

Life = range


def lives(kernel: n.Kernel) -> dict[n.Buffer, Life]:
    found: dict[n.Buffer, Life] = {}
    unfenced, in_flight = set[n.Buffer](), set[n.Buffer]()
    for k, stmt in enumerate(kernel.body):
        for array in unfenced | in_flight | _accessed([stmt]):
            found[array] = range(found[array].start if array in found else k, k + 1)
        unfenced = _unfenced((stmt,), unfenced)
        in_flight |= {x.address.buffer for x in find(stmt, n.Store) if x.is_async}
        if isinstance(stmt, n.AwaitCopies) and not stmt.pending:
            unfenced, in_flight = unfenced | in_flight, set()
    return found


def overlap(one: Life, other: Life) -> bool:
    return one.start < other.stop and other.start < one.stop


def _accessed(nodes: list[n.Node]) -> set[n.Buffer]:
    return {x.buffer for x in find(nodes, n.Address) if x.buffer.space == "shared"}


def _unfenced(body: n.Body, before: set[n.Buffer]) -> set[n.Buffer]:
    """What may have been accessed since the last barrier that every thread surely passed."""
    for stmt in body:
        if isinstance(stmt, n.Barrier) and stmt.scope == "block":
            before = set()
        elif contains(stmt, n.Break, n.Continue, n.Exit):  # which may skip a barrier
            before = before | _accessed([stmt])
        else:
            before = before.union(_accessed(operands(stmt)), *(_unfenced(x, set()) for x in bodies(stmt)))
    return before
