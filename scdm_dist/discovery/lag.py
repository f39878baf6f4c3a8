"""Choosing `lag` from the data."""

import numpy as np

from scdm_dist.discovery import rows as cuts
from scdm_dist.discovery.nomination import Breadth
from scdm_dist.discovery.remnants import is_major
from scdm_dist.discovery.rounds import run_round
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.discovery.start import own_history_only
from scdm_dist.discovery.state import State
from scdm_dist.model import terms as codes

SHORTEST = 3
FEWEST_TARGETS, PILOT_PAIRS = 64, 2**16
"""The pilot takes all targets, or as many as have this many pairs."""
SCANNED_TERMS, CURVED_TERMS = 2**27, 2**23
CLEAR_LOG_ODDS = 10.0
"""A merely likely edge at a long lag is as often a slow influence that both series share."""
LARGE_PART = 0.3


def pilot_lag(sharding: Sharding, state: State, seed: int) -> int:
    """The longest lag that clear, major edges use, in a search as far back as the record allows.

    It is at least `SHORTEST` where the sequences allow, as the pilot does not see products.
    """
    dataset = sharding.dataset
    count = min(len(dataset.sources), max(FEWEST_TARGETS, PILOT_PAIRS // dataset.variables))
    pairs, typical = count * dataset.variables, cuts.typical_length(dataset)
    longest = max(
        1, min(codes.LONGEST_LAG, typical // 6, dataset.rows // 12, max(20, SCANNED_TERMS // pairs))
    )
    if longest <= SHORTEST:
        return longest
    targets = np.sort(np.random.default_rng([seed, 6]).permutation(dataset.sources)[:count])
    state = own_history_only(sharding, state, longest)
    breadth = Breadth(24, curves=pairs * longest <= CURVED_TERMS)
    state = run_round(sharding, state, breadth, targets, stage="lag").state
    found = run_round(sharding, state, breadth, targets, robust=True, stage="lag")
    evidence = found.evidence
    strength = state.prior.weigh(evidence)
    clear = is_major(evidence.sources, strength, state.prior.log_odds) & (
        strength + state.prior.log_odds > CLEAR_LOG_ODDS
    )
    if not clear.any():
        return SHORTEST
    ratios, lags = evidence.in_turn[clear], codes.lag_of(evidence.terms[clear])
    # Under heavy tails a few events line up at some long lag by chance, so a longer lag needs more evidence.
    least = CLEAR_LOG_ODDS * (1 + 1.5 * state.heavy_tails * np.log(np.maximum(lags / SHORTEST, 1)))
    lags = (lags * (ratios >= np.maximum(LARGE_PART * ratios[:, :1], least))).max(1)
    return max(SHORTEST, int(np.quantile(lags, 0.98, method="higher")))
