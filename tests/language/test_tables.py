import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfit as wf

RNG = np.random.default_rng(0)
TABLES = {
    "integers": tuple(RNG.integers(-(1 << 40), 1 << 40, 256).tolist()),
    "floats": (1, -math.inf, *RNG.random(14).tolist()),
    "bytes": RNG.integers(-128, 128, 256).astype(np.int8),
    "halves": RNG.random(256).astype(np.float16)[::-1],
    "bools": RNG.random(16) < 0.5,
}


@wf.kernel
def look_up(table: wf.Const[object], x: wf.Array, out: wf.Array):
    for i in wf.grid(len(x)):
        out[i] = table[x[i] % len(table)]


@pytest.mark.parametrize("name", TABLES)
def test_one_load(target, name):
    table, x = TABLES[name], RNG.integers(0, 256, 300)
    look_up(table, x, out := np.zeros(300))
    assert_array_equal(out, np.array(table)[x % len(table)])
    assert look_up.compile(table, x, out, target="cpu").source.count("wf_table_0") == 2


def test_a_captured_array_has_axes_and_is_watched(target):
    weights, pairs = np.arange(6, dtype=np.float32).reshape(2, 3), tuple((k, k / 2) for k in range(20))

    @wf.kernel
    def weigh(out: wf.Array):
        for i in wf.grid(len(out)):
            out[i] = sum(weights[i % 2]) + weights[-1, i % weights.shape[1]] + pairs[i][1]

    for _ in range(2):
        weigh(out := np.zeros(7, np.float32))
        i = np.arange(7)
        assert_array_equal(out, weights.sum(1)[i % 2] + weights[-1, i % 3] + i / 2)
        weights[1, 1] = 50


@pytest.mark.parametrize("name", ["integers", "bytes"])
def test_a_table_is_checked(name):
    table = TABLES[name]

    @wf.program
    def at(i: int) -> int:
        return table[i]

    assert at(255) == table[255]
    with pytest.raises(IndexError, match="index 256"):
        at(256)


def test_a_large_array_is_not_captured():
    with pytest.raises(wf.CompileError, match=r"up to 65,536 bytes.*pass it as an argument"):
        look_up(np.zeros(10_000), np.zeros(1, int), np.zeros(1))


def test_a_program_passes_a_row_of_a_table():
    rows = np.arange(12.0).reshape(3, 4)

    @wf.kernel
    def copy(row, out: wf.Array):
        for i in wf.grid(len(row)):
            out[i] = row[i]

    @wf.program
    def copy_row(k: int, out: wf.Array):
        copy(rows[k], out)

    copy_row(2, out := np.zeros(4))
    assert_array_equal(out, rows[2])
