"""A call that is replayed gives what the first gave, for its own arrays."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from opencl_device import skip_without_opencl

import warpfit as wf
from warpfit.derived.portable import copy
from warpfit.derived.replays import with_replay
from warpfit.jit.arrays import empty_like, from_host
from warpfit.plan.opencl import devices, pyopencl

RNG = np.random.default_rng(0)


def test_other_values_strides_and_aliases():
    x = RNG.integers(0, 2, 14).astype(np.float32)
    for mask, values in [(x[:7], x[7:])] * 4 + [(x[::2], x[1::2]), (y := x[:7], y), (x[7:], x[:7])]:
        assert_array_equal(wf.compress(mask, values), values[mask != 0])
    assert any(wf.compress.replays.values())
    for _ in range(4):
        wf.compress(x, x)
    assert_array_equal(wf.compress(x, 1 - x), np.zeros(int(x.sum())))


def test_numbers_that_are_equal_but_not_alike():
    x = np.zeros(3, np.float32)
    for fill in [0, 0.0] * 4 + [-0.0, 0.0] * 4:
        assert np.signbit(wf.compress_padded(x > 0, x, fill=fill)[0]).tolist() == [np.signbit(fill)] * 3


def test_a_plan_that_goes_by_strides_or_values_is_made_again():
    for x in [RNG.random((3, 3)) for _ in range(4)] + [RNG.random((3, 3)).T]:
        assert_array_equal(wf.cumsum(x), x.cumsum())
        assert_array_equal(wf.max(x, (1,)), x.max(1))
        assert_array_equal(wf.compress(x[0] > 0.5, x, 0), x[x[0] > 0.5])


def test_a_sum_has_the_same_bits_whatever_came_before():
    x = RNG.random((300, 300), np.float32)
    first = wf.mean(x.T, 1)
    for _ in range(4):
        wf.mean(x, 1)
    assert_array_equal(wf.mean(x.T, 1), first)


def test_results_are_fresh_each_time():
    boxes, limits = np.array([[[0, 0, 1, 1.0]]]), {"score_threshold": 0.1, "iou_threshold": 0.5}
    found = [wf.multiclass_nms(boxes, np.full((1, 1, 1), k / 8), **limits) for k in range(5)]
    assert [x.scores[0, 0] for x in found] == [k / 8 for k in range(5)]


def test_views_and_temporaries_are_made_again():
    for _ in range(4):
        x = RNG.integers(0, 9, (3, 70_000)).astype(np.float64)
        assert_array_equal(wf.sum(x.T, 0), x.sum(1))
        assert_array_equal(wf.sum(x[:, :5]), x[:, :5].sum())  # which is flattened by a copy
        assert_array_equal(wf.max(x, 1, keepdims=True), x.max(1, keepdims=True))
    assert sum(map(callable, [*wf.sum.replays.values(), *wf.max.replays.values()])) >= 3


def test_arrays_that_travel_in_a_tuple_are_not_taken_for_constants():
    boxes = np.float32([[0, 0, 0, 3, 3]])
    for level in range(5):
        assert (wf.roi_align(np.full((1, 2, 4, 4), level, np.float32), boxes, 2) == level).all()


def test_out_may_change_its_strides_and_come_to_overlap_the_input():
    for turn in range(20):
        memory = RNG.integers(0, 9, 30)
        x, out = memory[:10], [memory[10:20], memory[10::2], memory[5:15], memory[:10]][turn // 5]
        expected = memory.copy()
        expected[np.arange(30)[[np.s_[10:20], np.s_[10::2], np.s_[5:15], np.s_[:10]][turn // 5]]] = x.cumsum()
        assert wf.cumsum(x, out=out) is out
        assert_array_equal(memory, expected)
    assert any(replay for key, replay in wf.cumsum.replays.items() if isinstance(key[-1], tuple))


def test_a_wrong_out_is_refused_after_many_right_ones():
    x, out = np.arange(6.0), (np.zeros(2), np.zeros(2, np.int64))
    for k in range(5):
        assert wf.topk(x + k, 2, out=out).values.tolist() == [5 + k, 4 + k]
    out[1].flags.writeable = False
    for wrong in (out, out[::-1], out[:1], out[0], (np.zeros(3), np.zeros(3, np.int64))):
        with pytest.raises((ValueError, TypeError)):
            wf.topk(x, 2, out=wrong)


def test_an_upload_is_not_replayed_as_an_empty_array():
    skip_without_opencl()
    cl = pyopencl()
    context = cl.Context(devices()[:1])
    like = cl.array.to_device(cl.CommandQueue(context), np.zeros(2, np.float32))

    def work():
        copy(from_host(like, np.float32([3, 4])), out := empty_like(like, 2, wf.float32))
        return [out], None

    result, replay = with_replay([like], work, lambda arrays, _: arrays[0])
    assert result.get().tolist() == [3, 4] and replay is None
