"""One readout's scores, which a run stores by [target, slot], as a matrix or as a table of named pairs."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, get_args

import numpy as np
import pandas as pd

from scdm_dist.config.training import Readout
from scdm_dist.data.limits import check_memory
from scdm_dist.data.preparation import Preparation
from scdm_dist.errors import InputError
from scdm_dist.model.posterior import GraphPosterior, by_false_discovery_rate
from scdm_dist.presets import load_preset
from scdm_dist.results import selection

if TYPE_CHECKING:
    from scdm_dist.results.run import Run

EDGE_FACTS = {"probability": float, "lag": int, "sign": int, "effect": float, "stability": float}


@dataclass
class ScoredPairs:
    scores: np.ndarray
    posterior: GraphPosterior
    preparation: Preparation

    @cached_property
    def scored(self) -> np.ndarray:
        """bool [target, slot]: which slots hold a pair with a score."""
        finite, sources = np.isfinite(self.scores), self.posterior.sources
        return finite if sources is None else finite & (sources >= 0)

    def sources(self, targets: np.ndarray, slots: np.ndarray) -> np.ndarray:
        return slots if self.posterior.sources is None else self.posterior.sources[targets, slots]

    def matrix(self) -> pd.DataFrame:
        """[source, target]. Pairs without a score get a value below every score."""
        names, scores, scored = self.preparation.names, self.scores, self.scored
        check_memory(4 * len(names) ** 2, "A dense matrix of scores", "Use ranked() or edges() instead.")
        lowest = scores.min(where=scored, initial=1)
        dense = np.full((len(names),) * 2, 0 if lowest > 0 else np.nextafter(lowest, -np.inf), np.float32)
        if self.posterior.sources is None:
            np.copyto(dense, scores.T, where=scored.T)
        else:
            dense[self.posterior.sources[scored], np.nonzero(scored)[0]] = scores[scored]
        np.fill_diagonal(dense, 0)
        sources, targets = (pd.Index(list(names), name=name) for name in ("source", "target"))
        return pd.DataFrame(dense, sources, targets, copy=False)

    def edges(self, top_k: int | None, threshold: float | None, fdr: float | None) -> pd.DataFrame:
        """The pairs that pass every rule that is given, or without any, the graph that the fit selected."""
        selection.check_rule(top_k, threshold, fdr)
        scores, facts = self.scores, self.posterior.facts
        chosen = self.scored & (scores > 0) & ~facts.get("mirror", np.False_)
        if top_k is None and threshold is None and fdr is None:
            chosen &= (
                facts["selected"] if "selected" in facts else scores > selection.outlier_threshold(scores)
            )
        if threshold is not None:
            chosen &= scores >= threshold
        if fdr is not None:
            if "linked" not in facts:
                raise InputError("Preset paper has no edge probabilities. Use top_k or threshold.")
            kept = by_false_discovery_rate(np.where(chosen, facts["linked"], 0).ravel(), fdr)
            chosen = np.zeros_like(chosen)
            chosen.flat[kept] = True
        return self._table(chosen, top_k)

    def ranked(self, top_k: int | None) -> pd.DataFrame:
        selection.check_rule(top_k)
        return self._table(self.scored, top_k)

    def _table(self, chosen: np.ndarray, top_k: int | None) -> pd.DataFrame:
        pairs = selection.strongest_first(self.scores.ravel(), chosen.ravel(), top_k)
        targets, slots = np.divmod(pairs, self.scores.shape[1])
        names, facts = pd.Index(list(self.preparation.names)), self.posterior.facts
        table = pd.DataFrame({"source": names[self.sources(targets, slots)], "target": names[targets]})
        table["score"] = self.scores[targets, slots].astype(float)
        for name, kind in EDGE_FACTS.items():
            table[name] = facts[name][targets, slots].astype(kind) if name in facts else np.nan
        table["directed"] = facts["directed"][targets, slots] if "directed" in facts else True
        if self.preparation.step is not None:
            table["lag_time"] = self.preparation.clock.lengths(table["lag"])
        return table


def scored_pairs(run: "Run", readout: str | None) -> ScoredPairs:
    """A readout that the fit did not take is computed now, in this process, and kept in the run."""
    result = run.result
    name, scores = readout or result.readout, result.posterior.scores
    if name not in get_args(Readout):
        raise InputError(f"There is no readout {name!r}. Choose from {', '.join(get_args(Readout))}.")
    if name not in scores:
        from scdm_dist.execution.devices import choose_device
        from scdm_dist.execution.pool import LocalPool
        from scdm_dist.execution.workspace import Workspace

        take = load_preset(run.config.preset).readout
        assert take is not None
        scores[name] = take(result, name, Workspace(LocalPool(choose_device(None))))
    return ScoredPairs(scores[name], result.posterior, run.preparation)
