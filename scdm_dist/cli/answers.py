"""What the commands that ask a run a question share: their options, and where an answer goes."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from scdm_dist.cli import common
from scdm_dist.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from scdm_dist.report.sections import Section
    from scdm_dist.results.run import Run

PICTURES = (".png", ".svg", ".pdf")
ROWS_SHOWN = 12

level_option = click.option("--level", type=float, default=0.9, show_default=True, help="Of the intervals.")
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="Fixes the draws.  [default: 0]"
)
plot_option = click.option("--plot", type=common.FILE, help="Also draw the answer, as .png, .svg or .pdf.")


def table_option(name: str, flag: str = "--out") -> common.Decorator:
    return click.option(
        flag, type=common.FILE, help=f"A .csv, .tsv or .parquet file.  [default: RUN/{name}.parquet]"
    )


def check_outputs(out: Path | None, plot: Path | None, data: Iterable[str] = ()) -> None:
    """Before the work, so that none is lost."""
    from scdm_dist.results.tables import table_format

    if out:
        table_format(out)
        common.require_apart(out, data)
    if plot:
        table_format(plot, PICTURES)


def deliver(
    run: "Run",
    name: str,
    table: "pd.DataFrame",
    section: "Section",
    out: Path | None,
    plot: Path | None,
    track: bool | str = True,
) -> None:
    """Print the answer, write its table and its picture, and add it to the run's report."""
    from scdm_dist.cli.printing import table_text

    click.echo(section.conclusion)
    if section.table and section.table.total_rows:
        click.echo(table_text(section.table, ROWS_SHOWN))
    for note in section.notes:
        click.echo(note)
    save_table(run, name, table, out)
    if plot:
        save_plot(section, plot)
    add_to_report(run, replace(section, data=section.data or run.data or "that of the fit"), track)


def save_table(run: "Run", name: str, table: "pd.DataFrame", out: Path | None = None) -> None:
    """To `out`, or else into the run's folder unless that is read-only."""
    from scdm_dist.results.tables import write_table

    if out is None and run.path and os.access(run.path, os.W_OK):
        out = run.path / f"{name}.parquet"
    if out:
        write_table(table, out)
        click.echo(f"Table: {out}")


def save_plot(section: "Section", path: Path) -> None:
    from scdm_dist.files import atomic_path
    from scdm_dist.report.drawing import draw

    with atomic_path(path) as scratch:
        draw(section).savefig(scratch, format=path.suffix[1:].lower(), dpi=150)


def add_to_report(run: "Run", section: "Section", track: bool | str = True) -> None:
    from scdm_dist.api.report import publish

    if report := publish(run, section, track=track):
        click.echo(f"Report: {report}")


# For a command that fits a run first, unless it is given one.
fit_options = common.together(
    click.option(
        "--out", type=common.FOLDER, metavar="RUN", help="A new or empty folder for the run of DATA."
    ),
    click.option(
        "--run",
        "fitted",
        type=common.FOLDER,
        metavar="RUN",
        help="A run of DATA, to use instead of a new fit.",
    ),
    common.lag_option,
    click.option("--fdr", type=float, help="Expected share of false findings.  [default: 0.05]"),
    common.settings_options,
    common.memory_option,
    common.placement_options,
    common.tracking_options,
    common.quiet_option,
)


def fit_keywords(options: dict[str, Any], given: Path | None) -> tuple[dict[str, Any], bool | str]:
    """From what `fit_options` parsed: the options of the verb, and where the run is tracked."""
    if bool(options["out"]) == bool(given):
        raise InputError("Give either --out for a new run, or --run for one that exists.")
    track, uri = options.pop("track"), options.pop("tracking_uri")
    tracking = (
        (track and (uri or True)) if given else common.tracking_target(track, uri)
    )  # only a fit loads MLflow
    keywords = common.parse_assignments(options.pop("assignments")) | {"progress": not options.pop("quiet")}
    if given:
        del options["parent_run"]
    else:
        keywords["track"] = tracking
    return keywords | {name: value for name, value in options.items() if value is not None}, tracking
