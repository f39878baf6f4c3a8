"""Options and output that several commands share."""

import json
from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from scdm_dist.errors import InputError

Decorator = Callable[[Any], Any]
READOUTS = ("structural", "source_isolated", "risk_gap")
"""As `config.training.Readout`, which is too slow to import for `--help`."""
WORDS = {"true": True, "false": False, "none": None, "null": None}


class LocalPath(click.Path):
    """`Path` would take s3://bucket for a folder called `s3:`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if "://" in str(value):
            self.fail("give a path, not a URL. `scdm submit` can copy a job's results to a URL.", param, ctx)
        return super().convert(Path(value).expanduser(), param, ctx)


FILE = LocalPath(dir_okay=False, path_type=Path)
FOLDER = LocalPath(file_okay=False, path_type=Path)


def require_apart(out: Path, data: Iterable[str]) -> None:
    """Refuse an output that is among the files, folders or patterns being read."""
    from scdm_dist.data.formats.locations import reads_from

    if any(reads_from(where, out) for where in data):
        raise InputError(f"{out} is the data itself. Choose another --out.")


def together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


run_argument = click.argument("run_folder", metavar="RUN", type=LocalPath(path_type=Path))
data_argument = click.argument("data", nargs=-1, required=True)
quiet_option = click.option("--quiet", "-q", is_flag=True, help="Show no summary or progress.")
lag_option = click.option(
    "--lag", type=int, help="The longest delay, in time steps.  [default: chosen from the data]"
)
memory_option = click.option("--memory", metavar="SIZE", help="Working memory per process, such as 2GiB.")
readout_option = click.option("--readout", type=click.Choice(READOUTS), help="[default: the run's]")
device_option = click.option("--device", metavar="cpu|cuda", help="[default: a GPU if there is one]")
placement_options = together(
    click.option(
        "--workers",
        type=click.IntRange(min=0),
        help="Ray workers; 0 is this process.  [default: one per GPU if several or in a Ray job, else 0]",
    ),
    click.option("--address", metavar="HOST:PORT", help="A Ray cluster to join."),
    device_option,
)
settings_options = together(
    click.option("--config", metavar="FILE", help="Settings as YAML, JSON or TOML."),
    click.option(
        "--set", "assignments", multiple=True, metavar="NAME=VALUE", help="One setting. See `scdm settings`."
    ),
)
tracking_uri_option = click.option(
    "--tracking-uri", metavar="URI", help="[default: MLFLOW_TRACKING_URI, else ./mlflow.db]"
)
tracking_options = together(
    click.option("--track/--no-track", default=True, show_default=True, help="Log to MLflow."),
    tracking_uri_option,
    click.option(
        "--parent-run", metavar="ID", envvar="SCDM_PARENT_RUN", help="The MLflow run to nest under."
    ),
)


def tracking_target(track: bool, uri: str | None) -> bool | str:
    """The `track` argument of a verb. Call it before heavy imports: MLflow starts loading beside them."""
    if not track:
        return False
    from scdm_dist.tracking.tracker import head_start

    click.get_current_context().with_resource(head_start(uri))
    return uri or True


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Values stay text for the settings to convert, so that a name such as 007 survives."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {assignment!r}.")
        try:
            value = json.loads(text) if text.startswith("[") else WORDS.get(text.lower(), text)
        except ValueError as error:
            raise InputError(f"Write the list for {name} as a,b or in JSON: {error}.") from error
        settings[name.strip().replace("-", "_")] = value
    return settings
