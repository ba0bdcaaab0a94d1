"""Totals of rows. A long row is cut into parts, and a second launch folds their totals in a fixed order."""

import math
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.bitonic import covering
from warpfit.ops.block import block_of, total_of_warps
from warpfit.ops.device.chunks import my_chunk
from warpfit.ops.device.monoids import Monoid, is_half
from warpfit.ops.device.rows import (
    CPU_COLUMNS,
    CPU_LANES,
    THREADS_TO_FILL,
    apart_from,
    each_row,
    even_share,
    piece_width,
    position,
    row_count,
    total_of_lanes,
)
from warpfit.ops.records import arrays_for, get, put
from warpfit.ops.tiles import Tile
from warpfit.ops.warp import log2, warp_reduce

MOST_BLOCKS = 4096  # enough to even out the last wave, and few enough for one block to fold in a step
MOST_UNCUT_TILES = 4  # a block takes these in less time than a second launch would
FEW = 4  # elements, for which a loop or a team would take longer to start than to run
INDEX_BITS = 48
TEAMS_BLOCK = 512
LINE_BYTES = 128
AT_ONCE = 8  # loads that a member of a team has in flight
SHORTEST_SHARE = 4 * AT_ONCE  # of a member, that is worth a second launch
# A CPU's parts are fixed, so that the result does not depend on the number of threads.
CPU_PART, CPU_COLUMN_PART = 1 << 14, 1 << 10
CPU_RUN = 256
CPU_LINES = 4  # added together, since setting up the loop over a short line takes longer than running it


@wf.program
def reduce_rows(x: wf.Array, out: wf.Array, monoid: wf.Const[Monoid], tile: wf.Const[Tile | None]) -> None:
    """With no `tile`, the rows are short."""
    rows, n = row_count(x), x.shape[-1]
    if tile is None:
        _fold_short(_job(x, out, monoid, max(n, 1)), monoid)
        return
    if wf.this_chip.is_cpu:
        job = _job(x, out, monoid, CPU_PART * max(4 // x.dtype.itemsize, 1))
        reduce_serially(job, monoid, True)
    else:
        fitted = tile.fitted(max(x.dtype.itemsize, _total_type(out, monoid).itemsize * (not monoid.key)))
        items = fitted.items * min(max(4 // x.dtype.itemsize, 1), max(16 // fitted.items, 1))
        tiles = max(wf.ceil_div(n, fitted.threads * items), 1)
        blocks = MOST_BLOCKS // 4 if monoid.key else MOST_BLOCKS  # a block is slow to fold keys with indices
        each = tiles if tiles <= MOST_UNCUT_TILES else wf.ceil_div(tiles, max(blocks // max(rows, 1), 1))
        job = _job(x, out, monoid, each * fitted.threads * items)
        reduce_tiles[rows * job.parts, fitted.threads](job, monoid, items)
    _fold_partials(job, monoid)


@wf.program
def reduce_columns(x: wf.Array, out: wf.Array, monoid: wf.Const[Monoid], in_planes: wf.Const[bool]) -> None:
    """The rows lie side by side in memory along the last axis but one, and `in_planes` the one before too."""
    rows, n = max(row_count(x), 1), x.shape[-1]
    if wf.this_chip.is_cpu:
        job = _job(x, out, monoid, even_share(n, CPU_COLUMN_PART))
        if in_planes and x.shape[-2] < min(CPU_LANES, x.shape[-3]):  # strided lines beat short ones
            values, partials = [wf.moveaxis(array, -3, -2) for array in (job.values, job.partials)]
            reduce_lines(job._replace(values=values, out=wf.moveaxis(out, -2, -1), partials=partials), monoid)
        elif x.shape[-2] >= CPU_LANES // 2:
            reduce_lines(job, monoid)
        else:
            reduce_serially(job, monoid, True)
    else:
        abreast = min(covering(rows), max(LINE_BYTES // x.dtype.itemsize, 32), block_of(TEAMS_BLOCK))
        sharers = max(THREADS_TO_FILL // max(wf.ceil_div(rows, abreast) * abreast, 1), 1)
        team = min(covering(min(sharers, n // AT_ONCE)), max(block_of(TEAMS_BLOCK) // abreast, 1))
        parts = min(sharers, n // SHORTEST_SHARE) // max(team, 1)
        job = _job(x, out, monoid, max(wf.ceil_div(n, parts if parts > 1 else 1), 1))
        _fold_by_teams(job, monoid, team, True)
    _fold_partials(job, monoid)


@wf.program
def reduce_few(x: wf.Array, out: wf.Array, monoid: wf.Const[Monoid]) -> None:
    """The rows have from 1 to FEW elements."""
    job = _job(x, out, monoid, FEW)
    # A C compiler does not vectorise the conversions of halves in the unrolled form.
    if (
        wf.this_chip.is_cpu
        and is_half(x.dtype)
        and not monoid.key
        and x.ndim > 1
        and x.shape[-2] >= CPU_LANES
    ):
        reduce_lines(job, monoid)
    else:
        reduce_unrolled(job, monoid)


def _total_type(out: wf.Array, monoid: Monoid) -> wf.DType:
    return wf.int64 if monoid.key else monoid.in_type_of(out)[1].dtype


def _job(x: wf.Array, out: wf.Array, monoid: Monoid, part_length: wf.Int) -> "Job":
    source, parts = apart_from([out], x), max(wf.ceil_div(x.shape[-1], part_length), 1)
    shape = (*x.shape[:-1], parts if parts > 1 else 0)
    partials = wf.scratch(_total_type(out, monoid), shape)
    return Job(source, None, out, partials, x.shape[-1], part_length, parts, x.shape[-1])


def _fold_partials(job: "Job", monoid: Monoid) -> None:
    if job.parts > 1:
        indexed = job.values if monoid.key else None
        _fold_short(
            Job(job.partials, indexed, job.out, job.partials, job.parts, job.parts, 1, job.count), monoid
        )


def _fold_short(job: "Job", monoid: Monoid) -> None:
    if wf.this_chip.is_cpu:
        reduce_serially(job, monoid, False)
    else:
        _fold_by_teams(job, monoid, min(covering(job.length // AT_ONCE), block_of(TEAMS_BLOCK)), False)


def _fold_by_teams(job: "Job", monoid: Monoid, team: wf.Int, is_abreast: bool) -> None:
    rows_a_block = max(block_of(TEAMS_BLOCK) // max(team, 1), 1)
    groups = wf.ceil_div(row_count(job.values), rows_a_block)
    log_team = 63 - wf.leading_zeros(max(int(team), 1))
    reduce_by_teams[groups * job.parts, block_of(TEAMS_BLOCK)](job, monoid, log_team, is_abreast)


class Job(NamedTuple):
    values: wf.Array
    indexed: wf.Array | None  # the array that `values` are indices into, if they are
    out: wf.Array
    partials: wf.Array
    length: wf.Int
    part_length: wf.Int
    parts: wf.Int
    count: wf.Int  # of the elements in a row of the operator's own argument

    def algebra(self, monoid: Monoid) -> Any:
        if not monoid.key:
            return monoid.in_type_of(self.out)
        unsigned = (self.values if self.indexed is None else self.indexed).dtype.unsigned
        identity = _standing(unsigned(unsigned.max), self.count)
        return (_first if isinstance(identity, tuple) else min), identity

    def term(self, monoid: Monoid, at: Any, i: wf.Int, value: wf.Number) -> Any:
        if not monoid.key:
            return self.algebra(monoid)[1].dtype(value)
        if self.indexed is None:
            return _standing(monoid.key(value), i)
        return _standing(monoid.key(self.indexed[at][value]), int(value))

    def result(self, monoid: Monoid, total: wf.Number) -> wf.Number:
        return total / self.count if monoid.averages else total

    def finish(self, monoid: Monoid, at: Any, part: wf.Int, total: Any) -> None:
        number = _index_in(total) if monoid.key else total
        if self.parts == 1:
            self.out[at] = self.result(monoid, number)
        else:
            self.partials[at][part] = number


def _standing(key: wf.Int, index: wf.Int) -> Any:
    """Compares as the pair does. A short key shares a word with its index, which takes far fewer steps."""
    return (
        wf.uint64(key) << INDEX_BITS | wf.uint64(index) if key.dtype.bits <= 64 - INDEX_BITS else (key, index)
    )


def _index_in(standing: Any) -> wf.Int:
    return standing[1] if isinstance(standing, tuple) else int(standing % (1 << INDEX_BITS))


def _first(left: tuple[wf.Int, wf.Int], right: tuple[wf.Int, wf.Int]) -> tuple[wf.Int, wf.Int]:
    return right if right < left else left


@wf.kernel(checked=False)
def reduce_tiles(job: Job, monoid: wf.Const[Monoid], items: wf.Const[int]) -> None:
    op, identity = job.algebra(monoid)
    number, part = divmod(wf.block_idx.x, job.parts)
    at, tile_size, total = position(job.out.shape, number), wf.block_dim.x * items, identity
    end = min((part + 1) * job.part_length, job.length)
    for tile in range(part * job.part_length // tile_size, wf.ceil_div(end, tile_size)):
        chunk = my_chunk(job.length, tile, items, job.values.dtype.itemsize)
        values, of_chunk = chunk.read(job.values[at]), identity
        for run in range(chunk.runs):
            of_run = identity
            for k in range(chunk.width):
                if chunk.place(run, k) < job.length:
                    of_run = op(of_run, job.term(monoid, at, chunk.place(run, k), values[run, k]))
            of_chunk = op(of_chunk, of_run if monoid.commutative else warp_reduce(of_run, op))
        total = op(total, of_chunk if monoid.commutative else total_of_warps(of_chunk, op))
    if monoid.commutative:
        total = total_of_warps(warp_reduce(total, op), op)
    if wf.thread_idx.x == 0:
        job.finish(monoid, at, part, total)


@wf.kernel(checked=False)
def reduce_by_teams(job: Job, monoid: wf.Const[Monoid], log_team: int, is_abreast: wf.Const[bool]) -> None:
    """A team shares a part of a row. Neighbouring threads take whatever lies closer: rows, or elements."""
    (op, identity), t, most = job.algebra(monoid), wf.thread_idx.x, log2(wf.block_dim.x)
    log_team = min(max(log_team, 0), most)
    log_rows, team = most - log_team, 1 << log_team
    log_minor = log_rows if is_abreast else log_team
    major, minor = t >> log_minor, t & (1 << log_minor) - 1
    member, own_row = (major, minor) if is_abreast else (minor, major)
    group, part = divmod(wf.block_idx.x, max(job.parts, 1))
    number = (group << log_rows) + own_row
    at, total = position(job.out.shape, number), identity

    start, stop, step = part * job.part_length, min((part + 1) * job.part_length, job.length), team
    if monoid.commutative:
        start += member
    else:
        share = wf.ceil_div(stop - start, team)
        start, stop, step = start + member * share, min(start + (member + 1) * share, stop), 1
    if number < row_count(job.values):
        for first in range(start, stop, AT_ONCE * step):
            places = [first + k * step for k in range(AT_ONCE)]
            values = [job.values[at][min(i, stop - 1)] for i in places]  # with no branch, they overlap
            terms = [job.term(monoid, at, i, x) for i, x in zip(places, values, strict=True)]
            for i, term in zip(places, terms, strict=True):
                total = op(total, term) if i < stop else total

    totals = arrays_for(total, wf.shared, wf.block_dim.x)
    for level in range(log_team):
        if member & (2 << level) - 1 == 1 << level:
            put(totals, t, total)
        wf.barrier()
        if member & (2 << level) - 1 == 0:
            total = op(total, get(totals, t + (1 << level + log_rows * is_abreast)))
    if member == 0 and number < row_count(job.values):
        job.finish(monoid, at, part, total)


@wf.kernel(checked=False)
def reduce_unrolled(job: Job, monoid: wf.Const[Monoid]) -> None:
    op, identity = job.algebra(monoid)
    for point in wf.grid(*job.out.shape or [1]):
        at = point if job.out.ndim else ()
        total, values = identity, [job.values[at][min(i, job.length - 1)] for i in range(FEW)]
        if monoid.key:  # the first with the least key is found with no branch
            keys = [monoid.key(x) for x in values]
            least, index = min(keys), wf.uint32(0)
            for key in keys[-2::-1]:
                index = (index + 1) * (key != least)
            job.out[at] = index
        else:
            for i, term in enumerate([identity.dtype(x) for x in values]):
                total = op(total, term) if i == 0 or i < job.length else total
            job.out[at] = job.result(monoid, total)


@wf.kernel(checked=False)
def reduce_serially(job: Job, monoid: wf.Const[Monoid], is_parted: wf.Const[bool]) -> None:
    op, identity = job.algebra(monoid)

    def reduce_part(at: Any, part: wf.Int) -> None:
        values, start = job.values[at], part * job.part_length
        end, total = min(start + job.part_length, job.length), identity
        if monoid.key and job.indexed is None:
            if end - start > CPU_LANES:
                start = _first_with_least_key(values, start, end, monoid.key)
                end = start + 1
        elif monoid.commutative and not monoid.key and identity.dtype.is_float:
            total, start = _total_in_vectors(values, start, end, monoid.op, identity)
        elif monoid.commutative and not monoid.key and identity.dtype.bits < 32:
            total, start = _total_of_narrow(values, start, end, op, identity)
        for i in range(start, end):
            total = op(total, job.term(monoid, at, i, values[i]))
        job.finish(monoid, at, part, total)

    if is_parted:
        for part, number in wf.grid(job.parts, row_count(job.values)):
            reduce_part(position(job.out.shape, number), part)
    else:
        each_row(job.values, lambda _, at: reduce_part(at, 0))


def _total_in_vectors(values: wf.Array, start: wf.Int, end: wf.Int, op: Any, identity: wf.Float) -> Any:
    """The total of the whole vectors, and where they end. A C compiler may not reorder floats by itself."""
    lanes = 4 * CPU_LANES // identity.dtype.itemsize
    if end - start < lanes:
        return identity, start

    def plus(total: wf.Vector, k: int) -> wf.Vector:
        return op(total, total.dtype(wf.load(values, start + k * lanes, lanes=lanes)))

    totals = [wf.vector(*[identity] * lanes)] * 4  # several, so that no step waits for the last
    while start + 4 * lanes <= end:
        totals, start = [plus(x, k) for k, x in enumerate(totals)], start + 4 * lanes
    total = op(op(*totals[:2]), op(*totals[2:]))
    while start + lanes <= end:
        total, start = plus(total, 0), start + lanes
    return total_of_lanes(op, total), start


def _total_of_narrow(values: wf.Array, start: wf.Int, end: wf.Int, op: Any, identity: wf.Int) -> Any:
    """Likewise. A C compiler keeps these integers narrow only in an array of totals."""
    totals, total = wf.local(identity.dtype, 4 * CPU_LANES), identity
    if end - start >= 2 * len(totals):
        for k in range(len(totals)):
            totals[k] = identity
        while start + len(totals) <= end:
            for k in range(len(totals)):
                totals[k] = op(totals[k], identity.dtype(values[start + k]))
            start += len(totals)
        for k in range(len(totals)):
            total = op(total, totals[k])
    return total, start


def _first_with_least_key(values: wf.Array, start: wf.Int, end: wf.Int, key: Any) -> wf.Int:
    """With no index to carry, the search for the short run that holds it is vectorised."""
    unsigned = wf.uint64 if values.dtype.bits == 64 else wf.uint32
    best, least = start, unsigned(unsigned.max)
    for run in range(start, end, CPU_RUN):
        of_run = least
        for i in range(run, min(run + CPU_RUN, end)):
            of_run = min(of_run, unsigned(key(values[i])))
        if of_run < least:
            best, least = run, of_run
    while best < end - 1 and key(values[best]) > least:
        best += 1
    return best


@wf.kernel(checked=False)
def reduce_lines(job: Job, monoid: wf.Const[Monoid]) -> None:
    """A CPU thread keeps the totals of many columns, and adds whole lines of memory to them."""
    (op, identity), (*outer, columns, _) = job.algebra(monoid), job.values.shape

    def add_lines(
        values: wf.Array, totals: Any, places: Any, start: wf.Int, first: wf.Int, count: int
    ) -> None:
        lines, whole = [values[:, first + line] for line in range(count)], 0
        if is_half(values.dtype) and monoid.commutative and not monoid.key:
            whole = len(values) // CPU_LANES * CPU_LANES  # a vector of halves is converted as quickly as one
            for k in range(0, whole, CPU_LANES):
                vector = wf.load(totals, k, lanes=CPU_LANES)
                for line in lines:
                    vector = monoid.op(vector, identity.dtype(wf.load(line, k, lanes=CPU_LANES)))
                wf.store(totals, k, vector)
        for k in range(whole, len(values)):
            for i, line in enumerate(lines):
                if monoid.key:
                    key = monoid.key(line[k])
                    places[k] = wf.where(key < totals[k], wf.uint16(first + i - start), places[k])
                    totals[k] = min(totals[k], key)
                else:
                    totals[k] = op(totals[k], identity.dtype(line[k]))

    width = piece_width(columns, math.prod(outer) * job.parts)
    for plane, part, piece in wf.grid(math.prod(outer), job.parts, wf.ceil_div(columns, width)):
        at, start = position(outer, plane), part * job.part_length
        span = slice(piece * width, (piece + 1) * width)
        values = job.values[(*at, span)]
        totals = wf.local(values.dtype.unsigned if monoid.key else identity.dtype, CPU_COLUMNS)
        places = wf.local(wf.uint16, CPU_COLUMNS)  # within the part
        for k in range(len(values)):
            totals[k], places[k] = totals.dtype.max if monoid.key else identity, 0
        stop = min(start + job.part_length, job.length)
        whole = start + (stop - start) // CPU_LINES * CPU_LINES
        for first in range(start, whole, CPU_LINES):
            add_lines(values, totals, places, start, first, CPU_LINES)
        for first in range(whole, stop):
            add_lines(values, totals, places, start, first, 1)
        results, partials = job.out[(*at, span)], job.partials[(*at, span)]
        for k in range(len(values)):
            total = start + int(places[k]) if monoid.key else totals[k]
            if job.parts == 1:
                results[k] = job.result(monoid, total)
            else:
                partials[k, part] = total
