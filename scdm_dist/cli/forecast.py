"""`scdm forecast`"""

from pathlib import Path

import click

from scdm_dist.cli import answers, common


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
@click.option("--show", multiple=True, metavar="VARIABLE", help="What to draw.  [default: the first four]")
@answers.plot_option
@click.option("--memory", metavar="SIZE", help="Working memory, such as 2GiB.")
@common.device_option
def command(
    run_folder: Path,
    data: tuple[str, ...],
    horizon: int,
    quantile: float | None,
    future: int,
    out: Path | None,
    covariate_files: tuple[str, ...],
    show: tuple[str, ...],
    plot: Path | None,
    memory: str | None,
    device: str | None,
) -> None:
    """Forecast each row of DATA from the rows before it, or the rows that come next."""
    from scdm_dist.api.loading import scratch_for
    from scdm_dist.api.report import publish
    from scdm_dist.config.data import DataSettings
    from scdm_dist.data.limits import memory_bytes
    from scdm_dist.data.read import read_within
    from scdm_dist.report.forecasts import forecast_section
    from scdm_dist.report.sections import data_name
    from scdm_dist.results.forecast import forecasts, write_pieces
    from scdm_dist.results.storage import load

    answers.check_outputs(out, plot, (*data, *covariate_files))
    budget, run = memory_bytes(memory), load(run_folder)
    settings = run.preparation.reading
    if covariate_files:
        settings = settings | {"covariate_files": covariate_files, "covariates": run.config.covariates}
    series = read_within(scratch_for(budget), list(data), DataSettings(**settings))
    found = forecasts(run, series, horizon, quantile, future, device, budget)
    section = forecast_section(found, future, show, data_name(data))
    write_pieces(found.pieces(quantile), out)
    if plot:
        answers.save_plot(section, plot)
    if out:
        click.echo(f"{section.conclusion}\nTable: {out}")
        answers.add_to_report(run, section)
    else:  # the table is the whole output
        publish(run, section)
