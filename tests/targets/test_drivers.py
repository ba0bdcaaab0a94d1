"""Chips, drivers and compilers as their vendors ship them."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from jit import scripts

import warpfit as wf
from warpfit.backends import nvrtc
from warpfit.emit.opencl import OpenCLPrinter
from warpfit.plan import opencl

# What `vote` needs of the header, which this Clang comes without.
OPENCL_HEADER = """
typedef unsigned uint;
typedef unsigned long ulong;
#define get_local_id(axis) __builtin_amdgcn_workitem_id_x()
#define popcount(x) __builtin_popcountl(x)
#define as_uint(x) __builtin_astype(x, uint)
#define as_int(x) __builtin_astype(x, int)
"""


@pytest.mark.parametrize(
    ("name", "architecture", "sm_count"),
    [
        ("Tesla P100-PCIE-16GB", "sm_60", 56),
        ("NVIDIA GeForce GTX 1060 6GB", "sm_61", 10),
        ("NVIDIA A100 80GB PCIe", "sm_80", 108),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", "sm_80", None),
        ("NVIDIA GeForce RTX 3060 Laptop GPU", "sm_86", None),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "sm_89", None),
        ("NVIDIA RTX 6000 Ada Generation", "sm_89", 142),
        ("Quadro RTX 4000", "sm_75", None),
        ("NVIDIA H100 PCIe", "sm_90", 114),
        ("NVIDIA H200 NVL", "sm_90", 132),
        ("NVIDIA GH200 480GB", "sm_90", 132),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "sm_120", 188),
        ("NVIDIA Tegra X1", "sm_53", None),
        ("Orin (nvgpu)", "sm_87", None),
        ("AMD Instinct MI300X VF", "gfx942", 304),
        ("AMD Radeon RX 7900 XTX", "gfx1100", 48),
    ],
)
def test_a_chip_is_known_by_its_drivers_name(name, architecture, sm_count):
    assert (wf.chip(name).name, wf.chip(name).sm_count) == (architecture, sm_count)


@wf.kernel(block=256)
def vote(x):
    lane = wf.thread_idx.x
    wf.warp_barrier()
    wf.fence()
    x[0] = wf.popcount(wf.ballot(lane > 3)) + wf.shuffle(x[1], 2)


def test_hips_limit_is_on_grid_times_block():
    x = np.zeros(2, np.int32)
    with wf.target("sim", chip="gfx942"), pytest.raises(wf.FitError, match=f"allows {2**24 - 1}"):
        vote[2**24](x)


@pytest.mark.parametrize(("name", "width"), [("gfx1100", 32), ("gfx90a", 64)])
def test_amds_opencl_gets_wavefronts_and_compiles(tmp_path, name, width):
    pytest.importorskip("ziglang")
    device = SimpleNamespace(name=name, extensions="cl_amd_device_attribute_query", wavefront_width_amd=width)
    assert opencl._sub_groups(device) == ("amdgcn", width)
    abilities, chip = opencl.Abilities(frozenset(), True, "amdgcn", False, False), wf.chip(name)
    with wf.target("sim", chip=chip):
        kernels = vote.compile(np.zeros(2, np.int32), grid=1)._builds[0].module.kernels
    (tmp_path / "k.cl").write_text(OPENCL_HEADER + OpenCLPrinter(chip, abilities).print_kernels(kernels))
    command = [sys.executable, "-m", "ziglang", "clang", "-x", "cl", "--target=amdgcn-amd-amdhsa"]
    command += [f"-mcpu={name}", "-cl-no-stdinc", "-nogpulib", "-O2", "-S", "k.cl"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "ds_bpermute" in (code := (tmp_path / "k.s").read_text()) or "v_readlane" in code


def test_an_older_nvrtc_compiles_for_a_later_chip_of_a_family(monkeypatch):
    monkeypatch.setattr(nvrtc, "supported_architectures", lambda: ["sm_75", "sm_80", "sm_86"])
    assert vote.compile(np.zeros(2, np.int32), target="sm_89", grid=1).chip.name == "sm_89"
    with pytest.raises(wf.TargetError, match="cannot compile for sm_90"):
        vote.compile(np.zeros(2, np.int16), target="sm_90", grid=1)


def test_a_driver_that_is_too_old_is_called_so(tmp_path):
    source = "int cuInit(int f) { return 0; } int cuDriverGetVersion(int *v) { *v = 10020; return 0; }"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c", "-", "-o", "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    code = """
        try:
            wf.chip("cuda")
        except wf.TargetError as error:
            print(error)
    """
    path = os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")])
    assert "too old, with CUDA 10.2" in " ".join(scripts.run(tmp_path, code, LD_LIBRARY_PATH=path))
