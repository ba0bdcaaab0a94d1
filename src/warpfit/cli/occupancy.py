"""`warpfit occupancy`: NVIDIA's occupancy calculator at the command line."""

from dataclasses import replace
from pathlib import Path

import click

from warpfit import files, plan
from warpfit.cli.pictures import PICTURES, check_drawable
from warpfit.cli.plain_table import print_table
from warpfit.plan.fit import find_misfit

_USUAL_BLOCKS = (32, 64, 128, 256, 384, 512, 640, 768, 896, 1024)


@click.command()
@click.option(
    "--chip", "chip_name", required=True, metavar="NAME", help="An architecture, a product or 'cuda'."
)
@click.option("--registers", required=True, type=click.IntRange(min=0), metavar="N", help="Per thread.")
@click.option(
    "--block",
    "--threads",
    "block",
    type=click.IntRange(min=1),
    metavar="N",
    help="Threads a block [default: the best].",
)
@click.option(
    "--shared", default=0, type=click.IntRange(min=0), metavar="BYTES", help="Shared memory a block."
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"Draw occupancy against block size, registers and shared memory: {', '.join(PICTURES)}.",
)
def occupancy(chip_name: str, registers: int, block: int | None, shared: int, plot: Path | None) -> None:
    """Show how full a kernel keeps each SM, for each block size.

    Exits with 1 if the given block, or every block, cannot launch.
    """
    if plot:
        check_drawable(plot)
    chip, resources = plan.chip(chip_name), plan.Resources(registers, shared)
    largest = plan.largest_block(chip, resources)
    click.echo(_describe(chip, resources))
    if largest:
        best = plan.fullest_block(chip, resources)
        sizes = [block] if block else sorted({*_USUAL_BLOCKS, best, largest})
        rows = [_row(chip, resources, size) for size in sizes]
        print_table(["block", "blocks/SM", "occupancy", "limited by"], rows, text_columns=["limited by"])
        click.echo(f"Best block: {best} threads. Largest that launches: {largest}.")
        block = block or best
    block = block or chip.warp_size
    if plot:
        _draw(plot, chip, resources, block)
    if misfit := find_misfit(chip, resources, (block, 1, 1)):
        click.echo(f"Cannot launch: the kernel {misfit.problem}.\nFix: {misfit.remedy}.")
        raise SystemExit(1)


def _describe(chip: plan.Chip, resources: plan.Resources) -> str:
    return f"{chip}: {resources.registers} registers a thread, {resources.shared_bytes} shared bytes a block"


def _row(chip: plan.Chip, resources: plan.Resources, threads: int) -> list[object]:
    found = plan.kernel_occupancy(chip, resources, threads)
    limiter = found.limiter if found.blocks_per_sm else f"{found.limiter}: cannot launch"
    return [threads, found.blocks_per_sm, f"{found.fraction:.0%}", limiter]


def _draw(file: Path, chip: plan.Chip, resources: plan.Resources, block: int) -> None:
    """Three curves, each varying one quantity, with the kernel as a dot on them."""
    from matplotlib.figure import Figure

    def percent(threads: int = block, **changes: int) -> float:
        return 100 * plan.kernel_occupancy(chip, replace(resources, **changes), threads).fraction

    sweeps = [
        ("threads", "Threads a block", block, chip.max_threads_per_block, 1),
        ("registers", "Registers a thread", resources.registers, chip.max_registers_per_thread, 1),
        (
            "shared_bytes",
            "Shared memory a block (bytes)",
            resources.shared_bytes,
            chip.shared_per_block_optin,
            chip.shared_unit,
        ),
    ]
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    figure.suptitle(f"{_describe(chip, resources)} of {block} threads")
    for axes, (quantity, label, value, limit, step) in zip(figure.subplots(1, 3), sweeps, strict=True):
        values = range(step, limit + 1, step)
        axes.step(values, [percent(**{quantity: each}) for each in values], where="pre")
        axes.plot(value, percent(), "o", color="tab:red")
        axes.set(xlabel=label, ylabel="Occupancy (%)", ylim=(-3, 103))
        axes.grid(alpha=0.3)
    with files.replacing(file) as stream:
        figure.savefig(stream, format=file.suffix[1:].lower())
