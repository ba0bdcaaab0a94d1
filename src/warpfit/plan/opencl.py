"""The OpenCL devices in this machine, as chips."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from warpfit.errors import TargetError
from warpfit.plan.chips import CPU, Chip

MOST_THREADS = 1024
THREADS_PER_UNIT = 2048  # OpenCL does not tell; this only sizes grids
_SUB_GROUP_EXTENSIONS = {"cl_khr_subgroup_shuffle", "cl_khr_subgroup_ballot"}


@dataclass(frozen=True)
class Abilities:
    """What the dialect needs to know of a device, beyond its chip."""

    extensions: frozenset[str]
    divides_exactly: bool
    sub_groups: str  # a key of SUB_GROUPS in emit/sub_groups.py, or "" if a warp is one lane
    is_cpu: bool
    is_pocl_cpu: bool


@cache
def pyopencl() -> Any:
    try:
        import pyopencl.array
    except ImportError as error:
        raise TargetError(
            "OpenCL needs pyopencl, which is not installed: pip install 'warpfit[opencl]'"
        ) from error
    return pyopencl


@cache
def devices() -> list[Any]:
    """GPUs first."""
    cl, found = pyopencl(), []
    with suppress(cl.Error):  # which is how "none" is said
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    if not found:
        raise TargetError(
            "no OpenCL device was found: install your GPU's OpenCL driver, "
            "or PoCL to use the CPU: conda install -c conda-forge pocl-cpu"
        )
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def find_device(choice: str) -> Any:
    """By its index or by part of its name or its platform's, in any letter case. "" is the first."""
    for index, device in enumerate(devices()):
        named = choice.lower() in f"{device.name} {device.platform.name}".lower()
        if choice == str(index) if choice.isdigit() else named:
            return device
    listed = ", ".join(f"opencl:{index} is {device.name.strip()}" for index, device in enumerate(devices()))
    raise TargetError(f"there is no OpenCL device {choice!r}; {listed}")


@cache
def describe(device: Any) -> tuple[Chip, Abilities]:
    sub_groups, warp_size = _sub_groups(device)
    chip = replace(
        CPU,  # whose registers never run out; here the built kernel tells its largest block
        name="opencl",
        vendor="opencl",
        product=device.name.strip(),
        is_cpu=False,
        sm_count=device.max_compute_units,
        warp_size=warp_size,
        max_threads_per_block=_power_of_two(min(device.max_work_group_size, device.max_work_item_sizes[0])),
        max_threads_per_sm=THREADS_PER_UNIT,
        max_blocks_per_sm=32,
        registers_per_block=64 * 1024,
        shared_per_block=device.local_mem_size,
        shared_per_block_optin=device.local_mem_size,
        shared_per_sm=2 * device.local_mem_size,
        has_float32_atomic_add=False,
        has_cooperative_launch=False,
        blocks_keep_running=False,
        has_independent_lanes=False,
    )
    exact = device.single_fp_config & pyopencl().device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return chip, Abilities(
        frozenset(device.extensions.split()), bool(exact), sub_groups, _is_cpu(device), _is_pocl_cpu(device)
    )


def _power_of_two(threads: int) -> int:
    return min(1 << threads.bit_length() - 1, MOST_THREADS)


def _is_cpu(device: Any) -> bool:
    return bool(device.type & pyopencl().device_type.CPU)


def _is_pocl_cpu(device: Any) -> bool:
    return _is_cpu(device) and "Portable Computing Language" in device.platform.name


def _sub_groups(device: Any) -> tuple[str, int]:
    """Their size must be known before compiling, and only these extensions tell it."""
    extensions = set(device.extensions.split())
    if "cl_nv_device_attribute_query" in extensions:
        return "ptx", device.warp_size_nv
    # PoCL's sub-groups on a CPU meet at work-group barriers, and so go wrong once two of them diverge.
    is_intel = "cl_intel_required_subgroup_size" in extensions
    if is_intel and extensions >= _SUB_GROUP_EXTENSIONS and not _is_pocl_cpu(device):
        return "khronos", 16  # which all of Intel's devices offer
    # AMD's runtime lists neither extension, but it compiles with Clang, which has the chips' built-ins.
    if "cl_amd_device_attribute_query" in extensions and device.name.startswith("gfx"):
        return "amdgcn", device.wavefront_width_amd
    return "", 1
