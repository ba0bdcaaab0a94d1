import json
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner

from warpfit import plan
from warpfit.backends import nvrtc, tools
from warpfit.checking import readers
from warpfit.checking.cubin import read_cubin
from warpfit.checking.symbols import brief, demangle, spellings
from warpfit.cli import main

DATA = Path(__file__).parents[1] / "data" / "check"
KERNELS, HOST, NINJA = DATA / "kernels.cu", DATA / "host.cu", DATA / "ninja.log"
HUNGRY, BOUNDED, REVERSE = "hungry(float*)", "bounded(float*)", "void tiles::reverse<512>(float*)"
PTX = """
.version 7.0
.target sm_60
.address_size 64
.visible .entry fill(.param .u64 out) .maxntid 64, 2, 1 {
    .reg .b64 address;
    ld.param.u64 address, [out];
    st.global.u32 [address], 1;
    ret;
}
"""


def needs(*names):
    return pytest.mark.skipif(not all(map(tools.find, names)), reason=f"needs {' and '.join(names)}")


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, ["check", *map(str, arguments)], input=stdin, catch_exceptions=False)


def verdicts(*arguments, exit_code=0):
    result = run(*arguments, "--json")
    assert result.exit_code == exit_code, result.output
    return {verdict["kernel"]: verdict for verdict in json.loads(result.stdout)}


def refusal(*arguments):
    result = run(*arguments)
    assert result.exit_code == 2, result.output
    return result.stderr


def compiled(architecture):
    if architecture not in nvrtc.supported_architectures():
        pytest.skip(f"this NVRTC does not compile for {architecture}")
    return nvrtc.compile_cubin(KERNELS.read_text(), architecture)


@pytest.fixture
def no_tools(monkeypatch):
    monkeypatch.setattr(tools, "find", lambda name: [])


@pytest.fixture
def cubin(tmp_path):
    """The test kernels, compiled for sm_75."""
    file = tmp_path / "kernels.cubin"
    file.write_bytes(compiled("sm_75").image)
    return file


@pytest.mark.parametrize(("product", "architecture"), [("Jetson Nano", "sm_53"), ("Jetson TX2", "sm_62")])
def test_the_jetson_failure_and_both_cures(no_tools, product, architecture):
    compiled(architecture)
    found = verdicts(KERNELS, "--chip", product, "--block", 1024, "--block", "reverse=256", exit_code=1)
    hungry, bounded = found[HUNGRY], found[BOUNDED]
    assert hungry["status"] == "fail" and hungry["registers"] > 32 and not hungry["estimate"]
    assert f"{product} ({architecture}) allows 32768" in hungry["problem"]
    assert (bounded["status"], bounded["registers"], bounded["launch_bounds"]) == ("ok", 32, 1024)
    smaller = re.search(r"at most (\d+) threads", hungry["fix"])[1]
    assert verdicts(KERNELS, "--chip", product, "--block", f"hungry={smaller}")[HUNGRY]["status"] == "ok"


@pytest.mark.parametrize("architecture", ["sm_53", "sm_80", "sm_90", "sm_120"])
def test_a_cubin_says_what_its_compiler_said(architecture):
    def summary(kernels):
        fields = ("registers", "shared_bytes", "stack_bytes", "barriers")
        return {(k.name, k.architecture): [getattr(k.resources, field) for field in fields] for k in kernels}

    built = compiled(architecture)
    kernels = read_cubin(built.image)
    assert summary(kernels) == summary(plan.read_ptxas_log(built.log))
    bounds = {demangle(kernel.name): kernel.resources.max_threads for kernel in kernels}
    assert bounds == {"light": None, HUNGRY: None, BOUNDED: 1024, REVERSE: 256}


def test_without_a_block_the_bounds_decide(cubin):
    found = verdicts(cubin, "--chip", "Jetson Nano")
    assert (found[REVERSE]["block"], found[REVERSE]["status"]) == (256, "ok")
    assert found[HUNGRY]["status"] == "warning" and "has no launch bounds" in found[HUNGRY]["problem"]
    assert verdicts(cubin, "--chip", "Jetson Nano", "--strict", exit_code=1)[HUNGRY]["status"] == "fail"
    over = verdicts(cubin, "--block", "tiles::reverse=32x16", exit_code=1)[REVERSE]
    assert "needs 512 threads a block, but its launch bounds on sm_75 allow 256" in over["problem"]


def test_another_architecture_is_an_estimate(cubin):
    assert not any(verdict["estimate"] for verdict in verdicts(cubin).values())
    bounded = verdicts(cubin, "--chip", "sm_53")[BOUNDED]
    assert (bounded["estimate"], bounded["compiled_for"], bounded["status"]) == (True, "sm_75", "ok")
    assert "launch bounds will hold it to 32" in bounded["notes"][0]


def test_dynamic_shared_memory(cubin):
    found = verdicts(cubin, "--shared", 65536, exit_code=1)
    assert found["light"]["status"] == "ok" and "opt-in" in found["light"]["notes"][0]
    assert found[REVERSE]["status"] == "fail" and "2048 static + 65536 dynamic" in found[REVERSE]["problem"]
    assert verdicts(cubin, "--shared", "rev*=0", "--shared", 65536)[REVERSE]["shared_bytes"] == 2048


def test_text_report():
    result = run("-", "--chip", "Jetson Nano", "--block", "hungry=1024", stdin=NINJA.read_text())
    rows = [" ".join(line.split()) for line in result.output.splitlines()]
    assert result.exit_code == 1
    assert rows[0] == "- on Jetson Nano (sm_53)"
    assert "fail ~64 0 0 1024 512 0% hungry(float*)" in rows
    assert "~ is an estimate: compiled for sm_75, not for sm_53" in rows
    assert any(row.startswith("fix: use a block of at most 512 threads") for row in rows)
    assert rows[-1] == "2 ok, 2 with a warning, 1 failed"


def test_names_are_not_markup():
    name = "[bold]k[/red]:smile:"
    assert name in run("-", stdin=NINJA.read_text().replace("light", name)).output


def test_each_chip_gets_the_nearest_build():
    found = json.loads(run(NINJA, "--chip", "A100", "--chip", "B200", "--json").stdout)
    hungry = [(v["chip"], v["compiled_for"], v["registers"]) for v in found if v["kernel"] == HUNGRY]
    assert hungry == [("sm_80", "sm_75", 64), ("sm_100", "sm_90", 40)]


def test_a_kernel_built_twice_is_listed_once_unless_it_differs():
    log = NINJA.read_text()
    found = json.loads(
        run("-", "--chip", "T4", "--json", stdin=log + log.replace("Used 47", "Used 90")).stdout
    )
    assert [verdict["registers"] for verdict in found] == [64, 64, 8, 47, 90, 10]


def test_architectures_outside_the_table_are_named():
    result = run(DATA / "msbuild.log")
    assert "skipping sm_20" in result.stderr and "msbuild.log on sm_53" in result.stdout


def test_spellings():
    symbol = "__nv_static_25__cbe39e98_4_k_cu_09d379b9__ZN2ns12_GLOBAL__N_15scaleIN3c104HalfEEEvPT_"
    assert demangle(symbol) == "void ns::(anonymous namespace)::scale<c10::Half>(c10::Half*)"
    assert {"scale", "ns::scale", "scale<c10::Half>"} <= spellings(symbol)
    assert brief(symbol) == "ns::scale<c10::Half>(...)"
    assert "Half" not in spellings(symbol) and demangle("f") == "f"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([NINJA, "--block", "hungy=256"], "no kernel is named 'hungy'. Did you mean 'hungry'?"),
        ([NINJA, "--block", "0"], "--block '0': give a number of threads"),
        ([NINJA, "--shared", "-1"], "--shared '-1': give a number of bytes"),
        ([NINJA, "--chip", "Nanno"], "Did you mean 'Jetson Nano'"),
        ([NINJA, "--chip", "cpu"], "name a GPU"),
        ([DATA], "is a directory"),
        ([DATA / "absent.cu"], "absent.cu: no such file"),
        (
            [DATA / "README.md"],
            "found no kernels: a build log must be UTF-8, from a full rebuild with `-Xptxas -v`",
        ),
    ],
)
def test_bad_arguments(arguments, message):
    assert message in refusal(*arguments)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.cubin", "text", "a.cubin: not a whole cubin"),
        ("a.ptx", "text", "has no .target line"),
        ("a.ptx", PTX, "found no ptxas for sm_60: pip install 'warpfit[check]'"),
        ("liba.so.1", "\x7fELF", "found no cuobjdump: pip install 'warpfit[check]'"),
        ("a.cu", "template <int N> __global__ void k() {}", "instantiate any templates"),
        ("a.cu", "int main() {}", "For host code, put nvcc on PATH"),
    ],
)
def test_bad_files(no_tools, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    assert message in refusal(tmp_path / name, "--chip", "T4")


def test_a_cut_cubin(cubin):
    image = cubin.read_bytes()
    for length in range(0, len(image) // 2, 997):
        cubin.write_bytes(image[:length])
        assert "not a whole cubin" in refusal(cubin)


def test_an_oversized_log(monkeypatch):
    monkeypatch.setattr(readers, "MAX_LOG_BYTES", 1000)
    assert "cut it with grep" in refusal(NINJA)


def test_source_needs_a_chip_where_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(plan, "gpu_count", lambda: 0)
    assert "name a chip, as in --chip sm_86" in refusal(KERNELS)


@pytest.mark.parametrize("compiler", ["nvrtc", pytest.param("nvcc", marks=[needs("nvcc"), pytest.mark.slow])])
def test_includes_defines_and_options(request, tmp_path, compiler):
    if compiler == "nvrtc":
        request.getfixturevalue("no_tools")
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "pair.h").write_text("template <int A, int B> struct Pair {};")
    (tmp_path / "beside.h").write_text(KERNELS.read_text())
    source = tmp_path / "a; b.cu"
    source.write_text(
        '#include "pair.h"\n#include "beside.h"\n__global__ void k(MY_PAIR) { static_assert(MY_TEXT[1]); }'
    )
    flags = [
        "-I",
        tmp_path / "my headers",
        "-DMY_PAIR=Pair<1, 2>",
        '-DMY_TEXT="a b"',
        "-X",
        "--maxrregcount=24",
    ]
    found = verdicts(source, "--chip", "T4", *flags)
    assert "k(Pair<1, 2>)" in found
    assert found[HUNGRY]["registers"] == 24 and found[HUNGRY]["spill_bytes"] > 0


@needs("nvcc")
def test_nvcc_is_given_no_shell_syntax(tmp_path):
    source = shutil.copy(KERNELS, tmp_path / "$HOME.cu")
    assert "as shell syntax" in refusal(source, "--chip", "T4")
    assert "as shell syntax" in refusal(KERNELS, "--chip", "T4", "-DN=`echo 1`")


@needs("nvcc")
@pytest.mark.slow
def test_host_code_and_templates():
    exact = verdicts(HOST, "--chip", "sm_90a")["void gather<float>(float*)"]
    assert (exact["compiled_for"], exact["estimate"], exact["stack_bytes"]) == ("sm_90a", False, 160)
    (old,) = verdicts(HOST, "--chip", "Jetson Nano").values()
    assert old["estimate"] == ("sm_53" not in tools.by_architecture("nvcc"))


@needs("ptxas")
def test_ptx(tmp_path):
    file = tmp_path / "fill.ptx"
    file.write_text(PTX)
    fill = verdicts(file, "--chip", "A100")["fill"]
    assert (fill["compiled_for"], fill["launch_bounds"], fill["spill_bytes"]) == ("sm_80", 128, 0)
    assert verdicts(file, "--chip", "Jetson Nano")["fill"]["estimate"]
    file.write_text(PTX.replace("ret;", "wrong;"))
    assert "ptxas cannot compile it for sm_80" in refusal(file, "--chip", "A100")


@needs("nvcc", "cuobjdump")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "is_final"),
    [
        ("libk.so.1", "-shared -Xcompiler=-fPIC -arch=sm_90", True),
        ("libk.a", "-lib -arch=sm_90", True),
        ("only_ptx.o", "-c -gencode=arch=compute_75,code=compute_75", True),
        ("unlinked.o", "-dc -arch=sm_90", False),
    ],
)
def test_binaries(tmp_path, name, flags, is_final):
    subprocess.run([tools.find("nvcc")[0], *flags.split(), KERNELS, "-o", tmp_path / name], check=True)
    found = verdicts(tmp_path / name, "--chip", "H100")
    assert set(found) == {"light", HUNGRY, BOUNDED, REVERSE}
    reverse = found[REVERSE]
    assert reverse["largest_block"] == 256 and reverse["estimate"] != is_final
    assert reverse["shared_bytes"] == 2048 if is_final else "not linked yet" in reverse["notes"][0]


@needs("cuobjdump")
def test_a_library_without_gpu_code():
    assert "cuobjdump found no GPU code" in refusal(find_spec("numpy.random._common").origin)


@needs("cuobjdump")
@pytest.mark.slow
@pytest.mark.frameworks
def test_torchvision_against_cuobjdumps_own_summary():
    if not (package := find_spec("torchvision")):
        pytest.skip("needs torchvision")
    library = next(Path(package.origin).parent.glob("_C*.so"))
    usage = tools.run(tools.find("cuobjdump")[0], "-res-usage", "-arch=sm_80", library).stdout
    expected = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", usage)
    if not expected:
        pytest.skip("this torchvision has no CUDA kernels")
    keys = ("symbol", "registers", "stack_bytes", "shared_bytes")
    assert {tuple(str(v[key]) for key in keys) for v in verdicts(library, "--chip", "A100").values()} == set(
        expected
    )
