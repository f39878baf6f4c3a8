"""Variables that stay within their usual range, but part from the peers that they moved with until then.

A stuck sensor does so. The fitted model may not see it, as near-identical series leave their edges in doubt.
"""

import numpy as np

FEWEST_ROWS, MOST_ROWS = 30, 500
CLOSE = 0.9
"""The correlation from which two variables are peers."""
FEWEST_PEERS, MOST_PEERS = 3, 9
"""With fewer, it cannot be told who left whom."""
IN_RANGE = 3.0
"""Beyond this many standard deviations, a variable's move is evidence itself, and says nothing of a peer."""
MOST_COMPARED = 2000
"""More variables have too many pairs, and are not compared."""


def departures(calm: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[row, variable]: the median over its peers of its residual on each, in standard errors. Else 0.

    `calm` holds the sizes in the rows before those of `sizes`. Peers and slopes are learnt from it.
    """
    found, calm = np.zeros_like(sizes), calm[-MOST_ROWS:]
    if len(calm) < FEWEST_ROWS:
        return found
    # Series that only drift are all correlated. So each must have crossed its mean and come back.
    mean = calm.mean(0)
    returned = np.diff(calm > mean, axis=0).sum(0) >= 2
    usable = np.flatnonzero(returned & (np.abs(sizes) < IN_RANGE).all(0))
    if not FEWEST_PEERS < len(usable) <= MOST_COMPARED:
        return found
    before, now = ((each - mean)[:, usable] / calm[:, usable].std(0) for each in (calm, sizes))
    correlations = before.T @ before / len(calm)
    np.fill_diagonal(correlations, 0)
    for column in np.flatnonzero((np.abs(correlations) > CLOSE).sum(1) >= FEWEST_PEERS):
        peers = np.argsort(-np.abs(correlations[column]))[:MOST_PEERS]
        peers = peers[np.abs(correlations[column, peers]) > CLOSE]
        slopes = correlations[column, peers]
        residuals = (now[:, [column]] - slopes * now[:, peers]) / np.sqrt(1 - slopes**2 + 1 / len(calm))
        found[:, usable[column]] = np.median(residuals, axis=1)
    return found
