"""`warpfit cache`: the compiled code kept on disk."""

from typing import Literal

import click

from warpfit.backends import cache as disk
from warpfit.cli.wording import counted


@click.command()
@click.argument("action", type=click.Choice(["clear"]), required=False)
@click.option("--clear", is_flag=True, help="The same as `warpfit cache clear`.")
def cache(action: Literal["clear"] | None, clear: bool) -> None:
    """Show the cache of compiled code, or clear it.

    Clearing deletes only warpfit's own entries, and is safe while programs run.
    WARPFIT_CACHE_DIR names another directory.
    """
    sizes = [status.st_size for status in disk.entries().values()]
    if action or clear:
        disk.clear()
        count = counted(len(sizes), "entry", "entries")
        click.echo(f"Removed {count} ({_mebibytes(sum(sizes))}) from {disk.directory()}")
        return
    click.echo(f"directory  {disk.directory()}")
    click.echo(f"entries    {len(sizes)}")
    click.echo(f"size       {_mebibytes(sum(sizes))}")
    click.echo(f"bound      {_mebibytes(disk.MAX_BYTES)}")


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"
