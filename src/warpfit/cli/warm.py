"""`warpfit warm`: fill the cache, so that the first call of an operator compiles no kernel."""

import os
from concurrent.futures import ThreadPoolExecutor

import click
from rich.console import Console
from rich.progress import track

from warpfit.backends import cache, cpu, cuda
from warpfit.cli.operators import OPERATORS, Example
from warpfit.errors import ArgumentError
from warpfit.jit import targets
from warpfit.jit.interception import first_call

_NAMES = [name for name in OPERATORS if name not in ("reduce", "scan")]  # those compile the caller's own op


@click.command()
@click.argument("names", nargs=-1, metavar="[OPERATOR]...", type=click.Choice(_NAMES))
@click.option(
    "--target",
    metavar="NAME",
    envvar="WARPFIT_TARGET",
    help="cpu, cuda, or an NVIDIA chip, which need not be present. "
    "[default: WARPFIT_TARGET, else a GPU, else the CPU]",
)
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    type=click.Choice(["float16", "float32", "float64", "int64"]),
    help="Only this dtype; repeatable.",
)
def warm(names: tuple[str, ...], target: str | None, dtypes: tuple[str, ...]) -> None:
    """Compile operators into the cache, for a container image. By default, all of them.

    Each is compiled for dense arrays of every class of size. Run it as the user who will call them.
    """
    target = target or targets.fastest_here()
    choice = targets.parse_target(target)
    if choice.backend not in ("cpu", "cuda"):
        raise ArgumentError(f"warpfit keeps no binaries for {target}; name cpu, cuda or an NVIDIA chip")
    cache.require_usable()
    examples = [x for name in names or _NAMES for x in OPERATORS[name]() if x.dtype in dtypes or not dtypes]
    if not examples:
        raise ArgumentError(f"there is no {' or '.join(dtypes)} variant of that to warm; leave out --dtype")

    def compile(example: Example) -> None:
        program, arguments = first_call(example.call)
        program._cache(choice, arguments)

    (cpu if choice.backend == "cpu" else cuda).runtime()
    console, pool = Console(stderr=True), ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        done = pool.map(compile, examples)
        list(track(done, "Compiling", len(examples), console=console, disable=not console.is_terminal))
    finally:
        pool.shutdown(cancel_futures=True)
    click.echo(f"{len(examples)} variant(s) for {target} are in {cache.directory()}")
