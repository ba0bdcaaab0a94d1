"""The `warpfit` command. Each subcommand is a module beside this one."""

from importlib import import_module

import click

from warpfit.errors import Error


class _Refusal(click.ClickException):
    exit_code = 2  # as for click's own usage errors


class _Commands(click.Group):
    """Loads only the subcommand that is run, and reports what the user can mend with no traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["cache", "check", "chips", "export", "nms", "occupancy", "targets", "warm"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = cmd_name in self.list_commands(ctx)
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name) if known else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # the reader has left, as `head` does; click exits quietly
        except Error as error:
            raise _Refusal(str(error)) from error
        except OSError as error:
            raise _Refusal(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error


@click.group("warpfit", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="warpfit", prog_name="warpfit")
def main() -> None:
    """GPU kernels in Python that fit the chip they run on."""
