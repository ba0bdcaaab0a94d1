"""What a compiled kernel asks of a chip."""

from dataclasses import dataclass, fields

from warpfit.errors import ArgumentTypeError
from warpfit.plan.integers import whole


@dataclass(frozen=True)
class Resources:
    """What the compiler reports for one kernel."""

    registers: int
    """Per thread."""
    shared_bytes: int = 0
    """Static shared memory per block."""
    spill_bytes: int = 0
    """Spill stores per thread."""
    stack_bytes: int = 0
    barriers: int = 1
    max_threads: int | None = None
    """The kernel's launch bounds, if it has any."""
    scalar_registers: int = 0
    """Per warp, on AMD's chips."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, is_bound = getattr(self, field.name), field.name == "max_threads"
            if not (is_bound and value is None):
                object.__setattr__(self, field.name, whole(field.name, value, minimum=int(is_bound)))


@dataclass(frozen=True)
class KernelReport:
    """One kernel as compiled for one architecture."""

    name: str
    """The symbol, still mangled."""
    architecture: str
    resources: Resources
    knows_spills: bool = True
    """A binary does not record them."""
    knows_bounds: bool = True
    """A log does not record them."""
    doubt: str | None = None
    """Why the numbers may not be the final ones."""
    knows_stack: bool = True
    """Recursion, for one, has no bound."""
    shipped_as: str | None = None
    """In a library: "sm_80" for machine code, or "compute_80" for PTX."""


def resources_of(kernel: object) -> Resources:
    """The resources of a Resources, of anything that has `.resources`, or of a CuPy RawKernel."""
    if isinstance(resources := getattr(kernel, "resources", kernel), Resources):
        return resources
    attributes = getattr(kernel, "attributes", None)
    if isinstance(attributes, dict) and "num_regs" in attributes:
        return Resources(
            registers=attributes["num_regs"],
            shared_bytes=attributes["shared_size_bytes"],
            stack_bytes=attributes["local_size_bytes"],
            max_threads=attributes["max_threads_per_block"],
        )
    raise ArgumentTypeError(
        "kernel must be a compiled warpfit kernel (the result of .compile), a wf.Resources or a CuPy "
        f"RawKernel, not {type(kernel).__name__}"
    )
