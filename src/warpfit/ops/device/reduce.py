"""Totals of rows. A long row is cut into parts, and a second launch folds their totals in a fixed order."""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.block import total_of_warps
from warpfit.ops.device.chunks import my_chunk
from warpfit.ops.device.monoids import Monoid
from warpfit.ops.device.rows import apart_from, position, row, row_count
from warpfit.ops.tiles import Tile
from warpfit.ops.warp import warp_reduce

MOST_BLOCKS = 4096  # enough to even out the last wave, and few enough for one block to fold in a step
CPU_PART = 1 << 14  # fixed, so that the result does not depend on the number of threads
CPU_LANES = 64


@wf.program
def reduce_rows(x: wf.Array, out: wf.Array, monoid: wf.Const[Monoid], tile: wf.Const[Tile | None]) -> None:
    source, rows, n = apart_from([out], x), row_count(x), x.shape[-1]
    dtype = wf.int64 if monoid.key else monoid.in_type_of(out)[1].dtype
    if tile is None:
        part_length = max(n, 1)
    elif wf.this_chip.is_cpu:
        part_length = CPU_PART
    else:
        fitted = tile.fitted(max(x.dtype.itemsize, dtype.itemsize))
        part_length = max(wf.ceil_div(n, max(MOST_BLOCKS // max(rows, 1), 1) * fitted.size), 1) * fitted.size
    parts = max(wf.ceil_div(n, part_length), 1)
    partials = wf.scratch(dtype, (*x.shape[:-1], wf.ceil_div(parts, 4) * 4 if parts > 1 else 0))

    def fold(
        values: wf.Array, indexed: wf.Array | None, length: wf.Int, part_length: wf.Int, parts: wf.Int
    ) -> None:
        job = Job(values, indexed, out, partials, length, part_length, parts)
        if tile is None or wf.this_chip.is_cpu:
            reduce_serially(job, monoid, CPU_LANES if tile and monoid.commutative and not monoid.key else 1)
        else:
            reduce_tiles[rows * parts, fitted.threads](job, monoid, fitted.items)

    fold(source, None, n, part_length, parts)
    if tile is not None and parts > 1:
        step = 1 if wf.this_chip.is_cpu else fitted.size
        fold(partials, source if monoid.key else None, parts, wf.ceil_div(parts, step) * step, 1)


class Job(NamedTuple):
    values: wf.Array
    indexed: wf.Array | None  # the array that `values` are indices into, if they are
    out: wf.Array
    partials: wf.Array
    length: wf.Int
    part_length: wf.Int
    parts: wf.Int

    def algebra(self, monoid: Monoid) -> Any:
        if not monoid.key:
            return monoid.in_type_of(self.out)
        unsigned = (self.values if self.indexed is None else self.indexed).dtype.unsigned
        return _first, (
            unsigned(unsigned.max),
            self.length if self.indexed is None else self.indexed.shape[-1],
        )

    def term(self, monoid: Monoid, number: wf.Int, i: wf.Int, value: wf.Number) -> Any:
        if not monoid.key:
            return self.algebra(monoid)[1].dtype(value)
        if self.indexed is None:
            return monoid.key(value), i
        return monoid.key(row(self.indexed, number)[value]), int(value)

    def finish(self, monoid: Monoid, number: wf.Int, part: wf.Int, total: Any) -> None:
        result = total[1] if monoid.key else total
        if self.parts == 1:
            self.out[position(self.out.shape, number)] = result
        else:
            row(self.partials, number)[part] = result


def _first(left: tuple[wf.Int, wf.Int], right: tuple[wf.Int, wf.Int]) -> tuple[wf.Int, wf.Int]:
    return right if right < left else left


@wf.kernel(checked=False)
def reduce_tiles(job: Job, monoid: wf.Const[Monoid], items: wf.Const[int]) -> None:
    op, identity = job.algebra(monoid)
    number, part = divmod(wf.block_idx.x, job.parts)
    tile_size, total = wf.block_dim.x * items, identity
    end = min((part + 1) * job.part_length, job.length)
    for tile in range(part * job.part_length // tile_size, wf.ceil_div(end, tile_size)):
        chunk = my_chunk(job.length, tile, items, job.values.dtype.itemsize)
        values, of_chunk = chunk.read(row(job.values, number)), identity
        for run in range(chunk.runs):
            of_run = identity
            for k in range(chunk.width):
                if chunk.place(run, k) < job.length:
                    of_run = op(of_run, job.term(monoid, number, chunk.place(run, k), values[run, k]))
            of_chunk = op(of_chunk, of_run if monoid.commutative else warp_reduce(of_run, op))
        total = op(total, of_chunk if monoid.commutative else total_of_warps(of_chunk, op))
    if monoid.commutative:
        total = total_of_warps(warp_reduce(total, op), op)
    if wf.thread_idx.x == 0:
        job.finish(monoid, number, part, total)


@wf.kernel(checked=False)
def reduce_serially(job: Job, monoid: wf.Const[Monoid], lanes: wf.Const[int]) -> None:
    """With several `lanes` of totals, a C compiler can use vector instructions."""
    op, identity = job.algebra(monoid)
    for task in wf.grid(row_count(job.values) * job.parts):
        number, part = divmod(task, job.parts)
        values, start = row(job.values, number), part * job.part_length
        end, total = min(start + job.part_length, job.length), identity
        if lanes > 1 and end - start >= lanes:
            totals = wf.local(identity.dtype, lanes)
            for k in range(lanes):
                totals[k] = identity
            while start + lanes <= end:
                for k in range(lanes):
                    totals[k] = op(totals[k], identity.dtype(values[start + k]))
                start += lanes
            for k in range(lanes):
                total = op(total, totals[k])
        for i in range(start, end):
            total = op(total, job.term(monoid, number, i, values[i]))
        job.finish(monoid, number, part, total)
