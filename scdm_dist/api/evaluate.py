"""`sd.evaluate`: a run, or any method's scores, against a true graph."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scdm_dist.errors import InputError
from scdm_dist.evaluation.graphs import Pairs, as_names, matrix_names, opened_graph, read_scores, read_truth
from scdm_dist.evaluation.metrics import Ranking
from scdm_dist.evaluation.scoring import Evaluation, align, judge, rank
from scdm_dist.results.selection import check_rule

if TYPE_CHECKING:
    from scdm_dist.results.run import Run


def evaluate(
    run: Any,
    truth: Any,
    *,
    readout: str | None = None,
    top_k: int | None = None,
    threshold: float | None = None,
    validation: tuple[Any, Any] | None = None,
    hidden: Collection[str] = (),
) -> Evaluation:
    """Compare a run, or any method's scores, with the true graph. Variables are matched by name.

    Scores and `truth` may each be a matrix [source, target], an edge table, a file of either, a list of
    pairs or a networkx `DiGraph`. `hidden` names variables of `truth` that were withheld from the data.

    F1, SHD, precision and recall judge the run's own graph, or for bare scores, as many top pairs as there
    are true edges. `top_k` or `threshold` select otherwise, as does `validation`: the (run, truth) of
    another system, whose best threshold is applied here.
    """
    if sum(choice is not None for choice in (top_k, threshold, validation)) > 1:
        raise InputError("Give at most one of top_k, threshold and validation.")
    check_rule(top_k, threshold)
    if validation is not None:
        threshold = choose_threshold(*validation, readout=readout, hidden=hidden)
    run = _opened(run)
    ranking, observed, driven = _compare(run, truth, readout, hidden)

    recalled = None
    if threshold is not None:
        selected = ranking.is_edge[ranking.scores >= threshold]
    elif top_k is not None:
        selected = ranking.top(top_k)
    elif _is_run(run):
        selected, recalled = _hits(run.edges(readout=readout), observed)
    elif np.isin(ranking.scores, (0, 1)).all():  # already a graph
        selected = ranking.is_edge[ranking.scores == 1]
    else:
        selected = ranking.top(ranking.edges)
    result = judge(ranking, selected, recalled)

    if not (_is_run(run) and run.result.latents and len(driven.sources)):
        return result
    from scdm_dist.evaluation.latents import match_latents

    matching, block = match_latents(run.latent_scores(), driven)
    return replace(result, latent_auroc=block.auroc(), latent_auprc=block.auprc(), matching=matching)


def _hits(edges: pd.DataFrame, truth: Pairs) -> tuple[np.ndarray, float]:
    """Which edges are right, and how many true ones they recall.

    A link of unknown direction is right either way round, and recalls half an edge.
    """
    true = set(zip(truth.source_names[truth.sources], truth.target_names[truth.targets], strict=True))
    edges = edges[edges["source"].isin(truth.source_names) & edges["target"].isin(truth.target_names)]
    forward, backward = (
        np.array([pair in true for pair in zip(edges[start], edges[end], strict=True)], bool)
        for start, end in (("source", "target"), ("target", "source"))
    )
    directed = edges["directed"].to_numpy(bool)
    # An edge may be listed beside a link of unknown direction between the same two, and counts once.
    listed = list(zip(edges["source"], edges["target"], directed, strict=True))
    whole = {(source, target) for source, target, known in listed if known} & true
    halves = {
        pair for *ends, known in listed if not known for pair in (tuple(ends), tuple(ends[::-1]))
    } & true
    return forward | (backward & ~directed), len(whole) + len(halves - whole) / 2


def choose_threshold(
    run: Any, truth: Any, *, readout: str | None = None, hidden: Collection[str] = ()
) -> float:
    """The threshold with the highest F1. Choose it on a validation system, never on the one being judged."""
    ranking, _, _ = _compare(_opened(run), truth, readout, hidden)
    return ranking.best_threshold() if ranking.edges else math.inf


def _compare(
    run: Any, truth: Any, readout: str | None, hidden: Collection[str]
) -> tuple[Ranking, Pairs, Pairs]:
    """The ranking of observed pairs, the true edges among them, and those from hidden drivers."""
    truth = opened_graph(truth)
    if _is_run(run):
        scores = _scored_pairs(run, readout)
    elif readout is not None:
        raise InputError("Only a run has readouts.")
    else:
        scores = read_scores(opened_graph(run), matrix_names(truth))
    edges, marked = read_truth(truth, scores.source_names if scores.complete else None)
    withheld = marked.union(as_names([hidden] if isinstance(hidden, str) else hidden), sort=False)
    observed = align(scores, edges, withheld)
    if _is_run(run):
        observed = _sought(observed, run)
    return rank(scores, observed), observed, edges.renumbered(withheld, observed.target_names)


def _scored_pairs(run: "Run", readout: str | None) -> Pairs:
    """Straight from the run's arrays: a table of names would take several times the memory."""
    from scdm_dist.results.pairs import scored_pairs

    pairs, names = scored_pairs(run, readout), as_names(run.names)
    targets, slots = np.nonzero(pairs.scored)
    return Pairs(names, names, pairs.sources(targets, slots), targets, pairs.scores[targets, slots], True)


def _sought(edges: Pairs, run: "Run") -> Pairs:
    """Without the pairs that the run was told to leave alone: those of covariates and of unchosen targets."""
    covariates, chosen = run.config.covariates, run.config.targets
    sources, targets = (names[~names.isin(covariates)] for names in (edges.source_names, edges.target_names))
    return edges.renumbered(sources, targets if chosen is None else targets[targets.isin(chosen)])


def _opened(run: Any) -> Any:
    if isinstance(run, str | Path) and Path(run).expanduser().is_dir():
        from scdm_dist.results.storage import load

        return load(run)
    return run


def _is_run(run: Any) -> bool:
    """Without importing `Run`, which is slow to load and not needed to score a table."""
    return not isinstance(run, pd.DataFrame) and hasattr(run, "ranked")
