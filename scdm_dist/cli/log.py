"""`scdm log`"""

import warnings
from pathlib import Path

import click

from scdm_dist.cli import common
from scdm_dist.errors import RunError


@click.command("log")
@common.run_argument
@common.tracking_uri_option
def command(run_folder: Path, tracking_uri: str | None) -> None:
    """Log a finished run to MLflow, and print its id there. What the store has already is not repeated."""
    from scdm_dist.tracking.tracker import RUN_ID_FILE, TrackingWarning, head_start, track

    with head_start(tracking_uri), warnings.catch_warnings(action="error", category=TrackingWarning):
        from scdm_dist.results.storage import load

        run = load(run_folder)
        try:
            with track(tracking_uri, run_folder.resolve().name, {}, run_folder / RUN_ID_FILE) as tracker:
                tracker.log_run(run)
        except TrackingWarning as warning:
            raise RunError(str(warning)) from None
    click.echo(tracker.run_id)
