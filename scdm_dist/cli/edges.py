"""`scdm edges`"""

from pathlib import Path
from typing import Any

import click

from scdm_dist.cli import common


@click.command("edges")
@common.run_argument
@click.option("--top-k", type=int, metavar="N", help="The N strongest pairs.")
@click.option("--threshold", type=float, help="Pairs that score at least this.")
@click.option("--fdr", type=float, help="Expected share of false edges.  [default: the run's]")
@common.readout_option
@click.option(
    "--out",
    type=common.FILE,
    help="A .csv, .tsv, .parquet, .graphml or .geojson file.  [default: CSV on stdout]",
)
def command(run_folder: Path, out: Path | None, **rule: Any) -> None:
    """Print or export the graph of a run."""
    from scdm_dist.results.storage import load
    from scdm_dist.results.tables import write_table

    run = load(run_folder)
    if out:
        run.export(out, **rule)
    else:
        write_table(run.edges(**rule), None)
