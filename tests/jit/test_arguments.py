"""Arrays as callers really have them."""

import mmap
import sys
from types import ModuleType

import numpy as np
import pytest
from detections import greedy_nms, load_list

import warpfit as wf
from warpfit.backends.cpu import CpuBackend
from warpfit.errors import ArgumentError

MACHINES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=["in place", "copied", pytest.param("cuda", marks=pytest.mark.gpu)])
def anywhere(request, monkeypatch):
    """Host arrays go to a GPU and back. Where there is none, the CPU is made to copy them likewise."""
    monkeypatch.setattr(CpuBackend, "uses_host_memory", request.param == "in place")
    with wf.target("cuda" if request.param == "cuda" else "cpu"):
        yield


def add_one(out, x):
    for i in wf.grid(len(x)):
        out[i] = x[i] + 1


@pytest.fixture
def increment(anywhere):
    """A new kernel, since a variant remembers whether it copies."""
    return wf.kernel(add_one)


def unaligned(values):
    view = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype)
    view[:] = values
    return view


def swapped(values):
    return values.astype(values.dtype.newbyteorder())


def packed_field(values):
    records = np.zeros(len(values), [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


class Subclass(np.ndarray):
    pass


LAYOUTS = {
    "reversed": lambda x: x[::-1].copy()[::-1],
    "stepped backwards": lambda x: np.repeat(x[::-1], 3)[::-3],
    "offset": lambda x: np.r_[x[:1], x][1:],
    "unaligned": unaligned,
    "byte-swapped": swapped,
    "packed field": packed_field,
    "subclass": lambda x: x.view(Subclass),
    "masked": np.ma.array,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_are_read_and_written(increment, layout):
    for n in (0, 1, 1000):
        values = np.arange(n, dtype=np.float32)
        x, out = layout(values.copy()), layout(np.zeros_like(values))
        increment(out, x)
        assert (x.tolist(), out.tolist()) == (values.tolist(), (values + 1).tolist())
        increment(x, x)
        assert x.tolist() == (values + 1).tolist()


@pytest.mark.parametrize(("dtype", "offset"), [("<i4", 0), ("<i4", 1), (">i4", 0)])
def test_read_only_memory_is_never_written(increment, tmp_path, dtype, offset):
    (tmp_path / "data").write_bytes(bytes(offset) + np.arange(100, dtype=dtype).tobytes())
    with (tmp_path / "data").open("rb") as file:
        x = np.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), dtype, offset=offset)
    out = np.zeros(100, np.int32)
    for _ in range(2):
        increment(out, x)
        with pytest.raises(ArgumentError, match="out is read-only, but a kernel writes to it"):
            increment(x, out)
    assert out.tolist() == list(range(1, 101))


def test_broadcast_arrays(increment):
    out = np.zeros(50, np.int32)
    increment(out, np.broadcast_to(np.int32(6), 50))
    assert (out == 7).all()
    increment(out, np.broadcast_arrays(np.int32(8), out)[0])
    assert (out == 9).all()


def test_arrays_of_no_dimensions(anywhere):
    @wf.kernel
    def double(out, x):
        for _ in wf.grid(1):
            out[()] = 2 * x[()]

    for dtype in ("<f4", ">f4"):
        out = np.zeros((), dtype)
        double(out, np.array(21, dtype))
        assert out == 42


@pytest.mark.parametrize("shift", [1, -1, 0])
def test_overlapping_arguments_see_each_others_writes(anywhere, shift):
    def smear(out, x):
        for i in range(len(x)):
            out[i] = x[i] + 1
            out[i] += x[i]

    def views(whole):
        return whole[1 + shift : 21 + shift], whole[1:21]

    compiled, whole, expected = wf.kernel(smear), np.arange(22), np.arange(22)
    compiled[1, 1](np.arange(20), np.arange(20))  # this variant may assume that nothing overlaps
    compiled[1, 1](*views(whole))
    smear(*views(expected))
    assert whole.tolist() == expected.tolist()


def test_interleaved_arguments(increment):
    for dtype in ("<i4", ">i4"):
        table = np.arange(30, dtype=dtype).reshape(10, 3)
        increment(table[:, 0], table[:, 2])
        assert table.tolist() == [[k + 3, k + 1, k + 2] for k in range(0, 30, 3)]


def test_overlap_that_a_copy_would_lose_is_refused(increment):
    whole = swapped(np.arange(9))
    with pytest.raises(ArgumentError, match=r"x overlaps an argument that is written.*byte-swapped"):
        increment(whole[1:], whole[:-1])
    assert whole.tolist() == list(range(9))


def test_what_lies_between_the_elements_is_left_alone(monkeypatch):
    """Another thread may write there during the call. The kernel does so here, behind the copy's back."""
    monkeypatch.setattr(CpuBackend, "uses_host_memory", False)
    whole = np.zeros((6, 8), np.int32)

    @wf.kernel(checked=False)
    def overrun(out):
        for i in wf.grid(len(out)):
            for j in range(out.shape[1] + 1):
                out[i, j if i == 0 else 0] = 1

    with wf.target("cpu"):
        overrun(whole[:, 2:5])
    assert whole[0].tolist() == [0, 0, 1, 1, 1, 0, 0, 0]
    assert whole[1:].tolist() == [[0, 0, 1, 0, 0, 0, 0, 0]] * 5


def test_nms_on_columns_of_a_byte_swapped_table():
    data = load_list("deploy_small")
    table = swapped(np.c_[data["boxes"], data["scores"]])
    keep = wf.nms(table[:, :4], table[:, 4], 0.5)
    np.testing.assert_array_equal(keep, greedy_nms(data["boxes"], data["scores"], 0.5))


def test_the_limits_on_arguments():
    identity = wf.program(lambda n: n)
    assert [identity(n) for n in (-(2**63), 2**63 - 1)] == [-(2**63), 2**63 - 1]
    with pytest.raises(ArgumentError, match="n does not fit in 64 bits"):
        identity(2**63)
    for dtype in ("<f4", ">f4"):
        with pytest.raises(ArgumentError, match="n has 17 dimensions, and the limit is 16"):
            identity(np.zeros((1,) * 17, dtype))


PERIOD = 101  # shares no factor with 2^32, so an index that wraps gives another value


@pytest.mark.slow
@pytest.mark.parametrize("machine", MACHINES)
def test_more_than_two_to_the_31_elements(machine):
    @wf.kernel
    def stripe(x):
        for i in wf.grid(len(x)):
            x[i] = i % PERIOD + 1

    x = np.zeros((2**31 // PERIOD + 1000) * PERIOD, np.int8)
    with wf.target(machine):
        stripe(x[:1000])  # the narrow variant must not serve the next call
        stripe(x)
    stripes = x.reshape(-1, PERIOD)
    for first in range(0, len(stripes), 1 << 16):
        assert (stripes[first : first + (1 << 16)] == np.arange(1, PERIOD + 1, dtype=np.int8)).all()


@pytest.mark.slow
@pytest.mark.parametrize("machine", MACHINES)
def test_short_axes_whose_product_passes_two_to_the_32(machine):
    @wf.kernel
    def outer_sum(rows, columns, out):
        for i, j in wf.grid(*out.shape):
            out[i, j] = rows[i] + columns[j]

    rows, columns = ((np.arange(n) % 61 + 1).astype(np.int8) for n in (65_600, 65_539))
    out = np.zeros((len(rows), len(columns)), np.int8)
    with wf.target(machine):
        outer_sum(rows, columns, out)
    assert all((row == value + columns).all() for value, row in zip(rows, out, strict=True))


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.frameworks
def test_cupys_views():
    cupy = pytest.importorskip("cupy")
    for view in (lambda x: x[::-2], lambda x: x[3:4], lambda x: x[:0], lambda x: x.reshape(5, 4)[:, 1]):
        expected, whole = np.arange(20, dtype=np.int16), cupy.asarray(np.arange(20, dtype=np.int16))
        add = view(expected)
        add += 1
        wf.kernel(add_one)(view(whole), view(whole))
        assert whole.get().tolist() == expected.tolist()


@pytest.mark.parametrize("module", ["jax", "jax.core", "torch", "cupy", "pyopencl.array"])
def test_a_library_that_another_thread_has_half_imported(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, ModuleType(module))
    unmet, out = type("Unmet", (np.ndarray,), {}), np.zeros(2)
    wf.kernel(add_one)(out, np.ones(2).view(unmet))
    assert out.tolist() == [2, 2]


def test_only_warpfits_own_subclasses_may_redefine_an_array():
    kind = type("Metres", (np.ndarray,), {"__module__": "warpfit_units", "__add__": None})
    with pytest.raises(TypeError, match="a Metres may mean more than the values in its memory"):
        wf.kernel(add_one)(np.zeros(2), np.ones(2).view(kind))
