"""What is compiled is what was written: a named tuple's operators, iterators, and compile-time calls."""

import cProfile
import datetime
import functools
import gc
import itertools
import os
import random
import time
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest

import warpfit as wf


@wf.kernel
def each(function: wf.Const, x, out):
    for i in wf.grid(len(x)):
        out[i] = function(x[i, 0], x[i, 1])


PAIRS = np.array([[1.0, 2.0], [3.0, -3.0], [0.0, 5.0], [4.0, 4.0]])


def mapped(function):
    out = np.zeros(len(PAIRS))
    with wf.target("cpu"):
        each(function, PAIRS, out)
    return out.tolist()


class Vec(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return Vec(scale * self.x, scale * self.y)

    def __isub__(self, other):
        return Vec(self.x - 2 * other.x, self.y)

    def __neg__(self):
        return Vec(self.y, self.x)

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y

    def __abs__(self):
        return abs(self.x) + abs(self.y)

    def __lt__(self, other):
        return abs(self) < abs(other)

    def __eq__(self, other):
        return abs(self) == abs(other)

    __hash__ = None

    def __bool__(self):
        return bool(self.x != 0)

    def __contains__(self, value):
        return self.x <= value <= self.y

    def __call__(self, t):
        return self.x + t * self.y


class Span(NamedTuple):
    start: float
    step: float

    def __len__(self):
        return 3

    def __getitem__(self, k):
        return self.start + k * self.step

    def __iter__(self):
        return (self[k] for k in range(3))


def subtracted(p, q):
    total = Vec(p, q)
    total -= Vec(q, p)
    return total.x


@pytest.mark.parametrize(
    "function",
    [
        lambda p, q: (Vec(p, q) + 2 * Vec(q, 1.0)).x + (-Vec(p, q)).y + Vec(p, q) @ Vec(q, q) + Vec(p, q)(3),
        lambda p, q: int(Vec(p, q) < Vec(4.0, 0.0)) + 2 * int(Vec(p, q) > Vec(2.0, 9.0)),
        lambda p, q: (
            int(Vec(p, q) == Vec(q, p)) + 2 * int(Vec(p, q) != Vec(q, p)) + 4 * (Vec(p, p) == Vec(p, q))
        ),
        lambda p, q: min(Vec(p, q), Vec(5.0, 0.0)).y + 10 * max(Vec(p, q), Vec(2.0, 0.0)).y,
        lambda p, q: (1 if Vec(p, q) else 2) + 10 * (2 in Vec(p, q)) + 100 * (Vec(q, p) in (Vec(3.0, 0.0),)),
        lambda p, q: sum(Span(p, q)) + len(Span(p, q)) + Span(p, q)[5],
        lambda p, q: sum((Vec(p, q), Vec(q, q)), Vec(0.0, 1.0)).y,
        subtracted,
    ],
)
def test_a_named_tuples_own_operators_are_used(function):
    assert mapped(function) == [function(p, q) for p, q in PAIRS.tolist()]


def test_a_constructor_that_looks_at_its_values_is_refused():
    class Ordered(NamedTuple("Pair", [("low", float), ("high", float)])):
        def __new__(cls, p, q):
            return super().__new__(cls, *((p, q) if p else (q, p)))

    with pytest.raises(wf.CompileError, match="no __new__"):
        mapped(lambda p, q: Ordered(p, q).low)


def late(p, q):
    items = (p * k for k in (1, 2))
    p = q
    return sum(items)


def twice(p, q):
    items = zip((p, q), (1, 2), strict=True)
    return sum(x for x, _ in items) + sum(k for _, k in items)


def running_total(p, q):
    cells = wf.local(wf.float64, 3)
    cells[0], cells[1], cells[2] = p, q, 1
    for k, value in enumerate(cells):
        if k < 2:
            cells[k + 1] += value
    return cells[2]


def test_an_iterator_computes_each_item_when_it_is_asked_for_and_only_once():
    assert mapped(late) == [late(p, q) for p, q in PAIRS]
    assert mapped(running_total) == (PAIRS.sum(1) + 1).tolist()
    with pytest.raises(wf.CompileError, match="only once"):
        mapped(twice)


@pytest.mark.slow
def test_a_long_iterator_is_never_cut_short():
    with pytest.raises(wf.CompileError, match="passed the limit"):
        mapped(lambda p, q: any(itertools.chain(itertools.repeat(0, 100_000), (0,) * 70_000, (1,))))


class Noisy:
    @property
    def level(self):
        return np.random.rand()

    def __getitem__(self, k):
        return time.time()


RNG, NOISY, COUNT = np.random.default_rng(0), Noisy(), itertools.count()


@functools.cache
def cached_noise():
    return random.random()


@pytest.mark.parametrize(
    "function",
    [
        lambda p, q: random.uniform(0, 1),
        lambda p, q: np.random.rand(),
        lambda p, q: RNG.normal(),
        lambda p, q: time.perf_counter(),
        lambda p, q: datetime.datetime.now().second,
        lambda p, q: os.urandom(1)[0],
        lambda p, q: next(COUNT),
        lambda p, q: sum(k for k, _ in zip(COUNT, (p, q), strict=False)),
        lambda p, q: len(input()),
        lambda p, q: NOISY.level,
        lambda p, q: NOISY[0],
        lambda p, q: cached_noise(),
        lambda p, q: sum(map(random.gauss, (0, 0), (1, 1))),
        lambda p, q: TABLE.pop("gain"),
    ],
)
def test_a_call_with_an_effect_or_a_varying_result_is_refused(function):
    with pytest.raises(wf.CompileError, match=r"only once, while compiling|used up by compiling"):
        mapped(function)
    assert TABLE == {"gain": 2.0} and repr(COUNT) == "count(0)"


TABLE = {"gain": 2.0}


@functools.cache
def squared(k):
    return k * k


def test_pure_calls_are_made_while_compiling():
    def pure(p, q):
        total = float(Fraction(1, 4)) + squared(3) + TABLE.get("gain") + len("a,b".split(","))  # noqa: SIM905
        total += sum(x * y for x, y in itertools.product((1, 2), (3, 4))) + sorted(k for k in (3, 1))[0]
        return p + total + float(np.finfo(np.float16).eps) + max(TABLE.values())

    assert mapped(pure) == [pure(p, q) for p, q in PAIRS]


def test_what_the_collector_runs_meanwhile_is_not_blamed():
    def timed(phase, info):
        time.perf_counter()

    thresholds = gc.get_threshold()
    gc.callbacks.append(timed)
    gc.set_threshold(1, 10**6, 10**6)
    try:
        assert mapped(lambda p, q: Vec(p, q).x + Snapshot().last) == (PAIRS[:, 0] + SETTINGS[-1]).tolist()
    finally:
        gc.callbacks.remove(timed)
        gc.set_threshold(*thresholds)


class Settings:
    def __init__(self):
        self.values = [1.0]

    def __getitem__(self, k):
        return self.values[k]

    def __len__(self):
        return len(self.values)

    def __float__(self):
        return self.values[-1]

    def __bool__(self):
        return len(self.values) > 1

    def __iter__(self):
        return iter(self.values)

    def __contains__(self, value):
        return value in self.values

    def __call__(self):
        return sum(self.values)

    def __rmul__(self, k):
        return k * self.values[-1]


SETTINGS = Settings()


class Snapshot:
    def __init__(self):
        self.last = SETTINGS.values[-1]


@pytest.mark.parametrize(
    "function",
    [
        lambda p, q: SETTINGS[-1],
        lambda p, q: len(SETTINGS),
        lambda p, q: float(SETTINGS),
        lambda p, q: p if SETTINGS else q,
        lambda p, q: sum(p * x for x in SETTINGS),
        lambda p, q: 5.0 in SETTINGS,
        lambda p, q: SETTINGS(),
        lambda p, q: 2 * SETTINGS,
        lambda p, q: vars(SETTINGS)["values"][-1],
        lambda p, q: Snapshot().last,
    ],
)
def test_a_captured_object_that_changes_is_noticed_however_it_was_read(function):
    for SETTINGS.values in ([1.0], [1.0, 5.0]):
        for _ in range(3):  # a repeated call takes a shorter way
            assert mapped(function) == [function(p, q) for p, q in PAIRS.tolist()]


def test_a_profiler_goes_on_through_what_python_computes_while_compiling():
    class Settings:
        @property
        def factor(self):
            return 3

    def afterwards():
        pass

    settings, x = Settings(), np.ones(4)

    @wf.kernel
    def scale(x):
        for i in wf.grid(len(x)):
            x[i] *= settings.factor

    with cProfile.Profile() as profile:
        scale(x)
        afterwards()
    assert x.tolist() == [3] * 4
    assert afterwards.__code__ in [entry.code for entry in profile.getstats()]
