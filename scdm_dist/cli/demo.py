"""`scdm demo`"""

import time

import click

from scdm_dist.cli import common

SYSTEM, VARIABLES, LENGTH, LAG, EDGES_SHOWN = "additive", 20, 1000, 3, 15


@click.command("demo")
@click.option("--out", metavar="RUN", help="[default: a new folder under ./runs]")
@click.option("--workers", type=click.IntRange(min=0), default=2, show_default=True, help="Ray workers.")
@common.tracking_options
def command(
    out: str | None, workers: int, track: bool, tracking_uri: str | None, parent_run: str | None
) -> None:
    """Simulate a system, recover its graph, and score the result."""
    tracking = common.tracking_target(track, tracking_uri)

    from scdm_dist.api.evaluate import evaluate
    from scdm_dist.api.fit import fit
    from scdm_dist.cli.printing import edges_text
    from scdm_dist.results.folder import REPORT
    from scdm_dist.simulators import simulate

    out = out or time.strftime("runs/demo-%Y%m%d-%H%M%S")
    click.echo(f"Simulating {VARIABLES} series with nonlinear, delayed links.", err=True)
    series, truth = simulate(SYSTEM, variables=VARIABLES, length=LENGTH, seed=0)
    run = fit(
        series,
        LAG,
        workers=workers,
        device="cpu",
        out=out,
        report=True,
        track=tracking,
        parent_run=parent_run,
    )
    edges = run.edges()
    edges["true"] = [bool(truth.loc[pair]) for pair in zip(edges["source"], edges["target"], strict=True)]
    scores = evaluate(run, truth)
    click.echo(edges_text(edges, EDGES_SHOWN))
    found, existing = edges["true"].sum(), truth.to_numpy().sum()
    click.echo(f"\nFound {found} of {existing} true edges, and {len(edges) - found} false.")
    click.echo(", ".join(f"{name.upper()} {scores[name]:.3f}" for name in ("auroc", "auprc", "f1")))
    click.echo(f"Report: {out}/{REPORT}" + ("\nMLflow: scdm ui" if track else ""))
