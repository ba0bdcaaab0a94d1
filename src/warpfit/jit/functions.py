"""`@wf.kernel` and `@wf.program`."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from warpfit.errors import ArgumentTypeError
from warpfit.jit import targets
from warpfit.jit.binding import flag
from warpfit.jit.compiled import Compiled, CompiledKernel
from warpfit.jit.dispatch import GRID_AXES, Dispatcher, Grid
from warpfit.jit.exporting import export_function
from warpfit.jit.pickling import Picklable, Recipe
from warpfit.jit.records import Spreader
from warpfit.jit.tensors import LostGradient
from warpfit.language.context import Context
from warpfit.language.definitions import Definition
from warpfit.language.launches import AmbiguousLaunch, Block, KernelDefinition, Launcher, grid_extents
from warpfit.language.lower import ProgramDefinition
from warpfit.language.values import Value, leaves
from warpfit.plan import Chip

if TYPE_CHECKING:
    from warpfit.jit.variations import Adjoint

P = ParamSpec("P")
R = TypeVar("R")


class Dispatched(Definition, Picklable):
    """What kernels and programs have in common when Python calls them."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.subject: object = self.function
        self.dispatcher: Dispatcher = Spreader(self)

    @abstractmethod
    def lower_host(self, cx: Context, arguments: dict[str, Value], block: Block) -> Value: ...


class Kernel(Dispatched, KernelDefinition, Generic[P]):
    """`kernel(...)` plans its own launch; `kernel[grid](...)` and `kernel[grid, block](...)` choose one.

    `block`, `fma` and `fast_math` hold the decorator's options. Like programs, operators and fused functions,
    it has the Python `function` and its `name`.
    """

    attributes = ("adjoint", "reproducible")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        try:
            self.dispatcher.call((), self.block, self.in_order(args, kwargs) if kwargs else args)
            return
        except LostGradient:
            pass
        self._record((), self.block, self.in_order(args, kwargs))

    def _record(self, grid: Grid, block: Block, args: tuple[Any, ...]) -> None:
        from warpfit.jit.autograd import record

        record(self, grid, block, args)

    @cached_property
    def adjoint(self) -> Adjoint:
        """The kernel that passes gradients back.

        It takes the arguments as they were before this kernel ran, and `grad_x=` for any array `x`.
        """
        from warpfit.jit.variations import Adjoint

        return Adjoint(self)

    @cached_property
    def reproducible(self) -> Kernel[...]:
        """The same kernel, with atomic sums of floats that have the same bits on every run."""
        from warpfit.jit.variations import Reproducible

        return Reproducible(self)

    def __getitem__(self, launch: Any) -> Callable[P, None]:
        try:
            return self._launchers(launch)
        except TypeError:  # not to be remembered, or wrong in a way that this will say
            return self._launcher(launch)

    @cached_property
    def _launchers(self) -> Callable[[Any], Callable[P, None]]:
        def of_plain_integers(launch: Any) -> Callable[P, None]:
            if not all(x is None or isinstance(x, (int, np.integer)) for x in leaves(launch)):
                raise TypeError  # a tensor hashes by identity, and may hold another count next time
            return self._launcher(launch)

        return lru_cache(maxsize=64)(of_plain_integers)

    def _launcher(self, launch: Any) -> Callable[P, None]:
        grid, block = self.split_launch(launch)
        extents = plain_grid(grid)

        def launched(*args: P.args, **kwargs: P.kwargs) -> None:
            try:
                self.dispatcher.call(extents, block, self.in_order(args, kwargs) if kwargs else args)
                return
            except AmbiguousLaunch as error:  # the compiler does not know the grid's size
                raise AmbiguousLaunch(error.args[0], launch) from None
            except LostGradient:
                pass
            self._record(extents, block, self.in_order(args, kwargs))

        return launched

    def compile(
        self, *args: Any, target: str | Chip | None = None, grid: Any = None, block: Any = None, **kwargs: Any
    ) -> CompiledKernel:
        """Compiles for arguments like these, and runs nothing. It needs no GPU."""
        call = plain_grid(grid), self.chosen_block(block), self.in_order(args, kwargs)
        return CompiledKernel(self, *self.dispatcher.compile(targets.chosen_or(target), *call))

    def lower_host(self, cx: Context, arguments: dict[str, Value], block: Block) -> None:
        grid = tuple(arguments[axis] for axis in GRID_AXES if axis in arguments)
        Launcher(self, grid, block).lower_call(cx, *self.by_position(arguments))

    def _recipe(self) -> Recipe:
        return (self.function, self.block, self.fast_math, self.checked, self.fma), {
            "_annotation_names": self._annotation_names
        }


def plain_grid(grid: Any) -> tuple[int, ...]:
    try:
        return (grid,) if type(grid) is int else tuple(map(operator.index, grid_extents(grid)))
    except TypeError:
        raise ArgumentTypeError(f"a grid is an integer or a tuple of up to three, not {grid!r}") from None


class Program(Dispatched, ProgramDefinition, Generic[P, R]):
    """Host code, compiled with the kernels that it launches into one native call."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.dispatcher.call((), None, self.in_order(args, kwargs) if kwargs else args)
        return result

    def compile(self, *args: Any, target: str | Chip | None = None, **kwargs: Any) -> Compiled:
        """Compiles for arguments like these, and runs nothing. It needs no GPU."""
        built, _ = self.dispatcher.compile(targets.chosen_or(target), (), None, self.in_order(args, kwargs))
        return Compiled([built], partial(export_function, self, built))

    def lower_host(self, cx: Context, arguments: dict[str, Value], block: Block) -> Value:
        return self.lower_call(cx, *self.by_position(arguments))

    def _recipe(self) -> Recipe:
        return (self.function,), {"_annotation_names": self._annotation_names}


@overload
def kernel(function: Callable[P, None], /) -> Kernel[P]: ...
@overload
def kernel(
    *, block: Any = None, fma: bool = False, fast_math: bool = False, checked: bool = True
) -> Callable[[Callable[P, None]], Kernel[P]]: ...
def kernel(
    function: Any = None,
    /,
    *,
    block: Any = None,
    fma: bool = False,
    fast_math: bool = False,
    checked: bool = True,
) -> Any:
    """Makes a function the code of one GPU thread, and gives a `wf.Kernel`.

    `block` fixes the threads of a block, as a count or `(x, y[, z])`. `fma` allows fused multiply-adds. So
    does `fast_math`, which on a GPU also approximates float32 division, powers, roots, `exp`, logarithms,
    `sin`, `cos` and `tan`. `checked=False` leaves subscripts, divisors and conversions to the checker.
    """
    options = block, flag("fast_math", fast_math), flag("checked", checked), flag("fma", fma)
    return (lambda function: Kernel(function, *options)) if function is None else Kernel(function, *options)


def program(function: Callable[P, R], /) -> Program[P, R]:
    """Makes a function compiled host code: loops and branches around launches, with scratch arrays."""
    return Program(function)
