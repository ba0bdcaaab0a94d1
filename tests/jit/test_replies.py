"""An answer that kernels only store may go straight to the host's memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warpfit as wf
from warpfit.backends import cc


@wf.kernel(block=1)
def put(answer, value: int):
    answer[0] = value


@wf.kernel(block=1)
def double(answer):
    answer[0] *= 2


def asked_twice(answer, value):
    put[1](answer, value)
    first = answer[0]
    put[1](answer, first + 1)
    return answer[0]


def read_by_a_kernel(answer, value):
    put[1](answer, value)
    double[1](answer)
    return answer[0] - value + 1


def written_after_the_last_wait(answer, value):
    put[1](answer, value + 1)
    result = answer[0]
    put[1](answer, value + 1)
    return result


def not_always_waited_for(answer, value):
    put[1](answer, value + 1)
    return answer[0] if value else 1


@wf.program
def successor(way: wf.Const, value: int):
    return way(wf.scratch(wf.int64, 1), value)


@pytest.mark.parametrize(
    "way", [asked_twice, read_by_a_kernel, written_after_the_last_wait, not_always_waited_for]
)
def test_only_what_is_safe_is_mailed(target, way):
    assert [successor(way, value) for value in range(100)] == list(range(1, 101))
    assert ("mailbox" in successor.compile(way, 0).host_source) == (way is asked_twice)


@wf.program
def in_a_branch(value: int):
    return 1 if value == 0 else asked_twice(wf.scratch(wf.int64, 1), value)


def test_an_answer_in_a_branch_is_mailed(target):
    assert [in_a_branch(value) for value in range(3)] == [1, 2, 3]
    assert "mailbox" in in_a_branch.compile(0).host_source


def test_a_short_nms_needs_no_workspace():
    boxes = np.zeros((50, 4), np.float32)
    source = wf.nms.compile(boxes, boxes[:, 0].copy(), 0.5, target="H100").host_source
    assert "mailbox" in source and "->scratch" not in source


FAILING_CALL = """
static int launch_error, is_capturing;
static int succeed() { return 0; }
static int start() { return launch_error; }
static int ask(handle stream, int *answer) { return *answer = is_capturing, 0; }

int stays_lent(int launches, int error, int reads, int capturing) {
  static char mailboxes[MAILBOXES][WF_MAILBOX_BYTES];
  driver.cuCtxGetCurrent = (void *)succeed, driver.cuGetErrorName = (void *)succeed;
  driver.cuStreamSynchronize = (void *)succeed, driver.cuLaunchKernel = (void *)start;
  driver.cuStreamIsCapturing = ask, launch_error = error, is_capturing = capturing;
  gpu device = {.mailboxes = mailboxes};
  wf_call call = {.device = &device.table};
  enter(&call);
  call.mailbox = lend_mailbox(&call);
  if (launches) launch(&call, &(wf_kernel){0}, (wf_dim3){0}, (wf_dim3){0}, 0, 0);
  if (reads) read_back(&call, 0, 0, 0);
  wf_fail(&call, WF_CHECK, "a check failed");
  leave(&call);
  return device.lent[0];
}
"""


def test_a_failed_call_keeps_its_mailbox_only_while_a_kernel_may_write_to_it():
    library = cc.load_library(cc.compile_library(cc.native_source("cuda.c") + FAILING_CALL, "-ldl"))
    assert library.stays_lent(True, 0, False, False)
    assert library.stays_lent(True, 0, True, True)  # the graph may be replayed
    assert not library.stays_lent(False, 0, False, False)
    assert not library.stays_lent(True, 1, False, False)  # the launch was refused
    assert not library.stays_lent(True, 0, True, False)


@pytest.mark.gpu
def test_more_threads_than_mailboxes_get_their_own_answers():
    values = list(range(5000))
    with ThreadPoolExecutor(100) as pool:
        assert list(pool.map(lambda value: successor(asked_twice, value) - 1, values)) == values
