import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfit as wf

THREADS = 32


@wf.kernel(block=THREADS)
def reverse_rows(x, out, lanes: wf.Const[int], pending: wf.Const[int] = 1, meets: wf.Const[bool] = True):
    rows, me = wf.shared(x.dtype, (3, THREADS * lanes)), wf.thread_idx.x * lanes
    for i in range(len(x) + 1):
        if i < len(x):
            wf.copy_async(rows, (i % 3, me), x, (i, me), lanes=lanes)
        wf.wait_for_copies(pending)
        if meets:
            wf.barrier()
        if i:
            for j in range(me, me + lanes):
                out[i - 1, j] = rows[(i - 1) % 3, THREADS * lanes - 1 - j]


@pytest.mark.parametrize(
    ("dtype", "lanes", "start", "step"),
    [
        ("f4", 4, 0, 1),
        ("f4", 4, 1, 1),
        ("f2", 4, 0, 1),
        ("f2", 8, 0, 2),
        ("f8", 1, 0, 1),
        ("?", 16, 0, 1),
        ("i4", 8, 0, 1),
    ],
)
def test_a_pipeline(target, dtype, lanes, start, step):
    whole = np.random.default_rng(0).integers(-2, 99, (7, THREADS * lanes * 3)).astype(dtype)
    x = whole[:, start::step][:, : THREADS * lanes]
    reverse_rows[1](x, out := np.empty_like(x), lanes)
    assert_array_equal(out, x[:, ::-1])


@pytest.mark.parametrize(("chip", "start", "size"), [("sm_80", 0, 16), ("sm_80", 1, 4), ("sm_75", 0, None)])
def test_the_chip_copies_as_much_at_once_as_alignment_allows(chip, start, size):
    x = np.zeros((4, 256), np.float32)[:, start:]
    source = reverse_rows.compile(x, x.copy(), 4, grid=1, target=chip).source
    assert f"wf_copy_async_{size}(&" in source if size else "cp.async" not in source


@pytest.mark.parametrize("chip", ["H100", "Jetson Nano"])
@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"pending": 2}, r"unfinished copy: rows\[0, \d+\] is read .*py:21,\n.*the copy to it at .*py:15;"),
        ({"meets": False}, "unfinished copy|data race"),
    ],
)
def test_the_checker_wants_a_wait_and_then_a_barrier(chip, lanes, mistake, message):
    x = np.zeros((4, 200), np.float32)[:, 1:]
    with wf.target("sim", chip=chip), pytest.raises(wf.CheckError, match=message):
        reverse_rows[1](x, x.copy(), lanes, **mistake)


def test_a_barrier_before_the_wait_is_not_enough():
    @wf.kernel(block=2)
    def swap(x, out):
        pair, me = wf.shared(x.dtype, 2), wf.thread_idx.x
        wf.copy_async(pair, me, x, me)
        wf.barrier()
        wf.wait_for_copies()
        wf.shuffle(me, 0)  # so that both have waited
        out[me] = pair[1 - me]

    with wf.target("sim"), pytest.raises(wf.CheckError, match="data race: pair"):
        swap[1](np.ones(2), np.ones(2))


@pytest.mark.parametrize("end", ["to", "from"])
def test_neither_end_may_be_written_meanwhile(end):
    @wf.kernel(block=1)
    def meddle(x):
        held = wf.shared(x.dtype, 1)
        wf.copy_async(held, 0, x, 0)
        (held if end == "to" else x)[0] = x[0] + 1
        wf.wait_for_copies()
        x[0] = held[0]

    with (
        wf.target("sim"),
        pytest.raises(wf.CheckError, match=rf"(?s)unfinished copy.*copy {end} it at .*py:"),
    ):
        meddle[1](np.ones(1))


def test_both_ends_are_checked():
    with wf.target("cpu"), pytest.raises(IndexError, match=r"x gets index \d+ for 4 lanes"):
        reverse_rows[1](np.zeros((2, 126), np.float32), np.zeros((2, 128), np.float32), 4)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: wf.copy_async(x, 0, wf.shared(x.dtype, 1), 0), "the target comes first"),
        (lambda x: wf.copy_async(wf.shared(wf.int8, 1), 0, x, 0), "cannot make float64 into int8"),
        (lambda x: wf.wait_for_copies(len(x)), "fixed at compile time"),
        (lambda x: wf.block_copy_async(wf.shared(x.dtype, 4), x, (0, 0)), "takes two matrices"),
    ],
)
def test_mistakes(body, message):
    with pytest.raises(wf.CompileError, match=message):
        wf.kernel(body).compile(np.ones(4), grid=1, target="cpu")


@wf.kernel
def cut_out(x, row, column, out, shape: wf.Const[tuple[int, int]]):
    tile = wf.shared(x.dtype, shape)
    wf.block_copy_async(tile, x, (row, column))
    wf.wait_for_copies()
    wf.barrier()
    for i, j in wf.grid(*shape):
        out[i, j] = tile[i, j]


@pytest.mark.parametrize(
    ("dtype", "order", "shape", "block"),
    [("f2", "C", (24, 32), 64), ("f4", "F", (12, 7), (8, 3)), ("i1", "C", (5, 6), 32)],
)
def test_a_blocks_copy_has_zeros_past_the_end(target, dtype, order, shape, block):
    x = np.random.default_rng(0).integers(1, 99, (40, 48)).astype(dtype, order)
    for row, column in [(0, 0), (3, 5), (36, 0), (0, 45), (39, 47), (40, 99)]:
        cut_out[1, block](x, row, column, out := np.empty(shape, dtype), shape)
        assert_array_equal(out, np.pad(x, (0, 99))[row:, column:][: shape[0], : shape[1]])
