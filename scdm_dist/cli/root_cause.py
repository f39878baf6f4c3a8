"""`scdm root-cause`"""

import os
from pathlib import Path
from typing import Any

import click

from scdm_dist.cli import common
from scdm_dist.errors import InputError


@click.command("root-cause")
@common.run_argument
@common.data_argument
@click.option(
    "--target", metavar="NAME", help="The variable that went wrong.  [default: the one that deviates most]"
)
@click.option("--at", metavar="TIME|ROW", help="When it did.  [default: the peak of its largest excursion]")
@click.option(
    "--window", type=int, help="Steps to search, up to --at.  [default: from before that excursion]"
)
@click.option("--top", type=int, default=10, show_default=True, help="How many causes to list.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv, .tsv or .parquet file.  [default: RUN/root_causes.parquet]",
)
def command(run_folder: Path, data: tuple[str, ...], out: Path | None, **question: Any) -> None:
    """Rank what started an incident in DATA."""
    from scdm_dist.data.tables import write_table
    from scdm_dist.results.storage import load

    if out and out.resolve() in (Path(name).resolve() for name in data):
        raise InputError(f"{out} is the data itself. Choose another --out.")
    causes = load(run_folder).root_causes(list(data), **question)
    target, at, window, deviation = (causes.attrs[name] for name in ("target", "at", "window", "deviation"))
    click.echo(f"{target} at {at} is {deviation:+.3g} from what was expected {window} steps before.")
    click.echo(
        causes.to_string(index=False, float_format="{:.3g}".format, na_rep="-")
        if len(causes)
        else "No cause found."
    )
    if out or os.access(run_folder, os.W_OK):
        causes.attrs["at"] = str(at)  # Parquet keeps attrs as JSON
        write_table(causes, out or run_folder / "root_causes.parquet")
