"""What every dialect's kernels have in common, and the interface through which a back end prints them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from warpfit.emit.expressions import Code
from warpfit.emit.names import identifier, kernel_symbols
from warpfit.emit.statements import StatementPrinter
from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.types import DType
from warpfit.ir.visit import find
from warpfit.plan import Chip


class KernelPrinter(StatementPrinter):
    includes: tuple[str, ...] = ()

    def __init__(self, chip: Chip) -> None:
        super().__init__()
        self.chip = chip

    def print_kernels(self, kernels: Sequence[n.Kernel]) -> str:
        symbols = kernel_symbols([kernel.name for kernel in kernels])
        for kernel in kernels:
            self.kernel, self.called = kernel, {x.text for x in find(kernel, n.Native)}
            self.print_kernel(symbols[kernel.name])
        return self.source(*self.includes)

    @abstractmethod
    def print_kernel(self, symbol: str) -> None:
        """Declares the shared and local arrays first: a helper may hand one out of the scope that made it."""

    def other_statement(self, stmt: n.Stmt) -> None:
        match stmt:
            case n.Atomic():
                self.atomic(stmt)
            case n.WarpOp():
                self.warp_op(stmt)
            case n.Barrier():
                self.barrier(stmt)
            case n.Fence(scope):
                self.fence(scope)
            case n.Pause():
                self.pause(stmt)
            case n.AwaitCopies(pending):
                self.await_copies(pending)
            case n.Native():
                self.native(stmt)

    def statement(self, stmt: n.Stmt) -> None:
        if isinstance(stmt, n.Store) and stmt.is_async:
            self.copy_async(stmt)
        else:
            super().statement(stmt)

    def copy_async(self, stmt: n.Store) -> None:
        """Finishing it at once is one of the things that it may do."""
        self.store(stmt.address, stmt.value)

    def await_copies(self, pending: int) -> None:
        pass

    def native(self, stmt: n.Native) -> None:
        args = (self.text(x) if isinstance(x, n.Expr) else f"&{self.element(x)}" for x in stmt.args)
        call = f"{stmt.text}({', '.join(args)});"
        self.line(f"{self.target(stmt.targets[0])} = {call}" if stmt.targets else call)

    def unreserved(self, name: str) -> str:
        return f"v_{name}" if self.called and identifier(name) in self.called else super().unreserved(name)

    def atomic(self, stmt: n.Atomic) -> None:
        dtype = stmt.address.buffer.dtype
        carrier = self.atomic_carrier(stmt, dtype)
        pointer = f"&{self.element(stmt.address)}"
        if carrier is not dtype:
            pointer = f"({self.pointer_to(carrier, stmt.address.buffer.space)}){pointer}"
        args = [self.text(reinterpret(arg, carrier)) for arg in stmt.args]
        result = self.atomic_access(stmt, carrier, pointer, args)
        if stmt.target:
            self.assign(stmt.target, reinterpret(Code(carrier, result), dtype))
        else:
            self.line(f"{result};")

    @abstractmethod
    def atomic_carrier(self, stmt: n.Atomic, dtype: DType) -> DType:
        """The type as which the target can do this: the element's own, or the unsigned one of its width."""

    @abstractmethod
    def atomic_access(self, stmt: n.Atomic, type: DType, pointer: str, args: list[str]) -> str: ...

    @abstractmethod
    def warp_op(self, stmt: n.WarpOp) -> None: ...

    @abstractmethod
    def barrier(self, stmt: n.Barrier) -> None: ...

    @abstractmethod
    def fence(self, scope: str) -> None: ...

    def pause(self, stmt: n.Pause) -> None:
        """Hardware takes turns by itself."""


def reinterpret(value: n.Expr, to: DType) -> n.Expr:
    return a.bitcast(value, to) if value.type.is_float or to.is_float else a.cast(value, to)
