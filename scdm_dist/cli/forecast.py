"""`scdm forecast`"""

from pathlib import Path

import click

from scdm_dist.cli import common
from scdm_dist.errors import InputError


@click.command("forecast")
@common.run_argument
@common.data_argument
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv, .tsv or .parquet file.  [default: CSV on stdout]",
)
@common.device_option
def command(run_folder: Path, data: tuple[str, ...], out: Path | None, device: str | None) -> None:
    """Forecast each row of DATA from the rows before it."""
    from scdm_dist.results.storage import load
    from scdm_dist.results.tables import write_table

    if out and out.resolve() in (Path(name).resolve() for name in data):
        raise InputError(f"{out} is the data itself. Choose another --out.")
    write_table(load(run_folder).forecast(list(data), device), out, index=True)
