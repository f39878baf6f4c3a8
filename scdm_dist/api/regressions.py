"""From data and a graph, in any of their forms, to the regressions of an additive surrogate."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from scdm_dist.api.loading import scratch_for
from scdm_dist.attribution.arrays import as_array
from scdm_dist.attribution.names import adjacency_names, match_names
from scdm_dist.attribution.surrogates.graph import Edges, static_edges
from scdm_dist.attribution.surrogates.terms import Terms, static_terms, table_terms
from scdm_dist.config.build import build_config
from scdm_dist.config.data import DataSettings
from scdm_dist.data.disk.lazy import Matrix, View
from scdm_dist.data.graphs import read_edges
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.preparation.fit import prepare
from scdm_dist.data.preparation.new_data import NewData
from scdm_dist.data.read import read_within
from scdm_dist.data.series import Series
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError
from scdm_dist.results.run import Run


class Regression(NamedTuple):
    values: Matrix
    bounds: np.ndarray
    terms: Terms
    names: tuple[str, ...] | None
    center: np.ndarray | float = 0.0
    """What was taken off `values`."""
    spread: np.ndarray | None = None
    """[variable]: the data's standard deviation, where cycles and trends were taken out of `values`."""
    notes: tuple[str, ...] = ()


def regression_of(data: Any, graph: Any, lag: int | None, memory: int | None) -> Regression:
    if isinstance(graph, Run):
        return _from_run(data, graph, lag, memory)
    found = None if _is_bare_matrix(graph) else read_edges(graph)
    if found is None or found.attrs.get("matrix") or (hasattr(graph, "is_directed") and "lag" not in found):
        if lag is not None:
            raise InputError("An adjacency matrix is a static graph. For lags, give an edge table or a run.")
        return _from_static(data, graph, memory)
    series = read_within(scratch_for(memory), data, DataSettings())
    table = _edges_among(found, series.names)
    terms, names = table_terms(table, series.names, lag), series.names if series.named else None
    regression = Regression(series.values, series.bounds, terms, names)
    if terms.edges.lag.any():
        config = build_config(lag=int(terms.edges.lag.max()), duplicates=False)
        dataset, preparation = prepare(series, config, scratch=scratch_for(memory))
        regression = _prepared(
            dataset.values, dataset.bounds, terms, preparation, np.arange(dataset.variables)
        )
    return regression._replace(names=names, notes=direction_notes(table))


def read_for(run: Run, data: Any, memory: int | None) -> Series:
    """As the run read its own data, and on disk if it does not fit in `memory`."""
    return read_within(scratch_for(memory), data, DataSettings(**run.preparation.reading))


def prepared_for(run: Run, data: Any, memory: int | None) -> tuple[Matrix, np.ndarray, tuple[str, ...]]:
    """The values in the run's units and order, their bounds, and the order of a model's inputs.

    A model takes its columns in the order of the table that it was trained on, not the run's.
    """
    series = read_for(run, data, memory)
    new, alike = NewData(run.preparation, series), series.named and sorted(series.names) == sorted(run.names)
    return new.stored(scratch_for(memory))[0], new.grid.bounds, series.names if alike else tuple(run.names)


def _is_bare_matrix(graph: Any) -> bool:
    return isinstance(graph, np.ndarray | torch.Tensor)


def _from_static(data: Any, graph: Any, memory: int | None) -> Regression:
    if isinstance(data, pd.DataFrame):  # samples, so no column or index is taken for time
        labelled = not isinstance(data.columns, pd.RangeIndex)
        series = Series.of(as_array(data, "The data"), data.columns if labelled else None)
    else:
        series = read_within(scratch_for(memory), data, DataSettings(time=False))
    names = series.names if series.named else None
    if _is_bare_matrix(graph):
        edges, variables = static_edges(graph)
        if variables != len(series.names):
            raise InputError(f"The graph has {variables:,} variables and the data has {len(series.names):,}.")
        return Regression(series.values, series.bounds, static_terms(edges), names)
    if isinstance(graph, pd.DataFrame) and (labels := adjacency_names(graph, ordered=False)):
        if names is None and len(labels) == len(series.names):
            names = labels
        match_names(labels, names or series.names)
    table = _edges_among(graph, names or series.names)
    source, target = (pd.Index(names or series.names).get_indexer(table[end]) for end in ("source", "target"))
    return Regression(series.values, series.bounds, static_terms(Edges(source, target, 0 * source)), names)


def _from_run(data: Any, run: Run, lag: int | None, memory: int | None) -> Regression:
    values, bounds, names = prepared_for(run, data, memory)
    fitted = np.flatnonzero(np.isfinite(run.result.target_facts["noise"]))
    terms = table_terms(run.edges(), run.names, lag or run.lag, every_lag=True, own=fitted)
    regression = _prepared(values, bounds, terms, run.preparation, np.array(match_names(names, run.names)))
    return regression._replace(names=names, notes=direction_notes(run.edges()))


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


def _prepared(
    values: Matrix, bounds: np.ndarray, terms: Terms, preparation: Preparation, order: np.ndarray
) -> Regression:
    """In the data's units, with the columns in this `order`.

    Cycles and trends stay out, as they would pass for effects. Only a line's slope is the same with them.
    """
    (source, target, lags), place = terms.edges, order.argsort()
    curved = terms.curved & ~preparation.drifting[source]
    terms = terms._replace(edges=Edges(place[source], place[target], lags), curved=curved)
    scaled = View(values, columns=order, factors=preparation.scale[order])
    return Regression(
        scaled, bounds, terms, None, preparation.center[order], preparation.columns.spread[order]
    )


def _edges_among(graph: Any, names: Sequence[str]) -> pd.DataFrame:
    """The edge table, checked against `names`. Numbers that name no variable are positions."""
    if isinstance(graph, pd.DataFrame) and {"source", "target"} <= set(graph.columns):
        positions = {str(position): name for position, name in enumerate(names)}
        if positions.keys().isdisjoint(names):
            graph = graph.assign(
                **{end: [positions.get(v, v) for v in graph[end]] for end in ("source", "target")}
            )
    return read_edges(graph, names)
