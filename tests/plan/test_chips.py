import subprocess
import sys
from enum import IntEnum
from types import SimpleNamespace

import pytest

import warpfit as wf
from warpfit import plan
from warpfit.errors import TargetError
from warpfit.plan import device
from warpfit.plan.chips import architectures, nearest_architecture, products


@pytest.mark.parametrize(
    ("spelling", "name", "sm_count"),
    [
        ("sm_53", "sm_53", None),
        ("5.3", "sm_53", None),
        (" SM86 ", "sm_86", None),
        ("8.6+PTX", "sm_86", None),
        ("sm_90a", "sm_90", None),
        ("compute_100", "sm_100", None),
        ("sm_100f", "sm_100", None),
        ("12.0", "sm_120", None),
        ("jetson nano", "sm_53", 1),
        ("Jetson-TX2", "sm_62", 2),
        ("Orin NX", "sm_87", 8),
        ("orin nano", "sm_87", 8),
        ("Tesla T4", "sm_75", 40),
        ("A100", "sm_80", 108),
        ("NVIDIA H100 80GB HBM3", "sm_90", 132),
        ("h100 pcie", "sm_90", 114),
        ("NVIDIA GeForce RTX 4090", "sm_89", 128),
        ("rtx4090", "sm_89", 128),
        ("NVIDIA GeForce RTX 3080 12GB", "sm_86", 70),
        ("RTX 3080 10GB", "sm_86", 68),
        ("RTX 2060 12 GB", "sm_75", 34),
    ],
)
def test_names(spelling, name, sm_count):
    chip = plan.chip(spelling)
    assert (chip.name, chip.sm_count) == (name, sm_count)


def test_no_name_shadows_another():
    for name, chip in (architectures() | products()).items():
        assert plan.chip(name) is chip


def test_the_jetsons_are_the_tegras():
    assert all(chip.tegra is str(chip.product).startswith("Jetson") for chip in products().values())


def test_chips_are_values():
    assert plan.chip("sm_86", sm_count=28) == plan.chip("RTX 3060")
    assert len({plan.chip("5.3"), plan.chip("sm_53"), plan.chip(plan.CPU), plan.chip("cpu")}) == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Jetson Nanno", "unknown chip 'Jetson Nanno'. Did you mean 'Jetson Nano'"),
        ("sm_54", "Did you mean .*'sm_53'"),
        ("", "`warpfit chips` lists"),
    ],
)
def test_unknown_names(name, message):
    with pytest.raises(ValueError, match=message) as caught:
        plan.chip(name)
    assert isinstance(caught.value, wf.Error)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"a name such as 'sm_86' or 'T4', not 8\.6"):
        plan.chip(8.6)
    with pytest.raises(ValueError, match="sm_count must be at least 1, not 0"):
        plan.chip("sm_86", sm_count=0)


@pytest.mark.parametrize(
    ("wanted", "nearest"), [("sm_53", "sm_75"), ("sm_89", "sm_75"), ("sm_90", "sm_90a"), ("sm_120", "sm_100")]
)
def test_architectures_order_by_number(wanted, nearest):
    assert nearest_architecture(wanted, ["sm_100", "sm_75", "sm_90a"]) == nearest


INSTRUCTIONS = {
    "has_fp16": "add.f16x2 r, r, r;",
    "has_int8": "dp4a.s32.s32 r, r, r, r;",
    "has_bf16": "fma.rn.bf16x2 r, r, r, r;",
    "has_warp_reduce": "redux.sync.add.s32 r, r, -1;",
    "has_acquire_release": "ld.acquire.gpu.b32 r, [a]; nanosleep.u32 r;",
    "has_independent_lanes": "match.any.sync.b32 r, r, -1;",
    "has_float64_atomic_add": "atom.add.f64 d, [a], d;",
    "has_mma": "ldmatrix.sync.aligned.m8n8.x1.b16 {r}, [a]; "
    "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {r, s}, {r}, {r}, {r, r};",
    "has_wide_mma": "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
    "{r, s, t, u}, {r, r, r, r}, {r, r}, {r, r, r, r};",
    "has_async_copy": "cp.async.cg.shared.global [r], [a], 16;",
}


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("sm_53", "sm_61") else pytest.param(name, marks=pytest.mark.slow)
        for name in architectures("nvidia")
    ],
)
def test_features_are_what_nvrtc_assembles(name):
    from warpfit.backends import nvrtc

    if name not in nvrtc.supported_architectures():
        pytest.skip(f"this NVRTC does not compile for {name}")
    for feature, instruction in INSTRUCTIONS.items():
        ptx = f"{{ .reg .b32 r, s, t, u; .reg .b64 a, d; {instruction} }}"
        source = f'__global__ void k() {{ asm volatile("{ptx}"); }}'
        if getattr(plan.chip(name), feature):
            nvrtc.compile_cubin(source, name)
        else:
            with pytest.raises(TargetError, match=r"requires \.target"):
                nvrtc.compile_cubin(source, name)


def test_the_table_covers_nvrtc():
    from warpfit.backends import nvrtc

    assert set(nvrtc.supported_architectures()) <= set(architectures())


def test_forward_progress():
    nano, tx2, cpu = plan.chip("Jetson Nano"), plan.chip("Jetson TX2"), plan.CPU
    assert not nano.has_cooperative_launch and tx2.has_cooperative_launch and nano.blocks_keep_running
    assert cpu.has_cooperative_launch and cpu.blocks_keep_running and cpu.has_independent_lanes
    assert plan.largest_block(cpu, plan.Resources(255), 2**20) == 1024


class Status(IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_NO_DEVICE = 100


@pytest.fixture
def driver(monkeypatch):
    """The real bindings with a made-up GPU of compute capability 14.2 behind them."""
    real = pytest.importorskip("cuda.bindings.driver")
    answers = {
        "COMPUTE_CAPABILITY_MAJOR": 14,
        "COMPUTE_CAPABILITY_MINOR": 2,
        "MULTIPROCESSOR_COUNT": 300,
        "WARP_SIZE": 32,
        "MAX_THREADS_PER_BLOCK": 1024,
        "MAX_THREADS_PER_MULTIPROCESSOR": 4096,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": 48,
        "MAX_REGISTERS_PER_BLOCK": 65536,
        "MAX_REGISTERS_PER_MULTIPROCESSOR": 131072,
        "MAX_SHARED_MEMORY_PER_BLOCK": 49152,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 500_000,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 501_024,
        "RESERVED_SHARED_MEMORY_PER_BLOCK": 1024,
        "COOPERATIVE_LAUNCH": 1,
        **{f"MAX_{what}_DIM_{axis}": 1024 for what in ("BLOCK", "GRID") for axis in "XYZ"},
    }
    ok = Status.CUDA_SUCCESS
    fake = SimpleNamespace(
        CUdevice_attribute=real.CUdevice_attribute,
        cuInit=lambda flags: (ok,),
        cuDeviceGetCount=lambda: (ok, 1),
        cuDeviceGet=lambda ordinal: (ok, ordinal),
        cuDeviceGetName=lambda size, _: (ok, b"NVIDIA Z9\0".ljust(size)),
        cuDeviceGetAttribute=lambda code, _: (ok, answers[code.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]),
    )
    monkeypatch.setattr("cuda.bindings.driver", fake)
    for cached in (device.driver_api, device.live_chip):
        cached.cache_clear()
    yield fake
    for cached in (device.driver_api, device.live_chip):
        cached.cache_clear()


def test_a_gpu_newer_than_the_table(driver):
    chip = plan.chip("cuda")
    assert str(chip) == "NVIDIA Z9 (sm_142)"
    assert chip.has_warp_reduce and plan.gpu_count() == 1
    assert plan.best_block(chip, registers=32, shared_bytes=100_000) == (4 * 300, 1024)
    with pytest.raises(TargetError, match="there is no GPU 1: the driver sees 1"):
        plan.chip("cuda:1")


def test_no_device(driver):
    driver.cuInit = lambda flags: (Status.CUDA_ERROR_NO_DEVICE,)
    assert plan.gpu_count() == 0
    with pytest.raises(TargetError, match=r"CUDA_ERROR_NO_DEVICE.*the target 'cpu'.*name a chip"):
        plan.chip("cuda")


def test_no_bindings(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert plan.gpu_count() == 0
    with pytest.raises(TargetError, match=r"pip install 'warpfit\[cu12\]'"):
        plan.chip("cuda")


def test_planning_loads_no_bindings():
    code = "import sys, warpfit.plan as p; p.chip('T4'); assert 'cuda.bindings' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
