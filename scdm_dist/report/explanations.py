"""Attributions and root causes for the report: those given, else those saved in the run's folder."""

from pathlib import Path
from typing import TypeAlias

import pandas as pd

from scdm_dist.attribution.effects import Effects, summarise
from scdm_dist.errors import InputError
from scdm_dist.results.run import Run

Attributions: TypeAlias = Effects | pd.DataFrame | Path | str
"""A result of `attribute`, its table, or the Parquet file of that table."""
RootCauses: TypeAlias = pd.DataFrame | Path | str
"""A result of `root_causes`, or its Parquet file."""
MOST_ROWS = 15


def attribution_summary(run: Run, given: Attributions | None) -> pd.DataFrame | None:
    source = _saved(run, "attributions.parquet") if given is None else given
    if source is None:
        return None
    try:
        return (source.summary() if isinstance(source, Effects) else summarise(source)).head(MOST_ROWS)
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"The attributions are not a table from `scdm attribute`: {error}") from error


def root_cause_table(run: Run, given: RootCauses | None) -> pd.DataFrame | None:
    source = _saved(run, "root_causes.parquet") if given is None else given
    if source is None:
        return None
    try:
        table = source if isinstance(source, pd.DataFrame) else pd.read_parquet(source)
        return table[["variable", "time", "score", "contribution", "surprise", "path", "note"]].head(
            MOST_ROWS
        )
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"The root causes are not a table from `scdm root-cause`: {error}") from error


def _saved(run: Run, name: str) -> Path | None:
    return run.path / name if run.path and (run.path / name).exists() else None
