"""`scdm fit`"""

from typing import Any

import click

from scdm_dist.cli import common

EDGES_SHOWN = 10


@click.command("fit")
@common.data_argument
@click.option("--out", required=True, metavar="RUN", help="A new or empty folder for the run.")
@common.lag_option
@click.option("--horizon", type=int, help="Also train for forecasts up to this many steps ahead.")
@click.option("--preset", metavar="screened|paper", help="[default: screened]")
@click.option("--seed", type=int, help="Fixes every random choice.  [default: 0]")
@common.settings_options
@click.option("--resume", is_flag=True, help="Finish the run that began in --out.")
@common.memory_option
@common.placement_options
@common.tracking_options
@common.quiet_option
def command(
    data: tuple[str, ...],
    config: str | None,
    assignments: tuple[str, ...],
    track: bool,
    tracking_uri: str | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Find the causal graph of DATA. Several files are several sequences."""
    tracking = common.tracking_target(track, tracking_uri)

    from scdm_dist.config.build import build_config

    named = {
        name: value
        for name in ("lag", "horizon", "preset", "seed")
        if (value := options.pop(name)) is not None
    }
    settings = build_config(config, **common.parse_assignments(assignments) | named)

    from scdm_dist.api.fit import fit
    from scdm_dist.cli.printing import edges_text
    from scdm_dist.results.folder import REPORT

    run = fit(list(data), config=settings, report=True, track=tracking, progress=not quiet, **options)
    edges, out = run.edges(), options["out"].rstrip("/")
    click.echo(run.verdict)
    click.echo(edges_text(edges, EDGES_SHOWN))
    click.echo(f"Edges: {len(edges):,} among {len(run.names):,} variables, in {out}/edges.parquet")
    click.echo(f"Report: {out}/{REPORT}")
