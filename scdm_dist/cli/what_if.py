"""`scdm what-if`"""

from pathlib import Path
from typing import Any

import click

from scdm_dist.cli import answers, common
from scdm_dist.errors import InputError


@click.command("what-if")
@common.run_argument
@common.data_argument
@click.option(
    "--do", multiple=True, metavar="NAME=VALUE", help="Hold a variable. 1,2,3 holds it for three steps."
)
@click.option(
    "--add", multiple=True, metavar="NAME=AMOUNT", help="Keep it this far from what it would have been."
)
@click.option("--at", metavar="TIME", help="Start at this recorded row.  [default: after the end of DATA]")
@click.option("--horizon", type=int, default=10, show_default=True, help="How many steps to follow.")
@answers.level_option
@answers.seed_option
@answers.table_option("what_if")
@answers.plot_option
def command(
    run_folder: Path,
    data: tuple[str, ...],
    do: tuple[str, ...],
    add: tuple[str, ...],
    out: Path | None,
    plot: Path | None,
    **question: Any,
) -> None:
    """Follow DATA on, with and without holding or changing some variables."""
    from scdm_dist.report.effects import section
    from scdm_dist.report.sections import data_name
    from scdm_dist.results.storage import load

    if not (do or add):
        raise InputError("Say what to hold or change, as in --do pump=0 or --add price=2.")
    answers.check_outputs(out, plot, data)
    run = load(run_folder)
    table = run.what_if(list(data), _plans(do), add=_plans(add), **question)
    answers.deliver(run, "what_if", table, section(table, data_name(data)), out, plot)


def _plans(assignments: tuple[str, ...]) -> dict[str, Any]:
    """A name may hold an equals sign. A blank in a list leaves that step alone."""
    plans: dict[str, Any] = {}
    for assignment in assignments:
        name, _, text = assignment.rpartition("=")
        try:
            steps = [float(each.strip() or "nan") for each in text.split(",")]
        except ValueError:
            name = ""
        if not name or name in plans:
            raise InputError(f"Give each variable once, as NAME=NUMBER or NAME=1,2,3, unlike {assignment!r}.")
        plans[name] = steps if len(steps) > 1 else steps[0]
    return plans
