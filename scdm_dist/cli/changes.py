"""`scdm changes`"""

from pathlib import Path
from typing import Any

import click

from scdm_dist.cli import answers, common


@click.command("changes")
@common.data_argument
@click.option(
    "--since", type=common.FOLDER, metavar="RUN", help="A run of earlier data, to compare DATA with."
)
@answers.fit_options
@answers.table_option("changes", "--table")
@answers.plot_option
def command(
    data: tuple[str, ...],
    since: Path | None,
    lag: int | None,
    fitted: Path | None,
    table: Path | None,
    plot: Path | None,
    **options: Any,
) -> None:
    """Find when edges appeared, vanished or changed."""
    keywords, tracking = answers.fit_keywords(options, since or fitted)

    from scdm_dist.api.differences import changed
    from scdm_dist.report.differences import section
    from scdm_dist.report.sections import data_name

    answers.check_outputs(table, plot, data)
    run, changes = changed(list(data), lag, since, fitted, keywords)
    answers.deliver(run, "changes", changes, section(changes, data_name(data)), table, plot, track=tracking)
