"""How widely each round looks. It follows from the size of the data and from what earlier rounds found."""

import numpy as np

from scdm_dist.discovery.nomination import Breadth
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.discovery.state import State
from scdm_dist.model import terms as codes

FEWEST_TERMS, MOST_TERMS = 12, 160
GRAM_OPERATIONS = 1.5e9
"""A round scores as many terms as take this many multiplications, and the last round four times that."""
SCAN_OPERATIONS = 5e10
"""A scan that takes no more than this is always worth making."""
COMMON = 0.02
"""The share of targets from which curves or products are sought everywhere, whatever that costs."""


def products_in(state: State) -> int:
    return int((codes.second(state.chosen) != codes.EMPTY).sum())


def breadth(sharding: Sharding, state: State, curves: bool, products: bool, last: bool = False) -> Breadth:
    dataset, chosen = sharding.dataset, state.chosen
    variables, rows = dataset.variables, dataset.rows if last else sharding.sample_rows
    usual = float(np.quantile((chosen != codes.EMPTY).sum(1), 0.9))
    affordable = np.sqrt(GRAM_OPERATIONS * (4 if last else 1) / (variables * rows))
    possible = variables * (state.lag + 1) * codes.FUNCTIONS
    # Where there are many parents there are also many weak ones, which the scan ranks low.
    terms = int(
        min(np.clip(max(affordable, (3 if last else 2) * usual + 4), FEWEST_TERMS, MOST_TERMS), possible)
    )
    scans = SCAN_OPERATIONS / (variables**2 * rows * min(state.lag + 1, 12))
    others = codes.variable_of(chosen) != np.arange(variables)[:, None]
    curved = bool((others & (codes.function_of(chosen) >= codes.CURVE)).any(1).mean() >= COMMON)
    multiplied = bool((codes.second(chosen) != codes.EMPTY).any(1).mean() >= COMMON)
    if last:
        curves, products = curves and (curved or scans >= 3), products and (multiplied or scans >= 12)
    anchors = int(np.clip(scans / 2, 3, 32))
    return Breadth(terms, curves, products * min(terms // 2, 24), anchors, thorough=multiplied or scans >= 6)
