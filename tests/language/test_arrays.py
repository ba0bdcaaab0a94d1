import numpy as np
import pytest
from dtypes import ALL, assert_same, awkward

import warpfit as wf

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@wf.kernel
def count_visits(out):
    if out.ndim == 1:
        for i in wf.grid(len(out)):
            wf.atomic_add(out, i, 1)
    else:
        for index in wf.grid(*out.shape):
            wf.atomic_add(out, index, 1)


@pytest.mark.parametrize(
    "shapes",
    [[(1,), (1000,), (70_001,), (0,)], [(3, 700), (700, 3), (70_000, 1), (0, 5)], [(5, 7, 130), (300, 2, 1)]],
    ids=["1d", "2d", "3d"],
)
@pytest.mark.parametrize("launch", [(None, None), (3, 64), ((2, 3, 2), (8, 4, 2)), (None, (16, 4))], ids=str)
def test_a_grid_loop_visits_each_point_once(target, shapes, launch):
    for shape in shapes:
        out = np.zeros(shape, np.int32)
        count_visits[launch](out)
        assert (out == 1).all()


def test_thread_and_block_indices(target):
    @wf.kernel
    def where_am_i(out):
        b, t = wf.block_idx, wf.thread_idx
        facts = (wf.block_dim.x, wf.block_dim.y, wf.block_dim.z, wf.grid_dim.x, wf.grid_dim.y, wf.grid_dim.z)
        for k, fact in enumerate((wf.warp_idx * wf.warp_size + wf.lane_idx, *facts)):
            out[b.z, b.y, b.x, t.z, t.y, t.x, k] = fact

    out = np.zeros((2, 3, 4, 2, 5, 8, 7), np.int32)
    where_am_i[(4, 3, 2), (8, 5, 2)](out)
    assert (out[..., 0] == np.arange(80).reshape(2, 5, 8)).all()
    assert (out[..., 1:] == [8, 5, 2, 4, 3, 2]).all()


@wf.kernel
def copy(x, out):
    for i, j in wf.grid(*x.shape):
        out[i, j] = x[i][j]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[::2, 1::3],
        lambda x: x[::-1, ::-1],
        lambda x: np.broadcast_to(x[0], (4, 12)),
    ],
    ids=["dense", "transposed", "stepped", "reversed", "broadcast"],
)
def test_strides(target, view):
    x = view(np.arange(120, dtype=np.float32).reshape(10, 12))
    whole = np.zeros((x.shape[1], 2 * len(x)), np.float32)
    copy(x, whole[:, ::2].T)
    assert_same(whole[:, ::2].T, x)
    assert not whole[:, 1::2].any()


@pytest.mark.parametrize(("start", "stop"), [(0, 5), (3, 100), (-4, -1), (7, 2), (-100, 3), (50, 60)])
def test_slices_mean_what_they_mean_in_numpy(target, start, stop):
    def summarise(x, start, stop, out):
        for k, part in enumerate((x[start:stop, 1], x[2, start:], x.T[1, :stop:3], x[start:][1:, 0])):
            out[k, 0] = len(part)
            for value in part:
                out[k, 1] = out[k, 1] * 3 + value

    x = np.arange(80).reshape(10, 8)
    ours, numpys = np.zeros((2, 4, 2), np.int64)
    wf.kernel(summarise)[1, 1](x, start, stop, ours)
    summarise(x, start, stop, numpys)
    assert ours.tolist() == numpys.tolist()


def test_static_shared_memory(target):
    @wf.kernel(block=(16, 16))
    def transpose(x, out):
        tile = wf.shared(x.dtype, (16, 17))
        t, b = wf.thread_idx, wf.block_idx
        tile[t.y, t.x] = x[b.y * 16 + t.y, b.x * 16 + t.x]
        wf.barrier()
        out[b.x * 16 + t.y, b.y * 16 + t.x] = tile[t.x, t.y]

    x = np.arange(32 * 48, dtype=np.float64).reshape(32, 48)
    out = np.zeros((48, 32))
    transpose[(3, 2),](x, out)
    assert_same(out, x.T)


@pytest.mark.parametrize("bins", [1, 37, 5000])
def test_dynamic_shared_memory(target, bins):
    @wf.kernel
    def histogram(x, counts):
        seen = wf.shared(wf.uint8, len(counts))
        mine = wf.shared(wf.int32, len(counts))
        for b in range(wf.thread_idx.x, len(counts), wf.block_dim.x):
            mine[b], seen[b] = 0, 1
        wf.barrier()
        for i in wf.grid(len(x)):
            wf.atomic_add(mine, x[i], 1)
        wf.barrier()
        for b in range(wf.thread_idx.x, len(counts), wf.block_dim.x):
            wf.atomic_add(counts, b, mine[b] * seen[b])

    x = np.random.default_rng(0).integers(0, bins, 3000)
    counts = np.zeros(bins, np.int64)
    histogram(x, counts)
    assert_same(counts, np.bincount(x, minlength=bins))


def test_local_arrays(target):
    @wf.kernel
    def sort_rows(x, width: wf.Const[int]):
        for row in wf.grid(len(x)):
            items = wf.local(x.dtype, width)
            for k in range(width):
                items[k] = x[row, k]
            for end in range(width - 1, 0, -1):
                for k in range(end):
                    if items[k] > items[k + 1]:
                        items[k], items[k + 1] = items[k + 1], items[k]
            for k in range(width):
                x[row, k] = items[k]

    x = np.random.default_rng(0).random((300, 7), np.float32)
    expected = np.sort(x)
    sort_rows(x, 7)
    assert_same(x, expected)


@pytest.mark.parametrize("dtype", ALL[1:], ids=str)
def test_vectors(target, dtype):
    @wf.kernel
    def mix(x, y, out, flags):
        lanes = 16 // x.dtype.itemsize
        for chunk in wf.grid(len(x) // lanes):
            i = chunk * lanes
            a, b = wf.load(x, i, lanes=lanes), wf.load(y, i, lanes=lanes)
            wf.store(out, (0, i), wf.where(a < b, a + b, a * b - 1))
            wf.store(out, (1, i), max(a, b) // 3 if i % 3 else -abs(a))
            wf.store(
                out,
                (2, i),
                out.dtype(wf.float32(wf.uint8(a > 2)) + a[1] * 0 if not x.dtype.is_float else a > 2),
            )
            flags[chunk, 0], flags[chunk, 1] = any(a == b), all((a != b) | (a > 50))

    lanes, rng = 16 // dtype.itemsize, np.random.default_rng(0)
    # The second pair of arrays can be read only lane by lane.
    for layout in (slice(0, 192), slice(1, 385, 2)):
        x, y = (rng.integers(0, 12, 400).astype(dtype)[layout] for _ in "xy")
        out, flags = np.zeros((3, 192), dtype), np.zeros((192 // lanes, 2), bool)
        mix(x, y, out, flags)
        first = np.arange(192) // lanes * lanes
        expected = [
            np.where(x < y, x + y, x * y - 1),
            np.where(first % 3, np.maximum(x, y) // 3, -abs(x)),
            x > 2,
        ]
        assert_same(out, np.array([row.astype(dtype) for row in expected]))
        some = (x == y).reshape(-1, lanes).any(1)
        assert flags.tolist() == np.stack([some, ~some], 1).tolist()


def test_an_aligned_vector_is_one_access_on_a_gpu():
    @wf.kernel
    def double(x, out):
        for chunk in wf.grid(len(x) // 4):
            wf.store(out, chunk * 4, 2 * wf.load(x, chunk * 4, lanes=4))

    x = np.zeros(64, np.float32)
    assert "*(const wf_f32x4 *)&x[" in double.compile(x, x.copy(), target="sm_90").source
    assert "*(const wf_f32x4 *)&x[" not in double.compile(x[1:], x.copy(), target="sm_90").source


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_volatile_accesses(target, dtype):
    @wf.kernel(block=32)
    def reverse(x):
        tile, t = wf.shared(x.dtype, 32), wf.thread_idx.x
        wf.store(tile, t, wf.load(x, t, order="acquire"), order="volatile")
        wf.fence("block")
        (wf.warp_barrier if wf.warp_size >= 32 else wf.barrier)()
        wf.store(x, t, wf.load(tile, 31 - t, order="volatile"), order="release")

    x = np.resize(awkward(dtype), 32)
    expected = x[::-1].copy()
    reverse[1](x)
    assert_same(x, expected)


def test_reshape_views_a_flat_array(target):
    @wf.kernel
    def transpose(flat, out):
        table = flat[1:].reshape(out.shape[1], out.shape[0])
        for i, j in wf.grid(*out.shape):
            out[i, j] = table[j, i]

    flat, out = np.arange(26.0)[::-2], np.zeros((3, 4))
    transpose(flat, out)
    np.testing.assert_array_equal(out, flat[1:].reshape(4, 3).T)


def test_reshape_refuses_another_size():
    @wf.program
    def rows_of_three(x, rows: int):
        return len(x.reshape((rows, 3)))

    assert rows_of_three(np.zeros(6), 2) == 2
    with pytest.raises(wf.CheckError, match="cannot reshape 6 elements into 9"):
        rows_of_three(np.zeros(6), 3)
    assert rows_of_three(np.zeros((3, 2)), 2) == 2


def test_what_is_known_of_arrays_at_compile_time():
    @wf.program
    def facts(x, y):
        return -1 if x.unit_axis is None else x.unit_axis, wf.may_overlap(x, y), isinstance(x.shape, tuple)

    x = np.zeros((4, 6))
    assert facts(x, x.copy()) == (1, False, True)
    assert facts(x.T, x[1]) == (0, True, True)
    assert facts(x[:, ::2], x.copy()) == (-1, False, True)


def test_isinstance_takes_several_classes():
    @wf.program
    def kinds(n):
        return [isinstance(x, (tuple, list)) for x in (n, (n, n), [n])]

    assert kinds(3) == (False, True, True)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "float32", "float64"])
def test_wide_vectors_compare_and_count_lane_by_lane(target, dtype):
    @wf.kernel
    def less(x, out):
        for i in wf.grid(len(out) // 32):
            wf.store(
                out, i * 32, wf.int16(wf.load(x, (0, i * 32), lanes=32) < wf.load(x, (1, i * 32), lanes=32))
            )

    x, out = np.random.default_rng(0).integers(-9, 9, (2, 64)).astype(dtype), np.zeros(64, np.int16)
    less(x, out)
    np.testing.assert_array_equal(out, x[0] < x[1])
