"""The latent-to-observed block. Latents come in no order, so each is first matched to a hidden driver."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from scdm_dist.evaluation.graphs import Pairs, as_names
from scdm_dist.evaluation.metrics import Ranking


def match_latents(latent_scores: pd.DataFrame, truth: Pairs) -> tuple[dict[str, str], Ranking]:
    """Pair drivers and latents one to one for the highest total AUROC, and rank the block that results.

    `latent_scores` is [latent, target], and `truth` holds the edges from hidden drivers to observed targets.
    A driver left without a latent counts as missed.
    """
    named = latent_scores.set_axis(as_names(latent_scores.columns), axis=1)
    scores = named.reindex(columns=truth.target_names).to_numpy(float)
    driven = np.zeros((len(truth.source_names), len(truth.target_names)), bool)
    driven[truth.sources, truth.targets] = True

    def ranking(values: np.ndarray, is_edge: np.ndarray, whole: np.ndarray) -> Ranking:
        scored = values > -np.inf
        return Ranking(values[scored], is_edge[scored], whole.size, int(whole.sum()))

    fit = [[ranking(latent, row, row).auroc() for latent in scores] for row in driven]
    drivers, latents = linear_sum_assignment(np.nan_to_num(fit), maximize=True)
    matching = dict(zip(truth.source_names[drivers], as_names(latent_scores.index[latents]), strict=True))
    return matching, ranking(scores[latents], driven[drivers], driven)
