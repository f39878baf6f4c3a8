"""From a graph that a user gives to the terms of a closed-form fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.attribution.surrogates.graph import Edges
from scdm_dist.errors import InputError

LONGEST_LAG = 1000


class Terms(NamedTuple):
    """What to fit. Every edge has a straight line."""

    edges: Edges
    curved: np.ndarray
    """bool [edge]: it may also bend."""
    optional: np.ndarray
    """bool [edge]: its line is dropped unless the data supports it."""


def static_terms(edges: Edges) -> Terms:
    every = np.ones(len(edges.source), bool)
    return Terms(edges, curved=every, optional=~every)


def table_terms(
    table: pd.DataFrame,
    names: Sequence[str],
    lag: int | None,
    every_lag: bool = False,
    own: np.ndarray | None = None,
) -> Terms:
    """Each edge at its `lag`, and the own past of the variables in `own` (by default all).

    An edge without a lag, or any edge given `every_lag`, may act at every lag up to the longest.
    Only an edge's main lag may bend, which keeps the regressions small.
    """
    source, target = (pd.Index(list(names)).get_indexer(table[end]) for end in ("source", "target"))
    stated = _lags(table)
    longest = int(max(lag or 0, np.where(np.isnan(stated), 1, stated).max(initial=0 if len(table) else 1)))
    if longest > LONGEST_LAG or (lag is not None and lag < 1):
        raise InputError(f"A surrogate's lag is from 1 to {LONGEST_LAG:,} steps.")

    own = np.arange(len(names) if longest else 0) if own is None else own
    source, target = np.concatenate([source, own]), np.concatenate([target, own])
    unknown = np.isnan(stated)
    main = np.concatenate([np.where(unknown, 1, stated), np.ones(len(own))]).astype(np.int64)
    spread = np.flatnonzero(np.concatenate([unknown | every_lag, np.ones(len(own), bool)]))
    others = [
        source[spread].repeat(longest),
        target[spread].repeat(longest),
        np.tile(1 + np.arange(longest), len(spread)),
    ]
    # `first` prefers a term's entry among the main ones to its repeat among the others.
    terms, first = np.unique(np.hstack([[source, target, main], others]), axis=1, return_index=True)
    is_main = first < len(main)
    guessed = np.isin(terms[0] * len(names) + terms[1], (source * len(names) + target)[: len(table)][unknown])
    return Terms(Edges(*terms), curved=is_main | (guessed & (terms[2] <= 3)), optional=~is_main)


def _lags(table: pd.DataFrame) -> np.ndarray:
    """float [edge], NaN where not stated."""
    if "lag" not in table:
        return np.full(len(table), np.nan)
    lags = pd.to_numeric(table["lag"], errors="coerce").to_numpy(float, na_value=np.nan)
    if (table["lag"].notna() & ~((lags >= 0) & (lags == np.floor(lags)))).any():
        raise InputError("The `lag` of an edge is a whole number of steps, 0 or more.")
    return lags
