"""From data and a graph, in any of their forms, to the regressions of an additive surrogate."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from scdm_dist.attribution.arrays import as_array
from scdm_dist.attribution.names import adjacency_names, match_names
from scdm_dist.attribution.surrogates.graph import Edges, static_edges
from scdm_dist.attribution.surrogates.terms import Terms, static_terms, table_terms
from scdm_dist.config.build import build_config
from scdm_dist.data.graphs import read_edges
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.preparation.fit import prepare
from scdm_dist.data.read import read
from scdm_dist.data.series import Series
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError
from scdm_dist.results.run import Run


class Regression(NamedTuple):
    values: np.ndarray
    bounds: np.ndarray
    terms: Terms
    names: tuple[str, ...] | None
    spread: np.ndarray | None = None
    """[variable]: the data's standard deviation, where cycles and trends were taken out of `values`."""
    notes: tuple[str, ...] = ()


def regression_of(data: Any, graph: Any, lag: int | None) -> Regression:
    if isinstance(graph, Run):
        return _from_run(data, graph, lag)
    found = None if _is_bare_matrix(graph) else read_edges(graph)
    if found is None or found.attrs.get("matrix") or (hasattr(graph, "is_directed") and "lag" not in found):
        if lag is not None:
            raise InputError("An adjacency matrix is a static graph. For lags, give an edge table or a run.")
        return _from_static(data, graph)
    series = read(data)
    table = _edges_among(found, series.names)
    terms, names = table_terms(table, series.names, lag), series.names if series.named else None
    if not terms.edges.lag.any():
        return Regression(
            np.asarray(series.values), series.bounds, terms, names, notes=direction_notes(table)
        )
    dataset, preparation = prepare(series, build_config(lag=int(terms.edges.lag.max()), duplicates=False))
    return _prepared(np.asarray(dataset.values), dataset.bounds, terms, preparation)._replace(
        names=names, notes=direction_notes(table)
    )


def _is_bare_matrix(graph: Any) -> bool:
    return isinstance(graph, np.ndarray | torch.Tensor)


def _from_static(data: Any, graph: Any) -> Regression:
    if isinstance(data, pd.DataFrame):  # samples, so no column or index is taken for time
        labelled = not isinstance(data.columns, pd.RangeIndex)
        series = Series.of(as_array(data, "The data"), data.columns if labelled else None)
    else:
        series = read(data, time=False)
    names = series.names if series.named else None
    if _is_bare_matrix(graph):
        edges, variables = static_edges(graph)
        if variables != len(series.names):
            raise InputError(f"The graph has {variables:,} variables and the data has {len(series.names):,}.")
        return Regression(np.asarray(series.values), series.bounds, static_terms(edges), names)
    if isinstance(graph, pd.DataFrame) and (labels := adjacency_names(graph, ordered=False)):
        if names is None and len(labels) == len(series.names):
            names = labels
        match_names(labels, names or series.names)
    table = _edges_among(graph, names or series.names)
    source, target = (pd.Index(names or series.names).get_indexer(table[end]) for end in ("source", "target"))
    return Regression(
        np.asarray(series.values), series.bounds, static_terms(Edges(source, target, 0 * source)), names
    )


def _from_run(data: Any, run: Run, lag: int | None) -> Regression:
    series = read(data, **run.preparation.reading)
    aligned = run.preparation.apply(series)
    fitted = np.flatnonzero(np.isfinite(run.result.target_facts["noise"]))
    terms = table_terms(run.edges(), run.names, lag or run.lag, every_lag=True, own=fitted)
    regression, (place, names) = (
        _prepared(aligned.values, aligned.bounds, terms, run.preparation),
        columns_of(series, run),
    )
    source, target, lags = terms.edges
    moved = regression.terms._replace(edges=Edges(place[source], place[target], lags))
    values, spread = (
        each[..., place.argsort()] for each in (regression.values, run.preparation.columns.spread)
    )
    return Regression(values, aligned.bounds, moved, names, spread, direction_notes(run.edges()))


def columns_of(series: Series, run: Run) -> tuple[np.ndarray, tuple[str, ...]]:
    """The column of each of the run's variables in a model's inputs, and those columns' names.

    A model takes its columns in the order of the table that it was trained on, not the run's.
    """
    names = series.names if series.named and sorted(series.names) == sorted(run.names) else tuple(run.names)
    return np.array(match_names(run.names, names)), names


def direction_notes(edges: pd.DataFrame) -> tuple[str, ...]:
    unknown = edges[edges["directed"].eq(False)] if "directed" in edges else edges[:0]
    if unknown.empty:
        return ()
    links = listing(
        [f"{source} -> {target}" for source, target in zip(unknown["source"], unknown["target"], strict=True)]
    )
    return (
        f"The data cannot tell the direction of {links}. Credit follows these arrows, "
        "and would go to the other end if one were turned round.",
    )


def _prepared(values: np.ndarray, bounds: np.ndarray, terms: Terms, preparation: Preparation) -> Regression:
    """Without cycles and trends, which would pass for effects. Only a line's slope is the same with them."""
    straight = preparation.drifting[terms.edges.source]
    terms = terms._replace(curved=terms.curved & ~straight)
    values = values * preparation.scale + preparation.center
    return Regression(values, bounds, terms, preparation.names, preparation.columns.spread)


def _edges_among(graph: Any, names: Sequence[str]) -> pd.DataFrame:
    """The edge table, checked against `names`. Numbers that name no variable are positions."""
    if isinstance(graph, pd.DataFrame) and {"source", "target"} <= set(graph.columns):
        positions = {str(position): name for position, name in enumerate(names)}
        if positions.keys().isdisjoint(names):
            graph = graph.assign(
                **{end: [positions.get(v, v) for v in graph[end]] for end in ("source", "target")}
            )
    return read_edges(graph, names)
