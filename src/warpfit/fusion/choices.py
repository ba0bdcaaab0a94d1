"""How many threads share a reduction. Only the work's shape decides, so timing cannot change a result."""

from __future__ import annotations

import math
from typing import NamedTuple

from warpfit.fusion.schedules import Schedule
from warpfit.fusion.shares import Held
from warpfit.ops.device.rows import CPU_LANES, THREADS_TO_FILL
from warpfit.plan.integers import ceil_div, power_of_two_covering

VECTOR_BYTES = 16
VECTORS_A_THREAD = 4  # of a row, so that each thread has several loads in flight
LARGEST_TEAM = 512
MOST_HELD_WORDS = 64  # half the registers that a thread of the largest team can have
FEWEST_COLUMNS = 16  # for neighbouring threads to take neighbouring rows
SHORTEST_SHARED = 8  # row that a team takes
LONGEST_COLUMN = 128  # that one thread walks down, unless the columns alone fill a GPU
LONGEST_SHARED_COLUMN = 1024  # that one team walks down, in an array of up to SMALL elements
SMALL = 1 << 20
LARGEST_TEAM_ABREAST = 16
BLOCKS_TO_FILL = 256
SMALLEST_TO_SPLIT = 1 << 16  # elements; below this, a second launch costs more than it saves
SHORTEST_PART = 8192
FEW_PARTS = 16
FEWEST_ROWS_A_TALLY = 4


class Work(NamedTuple):
    rows: int
    length: int  # of a row, or 1 if nothing is reduced
    columns: int  # how many rows lie side by side in memory; 1 if each row is contiguous itself
    is_parted: bool
    is_final: bool  # it only totals the totals of parts

    @property
    def is_abreast(self) -> bool:
        """Whether each thread takes a vector of neighbouring rows."""
        longest = LONGEST_SHARED_COLUMN if self.rows * self.length <= SMALL else LONGEST_COLUMN
        enough_threads = self.is_parted or self.length <= longest or self.rows >= THREADS_TO_FILL
        return self.length < SHORTEST_SHARED or (self.columns >= FEWEST_COLUMNS and enough_threads)

    @property
    def has_few_parts(self) -> bool:
        """Whether to cut a row into FEW_PARTS, whose totals each reader adds up, which spares a launch."""
        return self.columns == 1 and self.length <= SMALL // 2 and self.rows * self.length <= 4 * SMALL


def parts_for(work: Work) -> int:
    if work.is_parted or work.is_final or work.is_abreast or work.rows * work.length <= SMALLEST_TO_SPLIT:
        return 1
    if work.columns >= FEWEST_COLUMNS:
        parts = max(work.length // (LONGEST_COLUMN // 2), min(math.isqrt(work.length), LONGEST_COLUMN // 2))
        return min(parts, 2 * THREADS_TO_FILL // work.rows)
    if work.rows >= BLOCKS_TO_FILL or work.length <= SMALLEST_TO_SPLIT:
        return 1
    return (
        FEW_PARTS
        if work.has_few_parts
        else min(work.length // SHORTEST_PART, 8 * BLOCKS_TO_FILL // work.rows)
    )


def tallies_for(rows: int, schedule: Schedule) -> int:
    """How many teams share the rows, if they sum the columns too. 0 if another launch does that better."""
    count = min(rows // FEWEST_ROWS_A_TALLY, THREADS_TO_FILL // 2 // max(schedule.team, 1))
    return count if schedule.held.vectors and count * schedule.team >= THREADS_TO_FILL // 8 else 0


def schedule_for(
    work: Work, parts: int, run: int, read: list[int], written: list[int], in_vectors: bool, rereads: bool
) -> Schedule:
    """Vectors would lie along a loop of `run` points. `read` and `written` are its arrays' itemsizes."""
    lanes = VECTOR_BYTES // max(read + written, default=VECTOR_BYTES) if in_vectors else 1
    strided = not work.is_abreast and work.columns > 1
    if strided or (run % lanes and run < 8 * lanes and run < work.rows * work.length):
        lanes = 1
    length = ceil_div(work.length, parts)

    def held(vectors: int, team: int, lanes: int) -> Held:
        each = ceil_div(vectors, team)
        words = each * lanes * sum(max(itemsize // 4, 1) for itemsize in read or [8])
        words *= 2 if work.is_abreast else 1  # down a column, each element has an address too
        if not rereads or parts > 1 or run % lanes or words > MOST_HELD_WORDS:
            return Held()
        each = each if each <= VECTORS_A_THREAD else power_of_two_covering(each)
        return Held(each, each * team == vectors)

    if not work.is_abreast:
        vectors = ceil_div(length, lanes)
        # A short row gets a thread for each vector, up to a line of the cache.
        team = power_of_two_covering(max(ceil_div(vectors, VECTORS_A_THREAD), min(vectors, 8)))
        team = min(team, LARGEST_TEAM)
        return Schedule(lanes, team, held(vectors, team, lanes))
    if work.length < SHORTEST_SHARED or work.rows * parts // lanes >= THREADS_TO_FILL // 4:
        is_gathered = work.length > 1 and work.columns == 1
        return Schedule(1 if is_gathered else lanes, is_abreast=True)
    wanted = min(length // VECTORS_A_THREAD, THREADS_TO_FILL // (work.rows * parts))
    team = min(power_of_two_covering(max(wanted, 2)), LARGEST_TEAM_ABREAST)
    return Schedule(1, team, held(length, team, 1), is_abreast=True)


def with_cpu_lanes(schedule: Schedule, itemsize: int, run: int, lines: int) -> Schedule:
    """The last loop has `run` points and the one before `lines`, or 0 if vectors cannot lie along it."""
    lanes = CPU_LANES * 4 // max(itemsize, 4)
    shortest = lanes if schedule.is_abreast else 2 * lanes  # a row also pays to total its lanes
    is_turned = 0 < run < shortest and run != lanes and lines >= lanes
    return schedule._replace(cpu_lanes=lanes if run else 1, is_turned=is_turned)
