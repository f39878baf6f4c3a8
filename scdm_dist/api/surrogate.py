"""`sd.fit_surrogate` and `sd.load_surrogate`."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from scdm_dist.api.batch import Batch
from scdm_dist.api.regressions import Regression, direction_notes, prepared_for, regression_of
from scdm_dist.attribution.names import match_names
from scdm_dist.attribution.surrogates import storage
from scdm_dist.attribution.surrogates.additive import AdditiveSurrogate
from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.attribution.surrogates.closed_form import fit_additive
from scdm_dist.attribution.surrogates.graph import levels
from scdm_dist.attribution.surrogates.predictor import PredictorSurrogate, ScaledForecaster, Standardiser
from scdm_dist.attribution.surrogates.refit import refit
from scdm_dist.attribution.surrogates.structural import StructuralSurrogate
from scdm_dist.data.disk.lazy import Matrix
from scdm_dist.data.limits import memory_bytes
from scdm_dist.execution.events import Listener
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import local_path
from scdm_dist.model.earlier import CorrectedModel
from scdm_dist.model.structural import StructuralModel
from scdm_dist.results.run import Run
from scdm_dist.results.storage import load

SMALL_FIT = 10**7
"""Rows times terms that one core fits in less time than workers take to start."""
Units = Literal["raw", "deseasonalised", "standardised"]
Described = TypeVar("Described", bound=Surrogate)


class Plan(NamedTuple):
    values: Matrix
    terms: int
    recipe: Iterable[Any]
    """All else that decides the result."""
    fit: Callable[[Matrix, Workspace], AdditiveSurrogate | StructuralSurrogate]


def fit_surrogate(
    data: Any,
    graph: Any,
    *,
    lag: int | None = None,
    seed: int = 0,
    memory: int | str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    device: str | None = None,
    progress: bool = False,
    track: bool | str = False,
    parent_run: str | None = None,
    listeners: Sequence[Listener] = (),
) -> AdditiveSurrogate | StructuralSurrogate:
    """Fit each variable on its parents in closed form. `r2` tells how well.

    A run's own equations are fitted again, with their curves and products. Else each edge gets a spline.

    Args:
        data: Anything that `sd.fit` reads. For a static graph, rows are samples.
        graph: A run or an edge table (lagged), or an adjacency matrix [source, target] (a static DAG).
            Or the folder or file of one.
        lag: For an edge table, the longest lag of own history and of edges that state none.
        seed: Picks the held-out rows of a static fit.
        memory: Data larger than a quarter of this stays on disk, as in `sd.fit`.
        out: A new file for the surrogate. Until it is written, finished blocks are kept for `resume`.

    The other arguments are those of `sd.fit`.
    """
    file = None if out is None else local_path(out)
    batch = Batch(file, resume, workers, address, device, progress, track, parent_run, listeners)
    budget = memory_bytes(memory)
    if isinstance(graph, str | os.PathLike) and Path(graph).is_dir():
        graph = load(graph)
    if isinstance(graph, Run) and lag in (None, graph.lag) and (model := _equations(graph)):
        plan = _structural_plan(data, graph, model, budget)
    else:
        plan = _additive_plan(regression_of(data, graph, lag, budget), seed)
    rows, variables = plan.values.shape
    params = {"variables": variables, "rows": rows, "terms": plan.terms, "seed": seed}
    small = rows * plan.terms <= SMALL_FIT
    with batch.session("surrogate", params, lambda: [plan.values, *plan.recipe], small=small) as session:
        surrogate = plan.fit(batch.for_workers(plan.values, session.workspace), session.workspace)
        if file:
            surrogate.save(file)
        if surrogate.r2.notna().any():
            session.metrics.update(r2_median=surrogate.r2.median(), r2_least=surrogate.r2.min())
    return surrogate


def load_surrogate(path: str | os.PathLike[str]) -> Surrogate:
    """Open a saved surrogate, or the equations of a run folder as one."""
    if Path(path).is_dir():
        return predictor_surrogate(load(path))
    return storage.read(
        Path(path), {"additive": AdditiveSurrogate.restored, "structural": StructuralSurrogate.restored}
    )


def predictor_surrogate(run: Run, units: Units = "raw") -> Surrogate:
    """The run's own equations as a surrogate, for inputs in these `units`."""
    r2 = 1 - run.result.target_facts["noise"].astype(np.float64) ** 2
    if model := _equations(run):
        surrogate = StructuralSurrogate(
            model, Standardiser(*_scaling(run, units)), run.names, np.arange(len(r2))
        )
        return _described(surrogate, run, r2, units)
    return _described(
        PredictorSurrogate(ScaledForecaster(run.model(), *_scaling(run, units)), run.names), run, r2, units
    )


def _equations(run: Run) -> StructuralModel | None:
    """None where the run's predictor holds a network, whose derivatives only autograd knows."""
    model = run.model()
    return model if isinstance(model, StructuralModel) and not isinstance(model, CorrectedModel) else None


def _scaling(run: Run, units: Units) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """A raw value does not tell how far a variable is from its cycle or trend, so those act linearly."""
    prepared = run.preparation
    if units == "standardised":
        return np.zeros_like(prepared.center), np.ones_like(prepared.scale), None
    return prepared.center, prepared.scale, prepared.drifting if units == "raw" else None


def _described(surrogate: Described, run: Run, r2: np.ndarray, units: Units) -> Described:
    """With the run's facts, in the surrogate's order of variables."""
    (center, scale, _), order = _scaling(run, units), match_names(surrogate.names or run.names, run.names)
    spread = run.preparation.columns.spread if units == "raw" else scale
    surrogate.usual, surrogate.spread, surrogate.held_out_r2 = center[order], spread[order], r2[order]
    surrogate.notes = direction_notes(run.edges())
    return surrogate.eval()


def _structural_plan(data: Any, run: Run, model: StructuralModel, memory: int | None) -> Plan:
    values, bounds, names = prepared_for(run, data, memory)
    place = np.array(match_names(run.names, names))

    def fit(values: Matrix, workspace: Workspace) -> StructuralSurrogate:
        refitted, r2 = refit(model, values, bounds, run.lag, workspace)
        surrogate = StructuralSurrogate(refitted, Standardiser(*_scaling(run, "raw")), names, place)
        return _described(surrogate, run, r2, "raw")

    return Plan(values, len(model.terms), [bounds, *model.arrays().values()], fit)


def _additive_plan(regression: Regression, seed: int) -> Plan:
    values, bounds, terms, names, center, spread, notes = regression
    levels(terms.edges, values.shape[1], names)  # refuses a cycle before any worker starts

    def fit(values: Matrix, workspace: Workspace) -> AdditiveSurrogate:
        surrogate = fit_additive(values, center, bounds, terms, names, workspace, seed)
        surrogate.spread, surrogate.notes = surrogate.spread if spread is None else spread, notes
        return surrogate

    return Plan(values, len(terms.curved), [bounds, *terms.edges, *terms[1:], seed], fit)
