"""The `scdm` command. Each module's `command` imports what it needs only when it runs."""

import atexit
import gc
import io
import signal
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from scdm_dist import __version__
from scdm_dist.allocator import keep_freed_memory
from scdm_dist.errors import InputError, RunError

COMMANDS = (
    *("demo", "fit", "edges", "forecast", "evaluate", "report", "attribute", "root-cause"),
    *("coefficients", "effects", "what-if", "compare", "changes"),
    *("simulate", "settings", "submit", "log", "ui"),
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command = import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        command.short_help = command.help.partition(".")[0] + "."  # click would cut a long one off
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except BrokenPipeError:  # click ends quietly, as `scdm edges RUN | head` needs
            raise
        except (InputError, RunError, OSError, MemoryError) as error:
            click.echo(f"Error: {str(error) or 'Out of memory.'}", err=True)
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(128 + signal.SIGINT)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def scdm() -> None:
    """Find the lagged causal graph of many time series, and explain models along it."""


def main() -> None:
    # torch and pandas load many objects. Collect garbage less often, and skip the collection at exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # as files are; Windows' default cannot hold every name
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    scdm(prog_name="scdm")
