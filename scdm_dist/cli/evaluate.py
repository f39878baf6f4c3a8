"""`scdm evaluate`"""

import json
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from scdm_dist.cli import common
from scdm_dist.errors import InputError


@click.command("evaluate")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...", type=common.LocalPath(path_type=Path))
@click.option("--truth", metavar="FILE", help="The true graph: an edge table or a matrix [source, target].")
@click.option("--hidden", multiple=True, metavar="NAME", help="A variable of --truth that was withheld.")
@click.option("--top-k", type=click.IntRange(min=0), metavar="N", help="Judge the N strongest pairs.")
@click.option("--threshold", type=float, help="Judge the pairs that score at least this.")
@click.option("--validation", nargs=2, metavar="RUN TRUTH", help="Choose the threshold on another system.")
@common.readout_option
@click.option("--data", multiple=True, metavar="FILE", help="Check forecasts of this data's later rows.")
@click.option("--coordinates", metavar="FILE", help="For checks of distance.  [default: the run's]")
@click.option(
    "--refit/--no-refit",
    default=None,
    help="Find the graph again on the earlier rows.  [default: if the run saw the later ones]",
)
@click.option(
    "--most-targets", default=256, show_default=True, metavar="N", help="Refit a sample of at most N targets."
)
@common.memory_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@common.placement_options
@common.quiet_option
def command(
    runs: tuple[Path, ...],
    truth: str | None,
    hidden: tuple[str, ...],
    threshold: float | None,
    validation: tuple[str, str] | None,
    data: tuple[str, ...],
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Judge a run by a true graph, or by checks on data.

    With --truth, a RUN may also be a file of scores, and several give means with 95% intervals.
    With --data, the checks are saved in RUN and added to its report.
    """
    if not (truth or data):
        raise InputError("Give --truth for a true graph, or --data for checks that need none.")
    if data and (len(runs) > 1 or (not truth and (validation or threshold is not None))):
        raise InputError("--data checks one RUN: its selected graph, or its --top-k edges.")
    results: dict[str, Any] = {}
    texts = []
    if truth:
        from scdm_dist.api.evaluate import evaluate
        from scdm_dist.evaluation.scoring import summarise

        rule = {"top_k": options["top_k"], "threshold": threshold, "validation": validation}
        scores = [evaluate(run, truth, readout=options["readout"], hidden=hidden, **rule) for run in runs]
        if len(runs) == 1:
            results |= scores[0]
            texts.append(str(scores[0]))
        else:
            summary = summarise(scores)
            results |= summary.to_dict("index")
            texts.append(summary.to_string(float_format="{:.4f}".format))
    if data:
        checks = _check(runs[0], list(data), progress=not quiet, **options)
        tables = {"forecast": checks.forecast, "distance": checks.distance}
        results |= {name: table.to_dict("index") for name, table in tables.items() if table is not None}
        results["verdict"] = checks.verdict
        texts.append(str(checks))
    click.echo(json.dumps(_without_nan(results), indent=1) if as_json else "\n\n".join(texts))


def _check(folder: Path, data: list[str], **options: Any) -> Any:
    from scdm_dist.api.check_graph import check_graph
    from scdm_dist.api.report import publish
    from scdm_dist.report.sections import data_name
    from scdm_dist.results.storage import load

    run = load(folder)
    checks = check_graph(run, data, **options)
    if os.access(folder, os.W_OK):
        replace(checks, data=data_name(data)).save(folder)
        publish(run)
    return checks


def _without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {name: _without_nan(inner) for name, inner in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
