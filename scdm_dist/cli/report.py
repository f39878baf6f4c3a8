"""`scdm report`"""

from pathlib import Path

import click

from scdm_dist.cli import common
from scdm_dist.errors import InputError

TABLE = common.LocalPath(exists=True, dir_okay=False, path_type=Path)


@click.command("report")
@common.run_argument
@click.option("--out", type=common.FILE, help="[default: RUN/report.html]")
@click.option("--attributions", type=TABLE, help="From `scdm attribute`.  [default: RUN's own, if any]")
@click.option("--root-causes", type=TABLE, help="From `scdm root-cause`.  [default: RUN's own, if any]")
def command(run_folder: Path, out: Path | None, attributions: Path | None, root_causes: Path | None) -> None:
    """Write a run's report as one self-contained HTML file, and print its path."""
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so --out must end in .html, unlike {out}.")

    from scdm_dist.api.report import publish
    from scdm_dist.report.explanations import given_sections
    from scdm_dist.report.page import write_report
    from scdm_dist.results.folder import REPORT
    from scdm_dist.results.storage import load

    run, sections = load(run_folder), given_sections(attributions, root_causes)
    if out and out.resolve() != (run_folder / REPORT).resolve():
        write_report(run, out, sections=sections)
    elif not publish(run, *sections):
        raise InputError(f"Cannot write to {run_folder}. Give another place with --out.")
    click.echo(out or run_folder / REPORT)
