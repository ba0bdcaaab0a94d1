import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from warpfit.cli import main

CALLS = """
import numpy as np, warpfit as wf
boxes = np.array([[0, 0, 2, 2]] * 40, np.float32)
assert wf.soft_nms(boxes, np.ones(40, np.float32), method="linear").indices.tolist() == [0]
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_warmed_operator_compiles_nothing(tmp_path, device):
    environment = os.environ | {
        "WARPFIT_CACHE_DIR": str(tmp_path),
        "WARPFIT_DEBUG": "",
        "WARPFIT_TARGET": device,
    }
    warm = [sys.executable, "-m", "warpfit", "warm", "soft_nms", "--dtype", "float32"]
    assert subprocess.run(warm, env=environment, capture_output=True, text=True).stdout.startswith(
        "2 variant(s)"
    )
    entries = set(tmp_path.glob("*/*"))
    subprocess.run([sys.executable, "-c", CALLS], env=environment, check=True)
    assert set(tmp_path.glob("*/*")) == entries


def test_a_chip_that_is_absent(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPFIT_CACHE_DIR", str(tmp_path))
    assert (
        CliRunner().invoke(main, ["warm", "soft_nms", "--target", "Orin NX", "--dtype", "float32"]).exit_code
        == 0
    )
    assert any(b"for 'sm_87'" in entry.read_bytes() for entry in tmp_path.glob("*/*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--target gfx942", "keeps no binaries"),
        ("soft_nms sum --dtype float16", "no float16 variant of sum"),
        ("nsm", "is not one of"),
        ("sum", "Not a directory"),
    ],
)
def test_refusals(tmp_path, monkeypatch, arguments, message):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WARPFIT_CACHE_DIR", str(tmp_path / ("file/cache" if arguments == "sum" else "cache")))
    result = CliRunner().invoke(main, ["warm", "--target", "cpu", *arguments.split()])
    assert result.exit_code == 2 and message in result.stderr
