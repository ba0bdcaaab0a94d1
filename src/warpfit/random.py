"""Random numbers for kernels, from a seed and an index. They have no state, and no launch changes them.

The generator is Philox 4x32-10 (Salmon and others, 2011). Each step after it is exact or correctly rounded,
so every target gives the same bits. `stream` tells apart several draws for one index.
"""

import math
from typing import Any

import warpfit as wf

__all__ = ["bits", "integers", "normal", "uniform"]

_DIGITS = {wf.float16: 11, wf.bfloat16: 8, wf.float32: 24, wf.float64: 53}
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10


def _words(number: wf.Int) -> tuple[wf.Int, wf.Int]:
    return wf.uint32(wf.uint64(number)), wf.uint32(wf.uint64(number) >> 32)


def bits(seed: wf.Int, index: wf.Int, stream: wf.Int = 0) -> tuple[wf.Int, ...]:
    """Four uint32. Philox's key is the seed, and its counter the index and the stream, low words first."""
    (a, b), (c, d), (low, high) = _words(index), _words(stream), _words(seed)
    for _ in range(_ROUNDS):
        (d_next, c_next), (b_next, a_next) = [
            _words(wf.uint64(x) * y) for x, y in zip((a, c), _MULTIPLIERS, strict=True)
        ]
        a, b, c, d = a_next ^ b ^ low, b_next, c_next ^ d ^ high, d_next
        low, high = low + _KEY_STEPS[0], high + _KEY_STEPS[1]
    return a, b, c, d


def uniform(seed: wf.Int, index: wf.Int, stream: wf.Int = 0, dtype: Any = wf.float32) -> wf.Float:
    """In [0, 1), with as many random bits as the dtype has digits."""
    low, high, _, _ = bits(seed, index, stream)
    digits = _DIGITS.get(dtype)
    assert digits, "uniform numbers are floats; for others use wf.random.integers"
    if dtype == wf.float64:
        return wf.float64((wf.uint64(high) << 32 | low) >> 64 - digits) * 2.0**-digits
    return dtype(wf.float32(low >> 32 - digits) * 2.0**-digits)


def integers(seed: wf.Int, index: wf.Int, low: wf.Int, high: wf.Int, stream: wf.Int = 0) -> wf.Int:
    """An `int` from `low` up to but not including `high`. No value is likelier than another by over 2^-64."""
    assert low < high, "wf.random.integers has nothing to choose from; make high greater than low"
    span, total = wf.uint64(high) - wf.uint64(low), wf.uint64(0)
    for word in bits(seed, index, stream):  # the top 64 bits of a 128-bit fraction times the span
        (span_low, span_high), (total_low, total_high) = _words(span), _words(total)
        total = wf.uint64(word) * span_high + total_high + (wf.uint64(word) * span_low + total_low >> 32)
    return int(wf.int64(wf.uint64(low) + total))


def normal(seed: wf.Int, index: wf.Int, stream: wf.Int = 0) -> wf.Float:
    """A standard normal float32, by Box and Muller's method. It lies within 6.8 of 0."""
    first, second, _, _ = bits(seed, index, stream)
    radius = wf.sqrt(-2 * _log((wf.float32(first) + 0.5) * 2.0**-32))
    angle = wf.float32(wf.int32(second) >> 7) * (math.pi / 2**25)  # a half turn, over which the sine is whole
    series = wf.float32(1)
    for k in wf.unroll(range(13, 1, -2)):
        series = 1 - angle * angle * (1 / (k * (k - 1))) * series
    return radius * (angle * series)


def _log(x: wf.Float) -> wf.Float:
    """Of a float32 in (0, 1], by the series of atanh. A library's would differ between targets."""
    exponent = wf.bitcast(x, wf.int32) - 0x3F3504F3 >> 23  # which leaves a fraction from 0.707 to 1.414
    fraction = wf.bitcast(wf.bitcast(x, wf.int32) - (exponent << 23), wf.float32)
    ratio, series = (fraction - 1) / (fraction + 1), wf.float32(0)
    for k in wf.unroll(range(9, 0, -2)):
        series = 2 / k + ratio * ratio * series
    return wf.float32(exponent) * math.log(2) + ratio * series
