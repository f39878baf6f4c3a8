"""How far a forecast may leave the last value: forecast = last + trust * (proposal - last).

Least squares forecasts a mean. That loses to the last value where a series mostly stands still, or has
left the cycle or the drift of the fitted record. Trust is 1 until the errors so far show such a loss.
"""

import numpy as np

JUDGED_STEPS = 12
"""A further step is trusted as much as this one."""
RECENT_ROWS = 128
DOUBTED, REFUTED = 1.0, 3.0
"""The standard errors by which the last value must win for trust to start falling, and to reach 0."""
TAILS = 0.05, 0.95
WIDENING, PRIOR_ROWS = 2.0, 64


def losses(errors: np.ndarray, last_errors: np.ndarray) -> np.ndarray:
    """[3, ...], to sum over rows for `trust`: the excess absolute error, its damped form and that squared.

    Damping by the root of the errors' size keeps one spike from hiding a steady loss.
    """
    own, naive = np.abs(errors), np.abs(last_errors)
    excess = np.nan_to_num(own - naive)
    damped = np.divide(excess, np.sqrt(own + naive), out=np.zeros_like(excess), where=excess != 0)
    return np.stack((excess, damped, damped**2))


def trust(summed_losses: np.ndarray, step: np.ndarray | int) -> np.ndarray:
    """From a Diebold-Mariano test. Forecasts `step` rows ahead overlap, and so count for less."""
    excess, damped, squares = summed_losses
    statistic = damped / np.sqrt(np.maximum(squares * np.sqrt(step), np.finfo(squares.dtype).tiny))
    return np.where(excess > 0, (REFUTED - statistic) / (REFUTED - DOUBTED), 1).clip(0, 1)


def widening(misses: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The factor on an interval, after `misses` of `rows` readings fell outside the `TAILS`.

    Held-out rows cannot show a rougher period that comes later.
    """
    excess = misses - (TAILS[0] + 1 - TAILS[1]) * rows
    return np.exp(WIDENING * np.maximum(excess, 0) / (rows + PRIOR_ROWS))
