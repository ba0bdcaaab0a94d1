"""`warpfit export`: an operator, a kernel or a program as plain source."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from warpfit.cli.arguments import Arguments, Call
from warpfit.cli.exportable import EXPORTABLE
from warpfit.cli.modules import FILE_AND_NAME, Function, import_file, read_functions
from warpfit.errors import ArgumentError
from warpfit.ir import types as t
from warpfit.ops.arguments import sum_type
from warpfit.plan import gpu_count


@click.command()
@click.argument("subject", metavar="OPERATOR|FILE.py:NAME")
@click.option(
    "--target",
    metavar="NAME",
    envvar="WARPFIT_TARGET",
    help="cpu, or a chip such as sm_53 or gfx942. [default: WARPFIT_TARGET, else the GPU present]",
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to.",
)
@click.option("--name", help="Of the C function and the files. [default: warpfit_ and its own]")
@click.option(
    "--arg",
    "args",
    multiple=True,
    metavar="NAME=SPEC",
    help="An argument, as in 'x=float16[rows,:,4]', multi_label=False or bias=None; repeatable.",
)
@click.option(
    "--dtype", type=click.Choice(list(t.BY_NAME)), help="Of an operator's input. [default: float32]"
)
@click.option("--rows", is_flag=True, help="Make an array operator work on each row of a matrix.")
@click.option("--op", metavar="FILE.py:NAME", help="The function that reduce or scan combines elements with.")
def export(
    subject: str,
    target: str | None,
    output: Path,
    name: str | None,
    args: tuple[str, ...],
    dtype: str | None,
    rows: bool,
    op: str | None,
) -> None:
    """Write a C header and a .cu, .hip or .c file that build with no warpfit.

    It takes an operator, such as nms, or a kernel or program of a Python file. Needs no GPU.
    """
    if not (target or gpu_count()):
        raise ArgumentError(
            "there is no GPU here to export for; name a chip or the CPU, as in --target sm_53"
        )
    if subject in EXPORTABLE:
        function, call = _operator(subject, args, t.BY_NAME[dtype or "float32"], rows, op)
    elif dtype or rows or op:
        raise ArgumentError(
            f"--dtype, --rows and --op are for operators; describe {subject}'s arrays with --arg"
        )
    else:
        function, call = _from_file(subject, args)
    for path in call.compile(function, target or "cuda").export(output, name=name, shapes=call.shapes()):
        click.echo(click.format_filename(path))


def _from_file(subject: str, args: tuple[str, ...]) -> tuple[Function, Call]:
    if not (python := FILE_AND_NAME.fullmatch(subject)):
        raise ArgumentError(
            f"there is no operator {subject!r}; give FILE.py:NAME, or one of {', '.join(EXPORTABLE)}"
        )
    functions = read_functions(Path(python[1]), python[2])
    if len(functions) > 1:
        raise ArgumentError(
            f"{subject} has {', '.join(functions)}; choose one, as in {subject}:{min(functions)}"
        )
    ((name, function),) = functions.items()
    return function, _call(name, function, args)


def _operator(
    name: str, args: tuple[str, ...], dtype: t.DType, rows: bool, op: str | None
) -> tuple[Function, Call]:
    program, template = EXPORTABLE[name]
    if "nms" in name and not dtype.is_float:
        raise ArgumentError(f"{name} needs floats, not {dtype}; pass --dtype float32, say")
    if rows and "..." not in template:
        raise ArgumentError(f"{name} does not work on rows; leave out --rows")
    if op and "op" not in program.expected:
        raise ArgumentError(f"--op is for reduce and scan, not {name}; leave it out")
    if "op" in program.expected and not (op and any("identity" in x for x in args)):
        raise ArgumentError(f"{name} needs an operator; give --op FILE.py:NAME and --arg identity=NUMBER")
    dtypes = {"T": dtype, "S": sum_type(dtype, None), "M": dtype if dtype.is_float else t.float32}
    text = re.sub(r"=([TSM])\[", lambda x: f"={dtypes[x[1]]}[", template)
    arrays = text.replace("...]", "rows" * rows + "]").replace("...", "rows," * rows).split()
    own = _call(name, program, (*arrays, *["op=None", "identity=0"] * bool(op)))
    call = _call(name, program, (*arrays, *["op=None"] * bool(op), *args))
    for parameter, spec in call.specs.items():
        is_classes = parameter == "idxs" and re.fullmatch(r"u?int\d+\[n\]", str(spec))
        is_array = parameter in own.shapes() or parameter in call.shapes()
        if is_array and spec != own.specs[parameter] and not is_classes:
            raise ArgumentError(f"--arg cannot make {parameter} {spec}; {_remedy(parameter, own, template)}")
    return program, replace(call, specs=call.specs | {"op": _read_op(op)}) if op else call


def _remedy(parameter: str, own: Call, template: str) -> str:
    if parameter == "idxs":
        return "classes are integers, as in int32[n]"
    options = " and ".join(["--dtype"] + ["--rows"] * ("..." in template))
    return f"it is {own.specs[parameter]}, and only {options} can change the arrays of this operator"


def _call(name: str, function: Function, args: tuple[str, ...]) -> Call:
    arguments = Arguments(args)
    arguments.require_matches([{name: function}])
    return arguments.call(name, function)


def _read_op(spelled: str) -> Any:
    python = FILE_AND_NAME.fullmatch(spelled)
    if not (python and python[2] and callable(op := getattr(import_file(Path(python[1])), python[2], None))):
        raise ArgumentError(
            f"--op {spelled} is no function; give FILE.py:NAME, of one that takes two numbers"
        )
    return op
