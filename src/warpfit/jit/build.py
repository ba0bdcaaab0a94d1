"""One variant, from Python source to binaries that fit the chip."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from warpfit.backends import cc, ffi
from warpfit.backends.interface import Backend, Binary, Entry
from warpfit.collector import uncollected
from warpfit.emit.host import print_host
from warpfit.emit.sim import print_checked_host
from warpfit.ir import nodes as n
from warpfit.ir.visit import find
from warpfit.jit.fitting import Fitter
from warpfit.jit.signature import Signature
from warpfit.jit.threads import side_by_side
from warpfit.language.captures import Captures
from warpfit.language.context import Context, Unit
from warpfit.language.lower import lower_module
from warpfit.language.values import Value
from warpfit.passes import run_passes
from warpfit.passes.aliasing import written_by_launches
from warpfit.plan import Chip, Resources

HostBody = Callable[[Context, dict[str, Value]], Value]


@dataclass(frozen=True)
class Build:
    backend: Backend
    chip: Chip
    module: n.Module
    source: str
    binary: Binary
    host_source: str
    host: ffi.HostFunction
    captures: Captures
    entries: tuple[Entry, ...]
    shrunk: dict[str, Resources]  # by kernel: what it used with the planner's first choice of block
    body: HostBody
    names: Sequence[str]
    key: ffi.Key
    refusal: Exception | None

    def for_key(self, key: ffi.Key) -> Build:
        """The same function, for another kind of arguments."""
        name = self.module.host.name
        return self if key == self.key else build(name, self.body, self.names, key, self.backend, self.chip)


def build(
    name: str, body: HostBody, names: Sequence[str], key: ffi.Key, backend: Backend, chip: Chip
) -> Build:
    """`body` lowers the host function, given its run-time arguments by name."""
    signature, captures, fitter = Signature(names, key), Captures(), Fitter(chip, backend.hardware)
    vendor = backend.hardware.vendor if backend.hardware else "host"
    fresh = Unit(
        chip, captures, fitter.threads, signature.overlapping, vendor=vendor, simulated=backend.checked
    )
    while True:
        unit = replace(fresh, kernels={})
        with (
            uncollected()
        ):  # the compiler makes many objects and few cycles, so this saves a seventh of its time
            module = lower_module(unit, name, tuple(signature.params), lambda cx: body(cx, signature.values))
            module = fitter.prepare(run_passes(signature.annotate(module), chip, backend.checked))
            source = backend.printer(chip).print_kernels(module.kernels)
            host_source = print_checked_host(module) if backend.checked else print_host(module)
        entries = tuple(map(Entry.of, module.kernels))
        binary, host_image = side_by_side(
            partial(backend.compile, source, entries), partial(compile_host, host_source)
        )
        if fitter.accepts(module, binary.resources):
            break
    returned = find(module.host, n.Return)[-1]
    host = ffi.HostFunction(
        host_image,
        written=signature.positions(written_by_launches(module)),
        results=tuple(value.type for value in returned.values),
        returns_tuple=returned.as_tuple,
        used=signature.positions(set(find(module.host.body, n.Buffer))),
    )
    compiled = module, source, binary, host_source, host, captures, entries, fitter.shrunk
    return Build(backend, chip, *compiled, body, names, key, unit.refusal)


def compile_host(source: str) -> bytes:
    return cc.compile_library(source, "-O1")
