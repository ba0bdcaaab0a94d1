import math
import operator

import numpy as np
import pytest
from dtypes import ALL, FLOATS, INTEGERS, all_pairs, assert_same, awkward

import warpfit as wf

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


@wf.kernel
def apply_each(functions: wf.Const, x, y, out):
    for i in wf.grid(len(x)):
        for k, function in wf.unroll(enumerate(functions)):
            out[k, i] = function(x[i], y[i])


def results(functions, x, y, dtype):
    out = np.zeros((len(functions), len(x)), dtype)
    apply_each(tuple(functions), x, y, out)
    return out


def negative(a, b):
    return -a


def absolute(a, b):
    return abs(a)


def inverse(a, b):
    return ~a


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_floor_and_shift_as_numpy_does(target, dtype):
    x, y = all_pairs(awkward(dtype), awkward(dtype))
    functions = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.and_]
    functions += [operator.or_, operator.xor, operator.lshift, operator.rshift, np.minimum, np.maximum]
    functions += [negative, absolute, inverse, *COMPARISONS]
    x, y = x[y != 0], y[y != 0]
    for function, actual in zip(functions, results(functions, x, y, dtype), strict=True):
        assert_same(actual, function(x, y).astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_as_ieee_does(target, dtype):
    rng = np.random.default_rng(0)
    values = np.concatenate([awkward(dtype), rng.normal(0, 30, 40).astype(dtype)])
    x, y = all_pairs(values, values)
    functions = [operator.add, operator.sub, operator.mul, operator.truediv, negative, absolute, *COMPARISONS]
    functions += [operator.floordiv, operator.mod] * (dtype.itemsize > 2)
    for function, actual in zip(functions, results(functions, x, y, dtype), strict=True):
        assert_same(actual, function(x, y).astype(dtype))


@pytest.mark.parametrize(("dtype", "lanes"), [(np.float32, 4), (np.float32, 16), (np.float64, 16)])
def test_a_vectors_min_and_max_keep_the_first_of_equals_or_nans(target, dtype, lanes):
    @wf.kernel
    def extremes(a, b, out):
        for i in wf.grid(len(a) // lanes):
            x, y = wf.load(a, i * lanes, lanes=lanes), wf.load(b, i * lanes, lanes=lanes)
            wf.store(out[0], i * lanes, min(x, y))
            wf.store(out[1], i * lanes, max(x, y))

    values = np.array([0.0, -0.0, np.nan, 1], dtype)
    a, b, out = np.repeat(values, 4), np.tile(values, 4), np.empty((2, 16), dtype)
    extremes(a, b, out)
    assert out.tobytes() == np.array([[*map(f, a, b)] for f in (min, max)]).tobytes()


def test_min_is_pythons_and_minimum_is_numpys(target):
    x, y = all_pairs(*[np.array([1, 2, np.nan, -np.inf], np.float32)] * 2)
    ours = results([min, max, wf.minimum, wf.maximum], x, y, np.float32)
    expected = [list(map(min, x, y)), list(map(max, x, y)), np.minimum(x, y), np.maximum(x, y)]
    assert_same(ours, np.array(expected, np.float32))


@pytest.mark.parametrize("dtypes", [("int8", "uint8"), ("int32", "uint32"), ("int64", "uint64")], ids=str)
def test_integers_of_different_types_compare_by_value(target, dtypes):
    x, y = all_pairs(*(awkward(np.dtype(name)) for name in dtypes))
    expected = [[compare(int(a), int(b)) for a, b in zip(x, y, strict=True)] for compare in COMPARISONS]
    assert results(COMPARISONS, x, y, bool).tolist() == expected


def test_integer_powers(target):
    x, y = all_pairs(np.array([-3, 0, 2, 7], np.int32), np.array([0, 1, 2, 5, 31], np.int32))
    assert_same(results([operator.pow], x, y, np.int32)[0], x**y)


@pytest.mark.parametrize("source", ALL, ids=str)
def test_casts(target, source):
    @wf.kernel
    def convert(x, b, i8, u16, i32, u64, f16, bf16, f32, f64):
        for i in wf.grid(len(x)):
            for out in (b, f16, bf16, f32, f64):
                out[i] = out.dtype(x[i])
            for out in (i8, u16, i32, u64):
                if not x.dtype.is_float or 0 <= x[i] < 100:
                    out[i] = x[i]

    x = awkward(source)
    dtypes = [np.dtype(name) for name in ("bool", "int8", "uint16", "int32", "uint64")] + FLOATS
    outs = [np.zeros(len(x), dtype) for dtype in dtypes]
    convert(x, *outs)
    for out in outs:
        defined = np.where((x >= 0) & (x < 100), x, 0) if source in FLOATS and out.dtype in INTEGERS else x
        assert_same(out, defined.astype(out.dtype))


@pytest.mark.parametrize("half", FLOATS[:2], ids=str)
def test_every_half_and_every_midpoint_converts_exactly(target, half):
    @wf.kernel
    def copy(x, out):
        for i in wf.grid(len(x)):
            out[i] = x[i]

    halves = np.arange(2**16, dtype=np.uint16).view(half)
    widened = np.zeros(len(halves), np.float32)
    copy(halves, widened)
    assert_same(widened, halves.astype(np.float32))

    middles = (widened[:-1] / 2 + widened[1:] / 2).view(np.uint32)
    singles = np.concatenate([middles - 1, middles, middles + 1]).view(np.float32)
    narrowed = np.zeros(len(singles), half)
    copy(singles, narrowed)
    assert_same(narrowed, singles.astype(half))


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", "uint8", "int16"),
        ("int32", "uint32", "int64"),
        ("bool", "uint16", "uint16"),
        ("int8", "float16", "float16"),
        ("int16", "float16", "float32"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
    ],
)
def test_promotion(left, right, result):
    @wf.program
    def is_promoted(x, y, to: wf.Const):
        return (x[0] + y[0]).dtype == to, (x[0] + 1).dtype == x.dtype or x.dtype == wf.bool_

    assert is_promoted(np.ones(1, left), np.ones(1, right), getattr(wf, result)) == (True, True)


def test_float64_appears_only_where_the_author_has_one():
    @wf.kernel
    def scale(a: float, x, out):
        for i in wf.grid(len(x)):
            out[i] = a * 0.1 * x[i] + i / 3 + i * 0.5

    x = np.ones(4, np.float32)
    assert "double" not in scale.compile(0.1, x, x, target="sm_90").source
    out = np.zeros(1)
    scale(0.3, np.array([0.7]), out)
    assert out[0] == 0.3 * 0.1 * 0.7


def test_nothing_is_fused_unless_asked(target):
    def residue(x, out):
        for i in wf.grid(1):
            out[i] = x[0] * x[0] - x[1]
            out[i + 1] = wf.fma(x[0], x[0], -x[1])

    x = np.array([1 + 2.0**-12, 1 + 2.0**-11], np.float32)
    for fast_math, expected in ((False, [0, 2.0**-24]), (True, [2.0**-24, 2.0**-24])):
        out = np.ones(2, np.float32)
        wf.kernel(fast_math=fast_math)(residue)(x, out)
        assert out.tolist() == expected


@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_maths(target, dtype, fast_math):
    unary = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh floor ceil"
    names = [*unary.split(), "trunc", "rint", "isnan", "isinf", "isfinite"]
    binary = ["atan2", "hypot", "copysign"]

    @wf.kernel(fast_math=fast_math)
    def evaluate(x, out):
        for i in wf.grid(len(x)):
            values = [getattr(wf, name)(x[i]) for name in names]
            others = [getattr(wf, name)(x[i], -0.5) for name in binary]
            for k, value in enumerate((*values, *others, wf.rsqrt(x[i]), math.erf(x[i]), x[i] ** 1.5)):
                out[k, i] = value

    x = np.linspace(0.05, 0.95, 10, dtype=dtype)
    expected = [getattr(np, name)(x) for name in names] + [getattr(np, name)(x, -0.5) for name in binary]
    expected += [x**-0.5, list(map(math.erf, x)), x**1.5]
    out = np.zeros((len(expected), len(x)), dtype)
    evaluate(x, out)
    np.testing.assert_allclose(out, expected, rtol=(200 if fast_math else 8) * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_bit_counts(target, dtype):
    @wf.kernel
    def count(x, out):
        for i in wf.grid(len(x)):
            out[i, 0], out[i, 1], out[i, 2] = (
                wf.popcount(x[i]),
                wf.leading_zeros(x[i]),
                wf.trailing_zeros(x[i]),
            )

    x = awkward(np.dtype(dtype))
    out = np.zeros((len(x), 3), np.int32)
    count(x, out)
    digits = [np.binary_repr(value, 8 * x.itemsize) for value in x]
    assert out.tolist() == [
        [d.count("1"), len(d) - len(d.lstrip("0")), len(d) - len(d.rstrip("0"))] for d in digits
    ]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_bitcasts_and_literals(target, dtype):
    literals = (0.1, -0.0, 1e-7, 65504.0, 3e38, 5e-324, math.inf, -math.inf)

    @wf.kernel
    def bits_of(like, out):
        for _ in wf.grid(1):
            for k, literal in enumerate(literals):
                out[k] = wf.bitcast(like.dtype(literal), out.dtype)

    out = np.zeros(len(literals), f"uint{8 * dtype.itemsize}")
    bits_of(np.zeros(1, dtype), out)
    assert_same(out, np.array(literals).astype(dtype).view(out.dtype))


@pytest.mark.parametrize("n", [7, 100_000, -999_999_999, 2**40])
def test_index_arithmetic_is_as_good_as_64_bits(target, n):
    def formula(i, n):
        return (i + 3) * n // 7 + (i << 33) - n % 5 + (i * 2**20 * 2**20 > n) + (-i) // 4 + (n - i) % -3

    @wf.kernel
    def evaluate(n: int, out):
        for i in wf.grid(len(out)):
            out[i] = formula(i, n)

    out = np.zeros(5000, np.int64)
    evaluate(n, out)
    assert out.tolist() == [formula(i, n) for i in range(5000)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_min_and_max_keep_a_constant_zero_that_comes_first(target, dtype):
    @wf.kernel
    def extremes(x, out):
        for i in wf.grid(len(x)):
            low = 0.0
            low = min(low, x[i])
            out[i, 0], out[i, 1] = low, max(-0.0, x[i])

    x, out = np.array([0.0, -0.0], dtype), np.empty((2, 2), dtype)
    extremes(x, out)
    assert_same(out, np.array([[min(0.0, zero), max(-0.0, zero)] for zero in x], dtype))


def test_fast_math_divides_by_roots(target):
    @wf.kernel(fast_math=True)
    def roots(x, out):
        for i in wf.grid(len(x)):
            s, t = x[i], x[i] + 1
            out[i] = (
                wf.sqrt(s),
                wf.rsqrt(s),
                t / wf.sqrt(s),
                t / (s * wf.sqrt(s)),
                2 / (wf.sqrt(s) * s),
                s / (t * wf.sqrt(s)),
            )

    x = np.geomspace(1e-9, 1e9, 50, dtype=np.float32)
    roots(x, out := np.empty((50, 6), np.float32))
    s, t = x.astype(float), x + 1.0
    np.testing.assert_allclose(
        out.T, [s**0.5, s**-0.5, t / s**0.5, t / s**1.5, 2 / s**1.5, s**0.5 / t], rtol=2e-6
    )


@pytest.mark.parametrize("limit", [0, 7, 2**31 + 5])
def test_a_count_that_a_limit_guards_is_as_wide_as_it_needs(target, limit):
    @wf.kernel
    def count_up(first, limit: int, out):
        for i in wf.grid(len(out)):
            steps, left = max(limit - 20, 0), first[i]
            while steps < limit and left > 0:
                steps += 3
                left /= 2
            out[i] = steps

    count_up(np.ones(1), limit, out := np.zeros(1, np.int64))
    assert out[0] == next(x for x in range(max(limit - 20, 0), limit + 3, 3) if x >= limit)
    assert "long long steps" not in count_up.compile(np.ones(1), 7, out, target="sm_90").source
