"""Finding the variant for a call, and compiling it if there is none."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

from warpfit.backends import ffi
from warpfit.backends.interface import Backend, LoadedKernel
from warpfit.errors import ArgumentTypeError
from warpfit.forking import compiling
from warpfit.ir.types import DType
from warpfit.jit import targets
from warpfit.jit.binding import adapt, kept_dtypes
from warpfit.jit.build import Build, HostBody, build
from warpfit.jit.shortcuts import Call, make_shortcut
from warpfit.jit.tensors import admit_tensors
from warpfit.jit.threads import check_thread_limit, side_by_side
from warpfit.jit.translations import Runnable, remembered
from warpfit.language.captures import Captures, fingerprint, same
from warpfit.language.context import Context
from warpfit.language.definitions import Expected
from warpfit.language.launches import Block
from warpfit.language.values import Value
from warpfit.plan import Chip

Grid = tuple[int, ...]
GRID_AXES = ("grid x", "grid y", "grid z")  # the spaces keep them apart from the author's parameters
MAX_ROUTES = 256  # of one function; past that, the oldest is forgotten
_with_runtime: set[type] = set()  # the classes of backend that have opened a device


@dataclass
class _Route:
    """Serves the calls that agree in target, block, compile-time values and Python types."""

    choice: targets.Target | None
    block: Block
    constants: dict[int, Any]  # by position
    names: list[str]  # of the run-time arguments, the grid's axes included
    scalars: dict[int, DType]  # of the NumPy scalars among those, by position
    variants: ffi.Variants
    call: Callable[..., ffi.Reply]
    captures: Captures = field(default_factory=Captures)
    compiled: set[ffi.Key] = field(default_factory=set)
    shortcut: Call | None = None

    def is_current(self, args: tuple[Any, ...] | dict[int, Any]) -> bool:
        """Its own constants may have been changed in place since they gave it its key."""
        return all(same(args[k], x) for k, x in self.constants.items()) and not self.captures.changed()


class NativeCall(NamedTuple):
    function: Callable[..., ffi.Reply]
    args: list[Any]
    variants: ffi.Variants


class Host(Protocol):
    """A host function, as a dispatcher sees it."""

    name: str

    @property
    def expected(self) -> dict[str, Expected]: ...

    @property
    def subject(self) -> object:
        """What decides the host body, besides its arguments."""

    def in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """A value for each parameter."""

    def lower_host(self, cx: Context, arguments: dict[str, Value], block: Block) -> Value: ...


class Dispatcher:
    """Calls a host function from Python. Every method takes a value for each parameter, in order."""

    def __init__(self, host: Host) -> None:
        self.call: Call = self._long_way  # or the shortcut of the route last taken
        self._host, self._routes, self._routes_made = host, dict[Hashable, _Route](), 0

    def spread(self, args: tuple[Any, ...]) -> tuple[Dispatcher, tuple[Any, ...]] | None:
        """The call with its records taken apart, for another dispatcher, or None if it has none."""
        return None

    @property
    def written(self) -> set[str]:
        """The parameters that any variant so far may change."""
        return {route.names[k] for route in list(self._routes.values()) for k in route.variants.written}

    def destination(self, args: tuple[Any, ...]) -> tuple[Backend, Chip]:
        """Where a call with these arguments would run."""
        if spread := self.spread(args):
            return spread[0].destination(spread[1])
        route, key = self._unseen(targets.chosen.get(), (), None, args)
        return targets.resolve(route.choice, key.device, True)

    def prepare(self, grid: Grid, block: Block, args: tuple[Any, ...]) -> tuple[Callable[[], Any], list[Any]]:
        """One call, compiled but not made, and the arrays that it writes. Threads can do this together."""
        if spread := self.spread(args):
            return spread[0].prepare(grid, block, spread[1])
        route, key = self._unseen(targets.chosen.get(), grid, block, args)
        self._add_variant(route, key, self._build(route, key, to_run=True))
        passed = self._run_time(args, grid)
        return partial(self._attempt, route, passed), [passed[k] for k in route.variants.written]

    def accesses(
        self, grid: Grid, block: Block, args: tuple[Any, ...]
    ) -> tuple[list[Any], list[Any], Callable[[], bool]]:
        """The arrays that a call would use, those that it would write, and a test that it still would."""
        if spread := self.spread(args):
            return spread[0].accesses(grid, block, spread[1])
        route = self._route(grid, block, args, passed := self._run_time(args, grid))
        self._add_variant(route, self._unseen(route.choice, grid, block, args)[1])
        used, written = ([passed[k] for k in x] for x in (route.variants.used, route.variants.written))
        return used, written, partial(route.is_current, {k: args[k] for k in self._constants})

    def compile(
        self, choice: targets.Target | None, grid: Grid, block: Block, args: tuple[Any, ...]
    ) -> tuple[Build, Callable[[int, list[LoadedKernel]], None]]:
        """The build, and a function that runs its host code on a device that only takes notes."""
        if spread := self.spread(args):
            return spread[0].compile(choice, grid, block, spread[1])
        route, key = self._unseen(choice, grid, block, args)
        built = self._build(route, key, to_run=False)
        if built.refusal:
            raise built.refusal

        def run_dry(device: int, kernels: list[LoadedKernel]) -> None:
            route.variants.add(key, built.host, device, kernels, ffi.Mode.DRY_RUN)
            self._attempt(route, self._run_time(args, grid))

        return built, run_dry

    def cache(
        self,
        seen: dict[Hashable, ffi.HostFunction],
        choice: targets.Target,
        grid: Grid,
        block: Block,
        args: tuple[Any, ...],
    ) -> tuple[ffi.HostFunction, list[Any]]:
        """Leaves on disk what a call would compile, unless it is in `seen`. Threads can do this together.

        It gives the host function, and the arrays that the call would write.
        """
        route, key = self._unseen(choice, grid, block, args)
        variant = self, choice, block, fingerprint(route.constants), key.apart_from_device
        if variant not in seen:
            seen[variant] = self._runnable(route, key, to_run=False).host
        passed = self._run_time(args, grid)
        return seen[variant], [passed[k] for k in seen[variant].written]

    def native(self, grid: Grid, block: Block, args: tuple[Any, ...]) -> NativeCall:
        """The bare form of a call that has been made, which tests nothing of its arguments' types."""
        route = self._route(grid, block, args, passed := self._run_time(args, grid))
        return NativeCall(route.call, passed, route.variants)

    @cached_property
    def _constants(self) -> dict[int, str]:
        return {k: name for k, (name, x) in enumerate(self._host.expected.items()) if x == "const"}

    def _run_time(self, args: tuple[Any, ...], grid: Grid) -> list[Any]:
        return [*(value for k, value in enumerate(args) if k not in self._constants), *grid]

    def _unseen(
        self, choice: targets.Target | None, grid: Grid, block: Block, args: tuple[Any, ...]
    ) -> tuple[_Route, ffi.Key]:
        """A route with no variant yet, and the key of the one that this call needs."""
        route = self._new_route(choice, grid, block, args)
        return route, self._attempt(route, self._run_time(args, grid))

    def _long_way(self, grid: Grid, block: Block, args: tuple[Any, ...]) -> Any:
        if len(args) != len(self._host.expected):
            return self.call(grid, block, self._host.in_order(args, {}))
        if spread := self.spread(args):
            return spread[0].call(grid, block, spread[1])
        if (choice := targets.chosen.get()) and choice.instead:
            return choice.instead(self, grid, block, args)
        passed = self._run_time(args, grid)
        route = self._route(grid, block, args, passed)
        while True:
            admit_tensors(self._host.name, route.names, passed, route.variants)
            if not isinstance(result := self._attempt(route, passed), ffi.Key):
                break
            self._add_variant(route, result)
        if compiling.acquire(blocking=False):  # a shortcut is not worth waiting for a compiler
            try:
                route.shortcut = self.call = route.shortcut or make_shortcut(
                    (grid, block, args), route.constants, route.captures, route.call, route.variants,
                    self._long_way,
                )  # fmt: skip
            finally:
                compiling.release()
        return result

    def _route(self, grid: Grid, block: Block, args: tuple[Any, ...], passed: list[Any]) -> _Route:
        choice = targets.chosen.get()
        key = (choice, block, *(fingerprint(args[k]) for k in self._constants), *map(type, passed))
        if (route := self._routes.get(key)) and route.is_current(args):
            return route
        with compiling:
            if (route := self._routes.get(key)) and route.is_current(args):
                return route  # another thread was first
            route = self._routes[key] = self._new_route(choice, grid, block, args)
            if len(self._routes) > MAX_ROUTES:
                del self._routes[next(iter(self._routes))]
            self._routes_made += 1
            if self._routes_made == MAX_ROUTES:
                warnings.warn(
                    f"{self._host.name} has been compiled {MAX_ROUTES} times, which is slow, and each "
                    "version stays in memory; pass a value that keeps changing as a run-time argument",
                    RuntimeWarning, stacklevel=1,
                )  # fmt: skip
            return route

    def _attempt(self, route: _Route, passed: list[Any]) -> Any:
        try:
            reply = route.call(*passed)
        except (BufferError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise ArgumentTypeError(
                f"{self._host.name}(): an array cannot be read in place ({reason}); pass a plain, dense one"
            ) from error
        result = ffi.outcome(reply) if isinstance(reply, bytes) else reply
        return result.with_scalars(route.scalars) if isinstance(result, ffi.Key) else result

    def _new_route(
        self, choice: targets.Target | None, grid: Grid, block: Block, args: tuple[Any, ...]
    ) -> _Route:
        expected: dict[str, Expected] = {name: x for name, x in self._host.expected.items() if x != "const"}
        expected |= dict.fromkeys(GRID_AXES[: len(grid)], "anything")
        variants = ffi.Variants(list(expected))
        kinds = [type(value) for value in self._run_time(args, grid)]
        call, scalars = adapt(variants, expected, kinds), kept_dtypes(expected, kinds)
        constants = {k: args[k] for k in self._constants}
        return _Route(choice, block, constants, list(expected), scalars, variants, call)

    def _build(self, route: _Route, key: ffi.Key, to_run: bool) -> Build:
        def body(cx: Context, arguments: dict[str, Value]) -> Value:
            watched = cx.unit.captures.contents
            known = {self._constants[k]: cx.resolve(watched(x)) for k, x in route.constants.items()}
            return self._host.lower_host(cx, arguments | known, route.block)

        return build(
            self._host.name, body, route.names, key, *targets.resolve(route.choice, key.device, to_run)
        )

    def _runnable(self, route: _Route, key: ffi.Key, to_run: bool = True) -> Runnable:
        constants = tuple(route.constants.values())
        subject = self._host.subject, route.block, tuple(route.names), constants, key.apart_from_device
        backend, chip = targets.resolve(route.choice, key.device, to_run)
        return remembered(subject, backend, chip, partial(self._build, route, key, to_run))

    def _add_variant(self, route: _Route, key: ffi.Key, ready: Build | None = None) -> None:
        if key in route.compiled:
            return
        with compiling:
            if key in route.compiled:
                return  # another thread was first
            check_thread_limit()
            backend = targets.resolve(route.choice, key.device, True)[0]
            runnable = partial(Runnable.of, ready) if ready else partial(self._runnable, route, key)
            if type(backend) in _with_runtime:
                built, device = runnable(), backend.device()
            else:
                built, device = side_by_side(runnable, backend.device)  # which has a runtime to compile
                _with_runtime.add(type(backend))
            in_place = backend.uses_host_memory or (key.device is not None and key.device.type != ffi.CPU)
            kernels = backend.load(built.binary, built.kernels)
            # This variant may have captured what the others did not, so the shortcut is out of date.
            route.captures.absorb(built.captures)
            route.shortcut, self.call = None, self._long_way
            route.variants.add(
                key, built.host, device, kernels, ffi.Mode.IN_PLACE if in_place else ffi.Mode.COPIED
            )
            route.compiled.add(key)


class Generated:
    """A host function with no source of its own. `body` takes the context, and the arguments by name."""

    def __init__(self, name: str, expected: dict[str, Expected], body: HostBody, subject: object) -> None:
        self.name, self.expected, self.subject, self._body = name, expected, subject, body
        self.dispatcher = Dispatcher(self)

    def in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return args

    def lower_host(self, cx: Context, arguments: dict[str, Value], block: Block) -> Value:
        return self._body(cx, arguments)
