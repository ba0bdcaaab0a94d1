"""`warpfit check`: will these kernels launch on those chips?"""

from functools import partial
from pathlib import Path

import click


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(path_type=Path))
@click.option(
    "--chip",
    "chips",
    multiple=True,
    metavar="NAME",
    help="A chip to check for; repeatable "
    "[default: those the file was compiled for, else WARPFIT_TARGET, else the GPU present].",
)
@click.option(
    "--block",
    "blocks",
    multiple=True,
    metavar="[KERNEL=]N",
    help="The block a kernel is launched with, as 256 or 16x16; repeatable [default: its launch bounds].",
)
@click.option("--shared", multiple=True, metavar="[KERNEL=]BYTES", help="Dynamic shared memory; repeatable.")
@click.option(
    "--arg",
    "args",
    multiple=True,
    metavar="[KERNEL.]NAME=SPEC",
    help="An argument for the kernels of a .py file, as in 'x=float16[:,:]', n=64 or bias=None; repeatable.",
)
@click.option("-I", "include_dirs", multiple=True, metavar="DIR", help="An include directory for .cu files.")
@click.option("-D", "defines", multiple=True, metavar="NAME[=VALUE]", help="A macro for .cu files.")
@click.option(
    "-X", "options", multiple=True, metavar="OPTION", help="Any other option for compiling .cu files."
)
@click.option("--strict", is_flag=True, help="Make warnings fail.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def check(
    files: tuple[Path, ...],
    chips: tuple[str, ...],
    blocks: tuple[str, ...],
    shared: tuple[str, ...],
    args: tuple[str, ...],
    include_dirs: tuple[str, ...],
    defines: tuple[str, ...],
    options: tuple[str, ...],
    strict: bool,
    as_json: bool,
) -> None:
    """Check that kernels can launch on each chip. Needs no GPU.

    FILE is a .cu, .ptx or .cubin file, a library or object with GPU code in it, or a build log with
    `ptxas -v` lines or AMD's resource remarks ("-" reads one from standard input). Or it is a .py file,
    which is imported for its warpfit kernels, programs and operators (FILE.py:NAME picks one); the name of an
    operator, such as nms; or "operators" for all of them.

    Exits with 1 if a kernel cannot launch, and with 2 for bad input.
    """
    # Imported here because `warpfit --help` loads every command, and needs no ELF parser.
    from warpfit.checking import arguments, launches, request, subjects
    from warpfit.cli import progress, report

    wanted = request.Request(request.targets(chips), include_dirs, defines, options)
    given = launches.Launches(blocks, shared), arguments.Arguments(args)
    rules = subjects.Options(wanted, *given, strict, partial(click.echo, err=True), progress.compiling)
    results = subjects.judge_all(files, rules)
    (report.print_json if as_json else report.print_text)(results)
    if any(result.status == "fail" for result in results):
        raise SystemExit(1)
