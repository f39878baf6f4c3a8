"""`scdm forecast`"""

from pathlib import Path

import click

from scdm_dist.cli import common


@click.command("forecast")
@common.run_argument
@common.data_argument
@click.option(
    "--out",
    type=common.FILE,
    help="A .csv, .tsv or .parquet file.  [default: CSV on stdout]",
)
@click.option(
    "--covariate-files", multiple=True, metavar="PATTERN", help="The covariates of DATA, if they are apart."
)
@common.device_option
def command(
    run_folder: Path,
    data: tuple[str, ...],
    out: Path | None,
    covariate_files: tuple[str, ...],
    device: str | None,
) -> None:
    """Forecast each row of DATA from the rows before it."""
    from scdm_dist.data.read import read
    from scdm_dist.results.storage import load
    from scdm_dist.results.tables import table_format, write_table

    if out:
        table_format(out)
        common.require_apart(out, (*data, *covariate_files))
    run = load(run_folder)
    settings = run.preparation.reading
    if covariate_files:
        settings = settings | {"covariate_files": covariate_files, "covariates": run.config.covariates}
    series = read(list(data), **settings)
    write_table(run.forecast(series, device), out, index=True)
