"""`scdm attribute`"""

from pathlib import Path
from typing import Any

import click

from scdm_dist.cli import answers, common

VARIABLES_SHOWN = 20


@click.command("attribute")
@common.run_argument
@common.data_argument
@click.option(
    "--target", "targets", multiple=True, metavar="NAME", help="An output to explain. May be repeated."
)
@click.option("--model", metavar="FILE.pt2|MODULE:NAME", help="[default: the run's own forecaster]")
@click.option(
    "--surrogate", metavar="fit|predictor|none|FILE", help="[default: predictor, or fit for a --model]"
)
@click.option("--scaler", metavar="FILE.csv|MODULE:NAME", help="How the --model's inputs are scaled.")
@click.option(
    "--window", type=click.IntRange(min=1), help="Steps in a window.  [default: the model's, or 3 lags]"
)
@click.option("--horizon", type=click.IntRange(min=1), help="Explain the run's forecast this far ahead.")
@click.option("--last", type=click.IntRange(min=1), help="Explain only this many windows, from the end.")
@click.option("--hops", metavar="N|all", help="Edges that credit is passed back along.  [default: all]")
@click.option("--steps", type=int, help="Points on each path.  [default: 50, or 16 without gradients]")
@click.option("--gradients/--no-gradients", default=True, help="Use the model's gradients, if it has any.")
@click.option(
    "--method", metavar="cig|ceg", help="ceg averages over windows of DATA as baselines.  [default: cig]"
)
@click.option(
    "--estimator", metavar="path|sample", help="For ceg: whole paths, or one point each.  [default: path]"
)
@click.option(
    "--references", type=click.IntRange(min=1), default=32, show_default=True, help="Baselines for ceg."
)
@click.option("--seed", type=int, help="Fixes the draws of ceg.  [default: 0]")
@click.option("--memory", metavar="SIZE", help="Working memory per worker.  [default: 256MiB]")
@click.option(
    "--out",
    type=common.FILE,
    help="A new file.  [default: RUN/attributions.parquet]",
)
@click.option("--resume", is_flag=True, help="Finish the work that began on --out.")
@common.placement_options
@common.tracking_options
@common.quiet_option
def command(
    run_folder: Path,
    data: tuple[str, ...],
    out: Path | None,
    track: bool,
    tracking_uri: str | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Explain a model's prediction from each window of DATA, along the graph of RUN."""
    tracking = common.tracking_target(track, tracking_uri)

    from scdm_dist.api.batch import Batch
    from scdm_dist.api.windows import attribute_windows
    from scdm_dist.attribution.jobs.settings import AttributionSettings, checked_settings
    from scdm_dist.cli.printing import table_text
    from scdm_dist.execution.events import Event, Noted
    from scdm_dist.report.explanations import attribution_section
    from scdm_dist.report.sections import data_name
    from scdm_dist.results.storage import load

    settings = checked_settings(**{name: options.pop(name) for name in AttributionSettings.model_fields})
    where = {name: options.pop(name) for name in ("resume", "workers", "address", "device", "parent_run")}
    run, out = load(run_folder), out or run_folder / "attributions.parquet"
    events: list[Event] = []
    batch = Batch(out, progress=not quiet, track=tracking, listeners=[events.append], **where)
    summary = attribute_windows(run, list(data), batch, settings, **options)
    notes = [event.text for event in events if isinstance(event, Noted)]
    section = attribution_section(out, data_name(data), summary, notes)
    click.echo(section.conclusion)
    if section.table and section.table.total_rows:
        click.echo(table_text(section.table, VARIABLES_SHOWN))
    click.echo(f"Effects: {out}")
    answers.add_to_report(run, section, tracking)
