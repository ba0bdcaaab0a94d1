"""`wf.native`. On a GPU these run the text, and elsewhere they run the body and compile the text."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfit as wf


def mapping(function):
    @wf.kernel
    def each(x, out):
        for i in wf.grid(len(x)):
            out[i] = function(x[i])

    return each


def source_of(function, chip="sm_90", dtype=np.uint32):
    return mapping(function).compile(np.zeros(4, dtype), np.zeros(4, dtype), target=chip).source


@wf.native(ptx="brev.b32 $result, $word;")
def reversed_bits(word):
    result = wf.uint32(0)
    for k in range(32):
        result |= (word >> k & 1) << wf.uint32(31 - k)
    return wf.uint32(result)


@wf.native(cuda="cbrtf", hip="cbrtf", opencl="cbrt")
def cbrt(x):
    return wf.copysign(abs(x) ** (1 / 3), x)


def test_ptx(target):
    x = np.random.default_rng(0).integers(0, 2**32, 100, np.uint32)
    mapping(reversed_bits)(x, out := np.empty_like(x))
    assert out.tolist() == [int(f"{word:032b}"[::-1], 2) for word in x]


def test_a_vendors_function_whose_name_a_variable_has(target):
    def twice(x, function=cbrt):
        cbrt = cbrtf = function(x)
        return cbrt + cbrtf

    x = np.linspace(-9, 9, 50, dtype=np.float32)
    mapping(twice)(x, out := np.empty_like(x))
    assert_allclose(out, 2 * np.cbrt(x), rtol=1e-6)


def test_only_its_own_target_gets_the_text():
    assert "brev.b32" in source_of(reversed_bits) and "for (int k" not in source_of(reversed_bits)
    assert "brev" not in source_of(reversed_bits, "cpu")
    assert "cbrtf(" in source_of(cbrt, dtype=np.float32) and "cbrtf(" not in source_of(
        cbrt, "cpu", np.float32
    )


def test_python_runs_the_body():
    @wf.native(ptx="add.s32 $result, $x, 1;")
    def following(x):
        return x + 1

    assert following(2) == 3


def test_the_text_can_depend_on_the_chip():
    @wf.native(ptx=lambda x: "redux.sync.or.b32 $result, $x, -1;" if wf.this_chip.has_warp_reduce else None)
    def warp_or(x):
        for bit in range(5):
            x |= wf.shuffle_xor(x, 1 << bit)
        return x

    assert "redux" in source_of(warp_or) and "redux" not in source_of(warp_or, "sm_75")


def test_every_kind_of_operand(target):
    @wf.native(
        ptx="mov.b32 $result[0], $halves; { .reg .b32 t; mad.lo.s32 t, $pair[1], $factor, $byte; "
        "$operation.s32 $result[1], t, $pair[0]; } mov.b16 $result[2], $halves[1]; "
        "cvt.f64.f32 $result[3], $real;"
    )
    def mixed(halves, pair, byte, real, factor, operation):
        low, high = [wf.uint32(wf.bitcast(x, wf.uint16)) for x in halves]
        return low | high << 16, pair[1] * factor + wf.int32(byte) - pair[0], halves[1], wf.float64(real)

    @wf.kernel
    def apply(halves, numbers, out):
        for i in wf.grid(1):
            pair = numbers[0], numbers[1]
            out[i] = mixed(wf.load(halves, 0, lanes=2), pair, wf.int8(numbers[2]), wf.float32(0.1), 7, "sub")

    halves, out = np.float16([1.5, -2.25]), np.zeros((1, 4))
    apply(halves, np.int32([5, 6, -3]), out)
    assert out[0].tolist() == [halves.view(np.uint32)[0], 34, -2.25, float(np.float32(0.1))]


@wf.native(ptx="st.global.cs.v2.f32 [$place], $pair;", aligned=8)
def stream_out(place, pair):
    wf.store(place, 0, pair)


@wf.kernel
def fill_rows(out):
    for i in wf.grid(len(out)):
        before = out[i, 0]
        stream_out(out[i], wf.vector(before + 1, before + 2))
        out[i, 2] = out[i, 1] + before


@pytest.mark.parametrize("columns", [slice(0, 4), slice(1, 5), slice(0, 8, 2)], ids=str)
def test_an_array_is_written_in_order_and_only_where_the_text_can_reach_it(target, columns):
    out = np.full((40, 8), 10, np.float32)[:, columns]
    built = fill_rows.compile(out, target="sm_90")
    assert ("st.global.cs" in built.source) == (columns == slice(0, 4))
    fill_rows(out)
    assert_array_equal(out, np.tile([11, 12, 22, 10], (40, 1)))


def test_what_the_body_writes_is_refused_if_it_is_read_only():
    @wf.kernel
    def write(out):
        stream_out(out, wf.vector(out.dtype(1), 2))

    (out := np.zeros(2, np.float32)).flags.writeable = False
    with pytest.raises(wf.ArgumentError, match="read-only"):
        write[1, 1](out)
    assert "const float" not in write.compile(out.copy(), grid=1, block=1, target="sm_90").source


def test_the_text_stays_text():
    @wf.native(ptx='mov.u32 $result, %laneid; // ");} $$x ??/ \\ %0\n')
    def lane(x):
        return wf.uint32(wf.lane_idx)

    built = mapping(lane).compile(np.zeros(4, np.uint32), np.zeros(4, np.uint32), target="sm_90")
    assert '%laneid; // ");} $x ??/ \\ %0' in built.ptx


@pytest.mark.parametrize(
    ("options", "body", "message"),
    [
        ({"ptx": "mov.b32 $result, $y;"}, lambda x: x, r"has \$y; it can have \$x, \$result"),
        ({"ptx": "mov.b32 $result, $x[2];"}, lambda x: x, "no such item"),
        ({"ptx": "trap;"}, lambda x: x, r"unset; write it to \$result"),
        ({"ptx": "mov.b32 $result, $x;"}, lambda x: int(x), "returns sized numbers"),
        ({"ptx": lambda x: 3}, lambda x: x, "give text known at compile time"),
        ({"cuda": "f(); g"}, lambda x: x, "not the name of a function"),
    ],
)
def test_mistakes(options, body, message):
    with pytest.raises(wf.CompileError, match=message):
        source_of(wf.native(**options)(body))


def test_a_python_number_has_no_register():
    with pytest.raises(wf.CompileError, match=r"gets a Python int as word.*wf.int32\(word\)"):
        source_of(lambda x: reversed_bits(int(x)))


def test_bad_ptx_is_not_blamed_on_warpfit():
    with pytest.raises(wf.TargetError, match=r"(?s)wf\.native.*bogus"):
        source_of(wf.native(ptx="bogus.b32 $result, $x;")(lambda x: x))


@pytest.mark.parametrize("options", [{"ptx": 3}, {"aligned": 3}])
def test_bad_options(options):
    with pytest.raises(wf.Error, match="; give"):
        wf.native(**options)
