"""`sd.fit_surrogate` and `sd.load_surrogate`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch

from scdm_dist.api.batch import Batch
from scdm_dist.attribution.arrays import as_array
from scdm_dist.attribution.names import adjacency_names, match_names
from scdm_dist.attribution.surrogates import storage
from scdm_dist.attribution.surrogates.additive import AdditiveSurrogate
from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.attribution.surrogates.closed_form import fit_additive
from scdm_dist.attribution.surrogates.graph import Edges, levels, static_edges
from scdm_dist.attribution.surrogates.predictor import PredictorSurrogate, ScaledForecaster
from scdm_dist.attribution.surrogates.terms import Terms, static_terms, table_terms
from scdm_dist.config.build import build_config
from scdm_dist.data.graphs import read_edges
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.preparation.fit import prepare
from scdm_dist.data.read import read
from scdm_dist.data.series import Series
from scdm_dist.errors import InputError
from scdm_dist.execution.events import Listener
from scdm_dist.files import local_path
from scdm_dist.results.run import Run
from scdm_dist.results.storage import load

SMALL_FIT = 10**7
"""Rows times terms that one core fits in less time than workers take to start."""


class Regression(NamedTuple):
    values: np.ndarray
    bounds: np.ndarray
    terms: Terms
    names: tuple[str, ...] | None


def fit_surrogate(
    data: Any,
    graph: Any,
    *,
    lag: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    device: str | None = None,
    progress: bool = False,
    track: bool | str = False,
    parent_run: str | None = None,
    listeners: Sequence[Listener] = (),
) -> AdditiveSurrogate:
    """Fit each variable on its parents in closed form: one spline per edge. `r2` tells how well.

    Args:
        data: Anything that `sd.fit` reads. For a static graph, rows are samples.
        graph: A run or an edge table (lagged), or an adjacency matrix [source, target] (a static DAG).
            Or the folder or file of one.
        lag: For an edge table, the longest lag of own history and of edges that state none.
        seed: Picks the held-out rows of a static fit.
        out: A new file for the surrogate. Until it is written, finished blocks are kept for `resume`.

    The other arguments are those of `sd.fit`.
    """
    file = None if out is None else local_path(out)
    batch = Batch(file, resume, workers, address, device, progress, track, parent_run, listeners)
    values, bounds, terms, names = _regression(data, graph, lag)
    levels(terms.edges, values.shape[1], names)  # refuses a cycle before any worker starts
    params = {"variables": values.shape[1], "rows": len(values), "terms": len(terms.curved), "seed": seed}
    recipe, small = (
        [values, bounds, *terms.edges, *terms[1:], seed],
        len(values) * len(terms.curved) <= SMALL_FIT,
    )
    with batch.session("surrogate", params, lambda: recipe, small=small) as session:
        surrogate = fit_additive(values, bounds, terms, names, session.workspace, seed)
        if file:
            surrogate.save(file)
        if surrogate.r2.notna().any():
            session.metrics.update(r2_median=surrogate.r2.median(), r2_least=surrogate.r2.min())
    return surrogate


def load_surrogate(path: str | os.PathLike[str]) -> Surrogate:
    """Open a saved surrogate, or the predictor of a run folder as one."""
    if Path(path).is_dir():
        return predictor_surrogate(load(path))
    return storage.read(Path(path), {"additive": AdditiveSurrogate.restored})


def predictor_surrogate(
    run: Run, units: Literal["raw", "deseasonalised", "standardised"] = "raw"
) -> PredictorSurrogate:
    """A raw value does not tell how far a variable is from its cycle or trend, so those act linearly."""
    center, scale = run.preparation.center, run.preparation.scale
    if units == "standardised":
        center, scale = np.zeros_like(center), np.ones_like(scale)
    step = ScaledForecaster(
        run.forecaster(), center, scale, run.preparation.drifting if units == "raw" else None
    )
    surrogate = PredictorSurrogate(step, run.names, run.result.target_facts["noise"])
    surrogate.usual, surrogate.spread = center, run.preparation.columns.spread if units == "raw" else scale
    return surrogate


def _regression(data: Any, graph: Any, lag: int | None) -> Regression:
    if isinstance(graph, str | os.PathLike) and Path(graph).is_dir():
        graph = load(graph)
    if isinstance(graph, Run):
        return _from_run(data, graph, lag)
    found = None if _is_bare_matrix(graph) else read_edges(graph)
    if found is None or found.attrs.get("matrix") or (hasattr(graph, "is_directed") and "lag" not in found):
        if lag is not None:
            raise InputError("An adjacency matrix is a static graph. For lags, give an edge table or a run.")
        return _from_static(data, graph)
    series = read(data)
    terms = table_terms(_edges_among(found, series.names), series.names, lag)
    names = series.names if series.named else None
    if not terms.edges.lag.any():
        return Regression(series.values, series.bounds, terms, names)
    dataset, preparation = prepare(series, build_config(lag=int(terms.edges.lag.max()), duplicates=False))
    return _prepared(dataset.values, dataset.bounds, terms, preparation)._replace(names=names)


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
        return Regression(series.values, series.bounds, static_terms(edges), names)
    if isinstance(graph, pd.DataFrame) and (labels := adjacency_names(graph, ordered=False)):
        if names is None and len(labels) == len(series.names):
            names = labels
        match_names(labels, names or series.names)
    table = _edges_among(graph, names or series.names)
    source, target = (pd.Index(names or series.names).get_indexer(table[end]) for end in ("source", "target"))
    return Regression(series.values, series.bounds, static_terms(Edges(source, target, 0 * source)), names)


def _from_run(data: Any, run: Run, lag: int | None) -> Regression:
    series = read(data, **run.preparation.reading)
    aligned = run.preparation.apply(series)
    fitted = np.flatnonzero(np.isfinite(run.result.target_facts["noise"]))
    terms = table_terms(run.edges(), run.names, lag or run.lag, every_lag=True, own=fitted)
    regression = _prepared(aligned.values, aligned.bounds, terms, run.preparation)
    if not series.named or sorted(series.names) != sorted(run.names):
        return regression
    # A model takes its columns in the order of the table that it was trained on, not the run's.
    place = np.array(match_names(run.names, series.names))
    source, target, lags = terms.edges
    moved = regression.terms._replace(edges=Edges(place[source], place[target], lags))
    return Regression(regression.values[:, place.argsort()], aligned.bounds, moved, series.names)


def _prepared(values: np.ndarray, bounds: np.ndarray, terms: Terms, preparation: Preparation) -> Regression:
    """Without cycles and trends, which would pass for effects. Only a line's slope is the same with them."""
    straight = preparation.drifting[terms.edges.source]
    terms = terms._replace(curved=terms.curved & ~straight)
    return Regression(values * preparation.scale + preparation.center, bounds, terms, preparation.names)


def _edges_among(graph: Any, names: Sequence[str]) -> pd.DataFrame:
    """The edge table, checked against `names`. Numbers that name no variable are positions."""
    if isinstance(graph, pd.DataFrame) and {"source", "target"} <= set(graph.columns):
        positions = {str(position): name for position, name in enumerate(names)}
        if positions.keys().isdisjoint(names):
            graph = graph.assign(
                **{end: [positions.get(v, v) for v in graph[end]] for end in ("source", "target")}
            )
    return read_edges(graph, names)
