"""Verdicts, for people and for programs."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby

import click

from warpfit.checking.symbols import brief
from warpfit.checking.verdicts import Verdict
from warpfit.cli.plain_table import print_table
from warpfit.plan.chips import is_spelling_of

_HEADINGS = ["status", "registers", "spills", "shared", "block", "largest", "occupancy", "kernel"]


def print_json(verdicts: Sequence[Verdict]) -> None:
    click.echo(json.dumps([asdict(verdict) for verdict in verdicts], indent=2))


def print_text(verdicts: Sequence[Verdict]) -> None:
    for (file, chip, product), group in groupby(verdicts, key=lambda v: (v.file, v.chip, v.product)):
        click.secho(f"{file} on {product} ({chip})" if product else f"{file} on {chip}", bold=True)
        _print_chip(list(group), chip)
        click.echo()
    counts = Counter(verdict.status for verdict in verdicts)
    click.echo(f"{counts['ok']} ok, {counts['warning']} with a warning, {counts['fail']} failed")


def _print_chip(verdicts: Sequence[Verdict], chip: str) -> None:
    print_table(_HEADINGS, map(_row, verdicts), text_columns=["status", "kernel"])
    if others := sorted({v.compiled_for for v in verdicts if not is_spelling_of(v.compiled_for, chip)}):
        click.echo(f"~ is an estimate: compiled for {' or '.join(others)}, not for {chip}")
    if any(verdict.spill_bytes is None and verdict.registers is not None for verdict in verdicts):
        click.echo("? this file does not record spills")
    if not all(verdict.knows_launch_bounds for verdict in verdicts):
        click.echo("A log does not record launch bounds, so a kernel's largest block may be smaller.")
    for verdict in verdicts:
        if verdict.problem:
            label = click.style(verdict.status, fg="red" if verdict.status == "fail" else "yellow")
            click.echo(f"{label}: {_name(verdict)} {verdict.problem}\n  fix: {verdict.fix}")
        for note in verdict.notes:
            click.echo(f"note: {_name(verdict)}: {note}")


def _name(verdict: Verdict) -> str:
    if verdict.call is None:
        return brief(verdict.symbol)
    return (
        verdict.call
        if verdict.call.startswith(f"{verdict.kernel}(")
        else f"{verdict.kernel} in {verdict.call}"
    )


def _row(verdict: Verdict) -> list[object]:
    if verdict.registers is None:  # refused, so there is no binary to describe
        return [verdict.status, *"-" * 6, _name(verdict)]
    return [
        verdict.status,
        f"~{verdict.registers}" if verdict.estimate else verdict.registers,
        "?" if verdict.spill_bytes is None else verdict.spill_bytes,
        verdict.shared_bytes,
        verdict.block,
        verdict.largest_block,
        f"{verdict.occupancy:.0%}",
        _name(verdict),
    ]
