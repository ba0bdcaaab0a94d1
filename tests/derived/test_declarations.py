"""A user's own operator, from Python and in a program."""

import inspect
import pickle
from functools import partial

import cloudpickle
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from user_operators import areas, extreme_boxes, flip, mirror

import warpfit as wf
from warpfit.cli import main

BOXES = np.array([[0, 0, 2, 3], [1, 1, 2, 2], [0, 0, 4, 4], [5, 5, 7, 7]], np.float32)


def test_the_eager_call(target):
    assert areas(BOXES, 2).tolist() == [12, 2, 32, 8]
    out = np.zeros(8, np.float32)[::2]
    assert areas(BOXES, scale=np.float32(0.5), out=out) is out and out.tolist() == [3, 0.5, 8, 2]


def test_several_results_have_names():
    found = extreme_boxes(BOXES, np.int8(2), end="small")
    assert (found.sizes.tolist(), found.indices.tolist()) == ([1, 4], [1, 3])
    assert list(inspect.signature(extreme_boxes).parameters) == ["boxes", "k", "end", "out"]


@pytest.mark.parametrize("view", [slice(None), slice(None, None, -1)])
def test_out_may_overlap_the_input(view):
    x = np.arange(9.0)
    assert flip(x, out=x[view]).tolist() == list(range(9))[::-1]

    @wf.program
    def in_place(x, out):
        flip(x, out=out)

    in_place(x := np.arange(9.0), x[view])
    assert x[view].tolist() == list(range(9))[::-1]


@wf.program
def largest(boxes, k: int, out):
    mirror(extreme_boxes(boxes, min(k, 200)).indices, out)


def test_in_a_program():
    largest(BOXES, 3, out := np.zeros(3, np.int64))
    assert out.tolist() == [3, 0, 2]
    assert "copy" not in [x.name for x in largest.compile(BOXES, 3, out, target="cpu").kernels]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: areas(BOXES[:, :3]), ValueError, r"shape \(4, 3\); pass"),
        (lambda: areas(BOXES.tolist()), wf.ArgumentTypeError, "boxes is a list"),
        (lambda: areas(BOXES, "2"), wf.ArgumentTypeError, "scale is a str"),
        (lambda: areas(BOXES, out=np.zeros(4)), wf.ArgumentTypeError, "out holds float64"),
        (lambda: areas(BOXES, out=np.zeros(5, "f4")), wf.ArgumentError, r"result needs \(4,\)"),
        (lambda: extreme_boxes(BOXES, 1, end="big"), wf.ArgumentError, "one of 'small', 'large'"),
        (lambda: extreme_boxes(BOXES, 1, out=BOXES), wf.ArgumentTypeError, r"\(sizes, indices\)"),
        (lambda: largest(BOXES[:, 1:], 3, np.zeros(3, int)), wf.ArgumentError, r"shape \(4, 3\); pass"),
        (lambda: largest(BOXES[0], 3, np.zeros(3, int)), ValueError, r"shape \(4,\); pass"),
        (lambda: largest.compile(BOXES[0], 3, BOXES[0], target="cpu"), ValueError, r"shape \(\?,\); pass"),
        (lambda: largest(BOXES, 5, np.zeros(5, int)), wf.ArgumentError, "k is 5, but the axis has 4"),
        (lambda: largest(BOXES, -1, np.zeros(5, int)), wf.ArgumentError, "k is -1"),
        (lambda: wf.operator(lambda x: x)(BOXES), wf.CompileError, "must return a wf.Result"),
        (lambda: wf.operator(lambda: None), wf.CompileError, "must be an array"),
        (lambda: wf.operator(lambda x, out: None), wf.CompileError, "gets out= for free"),
        (lambda: wf.kernel(lambda x: flip(x))[1](BOXES), wf.CompileError, "from Python or a program"),
    ],
)
def test_the_message_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_packed_results():
    @wf.program
    def fill(x, a, b, c):
        mirror(x, a[1]), mirror(x, b), mirror(x[:2], c)

    @wf.operator(results=("a", "b", "c"), packed=True)
    def three(x):
        n = x.shape[0]
        return wf.Result(x.dtype, (2, n)), wf.Result(np.int32, n), wf.Result(x.dtype, 2), partial(fill, x)

    a, b, c = three(np.arange(3.0))
    assert (a[1].tolist(), b.tolist(), b.dtype, c.tolist()) == ([2, 1, 0], [2, 1, 0], np.int32, [1, 0])
    assert a.base is c.base and not np.shares_memory(a, c)


def test_pickling():
    @wf.operator
    def local(x):
        return wf.Result(x.dtype, x.shape), partial(mirror, x)

    assert pickle.loads(pickle.dumps(areas)) is areas and pickle.loads(pickle.dumps(wf.nms)) is wf.nms
    assert_array_equal(pickle.loads(cloudpickle.dumps(local))(np.arange(3)), [2, 1, 0])


def test_compiling_and_checking_need_no_gpu():
    assert [x.name for x in areas.compile(BOXES, target="sm_80").kernels] == ["measure"]
    verdicts = wf.check(areas, mirror, chips="sm_80")
    assert [(x.status, x.call) for x in verdicts] == [
        ("ok", "areas(float32)"),
        ("ok", "areas(float64)"),
        ("ok", "mirror(x=float32[:], out=float32[:])"),
    ]


FUSSY = """
import warpfit as wf
@wf.operator({})
def fussy(x):
    raise ValueError("no array will do")
"""


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("check --chip sm_80", ""),
        ("export --target cpu -o out", ""),
        ("warm --target cpu", "template='x=T[n]'"),
    ],
)
def test_the_commands_report_an_operators_own_refusal(command, options, tmp_path):
    (file := tmp_path / "fussy.py").write_text(FUSSY.format(options))
    result = CliRunner().invoke(main, [*command.split(), str(file)])
    assert result.exit_code == 2 and "no array will do" in result.stderr


def test_raise_follows_pythons_control_flow():
    def refuse(n):
        raise ValueError(f"{n} is odd")

    def halved(n):
        if n % 2 == 0:
            return n // 2
        return refuse(n)

    @wf.program
    def steps(n: int):
        for _ in range(n % 3):
            n = halved(n)
        return n

    assert [steps(n) for n in (3, 4, 8)] == [3, 2, 2]
    with pytest.raises(wf.ArgumentError, match=r"^7 is odd$"):
        steps(14)
    with pytest.raises(wf.CompileError, match="only an if statement"):
        wf.program(lambda n: 1 if n else refuse(n))(1)
