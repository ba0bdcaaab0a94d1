"""`warpfit warm`: fill the cache, so that the first call of an operator compiles no kernel."""

import os
from concurrent.futures import ThreadPoolExecutor

import click

from warpfit.backends import cache, cpu, cuda
from warpfit.cli.operators import OPERATORS, Example
from warpfit.cli.progress import compiling
from warpfit.errors import ArgumentError
from warpfit.jit import targets
from warpfit.jit.interception import first_call

# reduce and scan compile the caller's own op, and mean is a fused function.
_NAMES = [name for name in OPERATORS if name not in ("reduce", "scan", "mean")]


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
    """Compile operators into the cache, for a container image. By default, all but reduce, scan and mean.

    Each is compiled for every class of size, with its usual options, on dense arrays: 1-D for the array
    operators, and with int64 classes for NMS. Run it as the user who will call them.
    """
    target = target or targets.fastest_here()
    choice = targets.parse_target(target)
    if choice.backend not in ("cpu", "cuda"):
        raise ArgumentError(f"warpfit keeps no binaries for {target}; name cpu, cuda or an NVIDIA chip")
    cache.require_usable()
    examples: list[Example] = []
    for name in names or _NAMES:
        wanted = [x for x in OPERATORS[name]() if x.dtype in dtypes or not dtypes]
        if names and not wanted:
            raise ArgumentError(
                f"there is no {' or '.join(dtypes)} variant of {name} to warm; leave out --dtype"
            )
        examples += wanted

    def compile(example: Example) -> None:
        program, arguments = first_call(example.call)
        program._cache(choice, arguments)

    (cpu if choice.backend == "cpu" else cuda).runtime()
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        list(compiling(pool.map(compile, examples), len(examples)))
    finally:
        pool.shutdown(cancel_futures=True)
    click.echo(f"{len(examples)} variant(s) for {target} are in {cache.directory()}")
