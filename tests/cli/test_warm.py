import os
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from warpfit import plan
from warpfit.cli import main
from warpfit.derived.stand_ins import Layout, stand_ins

CALLS = """
import numpy as np, warpfit as wf
for n in (0, 1, 40, 3001):
    boxes = np.tile(np.float32([0, 0, 2, 2]), (n, 1))
    assert wf.soft_nms(boxes, np.ones(n, np.float32), method="linear").indices.tolist() == [0][:n]
"""

# In these scripts, boxes come in identical pairs that meet no others, and the later of a pair is the better.
PAIRS = """
import sys
import numpy as np, warpfit as wf

def pairs(n):
    x, y = np.divmod(np.arange(n) // 2, 1000)
    rows = np.stack([2 * x, 2 * y, 2 * x + 1, 2 * y + 1, np.arange(n) + 1, 0 * x], 1).astype(np.float32)
    return rows, [i for i in reversed(range(n)) if i % 2 or i == n - 1]

assert sys.argv[1] == "--target"  # the script's own option
for n in map(int, sys.argv[2:]):
    rows, best = pairs(n)
"""
COLUMNS = """
    for _ in range(3):  # the third is replayed
        assert wf.nms(rows[:, :4], rows[:, 4], 0.5, score_threshold=0.0).tolist() == best
"""
MATRIX = """
    boxes = np.ascontiguousarray(rows[:, :4])
    assert wf.box_iou(boxes[:3].copy(), boxes).sum() == sum(min(2, n - i // 2 * 2) for i in range(min(n, 3)))
"""
PATCHED = """
    import torch, torchvision
    with wf.patch("torchvision"):
        rows = torch.from_numpy(rows)
        assert torchvision.ops.batched_nms(rows[:, :4], rows[:, 4], rows[:, 5].long(), 0.5).tolist() == best
"""
ORIENTED = """
    from warpfit.compat.ultralytics import non_max_suppression
    head = np.zeros((1, 6, 2000), np.float32)
    head[0, :2, :n], head[0, 2:4, :n], head[0, 4, :n] = 10 * rows[:, :2].T, 1, 0.5 + rows[:, 4] / 8192
    _, (kept,) = non_max_suppression(head, nc=1, rotated=True, max_det=2000, return_idxs=True)
    assert kept.tolist() == best
"""


def python(*args, cache, **variables):
    environment = os.environ | {"WARPFIT_CACHE_DIR": str(cache), "WARPFIT_DEBUG": ""} | variables
    command = [sys.executable, "-W", "error::RuntimeWarning", *map(str, args)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def without_a_compiler(*args, cache, **variables):
    entries = set(cache.glob("*/*"))
    python(*args, cache=cache, PATH="", **variables)
    assert set(cache.glob("*/*")) == entries  # nor did NVRTC or the `cc` extra run


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_warmed_operator_needs_no_compiler(tmp_path, device):
    said = python(
        "-m", "warpfit", "warm", "soft_nms", "--dtype", "float32", cache=tmp_path, WARPFIT_TARGET=device
    )
    assert said.startswith(f"2 variants for {device}")
    without_a_compiler("-c", CALLS, cache=tmp_path, WARPFIT_TARGET=device)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("body", "recorded", "others"),
    [
        pytest.param(COLUMNS, 4, (0, 1, 2, 37, 513, 9001, 270_000), id="columns"),
        pytest.param(MATRIX, 1, (0, 2, 3, 40, 1001), id="matrix"),
        pytest.param(ORIENTED, 20, (0, 1, 7, 1500), id="oriented", marks=pytest.mark.slow),
        pytest.param(
            PATCHED, 20, (0, 1, 700, 9001), id="patched", marks=[pytest.mark.slow, pytest.mark.frameworks]
        ),
    ],
)
def test_a_recorded_script_needs_no_compiler_at_other_lengths(tmp_path, device, body, recorded, others):
    if body is PATCHED:
        pytest.importorskip("torchvision")
    (script := tmp_path / "detect.py").write_text(PAIRS + body)
    place = {"cache": tmp_path / "cache", "WARPFIT_TARGET": device}
    python("-m", "warpfit", "warm", "--record", script, "--target", recorded, **place)
    without_a_compiler(script, "--target", *others, **place)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x[1],
        lambda x: x[:, :, 4],
        lambda x: x[:, ::-1, :4],
        lambda x: x[1, None, :, 1:5],
        lambda x: x.transpose(0, 2, 1)[:, 4:],
        lambda x: np.ascontiguousarray(x.transpose(0, 2, 1)).transpose(0, 2, 1)[:, :, 4:],
        lambda x: np.broadcast_to(x[0, 0], x.shape[1:]),
    ],
)
def test_a_stand_in_lies_as_the_same_view_of_a_longer_array(view):
    def facts(x):
        return x.shape, [k for k, n in zip(x.strides, x.shape, strict=True) if n > 1], x.ctypes.data % 16

    short, long = (view(np.zeros((2, n, 7), np.float32)) for n in (10, 33))
    layout = Layout.of(short, ["n" if n == 10 else None for n in short.shape], {})
    assert facts(*stand_ins([layout.resized({"n": 33})])) == facts(long)


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("sys.exit(0)", 0, "called no operator"),
        ("raise KeyboardInterrupt", 0, "called no operator"),
        ("sys.exit(3)", 2, "failed with 3"),
    ],
)
def test_how_a_recorded_script_ends(tmp_path, monkeypatch, ending, status, message):
    monkeypatch.setenv("WARPFIT_CACHE_DIR", str(tmp_path / "cache"))
    (script := tmp_path / "ends.py").write_text(f"import sys\n{ending}")
    result = CliRunner().invoke(main, ["warm", f"--record={script}", "--help"])
    assert result.exit_code == status and message in result.output


@pytest.mark.parametrize("fault", ["open('absent')", "wf.chip('absent')", "1 / 0"])
def test_a_recorded_script_that_raises_shows_where(tmp_path, monkeypatch, fault):
    monkeypatch.setenv("WARPFIT_CACHE_DIR", str(tmp_path / "cache"))
    (script := tmp_path / "fails.py").write_text(f"import warpfit as wf\n{fault}")
    result = CliRunner().invoke(main, ["warm", "--record", str(script)])
    assert result.exit_code == 2
    assert f'"{script}", line 2' in result.stderr and f"{script} failed" in result.stderr


def test_a_recorded_script_can_choose_its_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPFIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    seen = []
    monkeypatch.setattr(plan, "gpu_count", lambda: seen.append(os.environ["CUDA_VISIBLE_DEVICES"]))
    (script := tmp_path / "chooses.py").write_text("import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '1'")
    result = CliRunner().invoke(main, ["warm", "--record", str(script)], env={"WARPFIT_TARGET": None})
    assert result.exit_code == 0 and seen == ["1"]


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


AVERAGES = """
import os, sys
from functools import partial
import numpy as np, warpfit as wf
os.chdir("/")

@wf.kernel
def scale(x, factor, out):
    for i in wf.grid(len(x)):
        out[i] = x[i] * factor

@wf.operator
def shares(x: wf.Array):
    return wf.Result(x.dtype, x.shape), partial(scale, x, 1 / x.shape[0])

n = int(sys.argv[1])
assert shares(np.ones(n)).tolist() == [1 / n] * n
"""


def test_a_recorded_script_can_change_directory_and_divide_by_a_length(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "averages.py").write_text(AVERAGES)
    place = {"cache": tmp_path / "cache", "WARPFIT_TARGET": "cpu"}
    command = "import sys; sys.path.remove(''); from warpfit.cli import main; main()"
    python("-c", command, "warm", "--record", script.name, 8, **place)
    without_a_compiler(script, 4096, **place)
