"""How much of a row one block takes. benchmarks/tune.py writes the choices to tiles.csv."""

import csv
import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import warpfit as wf
from warpfit.ops.block import block_of


class Tile(NamedTuple):
    threads: int
    items: int  # for each thread, if they are of four bytes

    @property
    def size(self) -> int:
        return self.threads * self.items

    def fitted(self, itemsize: int) -> "Tile":
        """In compiled code: for this chip, and with no more registers for wider items."""
        threads = block_of(self.threads)
        words = min(wf.this_chip.shared_per_block * 3 // 16, wf.this_chip.registers_per_block // 4)
        items = min(self.items, words // threads)
        return Tile(threads, max(items * 4 // max(itemsize, 4), 1))


def _read_table() -> dict[str, list[tuple[float, float, Tile]]]:
    table = defaultdict(list)
    for line in csv.DictReader(Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines()):
        longest, most = (float(line[limit] or math.inf) for limit in ("longest_row", "most_elements"))
        table[line["operator"]].append((longest, most, Tile(int(line["threads"]), int(line["items"]))))
    return table


_TABLE = _read_table()


def size_classes(operator: str) -> tuple[tuple[float, float, Tile], ...]:
    """The longest row and the most elements for each tile, in the order that they are tried."""
    return tuple(_TABLE[operator])


def tile_for(operator: str, length: int, elements: int) -> Tile:
    """The first in the table whose limits hold. An empty limit is none."""
    return next(tile for longest, most, tile in _TABLE[operator] if length <= longest and elements <= most)
