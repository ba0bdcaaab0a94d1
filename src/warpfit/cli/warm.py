"""`warpfit warm`: fill the cache, so that the first call of an operator compiles no kernel."""

import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

from warpfit.backends import cache, cpu, cuda
from warpfit.checking.catalogue import own_examples
from warpfit.checking.modules import FILE_AND_NAME, read_functions
from warpfit.cli.progress import compiling
from warpfit.cli.wording import counted
from warpfit.derived.examples import Example, examples_of
from warpfit.derived.operators import Operator
from warpfit.derived.recording import Call, recording
from warpfit.errors import ArgumentError
from warpfit.jit import targets
from warpfit.jit.dry_runs import Warmer


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """What follows the script is its own, even if it looks like an option of ours."""
        ends = (k + 1 + (x == "--record") for k, x in enumerate(args) if x.partition("=")[0] == "--record")
        end = next(ends, len(args))
        rest = super().parse_args(ctx, args[:end])
        ctx.params["script_args"] = args[end:]
        return rest


@click.command(cls=_Command)
@click.argument("names", nargs=-1, metavar="[OPERATOR|FILE.py[:NAME]]...")
@click.option(
    "--target",
    metavar="NAME",
    envvar="WARPFIT_TARGET",
    help="cpu, cuda, or an NVIDIA chip, which need not be present. "
    "[default: WARPFIT_TARGET, else where a recorded call ran, else a GPU, else the CPU]",
)
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    type=click.Choice(["float16", "float32", "float64", "int64"]),
    help="Only this dtype; repeatable. It does not limit what is recorded.",
)
@click.option(
    "--record",
    "script",
    metavar="SCRIPT.py [ARGS]...",
    type=click.Path(exists=True, dir_okay=False),
    help="Run this script, and compile its calls for every length. Give it last: the rest are the script's.",
)
def warm(
    names: tuple[str, ...],
    target: str | None,
    dtypes: tuple[str, ...],
    script: str | None,
    script_args: list[str],
) -> None:
    """Fill the cache, so that later calls neither stall nor need a C compiler.

    Run it as the user who will make the calls, for example while building a container image.

    \b
      warpfit warm --record detect.py --weights best.pt street.jpg
      warpfit warm nms batched_nms --target "Orin NX" --dtype float32

    With --record, it runs the script and notes each call of an operator or adapter, also those made through
    wf.patch, with its dtypes, layouts, options and device. It then compiles each for every length, from no
    rows to 16 million, one axis at a time. Ctrl-C ends a script that would run for ever, and warming goes
    on. The script's own kernels, programs and fused functions are cached only as they ran, and calls in
    other processes are not seen.

    Without --record, it compiles the operators that you name, or all but those that take a function. Each
    is compiled for every class of size, with its usual options, on dense arrays: 1-D for the array
    operators, and with int64 classes for NMS. "compat" names the adapters. A file's own operators are
    compiled for their examples.
    """
    if target and targets.parse_target(target).backend not in ("cpu", "cuda"):
        raise ArgumentError(f"warpfit keeps no binaries for {target}; name cpu, cuda or an NVIDIA chip")
    cache.require_usable()
    examples = _examples(names, dtypes) if names or not script else []
    calls = _record(script, script_args) if script else []
    # Looking for a GPU starts CUDA, after which the script could not set CUDA_VISIBLE_DEVICES.
    place = target or targets.fastest_here()
    choice, warmer = targets.parse_target(place), Warmer()

    def warm_example(example: Example) -> None:
        warmer.fill(example.call, choice)
        for other in example.at_every_length():
            warmer.attempt(other.call, choice)

    jobs: list[Callable[[], None]] = [partial(warm_example, x) for x in examples]
    jobs += [partial(x.warm, warmer, choice if target else None) for x in calls]
    if examples or target:  # a call that ran has left its own
        (cpu if choice.backend == "cpu" else cuda).runtime()
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        list(compiling(pool.map(lambda job: job(), jobs), len(jobs)))
    finally:
        pool.shutdown(cancel_futures=True)
    if script:
        called = ", ".join(sorted({x.function.name for x in calls}))
        click.echo(f"{script} called {called or 'no operator; only what it ran is cached'}")
    count = counted(len(warmer.variants), "variant", "variants")
    click.echo(f"{count}{f' for {place}' if examples or target else ''} in {cache.directory()}")


def _record(script: str, args: list[str]) -> list[Call]:
    """Runs it as `python` would."""
    before = sys.argv, sys.path
    sys.argv, sys.path = [script, *args], [str(Path(script).resolve().parent), *sys.path]
    try:
        with recording() as calls:
            runpy.run_path(str(Path(script).absolute()), run_name="__main__")
    except KeyboardInterrupt:
        pass
    except SystemExit as end:
        if end.code:
            raise ArgumentError(f"{script} failed with {end.code!r}; mend it, and record it again") from None
    except Exception as error:
        traceback.print_exc()
        raise ArgumentError(f"{script} failed, as shown above; mend it, and record it again") from error
    finally:
        sys.argv, sys.path = before
    return [*calls.values()]


def _examples(names: tuple[str, ...], dtypes: tuple[str, ...]) -> list[Example]:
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
    return examples


def _in_file(name: str, known: Iterable[str]) -> list[Example]:
    if not (python := FILE_AND_NAME.fullmatch(name)):
        raise ArgumentError(f"{name!r} is not one of {', '.join(known)}; name one, or give FILE.py")
    functions = read_functions(Path(python[1]), python[2]).values()
    if not (
        found := [x for f in functions if isinstance(f, Operator) and f.template for x in examples_of(f)]
    ):
        raise ArgumentError(f"{name} has no operator with a template; give it one, and examples")
    return found
