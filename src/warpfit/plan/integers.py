"""Whole numbers: checking the ones users pass, and rounding them."""

import operator
from typing import Any

from warpfit.errors import ArgumentError, ArgumentTypeError


def whole(name: str, value: Any, minimum: int = 0) -> int:
    """`value` as a Python int, so that NumPy's fixed-width integers cannot wrap later."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r}") from None
    if number < minimum:
        raise ArgumentError(f"{name} must be at least {minimum}, not {number}")
    return number


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, unit: int) -> int:
    return ceil_div(a, unit) * unit


def round_down(a: int, unit: int) -> int:
    return a // unit * unit


def power_of_two_covering(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
