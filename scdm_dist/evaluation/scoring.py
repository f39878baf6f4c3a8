"""Scores against a true graph."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields

import numpy as np
import pandas as pd

from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError
from scdm_dist.evaluation.graphs import Pairs
from scdm_dist.evaluation.metrics import Ranking


@dataclass(frozen=True, eq=False)
class Evaluation(Mapping[str, float]):
    """How well a graph was found, self-edges left out. `result.auprc` and `result["auprc"]` are the same."""

    auroc: float
    auprc: float
    """Average precision."""
    enrichment: float
    """AUPRC over the share of pairs that are edges, which is what chance gives."""
    f1: float
    """This and the next three judge the selected graph."""
    precision: float
    recall: float
    shd: int
    """False edges plus missed ones. A reversed edge is both, since lagged graphs may hold both directions."""
    selected: int
    edges: int
    pairs: int
    latent_auroc: float | None = None
    """Of the latent-to-observed block, when there are both latents and hidden drivers."""
    latent_auprc: float | None = None
    matching: dict[str, str] = field(default_factory=dict)
    """For each hidden driver, the latent that stands for it."""

    def __str__(self) -> str:
        lines = [
            f"{name:<14}{value:{',' if isinstance(value, int) else '.4f'}}" for name, value in self.items()
        ]
        return "\n".join(
            lines + [f"{latent} stands for {driver}" for driver, latent in self.matching.items()]
        )

    def __iter__(self) -> Iterator[str]:
        return (item.name for item in fields(self) if isinstance(getattr(self, item.name), int | float))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> float:
        if name.lower() not in iter(self):
            raise KeyError(name)
        return getattr(self, name.lower())


def align(scores: Pairs, truth: Pairs, hidden: pd.Index) -> Pairs:
    """The true edges among the pairs to be judged: those that a true matrix covers, or else all."""
    scored = scores.source_names.union(scores.target_names, sort=False)
    named = truth.source_names.union(truth.target_names, sort=False).difference(hidden, sort=False)
    if scores.complete and len(unknown := named.difference(scored, sort=False)):
        raise InputError(
            f"The true graph names {listing(unknown)}, which the scores lack; they have {listing(scored)}. "
            "Use the same names, or list withheld variables as hidden."
        )
    if not truth.complete:
        names = scored.union(named, sort=False).difference(hidden, sort=False)
        return truth.renumbered(names, names)
    if not scores.complete and len(unknown := scored.difference(truth.source_names, sort=False)):
        raise InputError(f"The scores name {listing(unknown)}, which the true graph lacks.")
    sources, targets = (
        names.difference(hidden, sort=False) for names in (truth.source_names, truth.target_names)
    )
    return truth.renumbered(sources, targets)


def rank(scores: Pairs, truth: Pairs) -> Ranking:
    """`truth` comes from `align`."""
    sources, targets = truth.source_names, truth.target_names
    scores = scores.renumbered(sources, targets)
    pairs = len(sources) * len(targets) - len(sources.intersection(targets))
    return Ranking(scores.values.astype(float), scores.among(truth), pairs, len(truth.sources))


def judge(ranking: Ranking, selected_is_edge: np.ndarray, recalled: float | None = None) -> Evaluation:
    """`recalled` counts the true edges found, where that is not the number of hits.

    Measures with nothing to divide by, such as the precision of an empty graph, are NaN.
    """
    hits, selected, edges = int(selected_is_edge.sum()), len(selected_is_edge), ranking.edges
    auprc, recalled = ranking.auprc(), hits if recalled is None else recalled
    return Evaluation(
        auroc=ranking.auroc(),
        auprc=auprc,
        enrichment=_ratio(auprc * ranking.pairs, edges),
        f1=_ratio(2 * hits * recalled, hits * edges + recalled * selected)
        if hits
        else _ratio(0, selected + edges),
        precision=_ratio(hits, selected),
        recall=_ratio(recalled, edges),
        shd=math.ceil(selected - hits + edges - recalled),
        selected=selected,
        edges=edges,
        pairs=ranking.pairs,
    )


def summarise(results: Iterable[Mapping[str, float]], confidence: float = 0.95) -> pd.DataFrame:
    """Each measure's `mean` over seeds, with the `low` and `high` ends of its Student-t interval."""
    from scipy.special import stdtrit

    table = pd.DataFrame([dict(result) for result in results])
    mean, margin = table.mean(), table.sem() * stdtrit(table.count() - 1, (1 + confidence) / 2)
    return pd.DataFrame({"mean": mean, "low": mean - margin, "high": mean + margin, "seeds": table.count()})


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.nan
