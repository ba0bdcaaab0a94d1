"""Moving a warp's part of a tile between memory and registers, up to 16 bytes a lane at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.block import warp_count


class Chunk(NamedTuple):
    """Consecutive elements of a row, as `runs` runs in each of which every lane has `width` neighbours."""

    start: wf.Int
    length: wf.Int  # of the row
    runs: int
    width: int

    @property
    def size(self) -> int:
        return self.runs * wf.warp_size * self.width

    @property
    def is_whole(self) -> wf.Bool:
        return self.start + self.size <= self.length

    def place(self, run: wf.Int, k: wf.Int) -> wf.Int:
        return self.start + wf.lane_idx * self.width + run * (wf.warp_size * self.width) + k

    def read(self, row: wf.Array, beyond: wf.Int = 0) -> Any:
        """A local array of (runs, width). All its loads are in flight together."""
        values = wf.local(row.dtype, (self.runs, self.width))
        if self.is_whole:
            for run in range(self.runs):
                wf.store(values, (run, 0), wf.load(row, self.place(run, 0), lanes=self.width))
        else:
            for run in range(self.runs):
                for k in range(self.width):
                    i = self.place(run, k)
                    values[run, k] = row[i] if i < self.length else beyond
        return values

    def nonzero(self, row: wf.Array) -> wf.Int:
        """Bit `run * width + k` tells whether that element is."""
        bits = (wf.uint64 if self.runs * self.width > 32 else wf.uint32)(0)
        if self.is_whole:
            for run, values in enumerate(
                [wf.load(row, self.place(run, 0), lanes=self.width) for run in range(self.runs)]
            ):
                for k, value in enumerate(values if self.width > 1 else [values]):
                    bits |= bits.dtype(value != 0) << run * self.width + k
        else:
            for bit in range(self.runs * self.width):
                i = self.place(*divmod(bit, self.width))
                bits |= bits.dtype(i < self.length and row[i] != 0) << bit
        return bits

    def write(self, row: wf.Array, value_at: Callable[[Any, int], Any]) -> None:
        for run in range(self.runs):
            values = [value_at(run, k) for k in range(self.width)]
            if self.is_whole:
                wf.store(row, self.place(run, 0), wf.vector(*values))
            else:
                for k, value in enumerate(values):
                    if self.place(run, k) < self.length:
                        row[self.place(run, k)] = value


def my_chunk(length: wf.Int, tile: wf.Int, items: int, itemsize: int) -> Chunk:
    """This warp's part of the row's tile with that number."""
    width = math.gcd(items, 16 // itemsize)
    return Chunk((tile * warp_count() + wf.warp_idx) * (wf.warp_size * items), length, items // width, width)
