"""The GPUs in this machine, as the driver describes them."""

import ctypes
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from warpfit.errors import OutOfMemoryError, TargetError
from warpfit.plan.chips import Chip, nearest_known_chip

# Chip field: the driver's name for it, after CU_DEVICE_ATTRIBUTE_.
_LIMITS = {
    "sm_count": "MULTIPROCESSOR_COUNT",
    "warp_size": "WARP_SIZE",
    "max_threads_per_block": "MAX_THREADS_PER_BLOCK",
    "max_threads_per_sm": "MAX_THREADS_PER_MULTIPROCESSOR",
    "max_blocks_per_sm": "MAX_BLOCKS_PER_MULTIPROCESSOR",
    "registers_per_block": "MAX_REGISTERS_PER_BLOCK",
    "registers_per_sm": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "shared_per_block": "MAX_SHARED_MEMORY_PER_BLOCK",
    "shared_per_block_optin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "shared_per_sm": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "reserved_shared_per_block": "RESERVED_SHARED_MEMORY_PER_BLOCK",
}


def gpu_count() -> int:
    """How many CUDA devices there are: 0 without the bindings or a driver."""
    try:
        return int(call_driver("cuDeviceGetCount"))
    except TargetError:
        return 0


@cache
def live_chip(ordinal: int = 0) -> Chip:
    """A GPU in this machine. What the driver does not report comes from the nearest earlier table row."""
    count = call_driver("cuDeviceGetCount")
    if not 0 <= ordinal < count:
        raise TargetError(
            f"there is no GPU {ordinal}: the driver sees {count}. "
            "Check CUDA_VISIBLE_DEVICES, or name a chip such as 'sm_86'."
        )
    device = call_driver("cuDeviceGet", ordinal)

    def ask(attribute: str) -> int:
        code = getattr(driver_api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{attribute}")
        return int(call_driver("cuDeviceGetAttribute", code, device))

    name = f"sm_{ask('COMPUTE_CAPABILITY_MAJOR')}{ask('COMPUTE_CAPABILITY_MINOR')}"
    limits: dict[str, Any] = {field: ask(attribute) for field, attribute in _LIMITS.items()}
    # A chip without the opt-in may answer 0.
    limits["shared_per_block_optin"] = max(limits["shared_per_block_optin"], limits["shared_per_block"])
    return replace(
        nearest_known_chip(name),
        name=name,
        product=call_driver("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(),
        max_block=(ask("MAX_BLOCK_DIM_X"), ask("MAX_BLOCK_DIM_Y"), ask("MAX_BLOCK_DIM_Z")),
        max_grid=(ask("MAX_GRID_DIM_X"), ask("MAX_GRID_DIM_Y"), ask("MAX_GRID_DIM_Z")),
        has_cooperative_launch=bool(ask("COOPERATIVE_LAUNCH")),
        **limits,
    )


@cache
def driver_api() -> Any:
    otherwise = "or run on the target 'cpu'. To plan or compile with no GPU, name a chip such as 'sm_86'"
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise TargetError(
            f"the CUDA bindings are not installed: pip install 'warpfit[cu12]' (or cu13), {otherwise}"
        ) from error
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise TargetError(
            f"{_too_old(driver) or 'no NVIDIA driver was found: install one'}, {otherwise}"
        ) from error
    if status:
        raise TargetError(
            f"the NVIDIA driver found no usable GPU ({status.name}): "
            f"check nvidia-smi and CUDA_VISIBLE_DEVICES, {otherwise}"
        )
    return driver


def _too_old(bindings: Any) -> str:
    """What to say of the driver, if it is. The bindings cannot ask one that is too old for them."""
    version = ctypes.c_int()
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    major, minor = divmod(version.value // 10, 100)
    if not 0 < major < (needed := getattr(bindings, "CUDA_VERSION", 0) // 1000):
        return ""
    instead = (
        f"pip install 'warpfit[cu{major}]'" if major >= 12 else "write source for it with `warpfit export`"
    )
    lack = f"with CUDA {major}.{minor} where {needed} is needed"
    return f"the NVIDIA driver is too old, {lack}: update it, {instead}"


def call_driver(function: str, *arguments: object) -> Any:
    status, *answer = getattr(driver_api(), function)(*arguments)
    if status and status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise OutOfMemoryError(f"out of GPU memory in {function}; free some, and call again")
    if status:
        remedy = _too_old(driver_api()) or "check the GPU with nvidia-smi"
        raise TargetError(f"{function} failed with {status.name}; {remedy}")
    return answer[0] if answer else None
