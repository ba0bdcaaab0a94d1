"""Numbers keep their values: each kernel here is compared with plain Python, or with exact arithmetic."""

import math
import operator
import re
from fractions import Fraction

import numpy as np
import pytest
from dtypes import FLOATS

import warpfit as wf

RELATIONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


@wf.kernel
def each(function: wf.Const, x, k, out):
    for i in wf.grid(len(x)):
        out[i] = function(x[i], k)


def mapped(function, x, k=0, dtype=np.float64):
    out = np.zeros(len(x), dtype)
    each(function, x, k, out)
    return out.tolist()


def reused(x, k):
    value = k + 1
    first = value // 2
    value = wf.float16(x)
    return first + 0 * int(value)


def reused_in_a_loop(x, k):
    total = 0
    for step in range(3):
        value = k + step
        total += value
        value = wf.float32(x) * 0.5
        total += int(value)
    return total


def chosen(x, k):
    value = x
    if x < 0:
        value = k
    return value


def test_a_later_assignment_changes_no_earlier_value(target):
    x, k = np.array([4, -6], np.int8), 2**40 + 1
    assert mapped(reused, x, k, np.int64) == [(k + 1) // 2] * 2
    assert mapped(reused_in_a_loop, x, k, np.int64) == [3 * k + 3 + 6, 3 * k + 3 - 9]
    assert mapped(chosen, x, k, np.int64) == [4, k]


@pytest.mark.parametrize("dtype", [np.int8, np.uint16])
def test_a_run_time_int_never_wraps_to_suit_a_narrow_neighbour(target, dtype):
    def mix(x, k):
        return (x + k) * 3 + (k - x) // 7 + min(max(x, -k), k) + (x if x > 50 else k) + x % k

    x = np.array([0, 7, 100, 127], dtype)
    assert mapped(mix, x, 70_000) == [mix(value, 70_000) for value in x.tolist()]


def test_an_int_that_does_not_fit_a_wide_neighbour_is_an_error(target):
    x = np.array([1], np.int32)
    assert mapped(lambda x, k: max(x, k), x, 2**40) == [2**40]
    with pytest.raises(OverflowError, match="out of range"):
        mapped(operator.add, x, 2**40)
    with pytest.raises(OverflowError, match="out of range"):
        mapped(lambda x, k: k, x, -1, np.uint8)


@pytest.mark.parametrize(
    ("whole", "real"), [(np.int32, np.float32), (np.int64, np.float64), (np.uint64, float)]
)
def test_integers_and_floats_compare_by_value(target, whole, real):
    @wf.kernel
    def relate(x, y, out):
        for i, j in wf.grid(len(x), len(y)):
            for k, relation in enumerate(RELATIONS):
                out[i, j, k] = relation(x[i], y[j]) + 2 * relation(y[j], x[i])

    top = np.iinfo(whole).max
    x = np.array([0, 1, 2**24, 2**24 + 1, top - 1, top, np.iinfo(whole).min, top // 512 + 2], whole)
    y = np.array([*x, 0.5, -0.0, np.inf, -np.inf, np.nan], real)
    out = np.zeros((len(x), len(y), 6), np.int8)
    relate(x, y, out)
    expected = [[[f(p, q) + 2 * f(q, p) for f in RELATIONS] for q in y.tolist()] for p in x.tolist()]
    assert out.tolist() == expected


@pytest.mark.parametrize("k", [2.0**24, 2.0**24 + 0.5, -0.5, math.nan, math.inf, 1e30])
def test_an_integer_compares_by_value_with_a_python_float(target, k):
    def bits(x, k):
        return sum(relation(x, k) << place for place, relation in enumerate(RELATIONS)) + 64 * (
            x > 16777216.5
        )

    x = np.array([0, -1, 2**24, 2**24 + 1], np.int32)
    assert mapped(bits, x, k) == [bits(value, k) for value in x.tolist()]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x / k,
        lambda x, k: x * 0.1 + k,
        lambda x, k: int(x * 0.5),
        lambda x, k: math.floor(x / k),
        lambda x, k: math.sqrt(x),
        lambda x, k: float(x) - 16777216.0,
        lambda x, k: x / k > 5592405.5,
        lambda x, k: (x + 0.0) % 2,
        lambda x, k: wf.float32(-1) ** x,
    ],
)
def test_an_integer_is_not_rounded_on_its_way(target, function):
    x = np.array([2**24 + 1, 2**31 - 1, 7], np.int32)
    exact = [(-1) ** v if "float32" in function.__code__.co_names else function(v, 3) for v in x.tolist()]
    assert mapped(function, x, 3) == exact


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, *FLOATS[:2]], ids=str)
def test_a_total_that_starts_as_a_python_number_has_32_bits(target, dtype):
    @wf.kernel
    def totals(x, out):
        for i in wf.grid(1):
            looped = unrolled = 0
            for k in range(len(x)):
                looped += x[k]
            for k in wf.unroll(range(4)):
                unrolled = unrolled + x[k]
            out[i], out[1], out[2] = looped, unrolled, sum((x[0], x[1], x[2], x[3]))

    x, out = np.array([255, 255, 3, *[255] * 997]).astype(dtype), np.zeros(3)
    totals(x, out)
    assert out.tolist() == [255 * 999 + 3, 768, 768]


@pytest.mark.parametrize(
    "function", [lambda x, k: 7 // k, lambda x, k: 7 % k, lambda x, k: 7 / k, lambda x, k: divmod(9, k)[1]]
)
def test_a_python_number_divided_by_zero_is_an_error(target, function):
    assert mapped(function, np.zeros(1), 2) == [function(0, 2)]
    with pytest.raises(ZeroDivisionError):
        mapped(function, np.zeros(1), 0)
    assert mapped(function, np.zeros(0), 0) == []


def stepped(x, k):
    total = 0
    for i in range(0, 5, k):
        total += i
    return total


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_each_lane_must_fit_its_integer(dtype):
    def truncated(x, k):
        return sum(wf.int8(wf.vector(x, x - k)))

    with wf.target("cpu"):
        assert mapped(truncated, np.array([127.5, -120.5], dtype), 8) == [246, -248]
        with pytest.raises(OverflowError):
            mapped(truncated, np.array([-121], dtype), 8)


def zero_by_statement(x, k):
    least = 0.0
    if x < 0.0:
        least = x
    return least


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x if x < 0.0 else 0.0,
        lambda x, k: x if x >= 0 else 0.0,
        zero_by_statement,
    ],
)
def test_a_choice_keeps_the_sign_of_a_zero(target, function):
    x = np.array([-0.0, 0.0, 2.0, -2.0], np.float32)
    assert repr(mapped(function, x, dtype=np.float32)) == repr([function(value, 0) for value in x.tolist()])


@pytest.mark.parametrize("machine", ["cpu", "sim"])
@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, k: int(x) * k, 2**31, 2**33),
        (lambda x, k: int(x) + k * k, 2**31, 2**32),
        (lambda x, k: int(x) << k, 31, 32),
        (lambda x, k: int(x) ** k, 2, 3),
        (lambda x, k: int(x) ** k, 0, -1),
        (lambda x, k: int(x) >> k, 0, -1),
        (lambda x, k: int(x * k), 1.0, math.nan),
        (stepped, 2, 0),
        (lambda x, k: wf.int32(x * k), -1.0, 1.0),
    ],
)
def test_an_integer_that_cannot_be_held_is_an_error(machine, function, good, bad):
    x = np.array([2.0**31])
    with wf.target(machine):
        assert mapped(function, x, good, np.int64) == [function(2.0**31, good)]
        with pytest.raises(wf.CheckError, match="out of range"):
            mapped(function, x, bad, np.int64)


def test_a_hash_that_is_masked_may_outgrow_64_bits(target):
    def scrambled(x, k):
        state = int(x)
        for _ in range(5):
            state = state * 6364136223846793005 + k
            state &= 2**63 - 1
        return (state * state) % 2**32

    assert mapped(scrambled, np.array([1, 99]), 11, np.int64) == [scrambled(x, 11) for x in (1, 99)]


def test_a_hash_of_uint32_wraps_though_its_seed_is_an_int(target):
    def hashed(x, k):
        state = k
        for _ in range(3):
            state = (state * 2654435761 >> 7) ^ x
        return state

    x = np.array([3, 2**31], np.uint32)
    with np.errstate(over="ignore"):
        assert mapped(hashed, x, 1) == [hashed(value, 1) for value in x]


def test_any_and_all_stop_early(target):
    @wf.kernel
    def count(x, calls, out):
        def positive(k):
            calls[k] += 1
            return x[k] > 0

        for i in wf.grid(1):
            out[i] = any(positive(k) for k in range(4)) + 2 * all(positive(k) for k in range(4))

    calls, out = np.zeros(4, int), np.zeros(1, int)
    count(np.array([0, 0, 1, 1]), calls, out)
    assert (calls.tolist(), out[0]) == ([2, 1, 1, 0], 1)


def ordinary(x, scale, out):
    for i in wf.grid(len(x)):
        total = 0.0
        for k in range(1, 4):
            total += x[i] * (i + 0.5) / k + math.exp(-x[i] * scale) * (1.0 / len(x))
        length = math.sqrt(total * total + 1e-6)
        if length > 0.5 and scale > 0 and x[i] < len(x) and i < 0.5 * len(x):
            total = max(min(total / length, scale), 0) + (x[i] - math.floor(x[i])) + float(x[i]) ** 3
        out[i] = total if total > scale * 0.1 else i / len(x)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_ordinary_kernel_has_no_float64(dtype, monkeypatch):
    x = np.linspace(-2, 9, 40).astype(dtype)
    out, expected, kernel = np.zeros_like(x), np.zeros_like(x), wf.kernel(ordinary)
    assert not re.search(r"\bdouble\b", kernel.compile(x, 0.75, out, target="sm_90").source)
    with wf.target("cpu"):
        kernel(x, 0.75, out)
    monkeypatch.setattr(wf, "grid", range)
    ordinary(x.astype(float), 0.75, expected)
    np.testing.assert_allclose(out, expected, rtol=4 * np.finfo(dtype).eps)


def test_a_block_adds_quotients_in_the_width_that_they_are_headed_for(target):
    @wf.kernel(block=2 * target.warp_size)
    def mean(x, out):
        total = wf.block_reduce(x[wf.thread_idx.x] / 3)
        if wf.thread_idx.x == 0:
            out[0] = total

    x, out = np.arange(2 * target.warp_size, dtype=np.int32) + 2**30, np.zeros(1)
    mean[1](x, out)
    assert out[0] == pytest.approx(float(Fraction(int(x.sum()), 3)), rel=1e-14)
