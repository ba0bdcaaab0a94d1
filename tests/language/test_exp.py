"""A CPU's kernels have an `exp` of warpfit's own."""

import numpy as np
import pytest

import warpfit as wf


@wf.kernel
def exponentials(x, out, lanes: wf.Const[int]):
    for i in wf.grid(len(x) // lanes):
        wf.store(out, i * lanes, wf.exp(wf.load(x, i * lanes, lanes=lanes)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_is_right_to_the_last_place_from_underflow_to_overflow(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    edges = np.log(np.array([info.smallest_subnormal, info.smallest_normal, info.max], np.longdouble))
    odd = [0, -0.0, np.inf, -np.inf, np.nan, info.max, info.min, info.smallest_subnormal]
    any_bits = rng.integers(0, 256, 20_000 * info.bits // 8, np.uint8).view(dtype)
    spread = [rng.uniform(edges[0] - 3, edges[2] + 3, 100_000), *(x + rng.normal(0, 1, 1000) for x in edges)]
    x = np.concatenate([odd, any_bits, *spread]).astype(dtype)
    results = [np.empty_like(x), np.empty_like(x)]
    for lanes, out in zip((1, 8), results, strict=True):
        exponentials(x, out, lanes)
    exact = np.exp(x.astype(np.longdouble))
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(results[0][~finite], rounded[~finite])
    assert (abs(results[0] - exact)[finite] <= 1.25 * np.spacing(rounded[finite])).all()
    assert results[0][0] == 1
