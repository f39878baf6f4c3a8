"""`scdm coefficients`"""

from pathlib import Path

import click

from scdm_dist.cli import answers, common


@click.command("coefficients")
@common.run_argument
@click.option(
    "--curve", nargs=2, metavar="SOURCE TARGET", help="Give this edge's curve, in RUN/curve.parquet."
)
@click.option("--own", is_flag=True, help="Also list each variable's own past.")
@answers.level_option
@answers.table_option("coefficients")
@answers.plot_option
def command(
    run_folder: Path,
    curve: tuple[str, str] | None,
    own: bool,
    level: float,
    out: Path | None,
    plot: Path | None,
) -> None:
    """Give each edge's coefficients, in the data's units."""
    from scdm_dist.report.effects import section
    from scdm_dist.results.storage import load

    answers.check_outputs(out, plot)
    run = load(run_folder)
    table = run.curve(*curve, level) if curve else run.coefficients(level, own)
    answers.deliver(run, "curve" if curve else "coefficients", table, section(table), out, plot)
