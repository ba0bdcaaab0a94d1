"""Python cannot tell `kernel[(3, 2)]` from `kernel[3, 2]`."""

import re

import numpy as np
import pytest

import warpfit as wf
from warpfit.errors import ArgumentError


def row():
    return wf.block_idx.y


def mark(out):
    if wf.thread_idx.x == 0:
        out[row(), wf.block_idx.x] = 1


def count_layers(out):
    out[0, 0] = wf.grid_dim.z


def number(out):
    out[0, wf.block_idx.x * wf.block_dim.x + wf.thread_idx.x] = 1


@pytest.mark.parametrize("in_program", [False, True])
@pytest.mark.parametrize(
    ("body", "block", "grid"),
    [
        (mark, None, (3, 2)),
        (count_layers, None, (3, 2)),
        (mark, 2, (3, 2)),
        (number, 64, (3, 2)),
        (mark, None, (3, 2, 1)),
    ],
)
def test_the_refusal_shows_the_spelling_that_works(body, block, grid, in_program):
    kernel, out = wf.kernel(body, block=block), np.zeros((2, 3))

    def launch(out):
        kernel[grid](out)

    with pytest.raises(ArgumentError, match=re.escape(f"kernel[{grid},]")):
        (wf.program(launch) if in_program else launch)(out)
    assert not out.any()


def test_a_run_time_pair_in_a_program():
    kernel = wf.kernel(mark)
    with pytest.raises(wf.CompileError, match=re.escape("kernel[(x, y),]")):
        wf.program(lambda out: kernel[out.shape[::-1]](out))(np.zeros((2, 3)))
    with pytest.raises(ArgumentError, match=re.escape("kernel[(x, 2),]")):
        wf.program(lambda out: kernel[(out.shape[1], 2)](out))(np.zeros((2, 3)))


def test_the_spellings_that_work_do_not_let_the_other_through():
    kernel, out = wf.kernel(mark), np.zeros((2, 3))
    kernel[(3,), 2](out)
    assert out.tolist() == [[1, 1, 1], [0, 0, 0]]
    with pytest.raises(ArgumentError, match=r"mark reads wf.block_idx.y.*kernel\[\(3,\), 2\]"):
        kernel[3, 2](out)
    kernel[(3, 2),](out)
    assert out.all()
    assert kernel.compile(out, grid=3, block=2).launch.grid == (3, 1, 1)


def test_a_kernel_of_one_axis_takes_a_pair_as_grid_and_block():
    out = np.zeros((1, 8))
    wf.kernel(number, block=2)[3, 2](out)
    assert out.tolist() == [[1] * 6 + [0] * 2]
