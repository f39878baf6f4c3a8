"""`scdm forecast`"""

from pathlib import Path

import click

from scdm_dist.cli import common


@click.command("forecast")
@common.run_argument
@common.data_argument
@click.option("--horizon", type=int, default=1, show_default=True, help="Steps ahead.")
@click.option("--quantile", type=float, help="Such as 0.05 or 0.95, for the ends of a 90% interval.")
@click.option("--future", type=int, default=0, metavar="N", help="Only the N rows after the end of DATA.")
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
    horizon: int,
    quantile: float | None,
    future: int,
    out: Path | None,
    covariate_files: tuple[str, ...],
    device: str | None,
) -> None:
    """Forecast each row of DATA from the rows before it, or the rows that come next."""
    from scdm_dist.api.loading import scratch_for
    from scdm_dist.config.data import DataSettings
    from scdm_dist.data.read import read_within
    from scdm_dist.results.forecast import forecast_pieces, write_pieces
    from scdm_dist.results.storage import load
    from scdm_dist.results.tables import table_format

    if out:
        table_format(out)
        common.require_apart(out, (*data, *covariate_files))
    run = load(run_folder)
    settings = run.preparation.reading
    if covariate_files:
        settings = settings | {"covariate_files": covariate_files, "covariates": run.config.covariates}
    series = read_within(scratch_for(None), list(data), DataSettings(**settings))
    write_pieces(forecast_pieces(run, series, horizon, quantile, future, device), out)
