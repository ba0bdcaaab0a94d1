"""Running totals: in one pass of tiles, or by a thread for each row."""

import math
from typing import Any

import warpfit as wf
from warpfit.ops.block import scan_of_warps
from warpfit.ops.device.chunks import my_chunk
from warpfit.ops.device.lookback import chain_tiles
from warpfit.ops.device.monoids import Monoid
from warpfit.ops.device.rows import (
    CPU_COLUMNS,
    CPU_LANES,
    apart_from,
    each_row,
    piece_width,
    position,
    row,
    row_count,
)
from warpfit.ops.tiles import Tile
from warpfit.ops.warp import warp_scan


@wf.program
def scan_rows(
    x: wf.Array,
    out: wf.Array,
    totals: wf.Array | None,
    monoid: wf.Const[Monoid],
    exclusive: wf.Const[bool],
    tile: wf.Const[Tile | None],
) -> None:
    """With a `tile`, the rows must not be empty."""
    source = apart_from([out], x)
    beside = wf.unit_axis(out) if wf.unit_axis(source) in (None, wf.unit_axis(out)) else None
    if wf.this_chip.is_cpu and beside not in (None, x.ndim - 1) and x.shape[beside] >= CPU_LANES // 2:
        lines, ends = (
            wf.moveaxis(source, beside, -2),
            None if totals is None else wf.moveaxis(totals, beside, -1),
        )
        scan_lines(lines, wf.moveaxis(out, beside, -2), ends, monoid, exclusive)
        return
    if tile is None or wf.this_chip.is_cpu:
        scan_serially(source, out, totals, monoid, exclusive)
        return
    fitted = tile.fitted(max(x.dtype.itemsize, out.dtype.itemsize))
    rows, tiles = row_count(x), wf.ceil_div(x.shape[-1], fitted.size)

    def launch(chain: Any) -> None:
        scan_tiles[rows * tiles, fitted.threads](source, out, totals, chain, monoid, exclusive, fitted.items)

    chain_tiles(launch, rows, tiles, *monoid.in_type_of(out))


@wf.kernel(checked=False)
def scan_tiles(
    x: wf.Array,
    out: wf.Array,
    totals: wf.Array | None,
    chain: Any,
    monoid: wf.Const[Monoid],
    exclusive: wf.Const[bool],
    items: wf.Const[int],
) -> None:
    op, identity = monoid.in_type_of(out)
    number, tile = chain.take_tile()
    chunk = my_chunk(x.shape[-1], tile, items, max(x.dtype.itemsize, out.dtype.itemsize))
    values = chunk.read(row(x, number))

    # running[run, k] is the total of the chunk before that element. Past the row's end it is never used.
    running, carried = wf.local(identity.dtype, (chunk.runs, chunk.width + 1)), identity
    for run in range(chunk.runs):
        mine = running[run]
        mine[1] = values[run, 0]
        for k in range(1, chunk.width):
            mine[k + 1] = op(mine[k], identity.dtype(values[run, k]))
        lanes = warp_scan(mine[chunk.width], op, identity)
        mine[0], carried = op(carried, lanes.exclusive), op(carried, lanes.total)
        for k in range(1, chunk.width + 1):
            mine[k] = op(mine[0], mine[k])

    warps = scan_of_warps(carried, op, identity)
    earlier_tiles = chain.prefix(number, tile, warps.total, op, identity)
    if earlier_tiles is None:
        return
    before = op(earlier_tiles, warps.exclusive)
    chunk.write(row(out, number), lambda run, k: op(before, running[run, k if exclusive else k + 1]))
    if totals is not None and chunk.start + chunk.size >= chunk.length:
        for run in range(chunk.runs):
            for k in range(chunk.width):
                if chunk.place(run, k) == chunk.length - 1:
                    totals[position(totals.shape, number)] = op(before, running[run, k + 1])


@wf.kernel(checked=False)
def scan_serially(
    x: wf.Array, out: wf.Array, totals: wf.Array | None, monoid: wf.Const[Monoid], exclusive: wf.Const[bool]
) -> None:
    op, identity = monoid.in_type_of(out)

    def scan_row(_: wf.Int, at: Any) -> None:
        values, results, total = x[at], out[at], identity
        for i in range(len(values)):
            before, total = total, op(total, identity.dtype(values[i]))
            results[i] = before if exclusive else total
        if totals is not None:
            totals[at] = total

    each_row(x, scan_row)


@wf.kernel(checked=False)
def scan_lines(
    x: wf.Array, out: wf.Array, totals: wf.Array | None, monoid: wf.Const[Monoid], exclusive: wf.Const[bool]
) -> None:
    """The rows lie side by side, so a CPU thread carries many totals, a line of memory at a time."""
    (op, identity), (*outer, columns, length) = monoid.in_type_of(out), x.shape
    width = piece_width(columns, math.prod(outer))
    for plane, piece in wf.grid(math.prod(outer), wf.ceil_div(columns, width)):
        at = (*position(outer, plane), slice(piece * width, (piece + 1) * width))
        values, results, running = x[at], out[at], wf.local(identity.dtype, CPU_COLUMNS)
        for k in range(len(values)):
            running[k] = identity
        for i in range(length):
            for k in range(len(values)):
                before, total = running[k], op(running[k], identity.dtype(values[k, i]))
                running[k], results[k, i] = total, before if exclusive else total
        if totals is not None:
            for k in range(len(values)):
                totals[at][k] = running[k]
