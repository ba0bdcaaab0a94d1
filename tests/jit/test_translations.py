"""A later process skips translating warpfit's own programs, and never anything else."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from jit import scripts

import warpfit as wf
from warpfit.plan import gpu_count

COUNTING = """
    from warpfit.jit import dispatch

    builds, build = [], dispatch.build
    dispatch.build = lambda *args: builds.append(args[0]) or build(*args)
"""


@pytest.fixture
def run(tmp_path):
    settings = {"WARPFIT_DEBUG": "", "WARPFIT_CACHE_DIR": str(tmp_path / "cache")}
    return lambda code, **more: scripts.run(tmp_path, COUNTING + code, **settings, **more)


@pytest.mark.slow
def test_a_second_process_translates_no_operator(run):
    code = """
    for n in (3, 600):
        boxes = np.array([[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]] * (n // 3))
        print(*wf.nms(boxes, -np.arange(float(n)), 0.5))
    x = np.array([1, 7, 3], np.int8)
    print(wf.max(x), wf.min(x), wf.argmax(x), wf.argmin(x), wf.sum(x), len(builds))
    """
    answers, target = ["0", "2", "0", "2", "7", "1", "1", "0", "11"], "cuda" if gpu_count() else "cpu"
    assert run(code, WARPFIT_TARGET=target) == [*answers, "7"]
    assert run(code, WARPFIT_TARGET=target) == [*answers, "0"]


def test_a_callers_operator_is_translated_every_time(run, tmp_path):
    for result, expected in (("a + b", "8"), ("a | b", "7")):
        (tmp_path / "mine.py").write_text(f"def op(a, b):\n    return {result}\n")
        code = """
    from mine import op
    print(wf.reduce(np.array([3, 5]), op, 0), len(builds))
    """
        assert run(code) == [expected, "1"]


@pytest.mark.slow
def test_an_upgrade_is_noticed_even_by_a_process_that_is_running(run, tmp_path):
    copy = shutil.copytree(Path(wf.__file__).parent, tmp_path / "site" / "warpfit")
    site = {"PYTHONPATH": os.pathsep.join([str(copy.parent), *sys.path])}
    total = """
    print(wf.sum(np.arange(5)), len(builds))
    """
    upgrade = f"""
    wf.sum
    with open({str(copy / "ops" / "keys.py")!r}, "a") as module:
        module.write("# newer\\n")
    """
    codes = total, total, upgrade + total, total, total
    assert [run(code, **site)[1] for code in codes] == ["1", "0", "1", "1", "0"]
