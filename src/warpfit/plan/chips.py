"""What a chip is, and the tables of known ones."""

import csv
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

Dim3 = tuple[int, int, int]

SM_PATTERN = r"sm_\d{2,3}[af]?"
"""An architecture as NVIDIA's tools spell it."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Chip:
    """The limits and features of one processor. Memory is in bytes; registers are 32 bits wide."""

    name: str
    """The architecture, as a compiler spells it: "sm_90"."""
    vendor: str = "nvidia"
    """Whose compiler it takes: "nvidia", "amd", "opencl" for any device reached that way, or "host"."""
    product: str | None = field(default=None, compare=False)
    """What to call it in messages, where that is known: "Jetson Nano"."""
    sm_count: int | None = None
    """None where the name does not tell."""
    tegra: bool = False
    """A Jetson's architecture, which shares machine code with no other."""

    warp_size: int
    max_threads_per_block: int
    max_threads_per_sm: int
    max_blocks_per_sm: int
    max_block: Dim3 = (1024, 1024, 64)
    max_grid: Dim3 = (2**31 - 1, 65535, 65535)

    registers_per_block: int
    registers_per_sm: int
    max_registers_per_thread: int
    scalar_registers_per_partition: int = 0
    """AMD's, of which each warp has its own. 0 where they never limit occupancy."""
    register_unit_per_warp: int
    """A warp gets its registers in multiples of this."""
    sub_partitions: int
    """The register file is split this many ways, and a warp lives in one part."""
    launch_sub_partitions: int
    """A launch is vetted as if its warps came in multiples of this."""

    shared_per_block: int
    shared_per_block_optin: int
    """The limit for a kernel that asks the driver for more dynamic shared memory."""
    shared_per_sm: int
    reserved_shared_per_block: int
    """What the driver takes from `shared_per_sm` for each block, beside the kernel's own."""
    reserved_shared_in_cubin: int = 0
    """How much of that a linked cubin counts as the kernel's static shared memory."""
    shared_unit: int

    barriers_per_sm: int = 0
    """0 where barriers never limit occupancy."""

    has_fp16: bool = False
    has_int8: bool = False
    """The four-way dot product, dp4a."""
    has_bf16: bool = False
    has_warp_reduce: bool = False
    """redux.sync."""
    has_acquire_release: bool = False
    """ld.acquire and st.release, with nanosleep and match."""
    has_mma: bool = False
    """Tensor cores for float16 and int8, through mma.sync and ldmatrix."""
    has_wide_mma: bool = False
    """Those for bfloat16 and tf32 too, and all of them twice as deep."""
    has_async_copy: bool = False
    """cp.async."""
    has_vector_atomic_add: bool = False
    """red.add.v4.f32."""
    has_float32_atomic_add: bool = True
    has_float64_atomic_add: bool = False

    # The three guarantees of forward progress.
    has_cooperative_launch: bool = False
    """All the blocks of a grid can meet at a barrier."""
    blocks_keep_running: bool = True
    """A block that has started is never descheduled for good, so later blocks may wait for it."""
    has_independent_lanes: bool = False
    """A lane may wait for another lane of its own warp."""

    is_cpu: bool = False

    def most_blocks(self, axis: int, threads: int) -> int:
        """Along one axis, for blocks with this many threads along it. HIP counts threads in 32 bits."""
        return (
            min(self.max_grid[axis], (2**32 - 1) // threads) if self.vendor == "amd" else self.max_grid[axis]
        )

    def __str__(self) -> str:
        return f"{self.product} ({self.name})" if self.product else self.name

    def __repr__(self) -> str:
        return f"<Chip {self}, sm_count={self.sm_count}>"


CPU = Chip(
    name="cpu",
    vendor="host",
    is_cpu=True,
    warp_size=32,
    max_threads_per_block=1024,
    max_threads_per_sm=1024,
    max_blocks_per_sm=1,
    # Room for the hungriest block there is: on the host, registers never refuse a launch.
    registers_per_block=256 * 1024,
    registers_per_sm=256 * 1024,
    max_registers_per_thread=255,
    register_unit_per_warp=1,
    sub_partitions=1,
    launch_sub_partitions=1,
    shared_per_block=2**20,
    shared_per_block_optin=2**20,
    shared_per_sm=2**20,
    reserved_shared_per_block=0,
    shared_unit=1,
    has_cooperative_launch=True,
    has_independent_lanes=True,
)


@cache
def architectures(*vendors: str) -> dict[str, Chip]:
    """Every known architecture by name, or these vendors' alone. Each vendor's oldest is first."""
    table = {}
    for vendor, row in ((x, row) for x in vendors or ("nvidia", "amd") for row in _rows(f"{x}.csv")):
        name, features, _ = row.pop("name"), row.pop("features"), row.pop("origin")
        fields: dict[str, Any] = {limit: int(value) for limit, value in row.items()}
        fields |= {f"has_{feature}": True for feature in features.split()}
        fields["tegra"] = bool(fields.get("tegra"))
        table[name] = Chip(name=name, vendor=vendor, **fields)
    return table


@cache
def products() -> dict[str, Chip]:
    """Every known product, under each of its names."""
    table: dict[str, Chip] = {}
    for row in _rows("products.csv"):
        names = row["names"].split("|")
        product = replace(
            architectures()[row["architecture"]], product=names[0], sm_count=int(row["sm_count"])
        )
        table |= dict.fromkeys(names, product)
    return table


def without_letter(architecture: str) -> str:
    """The chip that a compiler's "sm_90a" or "sm_100f" is for."""
    return architecture.rstrip("af")


def compute_capability(architecture: str) -> tuple[int, int]:
    """(major, minor) of a name such as "sm_90a" or "sm_100": only the last digit is the minor."""
    return divmod(int(without_letter(architecture).partition("_")[2]), 10)


def is_spelling_of(architecture: str, name: str) -> bool:
    """A compiler's "sm_90a" is the chip "sm_90"."""
    return architecture in (name, f"{name}a", f"{name}f")


def loads_on(code: str, architecture: str) -> bool:
    """Whether a chip can run machine code such as "sm_80", or PTX such as "compute_80"."""
    made_for, chip = compute_capability(code), compute_capability(architecture)
    if code.startswith("compute") and code == without_letter(code):
        return chip >= made_for
    # The Programming Guide promises binary compatibility among desktop chips only.
    tegras = {compute_capability(x.name) for x in architectures("nvidia").values() if x.tegra}
    if code.endswith("a") or {chip, made_for} & tegras:
        return chip == made_for
    return chip >= made_for and chip[0] == made_for[0]


def nearest_architecture(architecture: str, among: Collection[str]) -> str:
    """The best stand-in: itself, else the newest that is no newer, else the oldest."""
    if architecture in among:
        return architecture
    by_age = sorted(sorted(among), key=compute_capability)
    no_newer = [name for name in by_age if compute_capability(name) <= compute_capability(architecture)]
    return no_newer[-1] if no_newer else by_age[0]


def nearest_known_chip(architecture: str) -> Chip:
    return architectures()[nearest_architecture(architecture, architectures("nvidia"))]


def _rows(file: str) -> list[dict[str, str]]:
    lines = Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))
