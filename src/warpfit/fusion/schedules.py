"""The kernels that run a formula. Threads lie side by side along whichever loop is contiguous in memory.

`across` gives a thread a vector of neighbouring rows, and serves formulas with no reduction too. `along`
gives each row a team: a thread, part of a warp, a block, or a column of a block's threads. Rows that are
longer still come cut into parts.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.fusion.formula import Formula, origin
from warpfit.fusion.shares import Held, Share, Stretch, stretches
from warpfit.ops.block import widest_block
from warpfit.ops.device.monoids import is_half
from warpfit.ops.device.rows import position

BLOCK_OF_TEAMS = 128
COLUMNS_A_BLOCK = 32


class Schedule(NamedTuple):
    """How a GPU runs a formula, and then how a CPU does."""

    lanes: int  # in a vector
    team: int = 0  # threads to a row; 0 for `across`
    held: Held = Held()
    is_abreast: bool = False  # the rows lie side by side in memory
    cpu_lanes: int = 1
    is_turned: bool = False  # the last loop is too short for those, so they lie along the one before


def launch(formula: Formula, schedule: Schedule, arrays: Any, scalars: Any, extents: Any) -> None:
    """In a program."""
    if wf.this_chip.is_cpu:
        _launch_on_a_cpu(formula, schedule, arrays, scalars, extents)
        return
    lanes, apart = schedule.lanes, max(wf.warp_size, COLUMNS_A_BLOCK) if schedule.is_abreast else 1
    widest = widest_team()
    if schedule.is_abreast:  # each thread puts its totals in shared memory
        each = sum(x.dtype.itemsize for x in formula.steps if x.kind == "fold")
        widest = min(widest, wf.this_chip.shared_per_block // max(2 * each, 1))
    team = min(schedule.team, max(widest // apart, 1))
    held = schedule.held if team == schedule.team else Held()
    threads = min(BLOCK_OF_TEAMS, widest_team()) if team * apart <= wf.warp_size else team * apart
    if not team:
        across(arrays, scalars, extents, formula, lanes)
    elif formula.tallies:
        blocks = wf.ceil_div(len(arrays[formula.tallies[0].array]), threads // team)
        along_tallying[blocks, threads](arrays, scalars, extents, formula, lanes, held, team)
    elif team == 1:
        along_alone(arrays, scalars, extents, formula, lanes, held)
    else:
        blocks = wf.ceil_div(math.prod([extents[k] for k in formula.outer]), threads // team)
        along[blocks, threads](arrays, scalars, extents, formula, lanes, held, team, apart)


def _launch_on_a_cpu(formula: Formula, schedule: Schedule, arrays: Any, scalars: Any, extents: Any) -> None:
    # A C compiler vectorises a plain loop better by itself, but for sums and conversions of halves.
    has_halves = any(is_half(x.dtype) for x in arrays)
    lanes = schedule.cpu_lanes if formula.inner or has_halves or schedule.is_turned else 1
    if formula.tallies:
        tallies = len(arrays[formula.tallies[0].array])
        along_tallying[tallies, 1](arrays, scalars, extents, formula, lanes, Held(), 1)
    elif schedule.is_turned and schedule.is_abreast:
        across_turned(arrays, scalars, extents, formula, lanes)
    elif schedule.is_turned or schedule.is_abreast:
        across(arrays, scalars, extents, formula, lanes)
    else:
        along_alone(arrays, scalars, extents, formula, lanes, Held())


def widest_team() -> int:
    """Its threads can have 128 registers each."""
    return min(widest_block(), wf.this_chip.registers_per_block // 128)


@wf.kernel(checked=False)
def across(array: Any, scalar: Any, extent: Any, formula: wf.Const[Formula], lanes: wf.Const[int]) -> None:
    run = partial(_run_abreast, formula, array, scalar, extent)
    for rows in stretches(formula.outer, extent, lanes):
        if len(rows.loops) < 2:
            for number in wf.grid(rows.size):
                run(rows, rows.index_of(number))
        elif wf.this_chip.is_cpu:  # where a division would keep the last loop from being vectorised
            for index in wf.grid(*rows.counts):
                run(rows, index)
        else:
            for line, place in wf.grid(math.prod(rows.counts[:-1]), rows.counts[-1]):
                run(rows, (*position(rows.counts[:-1], line), place))


@wf.kernel(checked=False)
def across_turned(
    array: Any, scalar: Any, extent: Any, formula: wf.Const[Formula], lanes: wf.Const[int]
) -> None:
    *slow, long, short = formula.outer
    for rows in stretches((*slow, short, long), extent, lanes):
        for plane, line, place in wf.grid(math.prod(rows.counts[:-2]), rows.counts[-1], rows.counts[-2]):
            _run_abreast(
                formula, array, scalar, extent, rows, (*position(rows.counts[:-2], plane), place, line)
            )


def _run_abreast(formula: Formula, array: Any, scalar: Any, extent: Any, rows: Stretch, index: Any) -> None:
    share = Share(formula, stretches(formula.inner, extent, 1), part_of(formula, extent, index))
    share.run(rows.at(origin(formula, array, scalar), index), rows.lanes)


@wf.kernel(checked=False)
def along_alone(
    array: Any,
    scalar: Any,
    extent: Any,
    formula: wf.Const[Formula],
    lanes: wf.Const[int],
    held: wf.Const[Held],
) -> None:
    (rows,) = stretches(formula.outer, extent, 1)
    for number in wf.grid(rows.size):
        index = rows.index_of(number)
        share = Share(formula, stretches(formula.inner, extent, lanes), part_of(formula, extent, index))
        share.run(rows.at(origin(formula, array, scalar), index), held=held)


@wf.kernel(checked=False)
def along(
    array: Any,
    scalar: Any,
    extent: Any,
    formula: wf.Const[Formula],
    lanes: wf.Const[int],
    held: wf.Const[Held],
    team: wf.Const[int],
    apart: wf.Const[int],
) -> None:
    (rows,), t = stretches(formula.outer, extent, 1), wf.thread_idx.x
    wanted = wf.block_idx.x * (wf.block_dim.x // team) + (t % apart if apart > 1 else t // team)
    index = rows.index_of(min(wanted, max(rows.size - 1, 0)))  # a team past the end still joins shuffles
    elements, part = stretches(formula.inner, extent, lanes), part_of(formula, extent, index)
    writes = team == wf.block_dim.x or wanted < rows.size
    share = Share(formula, elements, part, team, t // apart % team, writes, (), apart)
    share.run(rows.at(origin(formula, array, scalar), index), held=held)


@wf.kernel(checked=False)
def along_tallying(
    array: Any,
    scalar: Any,
    extent: Any,
    formula: wf.Const[Formula],
    lanes: wf.Const[int],
    held: wf.Const[Held],
    team: wf.Const[int],
) -> None:
    """There is one loop of rows and one of elements. The tallies are in registers if the row is."""
    (rows,), elements = stretches(formula.outer, extent, 1), stretches(formula.inner, extent, lanes)
    number, member = divmod(wf.block_idx.x * wf.block_dim.x + wf.thread_idx.x, team)
    count, arrays = len(array[formula.tallies[0].array]), [array[x.array] for x in formula.tallies]
    tallies = [
        wf.local(x.dtype, held.vectors * lanes) if held.vectors else x[min(number, count - 1)] for x in arrays
    ]
    for tally in tallies:
        for k in range(len(tally)) if held.vectors else range(member, len(tally) * (number < count), team):
            tally[k] = 0
    if team > 1 and not held.vectors:
        wf.barrier()
    for first in range(0, rows.size, count):
        share = Share(
            formula, elements, (0, 1), team, member, number < count and first + number < rows.size, tallies
        )
        share.run(rows.at(origin(formula, array, scalar), (min(first + number, rows.size - 1),)), held=held)
    for x, tally in zip(arrays, tallies, strict=True):
        for k in wf.unroll(range(held.vectors)):
            if number < count and member + k * team < elements[0].size:
                wf.store(x, (number, (member + k * team) * lanes), wf.load(tally, k * lanes, lanes=lanes))


def part_of(formula: Formula, extents: Any, index: Any) -> Any:
    """Which part of its row this is, and of how many."""
    if formula.part_axis is None:
        return 0, 1
    return index[formula.outer.index(formula.part_axis)], extents[formula.part_axis]
