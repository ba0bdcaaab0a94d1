"""A call that skips its trace gives what tracing would have."""

import functools
import gc
import itertools
import math
import random
import time
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfit as wf
from warpfit.fusion.functions import CALLS_AFTER_A_CHANGE

X = np.arange(6.0)
SCALE, SHIFTS, SETTINGS = 2, [1, 2], types.SimpleNamespace(inner=types.SimpleNamespace(gain=3))


class Pair(NamedTuple):
    first: object
    second: object


class Ticking:
    def __init__(self):
        self.counter = itertools.count()

    @property
    def now(self):
        return next(self.counter)


def scaled(x, power=1):
    return x * SCALE**power


def settled(function, *args, **kwargs):
    return [function(*args, **kwargs) for _ in range(CALLS_AFTER_A_CHANGE + 3)][-1]


def is_replayed(function):
    return any(function.replays.values())


def test_other_arrays_numbers_layouts_and_aliases(target):
    @wf.fuse
    def f(a, b, k=1.0):
        return {"pair": Pair(a - b * k, (a * b).sum(0)), "rows": len(a), "sign": math.copysign(1, k)}

    rng = np.random.default_rng(0)
    for change in [
        lambda a, b: (a, b),
        lambda a, b: (a, a),
        lambda a, b: (a.T, b),
        lambda a, b: (a[:2], b[:2]),
    ]:
        for k in [0.0] * 3 + [-0.0, 2.0]:
            a, b = change(*rng.random((2, 4, 4)))
            result = f(a, b, k=k)
            assert_allclose(result["pair"].first, a - b * k)
            assert_allclose(result["pair"].second, (a * b).sum(0))
            assert (result["rows"], result["sign"]) == (len(a), math.copysign(1, k))
    assert is_replayed(f)


def test_every_kind_of_capture_is_watched(monkeypatch):
    offset, inner = 1, wf.fuse(lambda x: x + SHIFTS[0])
    helper = functools.partial(scaled)

    def plain(x):
        return helper(inner(x)) * SETTINGS.inner.gain + sum(k * offset for k in SHIFTS) * np.float32(math.pi)

    def rebind():
        nonlocal offset
        offset = 5

    f = wf.fuse(plain)
    for change in [
        lambda: monkeypatch.setitem(globals(), "SCALE", 7),
        lambda: monkeypatch.setitem(globals(), "SHIFTS", [4]),
        lambda: SHIFTS.insert(0, 9),
        lambda: monkeypatch.setattr(SETTINGS.inner, "gain", -1),
        lambda: monkeypatch.setattr(scaled, "__defaults__", (2,)),
        lambda: monkeypatch.setattr(scaled, "__code__", (lambda x, power: x - power).__code__),
        lambda: monkeypatch.setitem(globals(), "sum", max),
        rebind,
    ]:
        monkeypatch.setitem(globals(), "SHIFTS", SHIFTS)
        before = settled(f, X)
        assert is_replayed(f)
        change()
        assert_allclose(f(X), plain(X))
        assert not np.allclose(f(X), before)


CLOCK, LOG, TABLE, TICKS = Ticking(), [], np.ones(6), itertools.count()


def imports(x):
    import time

    return x + time.perf_counter_ns()


def counts(x):
    global SCALE
    SCALE += 1
    return x * SCALE


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.float64(random.random()),
        lambda x: x + np.float64(np.random.random()),
        lambda x: x + np.float64(time.perf_counter_ns()),
        lambda x: x + np.float64(next(TICKS)),
        lambda x: x + np.float64(CLOCK.now),
        lambda x: x + np.float64(LOG.append(1) or len(LOG)),
        lambda x: x + TABLE.__iadd__(1),
        imports,
        counts,
    ],
)
def test_a_function_with_effects_is_traced_every_time(function, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 2)
    f = wf.fuse(function)
    assert len({f(X)[1] for _ in range(4)}) == 4
    assert not is_replayed(f)


def test_it_prints_every_time(capsys):
    f = wf.fuse(lambda x: print("traced") or x + 1)
    for _ in range(5):
        f(X)
    assert capsys.readouterr().out.count("traced") == 5


def test_results_are_fresh_and_no_argument_is_kept():
    f, x = wf.fuse(lambda x: (x + 1, np.exp([0.0]))), X.copy()
    results = [y for _ in range(4) for y in f(x)]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(results, 2))
    g, alive = wf.fuse(lambda x: x + 1), weakref.ref(x)
    assert_array_equal(settled(g, x), X + 1)
    del x
    gc.collect()
    assert is_replayed(g)
    assert alive() is None
