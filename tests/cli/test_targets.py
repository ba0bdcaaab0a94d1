import json
import sys

import pytest
from click.testing import CliRunner
from opencl_device import skip_without_opencl

from warpfit.cli import main
from warpfit.plan import gpu_count, opencl


def listed():
    return {row["target"]: row for row in json.loads(CliRunner().invoke(main, ["targets", "--json"]).stdout)}


def test_what_this_machine_has():
    skip_without_opencl()
    pytest.importorskip("ziglang")
    rows = listed()
    assert rows["cpu"]["runs"] and rows["opencl:0"]["runs"]
    assert rows["cuda:0"]["runs"] if gpu_count() else "install" in rows["cuda"]["detail"]
    assert (rows["gfx90a, gfx942, gfx1100"]["compiles"], rows["gfx90a, gfx942, gfx1100"]["runs"]) == (
        True,
        False,
    )
    assert CliRunner().invoke(main, ["targets"]).stdout.split()[:4] == [
        "target",
        "compiles",
        "runs",
        "detail",
    ]


def test_what_is_missing_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl.array", None)
    for name in ("pyopencl", "devices"):
        monkeypatch.setattr(opencl, name, getattr(opencl, name).__wrapped__)
    assert "pip install 'warpfit[opencl]'" in listed()["opencl"]["detail"]
    monkeypatch.setenv("CC", "no-such-compiler")
    assert all("needs a C compiler" in row["detail"] and not row["runs"] for row in listed().values())
