"""`warpfit warm`: fill the cache, so that the first call of an operator compiles no kernel."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from warpfit.backends import cache, cpu, cuda
from warpfit.checking.modules import FILE_AND_NAME, read_functions
from warpfit.cli.progress import compiling
from warpfit.derived.examples import Example, examples_of, own_examples
from warpfit.derived.operators import Operator
from warpfit.errors import ArgumentError
from warpfit.jit import targets
from warpfit.jit.dry_runs import fill_cache


@click.command()
@click.argument("names", nargs=-1, metavar="[OPERATOR|FILE.py[:NAME]]...")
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
    """Compile operators into the cache, for a container image. By default, all but reduce and scan.

    Each is compiled for every class of size, with its usual options, on dense arrays: 1-D for the array
    operators, and with int64 classes for NMS. A file's own operators are compiled for their examples.
    Run it as the user who will call them.
    """
    target = target or targets.fastest_here()
    choice = targets.parse_target(target)
    if choice.backend not in ("cpu", "cuda"):
        raise ArgumentError(f"warpfit keeps no binaries for {target}; name cpu, cuda or an NVIDIA chip")
    cache.require_usable()
    examples: list[Example] = []
    # Those that take a function compile the caller's own.
    own = {k: xs for k, xs in own_examples().items() if not any(map(callable, xs[0].choices.values()))}
    for name in names or own:
        wanted = [x for x in own.get(name) or _in_file(name, own) if x.dtype in dtypes or not dtypes]
        if names and not wanted:
            raise ArgumentError(
                f"there is no {' or '.join(dtypes)} variant of {name} to warm; leave out --dtype"
            )
        examples += wanted

    (cpu if choice.backend == "cpu" else cuda).runtime()
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        list(compiling(pool.map(lambda x: fill_cache(x.call, target), examples), len(examples)))
    finally:
        pool.shutdown(cancel_futures=True)
    click.echo(f"{len(examples)} variant(s) for {target} are in {cache.directory()}")


def _in_file(name: str, known: Iterable[str]) -> list[Example]:
    if not (python := FILE_AND_NAME.fullmatch(name)):
        raise ArgumentError(f"{name!r} is not one of {', '.join(known)}; name one, or give FILE.py")
    functions = read_functions(Path(python[1]), python[2]).values()
    if not (
        found := [x for f in functions if isinstance(f, Operator) and f.template for x in examples_of(f)]
    ):
        raise ArgumentError(f"{name} has no operator with a template; give it one, and examples")
    return found
