"""`scdm simulate`"""

from pathlib import Path
from typing import Any

import click

from scdm_dist.cli import common
from scdm_dist.errors import InputError


@click.command("simulate")
@click.argument("name")
@click.option("--out", required=True, type=common.FOLDER, help="A folder.")
@click.option("--variables", type=int, help="[default: the system's]")
@click.option("--length", type=int, help="Time steps in each sequence.  [default: the system's]")
@click.option("--sequences", type=int, default=1, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option(
    "--set", "assignments", multiple=True, metavar="NAME=VALUE", help="An option, such as hidden=3."
)
@click.option(
    "--format", "layout", type=click.Choice(["csv", "parquet", "largest"]), default="csv", show_default=True
)
def command(name: str, out: Path, assignments: tuple[str, ...], layout: str, **size: Any) -> None:
    """Write series with a known graph.

    NAME is var, lorenz96, additive, products, nc8, fmri, eeg, voxel, traffic, sensors, continuous or driven.
    """
    from scdm_dist.simulators import build_system
    from scdm_dist.simulators.write import write_system

    options: dict[str, Any] = {
        option: _number(option, text) for option, text in common.parse_assignments(assignments).items()
    }
    if "name" in options:
        raise InputError("No simulator has an option 'name'.")
    for path in write_system(build_system(name, **size | options), out, layout):
        click.echo(path)


def _number(option: str, text: Any) -> float:
    try:
        number = float(text)
    except (TypeError, ValueError):
        raise InputError(f"{option} must be a number, not {text!r}.") from None
    return int(number) if number.is_integer() else number
