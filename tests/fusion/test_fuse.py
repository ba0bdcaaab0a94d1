from collections import OrderedDict, namedtuple

import ml_dtypes
import numpy as np
import pytest
from dtypes import assert_same, each_dtype, sample

import warpfit as wf
from warpfit.backends import nvrtc
from warpfit.fusion import launches

slow = pytest.mark.slow


@wf.fuse
def score(a, b):
    return wf.sum(wf.add_n([a + b, a * b]))


@wf.fuse
def softmax(x, axis=-1):
    weights = wf.exp(x - wf.max(x, axis, keepdims=True))
    return weights / wf.sum(weights, axis, keepdims=True)


@wf.fuse
def layer_norm(x, gain, bias, epsilon=1e-5):
    centred = x - wf.mean(x, -1, keepdims=True)
    return centred * wf.rsqrt(wf.mean(centred**2, -1, keepdims=True) + epsilon) * gain + bias


@wf.fuse
def add_relu(a, b):
    return wf.relu(a + b)


def uniform(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).random(shape).astype(dtype)


def launch_count(function, *args):
    return len(function.compile(*args, target="cpu").kernels)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_score(target, dtype):
    a, b = uniform((2, 32, 32), dtype)
    result, (a, b) = score(a, b), np.float64([a, b])
    assert type(result) is dtype
    np.testing.assert_allclose(result, (a + b + a * b).sum(), rtol=1e-3)


@each_dtype("int8")
def test_tails_and_misaligned_views(target, dtype):
    a, b = sample(dtype, (2, 1024)) if dtype.kind != "b" else sample("uint8", (2, 1024))
    for start, stop in [(0, 1024), (0, 1021), (0, 3), (0, 0), (1, 1024)]:
        x, y = a[start:stop], b[start:stop]
        with np.errstate(all="ignore"):
            assert_same(add_relu(x, y), np.where(x + y < 0, x.dtype.type(0), x + y))


# A row for a thread, for part of a warp, for a block, with a tail, too long for registers, and in parts.
ROWS = [(70, 3), (37, 32), (3, 1000), (3, 1001), (1, 40_000), (2, 70_001)]


@pytest.mark.parametrize(
    "shape", [x if x in ROWS[1:4:2] else pytest.param(x, marks=slow) for x in ROWS], ids=str
)
def test_softmax(target, shape):
    x = uniform(shape) * 20
    x[0, 1] = -np.inf
    weights = np.exp(np.float64(x))
    np.testing.assert_allclose(softmax(x), weights / weights.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("shape", [(5, 768), *(pytest.param(x, marks=slow) for x in ROWS)], ids=str)
def test_layer_norm(target, shape):
    x, (gain, bias) = uniform(shape), uniform((2, shape[1]), seed=1)
    wide = np.float64(x)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * gain + bias
    np.testing.assert_allclose(layer_norm(x, gain, bias), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1100, 67), 0),
        *(pytest.param(*x, marks=slow) for x in [((40, 35), 0), ((300, 20), 0), ((70_000, 3), 0)]),
        *(pytest.param((30, 41, 60), x, marks=slow) for x in [(0, 2), (1, 0), 1, None, ()]),
    ],
    ids=str,
)
def test_reductions_over_any_axes(target, shape, axis):
    x = sample("int16", shape)
    results = wf.fuse(lambda x: (x.sum(axis), x.min(axis, keepdims=True), x.mean(axis)))(x)
    np.testing.assert_array_equal(results[0], x.sum(axis), strict=True)
    np.testing.assert_array_equal(results[1], x.min(axis, keepdims=True), strict=True)
    np.testing.assert_allclose(results[2], x.mean(axis).astype(np.float32), rtol=1e-6, strict=True)


# Down columns that a team holds, that it reads again, and that are in parts; and along rows too short for a
# CPU's vector, in lines that are and are not merged.
AXES = [((17, 70), 0), ((40, 13), 1), ((700, 33), 0), ((1100, 70), 0), ((9, 37, 3), 0), ((2, 3, 37, 5), 1)]


@pytest.mark.parametrize(
    ("shape", "axis"), AXES[:2] + [pytest.param(*x, marks=slow) for x in AXES[2:]], ids=str
)
@pytest.mark.parametrize("dtype", [np.float16, pytest.param(np.float64, marks=slow)])
def test_softmax_of_a_cropped_array(target, shape, axis, dtype):
    x = (uniform((*shape[:-1], shape[-1] + 2)) * 5).astype(dtype)[..., 1:-1]
    weights = np.exp(np.float64(x))
    tolerance = {"rtol": 1e-3, "atol": 1e-7} if dtype is np.float16 else {"rtol": 1e-12}
    np.testing.assert_allclose(softmax(x, axis), weights / weights.sum(axis, keepdims=True), **tolerance)


# What reads the totals of a row's few parts.
READERS = {
    "elements": lambda x: (x - x.max(1, keepdims=True), x + 1, x.min(1)),
    "short": lambda x: (x[0, :4] * x.sum(), x.sum(), x[:, :7] - x.max(1, keepdims=True), x.max(1)),
    "columns": lambda x: (x - x.max(1, keepdims=True)).sum(0),
    "everything": lambda x: (x - x.min()).sum(1) + x.max(),
    "transposed": lambda x: x.T - x.sum(1),
    "reversed": lambda x: x - x.sum(1)[::-1, None],
    "bools": lambda x: (x > 0) & (x > 900).max(1, keepdims=True),
}


@pytest.mark.unchecked
@pytest.mark.parametrize(
    "name", [x if x in ("elements", "short") else pytest.param(x, marks=slow) for x in READERS]
)
def test_readers_of_long_rows_totals(target, name):
    x = np.random.default_rng(0).integers(-1000, 1000, (3, 66_001)) // np.array([[1], [2], [3]])
    np.testing.assert_equal(wf.fuse(READERS[name])(x), READERS[name](x))


@pytest.mark.parametrize("length", [29, 45, 63])
def test_rows_that_end_in_narrower_vectors(length):
    x = (uniform((20, length)) * 5).astype(np.float16)
    for axis in (0, 1):
        weights = np.exp(np.float64(x))
        np.testing.assert_allclose(softmax(x, axis), weights / weights.sum(axis, keepdims=True), rtol=1e-3)


@each_dtype("float16")
def test_a_short_last_axis_with_gaps(dtype):
    a, b = (sample(dtype, (2, 3, 50, 7)) if dtype.kind != "b" else sample("uint8", (2, 3, 50, 7)))[..., 2:5]
    with np.errstate(all="ignore"):
        assert_same(add_relu(a, b[:, :1]), np.where(a + b[:, :1] < 0, a.dtype.type(0), a + b[:, :1]))


@slow
@pytest.mark.parametrize("count", [9, 30])
def test_many_sums_down_the_columns_fit_in_shared_memory(target, count):
    def moments(x):
        return sum(((x + k) * x).sum(0) for k in range(count))

    x = uniform((128, 32), np.float64)
    np.testing.assert_allclose(wf.fuse(moments)(x), moments(x), rtol=1e-12)


def test_a_cpu_computes_each_weight_of_a_softmax_once():
    kernel = softmax.compile(uniform((3, 1000)), target="cpu").source.partition("_kernel_thread(")[2]
    assert kernel.count("wf_exp_f32x16(") == 1


def test_long_float_sums_have_the_same_bits_on_every_run():
    a, b = uniform((2, 70_000))
    sums = set()
    for seed in range(2):
        with wf.target("sim", seed=seed):
            sums.add(score(a, b))
    assert len(sums) == 1
    np.testing.assert_allclose(sums.pop(), np.sum(a + b + a * b, dtype=np.float64), rtol=1e-6)


def test_unusual_chips(unusual_chip):
    x = uniform((3, 2000))
    np.testing.assert_allclose(softmax(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.slow
def test_launches_are_as_few_as_the_reductions_allow():
    x, row = np.empty((64, 1024), np.float32), np.empty(1024, np.float32)
    assert launch_count(softmax, x) == launch_count(layer_norm, x, row, row) == 1
    assert launch_count(wf.fuse(lambda x: (x + 1, x.max(1), softmax(x))), x) == 1
    assert launch_count(wf.fuse(lambda x: x - x.mean(0) - x.mean(1)[:, None]), x) == 2
    assert launch_count(softmax, np.empty((8, 128_256), np.float32)) == 3
    assert launch_count(score, *np.empty((2, 1 << 20), np.float32)) == 2


def test_accesses_are_of_16_bytes_where_alignment_allows():
    x = np.empty((100, 7), np.float32)  # only as one row is it whole vectors
    assert "*(const wf_f32x4 *)" in add_relu.compile(x, x, target="sm_90").source
    assert "*(const wf_f32x4 *)" not in add_relu.compile(x[1:], x[1:], target="sm_90").source


@slow
@pytest.mark.parametrize("chip", ["sm_53", "sm_90"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_long_rows_fit_without_spilling(chip, dtype):
    if chip not in nvrtc.supported_architectures():
        pytest.skip(f"this NVRTC has no {chip}")
    for length in (4096, 8192, 16_384, 32_768):
        x = np.empty((300, length), dtype)
        for built in (softmax.compile(x, target=chip), layer_norm.compile(x, x[0], x[0], target=chip)):
            assert [kernel.resources.spill_bytes for kernel in built.kernels] == [0]
    for length in (256, 500, 1000):
        built = softmax.compile(np.empty((length, 64), dtype), 0, target=chip)
        assert [kernel.resources.spill_bytes for kernel in built.kernels] == [0]


def test_scalars_and_lengths_compile_nothing_anew():
    @wf.fuse
    def scaled(x, factor):
        return x * (factor / 2) + len(x)

    for length, factor in [(100, 1.0), (200, 3.0), (333, 200.0)]:
        x = uniform(length)
        assert_same(scaled(x, factor), x * (factor / 2) + length)
    assert launches.programs_made["scaled"] == 1


def test_captured_values_are_never_stale():
    @wf.fuse
    def shifted(x):
        return x * shift + table

    x = uniform(5)
    for shift, table in [(0.0, x), (-0.0, -0.0), (2, x[::-1])]:
        assert_same(shifted(x), x * shift + table)


def test_promotion_is_the_languages():
    half, small = np.ones(4, np.float16), np.ones(4, np.int8)
    results = wf.fuse(
        lambda h, s: [
            h * 2.5,
            h + s,
            s / s,
            s * 0.5,
            s + 1,
            h * np.float32(2),
            s.astype(ml_dtypes.bfloat16),
            s > 0,
        ]
    )(half, small)
    names = "float16 float16 float32 float32 int8 float32 bfloat16 bool"
    assert [x.dtype.name for x in results] == names.split()


def test_arguments_and_results_may_be_nested():
    Pair = namedtuple("Pair", "low high")

    @wf.fuse
    def spread(terms, *, label):
        return {"range": Pair(wf.minimum(*terms), np.maximum(*terms)), "label": label, "first": terms[0]}

    a, b = uniform((2, 9))
    result = spread([a, b], label="x")
    assert_same(np.array(result["range"]), np.sort([a, b], axis=0))
    assert result["label"] == "x"
    assert_same(result["first"], a)
    assert not np.shares_memory(result["first"], a)


def test_a_result_lies_in_memory_as_its_input_does():
    x = uniform((2, 5, 6, 3)).transpose(0, 3, 1, 2)
    result = add_relu(x, np.float32(-0.5))
    assert_same(result, np.maximum(x - np.float32(0.5), 0))
    assert result.strides == x.strides


def test_empty_arrays():
    x = np.empty((0, 3), np.float32)
    total, mean, most = wf.fuse(lambda x: (x.sum(0), x.mean(0), x.max(1)))(x)
    assert (total.tolist(), np.isnan(mean).tolist(), most.shape) == ([0, 0, 0], [True] * 3, (0,))


def test_reductions_outside_a_fused_function_take_several_axes():
    x, out = sample("int32", (4, 5, 6)), np.empty((1, 5, 1), np.int32)
    assert wf.max(x, (0, -1), keepdims=True, out=out) is out
    assert_same(out, x.max((0, 2), keepdims=True))
    np.testing.assert_allclose(wf.mean(x), x.mean(), rtol=1e-6)


@pytest.mark.frameworks
def test_tensors(target):
    torch = pytest.importorskip("torch")
    x = torch.randn(7, 64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(softmax(x.T[1:], 0), x.T[1:].softmax(0))
    torch.testing.assert_close(wf.fuse(lambda y: (x + y).astype(torch.bfloat16))(x), (x + x).bfloat16())


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_a_mean_of_integers_never_wraps(dtype):
    limits = np.iinfo(dtype)
    for values in ([1_700_000_000 * 10**9] * 8, [limits.max] * 3, [limits.min, 1, 2], [2**31, 2**32 + 5, 0]):
        assert wf.mean(np.array(values, dtype)) == pytest.approx(sum(values) / len(values), rel=1e-6)
    assert wf.mean(np.array([-1, -2, 9])) == 2


def test_a_literal_stays_one_when_it_equals_a_length():
    capped = wf.fuse(lambda x: wf.compute(len(x), lambda i: wf.minimum(x[i], 300)))
    with pytest.raises(wf.Error, match="300 does not fit in uint8"):
        capped(np.full(300, 100, np.uint8))


def test_less_usual_arguments_and_results():
    x, large = np.arange(3, dtype=np.uint64), np.uint64(2**63 + 5)
    found = wf.fuse(lambda x, k: OrderedDict(parts=divmod(x + k, 2)))(x, large)
    assert type(found) is OrderedDict
    assert_same(np.array(found["parts"]), np.array(divmod(x + large, 2)))


def test_a_sum_has_the_dtype_of_out_with_kept_axes_too():
    x = np.array([[2**24, 1, 1]], np.float32)
    assert wf.sum(x, 1, keepdims=True, out=np.empty((1, 1))).tolist() == [[2**24 + 2]]


@pytest.mark.parametrize("shape", [(2, 4101, 100), (1030, 520)])
def test_sums_down_the_columns_ride_along_with_the_rows(target, shape):
    def centre(x, gain):
        centred, rows = x - x.mean(-1, keepdims=True), tuple(range(x.ndim - 1))
        return centred * gain, (centred * x).sum(rows), x.sum(rows, keepdims=True) * gain

    rng = np.random.default_rng(0)
    x, gain = rng.normal(size=shape), rng.normal(size=shape[-1])
    for found, expected in zip(wf.fuse(centre)(x, gain), centre(x, gain), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)
    first, *others = (x.name for x in wf.fuse(centre).compile(x, gain, target="sm_90").kernels)
    assert "tallying" in first and len(others) <= 2


def test_a_cpu_steps_through_three_loops_with_no_division():
    x, scale = uniform((2, 3, 40)), uniform((2, 1, 40))
    scaled = wf.fuse(lambda x, scale: x * scale)
    np.testing.assert_array_equal(scaled(x, scale), x * scale)
    assert "floor_div" not in scaled.compile(x, scale, target="cpu").source
