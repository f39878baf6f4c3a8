"""`sd.check_graph`: evidence for a graph when there is no true one to compare it with."""

import math
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.api.fit import fit
from scdm_dist.api.loading import scratch_for
from scdm_dist.api.progress import say
from scdm_dist.config.data import DataSettings
from scdm_dist.data.disk.lazy import Matrix, take
from scdm_dist.data.limits import memory_bytes
from scdm_dist.data.preparation.new_data import NewData
from scdm_dist.data.priors import read_coordinates
from scdm_dist.data.read import read_within
from scdm_dist.data.series import Series
from scdm_dist.errors import InputError
from scdm_dist.evaluation.checks import GraphChecks
from scdm_dist.evaluation.comparison import by_target, relative, verdict
from scdm_dist.evaluation.controls import Parents, distance_matched_graph, parents_of, random_graph
from scdm_dist.evaluation.forecasting import EARLIER_SHARE, RidgeForecast, is_earlier
from scdm_dist.evaluation.locality import Places, distance_table
from scdm_dist.results.run import Run

ALREADY_DONE: dict[str, Any] = {
    **dict.fromkeys(("outages", "offsets", "trends", "cycles", "duplicates"), False),
    **dict.fromkeys(("resample", "keep", "first_variables", "covariate_files"), None),
}
"""Settings that keep prepared values from being treated a second time."""


def check_graph(
    run: Run,
    data: Any,
    *,
    coordinates: Any = None,
    top_k: int | None = None,
    readout: str | None = None,
    refit: bool | None = None,
    most_targets: int = 256,
    seed: int = 0,
    memory: int | str | None = None,
    **where: Any,
) -> GraphChecks:
    """Does the graph forecast the later rows of `data` better than control graphs, and are its edges short?

    Args:
        coordinates: By default, the run's.
        top_k: Check this many of the strongest pairs. By default, forecasts use the selected graph, and
            distances one top edge per variable.
        refit: Find the graph again from the earlier rows. By default, if the run has seen the later ones.
        most_targets: A refit checks at most this many random targets, with their share of `top_k`.
        seed: Fixes those targets, the random graph and the random pairs.
        where: `workers`, `address`, `device` and `progress`, which like `memory` are as in `fit`.
    """
    if most_targets < 1:
        raise InputError(f"most_targets must be at least 1, not {most_targets}.")
    preparation, rng = run.preparation, np.random.default_rng(seed)
    beside = run.config.model_dump(include={"covariates", "covariate_files"})
    budget = memory_bytes(memory)
    new = NewData(
        preparation, read_within(scratch_for(budget), data, DataSettings(**preparation.reading | beside))
    )
    (values, scale), bounds = new.stored(scratch_for(budget)), new.grid.bounds
    located = preparation.coordinates if coordinates is None else read_coordinates(coordinates, run.names)
    places = None if located is None else Places(located)
    forecast = RidgeForecast(values, bounds, run.lag)
    strongest = run.ranked(readout, len(run.names) if top_k is None else top_k)

    targets = fitted = np.flatnonzero(np.isfinite(run.result.target_facts["noise"]))
    refit = _has_seen_later_rows(run, new) if refit is None else refit
    sample = {}
    if refit and len(fitted) > most_targets:
        targets = np.sort(rng.choice(fitted, most_targets, replace=False))
        sample = {"targets": [run.names[target] for target in targets]}
        top_k = top_k and math.ceil(top_k * len(targets) / len(fitted))
    del new
    if refit and where.get("progress", True):
        say(f"Finding the graph again from the first {EARLIER_SHARE:.0%} of the rows.")
    checked = _refit(run, values, bounds, where | sample | {"memory": budget}) if refit else run
    edges = checked.edges(top_k=top_k, readout=readout)
    within = (edges["lag"] == 0).to_numpy(bool, na_value=False)
    pairs = _numbered(edges, run)
    parents = parents_of(np.vstack([pairs[within], pairs[~within]]), len(run.names))
    same_step = np.bincount(pairs[within, 1], minlength=len(run.names))
    graphs = _with_controls(parents, run, places, rng)
    errors = {name: forecast.errors(graph, targets, scale, same_step) for name, graph in graphs.items()}
    rows = {
        name: (sum(map(len, graph)), *relative(errors[name], errors["self_only"]))
        for name, graph in graphs.items()
    }

    notes = [
        f"One ridge model per target was fitted on the first {EARLIER_SHARE:.0%} of each sequence, and "
        "forecast the rest one step ahead. Control graphs give each target as many parents.",
        "Each target's error counts as a multiple of its error from own history alone.",
        f"The discovered graph was found again from that first {EARLIER_SHARE:.0%} alone."
        if refit
        else "The discovered graph is the run's own. The check is fair if the run never saw the later rows.",
    ]
    if within.any():
        notes.append(
            "A same-step parent is also read at the step being forecast, and so is its stand-in in a control."
        )
    if sample:
        notes.append(f"Edges and errors are those of {len(targets):,} random targets of {len(fitted):,}.")
    if edges.empty:
        notes.append("It has no edges, so all graphs are the same. top_k checks the strongest pairs instead.")
    if not places:
        notes.append("With coordinates, distances and a distance-matched graph are checked too.")
    return GraphChecks(
        pd.DataFrame.from_dict(rows, orient="index", columns=["edges", "mae", "rmse"]).rename_axis("graph"),
        distance_table(places, _numbered(strongest, run), rng) if places else None,
        notes,
        verdict(errors, np.isin(targets, pairs[:, 1])),
        by_target(errors, np.array(run.names, object)[targets]),
    )


def _has_seen_later_rows(run: Run, new: NewData) -> bool:
    """By their dates where both have some, and else by how the sequences begin."""
    preparation, grid = run.preparation, new.grid
    first, last = preparation.timing.spans.T
    if preparation.clock.dated and isinstance(grid.index, pd.DatetimeIndex) and (first < last).all():
        later = np.sort(preparation.clock.measure(grid.index[~is_earlier(grid.bounds)]))
        return bool((np.searchsorted(later, first) < np.searchsorted(later, last, "right")).any())
    if run.config.preset == "paper":
        return False
    return not set(new.fingerprints).isdisjoint(preparation.fingerprints)


def _refit(run: Run, values: Matrix, bounds: np.ndarray, options: dict[str, Any]) -> Run:
    earlier = is_earlier(bounds)
    bounds = np.unique(np.concatenate([[0], np.cumsum(earlier)])[bounds])
    series = Series(run.preparation.names, take(values, earlier), bounds)
    # The files that the settings name may be gone, or in another folder.
    settings: dict[str, Any] = ALREADY_DONE | {"coordinates": run.preparation.coordinates}
    names = np.array(run.names, object)
    known = dict(run.preparation.known_edges)
    for total in run.preparation.totals:  # prepared values no longer add up, so the refit would miss it
        known["forbidden"] = np.vstack([known["forbidden"], [(total, each) for each in range(len(names))]])
    for setting, edges in known.items():
        settings[setting] = {"source": names[edges[:, 0]].tolist(), "target": names[edges[:, 1]].tolist()}
    if run.config.preset == "screened":
        settings["steps"] = 0  # only the edges are needed, so no forecaster is trained
    return fit(series, run.lag, config=run.config, **settings, **options)


def _with_controls(
    parents: Parents, run: Run, places: Places | None, rng: np.random.Generator
) -> dict[str, Parents]:
    varies = ~(run.preparation.constant | run.preparation.columns.copied)
    varies[list(run.preparation.totals)] = False
    usable = np.flatnonzero(varies & ~np.isin(run.names, run.config.covariates))
    graphs = {
        "discovered": parents,
        "self_only": [sources[:0] for sources in parents],
        "random": random_graph(parents, usable, rng),
    }
    if places:
        graphs["distance_matched"] = distance_matched_graph(parents, usable, places)
    return graphs


def _numbered(edges: pd.DataFrame, run: Run) -> np.ndarray:
    return np.column_stack([pd.Index(run.names).get_indexer(edges[end]) for end in ("source", "target")])
