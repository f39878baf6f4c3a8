"""`scdm root-cause`"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from scdm_dist.cli import answers, common


@click.command("root-cause")
@common.run_argument
@common.data_argument
@click.option(
    "--target", metavar="NAME", help="The variable that went wrong.  [default: the one that deviates most]"
)
@click.option("--at", metavar="TIME|ROW", help="When it did.  [default: its latest clear excursion]")
@click.option(
    "--window", type=int, help="Steps to search, up to --at.  [default: from before that excursion]"
)
@click.option("--top", type=int, default=10, show_default=True, help="How many causes to list.")
@click.option("--graph", metavar="FILE", help="Known edges, between variables or between services.")
@click.option("--by", metavar="LEVEL", help="A level of the names, such as the service: one row for each.")
@answers.table_option("root_causes")
def command(run_folder: Path, data: tuple[str, ...], out: Path | None, **question: Any) -> None:
    """Rank what started an incident in DATA."""
    from scdm_dist.cli.printing import frame_text
    from scdm_dist.report.incident import root_cause_section
    from scdm_dist.report.sections import data_name
    from scdm_dist.results.storage import load

    answers.check_outputs(out, None, (*data, question["graph"]) if question["graph"] else data)
    run = load(run_folder)
    causes = run.root_causes(list(data), **question)
    click.echo(_heading(causes.attrs, question))
    if causes.attrs["incident"]:
        click.echo(frame_text(causes, len(causes)))
    # Parquet keeps attrs as JSON, which has no dates.
    causes.attrs |= {"at": str(causes.attrs["at"]), "excursions": list(map(str, causes.attrs["excursions"]))}
    answers.save_table(run, "root_causes", causes, out)
    answers.add_to_report(run, root_cause_section(causes, data_name(data)))


def _heading(facts: Mapping[Any, Any], question: Mapping[str, Any]) -> str:
    """The answer, then which moment is explained, why that one, and which others could be."""
    from scdm_dist.data.wording import listing

    target, at, clear = facts["target"], facts["at"], facts["excursions"]
    asked = question["at"] is not None
    target += "" if question["target"] else " (which deviates most)"
    why = "its latest clear excursion" if clear else "a mild excursion (it has no clear one)"
    lines = [
        facts["answer"],
        facts["basis"],
        f"Explaining {target} at {at}{'' if asked else f', {why}'}.",
        f"It is {facts['deviation']:+.3g} from what was expected {facts['window']} steps before.",
    ]
    if not asked and len(clear) > 1:
        lines.append(f"Earlier excursions, for --at: {listing(map(str, clear[-2::-1]))}.")
    return "\n".join(filter(None, lines))
