"""Each function here is run twice: compiled, and by Python itself."""

from typing import NamedTuple

import numpy as np
import pytest

import warpfit as wf

WEIGHTS = (3, -1, 4, 1, -5)


def loops(n):
    total = 0
    for i in range(n):
        if i % 3 == 0:
            continue
        for j in range(i, -2, -2):
            total += i * j
            if total > 500:
                break
    for k in reversed(range(n % 7)):
        total = total * 2 + k
    return total


def steps_of_either_sign(n):
    total = 0
    for i in range(3, n, n or 1):
        total += i
    for i in range(-n, n, n % 5 - 2 or 7):
        total -= i
    return total


def bounds_are_read_once(n):
    trips = 0
    for i in range(n):
        n -= 1
        i += 100
        trips += i
    return trips + n


def collatz(n):
    n, steps = abs(n) + 1, 0
    while True:
        if n == 1:
            return steps
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1


def early_returns(n):
    if n < 0:
        return -1
    if n < 5:
        n *= 3
    else:
        for d in range(2, n):
            if n % d == 0:
                return d
    return n + 1000


def fibonacci(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def condition_with_a_helper(n):
    while early_returns(n) > 4 and n < 30:
        n += 1
    return n


def boolean_operators(n):
    return (n and 5) + (n % 3 or 7) + (0 < n <= 9 != n) + (not n) + (n in (1, 4)) + ((n, 1) < (3, n))


def unrolled_with_jumps(n):
    total = 0
    for k, weight in enumerate(WEIGHTS):
        if weight == n:
            continue
        if k > n:
            break
        total += weight * k
    return total + WEIGHTS[n % 5] + sum(w * n for w in WEIGHTS if w > 0)


def closures(n):
    def scaled(x, by=2):
        return x * by + n

    first = scaled(1)
    n += 1
    add = lambda *terms: sum(terms) + n  # noqa: E731
    head, *rest = divmod(n, 3) + (1, 2)  # noqa: RUF005
    return first + scaled(2, by=n) + add(head, *rest) + max(n, 2, -n) + min((n, 4))


class Span(NamedTuple):
    low: int
    high: int

    @property
    def width(self):
        return self.high - self.low

    def including(self, x):
        return Span(min(self.low, x), self.high)._replace(high=max(self.high, x))


def named_tuples(n):
    span = Span(0, 0)
    for i in range(abs(n)):
        span = span.including(i * (-1) ** (i % 2)) if i % 3 else span
    return span.width


def power(x, exponent):
    return 1 if exponent == 0 else x * power(x, exponent - 1)


def compile_time_recursion(n):
    return power(n, 5)


FUNCTIONS = [
    loops, steps_of_either_sign, bounds_are_read_once, collatz, early_returns, fibonacci,
    condition_with_a_helper, boolean_operators, unrolled_with_jumps, closures, named_tuples,
    compile_time_recursion,
]  # fmt: skip


@wf.kernel
def tabulate(function: wf.Const, out):
    for i in wf.grid(len(out)):
        out[i] = function(i - 10)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_kernels_compute_what_python_computes(target, function):
    out = np.zeros(50, np.int64)
    tabulate(function, out)
    assert out.tolist() == [function(n) for n in range(-10, 40)]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_programs_compute_what_python_computes(function):
    compiled = wf.program(function)
    assert [compiled(n) for n in range(-10, 40)] == [function(n) for n in range(-10, 40)]


def test_loads_and_stores_keep_their_order(target):
    def bump(x):
        x[0] += 1
        return x[0]

    def body(x):
        x[1] = x[0] + bump(x) * 10
        x[2], x[3] = x[3], x[2]
        x[0] += bump(x)
        x[4] = x[0] > 100 and bump(x) > 0
        x[bump(x) % 2 + 5] = x[0]
        x[7] = bump(x) if x[0] < 100 else -bump(x)

    ours, pythons = np.arange(8), np.arange(8)
    wf.kernel(body)[1, 1](ours)
    body(pythons)
    assert ours.tolist() == pythons.tolist()


def test_a_variable_holds_every_assignment_that_reaches_it(target):
    @wf.kernel
    def total(x, y, out):
        for _ in wf.grid(1):
            early = 1
            copy = early
            for i in range(len(x)):
                copy = early / 3
                early = early + x[i]
                early = early + y[i]
            out[0], out[1] = early, copy

    out = np.zeros(2)
    total(np.array([100, 100], np.int8), np.array([0.25, 0.25]), out)
    assert out.tolist() == [201.5, 101.25 / 3]
