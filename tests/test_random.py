import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfit as wf

# The known answers that Random123 publishes for Philox 4x32-10: a counter, a key, and the result.
PUBLISHED = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@wf.kernel
def draw(function: wf.Const[object], out: wf.Array):
    for i in wf.grid(len(out)):
        out[i] = function(i)


def drawn(function, dtype, *shape):
    draw(function, out := np.empty(shape or 20_000, dtype))
    return out


def test_philoxs_published_answers(target):
    @wf.kernel
    def generate(counters: wf.Array, keys: wf.Array, out: wf.Array):
        for i in wf.grid(len(out)):
            out[i] = wf.random.bits(keys[i, 0], counters[i, 0], counters[i, 1])

    counters, keys, expected = (np.array(x, np.uint32) for x in zip(*PUBLISHED, strict=True))
    generate(counters.view(np.uint64), keys.view(np.int64), out := np.empty_like(expected))
    assert_array_equal(out, expected)


@pytest.mark.unchecked
def test_each_distribution_follows_from_the_bits_and_is_the_same_everywhere(target):
    words = drawn(lambda i: wf.random.bits(7, i), np.uint32, 20_000, 4)
    assert_array_equal(drawn(lambda i: wf.random.uniform(7, i), np.float32), (words[:, 0] >> 8) / 2**24)
    doubles = drawn(lambda i: wf.random.uniform(7, i, dtype=wf.float64), np.float64)
    assert_array_equal(doubles, (words.view(np.uint64)[:, 0] >> 11) / 2**53)

    whole = [int.from_bytes(x.tobytes(), "little") for x in words[:500]]
    for low, high in ((-3, 4), (-(2**62), 2**62 + 12345)):
        found = drawn(lambda i, low=low, high=high: wf.random.integers(7, i, low, high), np.int64, 500)
        assert found.tolist() == [low + (x * (high - low) >> 128) for x in whole]

    normals = drawn(lambda i: wf.random.normal(7, i), np.float32)
    radii = np.sqrt(-2 * np.log((words[:, 0].astype(np.float32) + np.float32(0.5)).astype(float) / 2**32))
    assert_allclose(normals, radii * np.sin(words[:, 1].view(np.int32) * math.pi / 2**32), atol=2e-6)
    with wf.target("cpu"):
        assert_array_equal(normals, drawn(lambda i: wf.random.normal(7, i), np.float32))


def test_normals_are_normal_and_streams_are_independent():
    first, second = drawn(lambda i: (wf.random.normal(1, i), wf.random.normal(1, i, 1)), float, 200_000, 2).T
    cumulative = [(1 + math.erf(x / math.sqrt(2))) / 2 for x in np.sort(first)]
    assert abs(cumulative - np.linspace(0, 1, len(first))).max() < 0.004  # Kolmogorov and Smirnov's test
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.01


def test_a_half_never_rounds_up_to_1():
    assert drawn(lambda i: wf.random.uniform(0, i, dtype=wf.float16), np.float16).max() == 1 - 2**-11
