"""`scdm effects`"""

from pathlib import Path
from typing import Any

import click

from scdm_dist.cli import answers, common


@click.command("effects")
@common.run_argument
@click.argument("source")
@click.option("--paths-to", metavar="TARGET", help="Give the paths to TARGET, in RUN/paths.parquet.")
@click.option("--horizon", type=int, default=10, show_default=True, help="The last step to follow.")
@click.option("--size", type=float, default=1.0, show_default=True, help="The move of SOURCE, in its units.")
@answers.level_option
@answers.seed_option
@answers.table_option("effects")
@answers.plot_option
def command(
    run_folder: Path, source: str, paths_to: str | None, out: Path | None, plot: Path | None, **question: Any
) -> None:
    """Follow one move of SOURCE through all variables, step by step."""
    from scdm_dist.report.effects import section
    from scdm_dist.results.storage import load

    answers.check_outputs(out, plot)
    run = load(run_folder)
    table = run.effects(source, **question) if paths_to is None else run.paths(source, paths_to, **question)
    answers.deliver(run, "effects" if paths_to is None else "paths", table, section(table), out, plot)
