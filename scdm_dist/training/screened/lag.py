"""Choosing `lag` from the data."""

import numpy as np

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery.screened.columns.shapes import SHAPES
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.training.screened.rounds import Screening

SHORTEST, LONGEST = 3, 20
PILOT_TARGETS = 64
PILOT_VALUES = 2**30
LIKELY_LOG_ODDS, CLEAR_LOG_ODDS = 5.0, 12.0
"""Beside clear edges, a merely likely one at a long lag is as often a slow influence that both share."""


def pilot_lag(dataset: Dataset, config: Config, workspace: Workspace, conditioning: Arrays) -> int:
    """The longest lag that clear edges use, in a pilot screen of some targets at a generous lag.

    It is at least `SHORTEST` where the sequences allow, as the pilot does not see products.
    """
    lengths, rows = np.diff(dataset.bounds), len(dataset.values)
    typical = int(np.median(np.repeat(lengths, lengths)))
    affordable = PILOT_VALUES // (SHAPES * dataset.variables * min(rows, 2000))
    longest = max(1, min(LONGEST, typical // 6, rows // 25, max(SHORTEST, affordable)))
    if longest <= SHORTEST:
        return longest
    sample = np.sort(np.random.default_rng([config.seed, 6]).permutation(dataset.targets)[:PILOT_TARGETS])
    pilot = Screening(dataset, config, workspace, conditioning, longest, "pilot", sample)
    pilot.round()
    pilot.round()
    evidence, best = (part[:, 1:] for part in pilot.evidence())
    log_odds = evidence + pilot.model.prior.log_odds
    likely = log_odds[log_odds > LIKELY_LOG_ODDS]
    if not len(likely):
        return SHORTEST
    lags = pilot.patterns.last_lag[best[log_odds >= likely.median().clamp_max(CLEAR_LOG_ODDS)]].numpy() + 1
    return max(SHORTEST, int(np.quantile(lags, 0.98, method="higher")))
