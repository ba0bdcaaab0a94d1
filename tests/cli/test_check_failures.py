"""`warpfit check` is a gate: it never passes what cannot run."""

import json
import subprocess

import pytest
from cli.test_check import needs, run, verdicts

from warpfit import plan
from warpfit.backends import nvrtc, tools
from warpfit.plan.chips import loads_on
from warpfit.plan.remarks import read_amd_remarks


def report(architecture="sm_86", shared=0):
    return (
        f"ptxas info    : Compiling entry function 'k' for '{architecture}'\n"
        "ptxas info    : Function properties for k\n"
        "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
        f"ptxas info    : Used 8 registers, used 1 barriers, {shared} bytes smem\n"
    )


@pytest.mark.parametrize(
    "before", [report(), report().rpartition("ptxas")[0], ""], ids=["whole", "cut", "none"]
)
@pytest.mark.parametrize(
    "line",
    [
        "ptxas fatal   : Unresolved extern function 'helper'",
        "ptxas /tmp/my dir/k.ptx, line 31; error   : Feature 'cvt.bf16' requires .target sm_80",
        "3>CUDACOMPILE : ptxas error : Entry function 'k' uses too much parameter space",
        "\x1b[1mnvlink error   : Undefined reference to 'f' in 'k.o'\x1b[0m",
    ],
)
def test_any_error_line_fails_and_is_shown(before, line):
    result = run("-", stdin=f"{before}{line}\r\n")
    assert result.exit_code == 1 and line.rpartition(": ")[2][:20] in result.stdout


def test_an_error_fails_every_chip():
    result = run("-", "--chip", "T4", "--chip", "A100", "--json", stdin="ptxas error   : Out of luck\n")
    assert [(x["chip"], x["status"]) for x in json.loads(result.stdout)] == [
        ("sm_75", "fail"),
        ("sm_80", "fail"),
    ]


def test_a_warning_or_a_flag_is_no_error():
    log = "nvcc -Xptxas -v -Werror error.cu\nptxas warning : Value of threads per SM is out of range\n"
    assert run("-", stdin=log + report()).exit_code == 0


@pytest.mark.parametrize(
    ("built_for", "chip", "shared", "status"),
    [
        ("sm_80", "A100", 49_153, 1),
        ("sm_80", "A100", 49_152, 0),
        ("sm_90", "H100", 64_000, 1),
        ("sm_90a", "H100", 64_000, 0),
        ("sm_90a", "A100", 64_000, 1),
    ],
)
def test_static_shared_memory_has_its_own_limit(built_for, chip, shared, status):
    result = run("-", "--chip", chip, stdin=report(built_for, shared))
    assert result.exit_code == status and ("static shared" in result.stdout) == status


@pytest.mark.parametrize(("architecture", "linked", "static"), [("sm_90", 3072, 2048), ("sm_80", 3072, 3072)])
def test_the_linker_counts_the_reserved_bytes_from_sm_90_on(architecture, linked, static):
    log = report(architecture, 1024) + "nvlink info    : Function properties for 'k':\n"
    log += f"nvlink info    : used 10 registers, used 1 barriers, 0 stack, {linked} bytes smem\n"
    assert plan.read_ptxas_log(log)[0].resources.shared_bytes == static


def test_which_code_loads_on_which_chip():
    chips = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_103", "sm_120"]
    assert {
        code: [chip for chip in chips if loads_on(code, chip)]
        for code in ("sm_80", "compute_90", "compute_90a", "sm_100a", "sm_100f")
    } == {
        "sm_80": ["sm_80", "sm_86"],
        "compute_90": chips[3:],
        "compute_90a": ["sm_90"],
        "sm_100a": ["sm_100"],
        "sm_100f": ["sm_100", "sm_103"],
    }


@pytest.mark.parametrize(("older", "newer"), [(50, 53), (60, 62), (70, 72), (80, 87), (87, 89), (100, 101)])
def test_a_tegra_shares_only_ptx(older, newer):
    assert not loads_on(f"sm_{older}", f"sm_{newer}")
    assert loads_on(f"compute_{older}", f"sm_{newer}") and loads_on(f"sm_{newer}", f"sm_{newer}")


def test_nvrtc_stands_no_tegra_in_for_another_chip(monkeypatch):
    monkeypatch.setattr(
        nvrtc, "supported_architectures", lambda: ["sm_70", "sm_86", "sm_87", "sm_100", "sm_101"]
    )
    nearest = [nvrtc.nearest_compatible(f"sm_{x}") for x in (72, 87, 89, 103)]
    assert nearest == ["sm_72", "sm_87", "sm_86", "sm_100"]


@needs("ptxas")
@pytest.mark.parametrize(
    ("declared", "chip", "built"), [("sm_100f", "sm_103", "sm_103"), ("sm_90a", "H100", "sm_90a")]
)
def test_ptx_with_a_letter(tmp_path, declared, chip, built):
    if declared not in tools.by_architecture("ptxas"):
        pytest.skip(f"this ptxas does not know {declared}")
    file = tmp_path / "k.ptx"
    file.write_text(f".version 8.8\n.target {declared}\n.address_size 64\n.visible .entry k() {{ ret; }}\n")
    found = verdicts(file, "--chip", chip)["k"]
    assert (found["compiled_for"], found["estimate"]) == (built, False)


@pytest.mark.slow
@needs("nvcc", "cuobjdump", "ptxas")
def test_a_jetson_takes_the_ptx_beside_a_desktop_cubin(tmp_path):
    (tmp_path / "k.cu").write_text('extern "C" __global__ void k(float *x) { *x = 1; }')
    for name, flag in (("both.o", "-arch=sm_80"), ("cubin.o", "-gencode=arch=compute_80,code=sm_80")):
        subprocess.run([tools.find("nvcc")[0], "-c", flag, "-o", name, "k.cu"], cwd=tmp_path, check=True)
    assert verdicts(tmp_path / "both.o", "--chip", "Orin NX")["k"]["compiled_for"] == "sm_87"
    assert "no code" in verdicts(tmp_path / "cubin.o", "--chip", "Orin NX", exit_code=1)["k"]["problem"]


@pytest.mark.slow
@needs("nvcc", "cuobjdump", "ptxas")
def test_a_library_is_checked_by_what_the_chip_would_load(tmp_path):
    for name, code in (("cubin", "sm_80"), ("ptx", "compute_80")):
        (tmp_path / f"{name}.cu").write_text(f'extern "C" __global__ void {name}(float *x) {{ *x = 1; }}')
        command = [tools.find("nvcc")[0], "-c", f"-gencode=arch=compute_80,code={code}", f"{name}.cu"]
        subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run(["ar", "rc", "both.a", "cubin.o", "ptx.o"], cwd=tmp_path, check=True)
    for chip, expected in {"A10": ["ok", "ok"], "H100": ["fail", "ok"], "T4": ["fail", "fail"]}.items():
        found = verdicts(tmp_path / "both.a", "--chip", chip, exit_code=int("fail" in expected))
        assert [found[name]["status"] for name in ("cubin", "ptx")] == expected
    assert "no code that T4 (sm_75) can load" in found["ptx"]["problem"]


def test_a_count_that_is_not_known_is_not_zero(tmp_path):
    fields = [
        "Function Name: k",
        "SGPRs: 20",
        "VGPRs: max(41, f.num_vgpr)",
        "ScratchSize [bytes/lane]: 16+f.size",
    ]
    fields += ["Occupancy [waves/SIMD]: 8", "VGPRs Spill: 0", "LDS Size [bytes/block]: 0"]
    log = "".join(f"k.hip:1:1: remark: {field}\n" for field in fields)
    assert (
        read_amd_remarks(log, "gfx90a")[0].resources.registers == plan.chip("gfx90a").max_registers_per_thread
    )
    (tmp_path / "amd.log").write_text(log)
    found = verdicts(tmp_path / "amd.log", "--chip", "gfx90a", "--block", 1024, exit_code=1)["k"]
    assert found["estimate"] and found["stack_bytes"] is None
    (tmp_path / "cut.log").write_text("".join(x for x in report().splitlines(True) if "stack" not in x))
    found = verdicts(tmp_path / "cut.log")["k"]
    assert found["stack_bytes"] is found["spill_bytes"] is None
