"""OpenCL devices: built and owned through pyopencl, and launched from native/opencl.c."""

from __future__ import annotations

import ctypes
import os
import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from warpfit.backends import cc
from warpfit.backends.interface import Binary, Entry, LoadedKernel, compiler_failure, symbols_of
from warpfit.emit.opencl import OpenCLPrinter
from warpfit.errors import TargetError
from warpfit.passes.ranges import MOST_RESIDENT_BLOCKS
from warpfit.plan import Chip, Resources, kernel_occupancy
from warpfit.plan.names import known_sm_count
from warpfit.plan.opencl import describe, pyopencl

_SLOT_SHIFT = 48


class _Entry(ctypes.Structure):
    _fields_ = (("kernel", ctypes.c_void_p), ("parameters", ctypes.c_char_p))


class OpenCLBackend:
    """There is one for each device in each context. It keeps whatever native code has the address of."""

    checked = False
    uses_host_memory = False

    def __init__(self, context: Any, device: Any, ordinal: int) -> None:
        self.context, self.cl_device, self.ordinal = context, device, ordinal
        self.hardware, self.abilities = describe(device)
        self.fitted_by = f"{device.platform.version} {device.name} {device.driver_version}"
        self._queue = pyopencl().CommandQueue(context, device)
        self._programs: dict[bytes, Any] = {}
        self._entries: dict[tuple[bytes, str], tuple[Any, _Entry]] = {}
        self._table = 0

    def printer(self, chip: Chip) -> OpenCLPrinter:
        return OpenCLPrinter(chip, self.abilities)

    def compile(self, source: str, kernels: Sequence[Entry]) -> Binary:
        """The image is the source: drivers keep their own caches."""
        image, info = source.encode(), pyopencl().kernel_work_group_info

        def resources(kernel: Any, entry: Entry) -> Resources:
            largest = kernel.get_work_group_info(info.WORK_GROUP_SIZE, self.cl_device)
            if self.abilities.sub_groups == "ptx":  # its compiler holds the registers to the required size
                largest = entry.threads
            shared = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, self.cl_device)
            return Resources(
                0, max(shared, entry.static_shared_bytes), max_threads=min(largest, entry.threads)
            )

        built = (kernel for kernel, _ in self._kernels(image, kernels))
        return Binary(image, tuple(map(resources, built, kernels)))

    def _kernels(self, image: bytes, kernels: Sequence[Entry]) -> list[tuple[Any, _Entry]]:
        for entry, symbol in zip(kernels, symbols_of(kernels), strict=True):
            if (image, entry.name) not in self._entries:
                kernel = pyopencl().Kernel(self._program(image), symbol)
                self._entries.setdefault(
                    (image, entry.name), (kernel, _Entry(kernel.int_ptr, entry.parameters.encode()))
                )
        return [self._entries[image, entry.name] for entry in kernels]

    def _program(self, image: bytes) -> Any:
        if image not in self._programs:
            cl, options = pyopencl(), ["-w"]
            options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * self.abilities.divides_exactly
            options += ["-cl-std=CL2.0"] * (self.abilities.sub_groups == "khronos")
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", cl.CompilerWarning)
                    self._programs[image] = cl.Program(self.context, image.decode()).build(
                        options, [self.cl_device]
                    )
            except cl.Error as error:
                raise compiler_failure(f"the OpenCL compiler of {self.hardware} failed", str(error)) from None
        return self._programs[image]

    def load(self, binary: Binary, kernels: Sequence[Entry]) -> list[LoadedKernel]:
        def resident(resources: Resources, threads: int) -> int:
            if self.abilities.is_cpu:
                return MOST_RESIDENT_BLOCKS  # a trip for each work-item, or strides would thrash the cache
            per_unit = kernel_occupancy(self.hardware, replace(resources, shared_bytes=0), threads)
            return per_unit.blocks_per_sm * known_sm_count(self.hardware)

        return [
            LoadedKernel(ctypes.addressof(native), entry.threads, resident(resources, entry.threads), False)
            for (_, native), entry, resources in zip(
                self._kernels(binary.image, kernels), kernels, binary.resources, strict=True
            )
        ]

    def device(self) -> int:
        if not self._table:
            open_device = cc.runtime_library("opencl.c", flags=["-ldl"]).wf_open_opencl
            open_device.argtypes = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p
            open_device.restype = ctypes.c_void_p
            self._table = open_device(
                os.fsencode(pyopencl()._cl.__file__), self.context.int_ptr, self._queue.int_ptr
            )
        if not self._table:
            raise TargetError("pyopencl's OpenCL loader lacks functions of OpenCL 1.2; update it")
        return self._table


opened: list[OpenCLBackend] = []  # an array's device is known to native code by its place here
_opening = threading.RLock()


def backend_for(context: Any, device: Any) -> OpenCLBackend:
    with _opening:
        for backend in opened:
            if backend.context == context and backend.cl_device == device:
                return backend
        opened.append(OpenCLBackend(context, device, len(opened)))
        return opened[-1]


@cache
def own_backend(device: Any) -> OpenCLBackend:
    """For host arrays, in a context that is warpfit's own."""
    return backend_for(pyopencl().Context([device]), device)


class Buffers:
    """Those of one call's arrays, and the queue that it runs on."""

    def __init__(self, queue: Any) -> None:
        self.queue, self.ordinal = queue, backend_for(queue.context, queue.device).ordinal
        self._slots: dict[int, int] = {}

    def address_of(self, array: Any) -> int:
        buffer = 0 if array.base_data is None else array.base_data.int_ptr
        return (2 * self._slots.setdefault(buffer, len(self._slots)) + 3 << _SLOT_SHIFT - 1) + int(
            array.offset
        )

    def as_stream(self) -> int:
        """The address of a buffer_list, which lasts as long as this object."""
        self._list = (ctypes.c_int64 * (2 + len(self._slots)))(
            self.queue.int_ptr, len(self._slots), *self._slots
        )
        return ctypes.addressof(self._list)
