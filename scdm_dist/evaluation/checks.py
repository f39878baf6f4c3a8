"""The outcome of checking a graph without a true one, and its file in a run folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path

FILE_NAME = "checks.json"
FORMAT_VERSION = 2


@dataclass(frozen=True)
class GraphChecks:
    """Signs that a graph is plausible. They do not show that any one edge is causal."""

    forecast: pd.DataFrame
    """`edges`, `mae` and `rmse` for the graphs `discovered`, `self_only`, `random` and `distance_matched`.

    Each target's error counts as a multiple of its error under `self_only`.
    """
    distance: pd.DataFrame | None
    """Quartiles of the distance spanned by `top_edges` and `random_pairs`. None without coordinates."""
    notes: list[str]
    verdict: str = ""
    """Begins with Strong, Fair or Weak. Checks saved by 0.2.0 have neither this nor `by_target`."""
    by_target: pd.DataFrame | None = None
    """`mae` and `rmse` by graph and target, in the target's own units."""
    data: str = ""
    """The name of the data that was forecast, for the report."""

    def __str__(self) -> str:
        tables = [table for table in (self.forecast, self.distance) if table is not None]
        printed = [
            table.reset_index().to_string(index=False, float_format="{:.5g}".format) for table in tables
        ]
        return "\n\n".join([self.verdict, *printed, "\n".join(self.notes)]).strip("\n")

    def save(self, folder: str | Path) -> Path:
        """Write `checks.json` into a run's folder, where the report finds it."""
        content = {
            name: part.to_dict("tight") if isinstance(part, pd.DataFrame) else part
            for name, part in vars(self).items()
        }
        path = Path(folder) / FILE_NAME
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps({"version": FORMAT_VERSION, **content}), encoding="utf-8")
        return path


def load_checks(folder: str | Path) -> GraphChecks | None:
    """The checks saved in a run's folder, if any."""
    path = Path(folder) / FILE_NAME
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        if content["version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"its format is {content['version']}, not {FORMAT_VERSION}")
        if content["version"] == 1:
            content["notes"].append("Errors are in the data's units, over all targets together.")
        distance, by_target = (
            content.get(name) and _table(content[name]) for name in ("distance", "by_target")
        )
        verdict, data = content.get("verdict", ""), content.get("data", "")
        return GraphChecks(_table(content["forecast"]), distance, content["notes"], verdict, by_target, data)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Run `scdm evaluate` again.") from error


def _table(content: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(content, orient="tight")
