"""`warpfit check` on warpfit's own kernels, programs and operators."""

import json
import sys
import warnings
from pathlib import Path
from textwrap import dedent

import pytest
from click.testing import CliRunner

import warpfit as wf
from warpfit import plan
from warpfit.backends import nvrtc
from warpfit.checking.builds import judge_build
from warpfit.checking.catalogue import own_examples
from warpfit.cli import main
from warpfit.errors import FitParts

OPERATORS = own_examples()

DATA = Path(__file__).parents[1] / "data" / "check"

SAXPY = """
@wf.kernel
def saxpy(a: float, x: wf.Array, y, bias: wf.Array | None = None, *, twice: bool = False):
    for i in wf.grid(len(x)):
        y[i] += a * x[i] * (1 + twice) + (0 if bias is None else bias[i])
"""
TRANSPOSE = """
@wf.kernel
def transpose(x: wf.Array, target: wf.Array):
    for i, j in wf.grid(x.shape[0], x.shape[1]):
        target[j, i] = x[i, j]
"""
STAGE = """
@wf.kernel(block=64)
def stage(x: wf.Array, size: {size}, dtype: wf.Const[object] = wf.float32):
    tile = wf.shared(dtype, size)
    tile[wf.thread_idx.x] = x[wf.thread_idx.x]
    wf.barrier()
    x[wf.thread_idx.x] = tile[size - 1]
"""
HUNGRY = """
@wf.kernel
def hungry(x, out):
    for i in wf.grid(len(out)):
        values = [x[i + k] for k in range(40)]
        for _ in range(len(x) // 1024):
            values = [values[k] * values[k - 1] + 1 for k in range(40)]
        out[i] = sum(values)
"""
PROGRAM = """
@wf.kernel
def copy(pair, step: wf.Const[int]):
    pair[1][wf.thread_idx.x * step] = pair[0][wf.thread_idx.x]

def launch(x, y):
    copy[1, 96]((x, y), 2)

@wf.program
def both(x: wf.Array, y: wf.Array):
    launch(x, y)
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*sources, name="k.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("import warpfit as wf\n" + "".join(map(dedent, sources)))
    return name


def run(*arguments, chip="T4"):
    arguments = ["check", *map(str, arguments), *(["--chip", chip] if chip else [])]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def verdicts(*arguments, chip="T4", exit_code=0):
    result = run(*arguments, "--json", chip=chip)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


def refusal(*arguments, chip="T4"):
    result = run(*arguments, chip=chip)
    assert result.exit_code == 2, result.output
    return result.stderr


def test_arguments_come_from_annotations_and_defaults():
    file = write(SAXPY, "alias = saxpy\nprint('hello')\nif __name__ == '__main__':\n    raise SystemExit(3)")
    first, second = verdicts(file, "--chip", "H100")
    assert first["call"] == "saxpy(a=1.0, x=float32[:], y=float32[:], bias=None, twice=False)"
    assert (first["chip"], first["status"], first["block"], first["estimate"]) == ("sm_90", "ok", 256, False)
    assert (second["chip"], second["kernel"]) == ("sm_75", "saxpy") and second["registers"] > 0


def test_an_arg_for_one_kernel_wins():
    options = ["transpose.x=int8[3, :]", "x=bfloat16[:]", "target=float16[:,:]", "bias=float64[7]"]
    found = verdicts(write(SAXPY, TRANSPOSE), *(f"--arg={option}" for option in options))
    assert [verdict["call"] for verdict in found] == [
        "saxpy(a=1.0, x=bfloat16[:], y=float32[:], bias=float64[7], twice=False)",
        "transpose(x=int8[3,:], target=float16[:,:])",
    ]


def test_a_wrong_guess_names_the_options_to_give():
    message = refusal(write(TRANSPOSE))
    assert "transpose(x=float32[:], target=float32[:]) does not compile for T4 (sm_75)" in message
    assert "x.shape[1]" in message
    assert "--arg 'transpose.x=float32[:]' --arg 'transpose.target=float32[:]'" in message


def test_one_name_is_picked():
    file = write(SAXPY, TRANSPOSE)
    assert [verdict["kernel"] for verdict in verdicts(f"{file}:saxpy")] == ["saxpy"]
    assert "has no kernel or program named 'saxy'. Did you mean 'saxpy'?" in refusal(f"{file}:saxy")


def test_too_much_shared_memory_fails_with_the_fix():
    file = write(STAGE.format(size="wf.Const[int]"))
    assert "give one, as in --arg stage.size=64" in refusal(file)
    fits, fails = verdicts(
        file, "--chip", "A100", "--arg", "size=10_000", "--arg", "dtype=float64", exit_code=1
    )
    assert (fits["status"], fits["shared_bytes"], fits["notes"]) == ("ok", 80_000, [])
    assert (fails["status"], fails["kernel"], fails["registers"]) == ("fail", "stage", None)
    assert fails["problem"].startswith("needs 80000 bytes of shared memory a block, but T4 (sm_75) allows")
    assert fails["fix"].startswith("use 14464 bytes less")
    rows = [" ".join(row.split()) for row in run(file, "--arg", "size=20_000").output.splitlines()]
    assert rows[2] == "fail - - - - - - stage(x=float32[:], size=20000, dtype=float32)"
    assert rows[4].startswith("fix: use 14464 bytes less")


def test_shared_memory_sized_at_run_time():
    file = write(STAGE.format(size="int"), "@wf.program\ndef run(x):\n    stage[1](x, len(x))")
    alone, launched = verdicts(file, "--arg", "size=1000")
    assert alone["shared_bytes"] == 4000 and "give the largest with --arg" in alone["notes"][0]
    assert "not counted" in launched["notes"][0]
    assert "use a smaller tile" in verdicts(file, "--arg", "size=100_000", exit_code=1)[0]["fix"]


def test_a_block_that_spills_is_a_warning():
    if "sm_53" not in nvrtc.supported_architectures():
        pytest.skip("this NVRTC does not compile for sm_53")
    file = write(HUNGRY)
    assert verdicts(file, chip="Jetson Nano")[0]["spill_bytes"] == 0
    (spilled,) = verdicts(file, "--block", 1024, chip="Jetson Nano")
    assert (spilled["status"], spilled["registers"], spilled["block"]) == ("warning", 32, 1024)
    assert spilled["problem"].startswith("spills") and spilled["fix"].startswith("use a smaller block")
    assert verdicts(file, "--block", 1024, "--strict", chip="Jetson Nano", exit_code=1)[0]["status"] == "fail"


def test_a_block_for_every_kernel_spares_those_written_for_one():
    file = write(SAXPY, STAGE.format(size="wf.Const[int] = 64"))
    assert [verdict["block"] for verdict in verdicts(file, "--block", "16x8")] == [128, 64]
    assert "needs 2048 threads a block" in verdicts(file, "--block", "saxpy=2048", exit_code=1)[0]["problem"]
    assert "stage is written for a block of (64, 1, 1)" in refusal(file, "--block", "stage=128")


def test_a_kernel_that_only_a_program_can_launch():
    file = write(PROGRAM)
    result = run(file)
    assert result.exit_code == 0 and "copy in both(x=float32[:], y=float32[:])" in result.stdout
    assert "copy is checked only as its programs use it" in result.stderr
    assert verdicts(file)[0]["block"] == 96
    assert "--arg copy.step=64" in refusal(file, "--block", "copy=32")
    assert "--block does not apply to the program both" in refusal(file, "--block", "both=32")


def test_a_kernel_that_a_program_only_mentions_is_not_passed_in_silence():
    sometimes = """
        @wf.kernel
        def broken(x: wf.Array):
            x[0] = undefined_name

        @wf.program
        def run(x: wf.Array, fancy: wf.Const[bool] = False):
            if fancy:
                broken[1, 1](x)
    """
    file = write(SAXPY, sometimes)
    saxpy, broken = verdicts(file)
    assert (saxpy["status"], broken["status"]) == ("ok", "warning") and "undefined_name" in broken["problem"]
    assert "1 ok, 1 with a warning" in run(file).stdout and run(file, "--strict").exit_code == 1


def test_options_that_nothing_takes_are_refused():
    assert "--shared does not apply" in refusal(write(SAXPY), "--shared", 999_999)
    assert "--block does not apply" in refusal("soft_nms", "--block", 2048)
    for subject in (f"{write(PROGRAM)}:both", write(STAGE.format(size="int"), name="fixed.py")):
        assert "--block does not apply" in refusal(subject, "--block", 2048)
    with pytest.raises(wf.ArgumentError, match="--block does not apply"):
        wf.check(wf.box_iou, chips="T4", blocks="2048")


def test_a_bare_arg_reaches_an_operator_with_examples():
    with pytest.raises(wf.ArgumentError, match=r"float64\[:,9\].* does not compile"):
        wf.check(wf.box_iou, chips="T4", args=f"{next(iter(wf.box_iou.parameters))}=float64[:,9]")


def test_chips_and_numbers_need_not_be_text():
    file, t4 = write(SAXPY), wf.chip("T4")
    assert [(x.product, x.block) for x in wf.check(file, chips=t4, blocks=128)] == [("T4", 128)]
    assert [(x.chip, x.block) for x in wf.check(file, chips=[wf.chip("sm_90")], blocks=[64])] == [
        ("sm_90", 64)
    ]


@pytest.mark.parametrize("name", ["target", "block", "grid"])
def test_a_keyword_only_parameter_named_like_an_option_of_compile(name):
    file = write(SAXPY.replace("twice", name))
    assert verdicts(file)[0]["block"] == 256
    assert "rename it, or move it before the *" in refusal(file, "--arg", f"{name}=True")


def test_other_warnings_are_not_swallowed():
    def build():
        warnings.warn("mind this", stacklevel=1)
        raise wf.FitError("any wording", parts=FitParts("k", "needs: more", "use less"))

    with pytest.warns(UserWarning, match="mind this"):
        (found,) = judge_build("k.py", "k()", build, wf.chip("T4"), strict=False)
    assert (found.kernel, found.problem, found.fix) == ("k", "needs: more", "use less")


def test_each_file_imports_its_own_neighbours():
    search_path = sys.path[:]
    for folder, block in (("a", 32), ("b", 64)):
        write(f"BLOCK = {block}", name=f"{folder}/sizes.py")
        write(
            "from sizes import BLOCK",
            SAXPY.replace("kernel", "kernel(block=BLOCK)"),
            name=f"{folder}/json.py",
        )
    assert [verdict["block"] for verdict in verdicts("a/json.py", "b/json.py")] == [32, 64]
    assert sys.path == search_path and sys.modules["json"] is json and "sizes" not in sys.modules


def test_a_file_in_a_package():
    write("from .kernels import saxpy", name="package/__init__.py")
    write("BLOCK = 96", name="package/sizes.py")
    write(
        "from .sizes import BLOCK", SAXPY.replace("kernel", "kernel(block=BLOCK)"), name="package/kernels.py"
    )
    assert [verdict["block"] for verdict in verdicts("package/kernels.py", "package/__init__.py")] == [96, 96]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", "k.py:2: importing it raised ZeroDivisionError: division by zero"),
        ("import absent_module", "k.py:2: importing it raised ModuleNotFoundError"),
        ("raise SystemExit(0)", 'under `if __name__ == "__main__":`'),
        ("def (", "importing it raised SyntaxError: invalid syntax (k.py, line 2)"),
        ("x = 1", "k.py: found no kernels: give each @wf.kernel or @wf.program a name at module level"),
        ("@wf.program\ndef idle(): pass", "nothing is launched on T4 (sm_75)"),
        ("@wf.kernel\ndef k(): del k", "Mend it, or give other arguments with --arg"),
    ],
)
def test_bad_files(source, message):
    assert message in refusal(write(source))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--arg=x", "write NAME=SPEC or KERNEL.NAME=SPEC"),
        ("--arg=x=half[:]", "half is not a dtype; use one of bool, int8"),
        ("--arg=a=open('made','w')", "give an array such as float16[:,:]"),
        ("--arg=bais=None", "no parameter is named 'bais'. Did you mean 'bias'?"),
        ("--arg=saxy.a=1", "no parameter is named 'saxy.a'. Did you mean 'saxpy.a'"),
        ("--arg=x=3", "x must be an array"),
        (f"--arg=x=int8[{10**30}]", "too large to make here: give smaller extents"),
        ("--block=saxy=64", "no kernel is named 'saxy'. Did you mean 'saxpy'?"),
        ("--shared=saxpy=64", "--shared does not apply to saxpy"),
        ("absent.py:k", "absent.py: no such file"),
        ("nsm", "nsm: no such file or operator: name a file, argmax, argmin, argsort, assemble_masks"),
    ],
)
def test_bad_options(option, message):
    assert message in refusal(write(SAXPY), option)
    assert not Path("made").exists()


@pytest.mark.parametrize("file", ["k.py", "k.cu"])
def test_the_target_rule(file, monkeypatch):
    write(SAXPY)
    Path("k.cu").write_text("__global__ void k() {}")
    monkeypatch.setattr(plan, "gpu_count", lambda: 0)
    assert "there is no GPU here to compile for: name a chip" in refusal(file, chip=None)
    monkeypatch.setenv("WARPFIT_TARGET", "A100")
    assert verdicts(file, chip=None)[0]["product"] == "A100"
    assert verdicts(file, chip="T4")[0]["product"] == "T4"
    monkeypatch.setenv("WARPFIT_TARGET", "cpu")
    assert "WARPFIT_TARGET is cpu, which is not a GPU: name a chip" in refusal(file, chip=None)
    monkeypatch.setenv("WARPFIT_TARGET", "A1000000")
    assert "WARPFIT_TARGET: " in refusal(file, chip=None)


@pytest.mark.gpu
def test_the_default_is_the_gpu_present():
    assert verdicts(write(SAXPY), chip=None)[0]["chip"] == wf.chip("cuda").name


def test_an_operator_is_checked_in_each_dtype():
    Path("soft_nms").mkdir()
    found = verdicts("soft_nms", chip="H100")
    assert {verdict["status"] for verdict in found} == {"ok"}
    assert len({verdict["call"] for verdict in found}) == len(OPERATORS["soft_nms"]) > 3
    assert all(verdict["call"].startswith("soft_nms(") for verdict in found)


@pytest.mark.slow
def test_every_operator():
    found = verdicts("operators", "--strict", chip=nvrtc.supported_architectures()[0])
    assert {verdict["call"].partition("(")[0] for verdict in found} == set(OPERATORS)


def test_a_file_wins_over_an_operator():
    Path("nms").write_text((DATA / "ninja.log").read_text())
    assert "light" in {verdict["kernel"] for verdict in verdicts("nms")}
