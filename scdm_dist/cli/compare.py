"""`scdm compare`"""

import os
from pathlib import Path
from typing import Any

import click

from scdm_dist.cli import answers, common
from scdm_dist.errors import InputError

SUBJECTS = "subject_effects"


@click.command("compare")
@common.data_argument
@click.option("--by", metavar="COLUMN", help="The column that holds each row's group.")
@click.option("--labels", metavar="A,A,B,B", help="Each sequence's group, in order. A blank leaves one out.")
@click.option(
    "--subjects", is_flag=True, help=f"Also write each sequence's own coefficients to RUN/{SUBJECTS}.parquet."
)
@answers.fit_options
@answers.table_option("differences", "--table")
@answers.plot_option
def command(
    data: tuple[str, ...],
    by: str | None,
    labels: str | None,
    subjects: bool,
    lag: int | None,
    fitted: Path | None,
    table: Path | None,
    plot: Path | None,
    **options: Any,
) -> None:
    """Find the edges that differ between groups of subjects or of rows."""
    if (by is None) == (labels is None):
        raise InputError("Give either --by with a column's name, or --labels with one for each sequence.")
    keywords, tracking = answers.fit_keywords(options, fitted)
    if subjects and fitted and fitted.exists() and not os.access(fitted, os.W_OK):
        raise InputError(f"--subjects writes to {fitted}, which is read-only. Copy the run first.")

    from scdm_dist.api.differences import compared
    from scdm_dist.report.differences import section
    from scdm_dist.report.sections import data_name

    answers.check_outputs(table, plot, data)
    groups = by if labels is None else [label.strip() for label in labels.split(",")]
    run, differences, own = compared(list(data), groups, lag, fitted, keywords, 0.9 if subjects else None)
    answers.deliver(
        run, "differences", differences, section(differences, data_name(data)), table, plot, track=tracking
    )
    if own is not None:
        answers.save_table(run, SUBJECTS, own)
