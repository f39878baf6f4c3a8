"""`scdm ui`"""

import click

from scdm_dist.cli import common


@click.command("ui")
@common.tracking_uri_option
@click.option("--port", type=click.IntRange(1, 65535), default=5000, show_default=True)
def command(tracking_uri: str | None, port: int) -> None:
    """Browse tracked runs in MLflow, served to this machine only."""
    from scdm_dist.tracking import address, ui

    uri = address.tracking_uri(tracking_uri)
    ui.check_store(uri)
    ui.serve(uri, port, click.echo)
