"""Columns that are computed from others, such as a sum. As a cause, one would only compete with its parts."""

from collections.abc import Sequence

import numpy as np

from scdm_dist.data.treatments.cells import rounding_unit

_MOST_SEARCHED = 500
_SPARE_ROWS = 30
_MOST_MIXED_PARTS = 8
_MOST_RESIDUAL = 0.1
"""As a share of a usual move, however coarsely the values are rounded."""


def probe_rows(rows: int, variables: int) -> slice:
    """The rows that the search needs."""
    wanted = 4096 if variables <= _MOST_SEARCHED else 256
    return slice(None, None, max(1, rows // wanted) | 1)


def find_totals(values: np.ndarray, names: Sequence[str]) -> dict[int, list[int]]:
    """The parts of each column that is a linear combination of others, to within their rounding.

    Any member of such a set can be computed from the rest. The total is the one with the largest
    standardised weight, since leaving it out leaves the rest least dependent.
    """
    missing = np.isnan(values)
    columns = np.lexsort((np.array(names), missing.sum(axis=0)))
    wide = len(columns) > _MOST_SEARCHED
    complete = np.logical_and.accumulate(~missing[:, columns], axis=1)
    columns = columns[complete.sum(axis=0) > _SPARE_ROWS + (0 if wide else 2 * np.arange(len(columns)))]
    if len(columns) < 3:
        return {}
    # Slow series can resemble a combination of others, but their moves do not.
    moves = np.diff(values[complete[:, len(columns) - 1]][:, columns], axis=0)
    varies = (spread := moves.std(axis=0)) > 0
    columns, moves = columns[varies], (moves - moves.mean(axis=0))[:, varies] / spread[varies]
    if len(columns) < 3:
        return {}
    if wide:
        return _total_of_all(moves, spread[varies], columns)
    sets = [columns[each] for each in _nearly_dependent(moves)]
    found = {
        int(total): parts
        for total, *parts in map(np.ndarray.tolist, sets)
        if _is_total(values[:, [total, *parts]])
    }
    return found if len(found) <= len(columns) / 2 else {}  # in a table of low rank, no column is special


def _total_of_all(moves: np.ndarray, spread: np.ndarray, columns: np.ndarray) -> dict[int, list[int]]:
    """Among many, only a sum or mean of all the others is sought. It follows the sum of each row."""
    sums = moves @ spread
    likeness = sums @ moves / (len(moves) * sums.std() + 1e-300)
    total = likeness.argmax()
    alone = np.sort(likeness)[-2] < 1 - 1e-6 < likeness[total]
    return {int(columns[total]): np.delete(columns, total).tolist()} if alone else {}


def _nearly_dependent(moves: np.ndarray) -> list[np.ndarray]:
    """Sets of columns, each led by one that the others nearly determine.

    With P the inverse correlation matrix, column j has residual variance 1 / P[j, j] on all the rest.
    """
    correlation = moves.T @ moves / len(moves)
    precision = np.linalg.inv(correlation + 1e-8 * np.eye(len(correlation)))
    leaders = []
    while precision[(leader := np.diag(precision).argmax()), leader] > _MOST_RESIDUAL**-2:
        leaders.append(leader)
        precision -= np.outer(
            precision[leader], precision[leader] / precision[leader, leader]
        )  # now without it
    sets = []
    for leader in leaders:
        weights = precision @ correlation[leader]
        residual = max(1 - weights @ correlation[leader], 0)
        error = np.sqrt(residual * np.abs(np.diag(precision)) / len(moves))
        sets.append(np.append(leader, np.flatnonzero(np.abs(weights) > 8 * error + 1e-4)))
    return [each for each in sets if len(each) >= 3]


def _is_total(values: np.ndarray) -> bool:
    """Whether the first column is a combination of the others in every row that has them all."""
    values = values[~np.isnan(values).any(axis=1)]
    moves = np.diff(values, axis=0)
    if np.count_nonzero(moves[:, 0]) < _SPARE_ROWS + moves.shape[1]:
        return False
    spread = moves.std(axis=0)
    weights = np.linalg.lstsq(moves[:, 1:] / spread[1:], moves[:, 0], rcond=None)[0] / spread[1:]
    errors = np.abs(moves[:, 0] - moves[:, 1:] @ weights)
    rounding = np.append(1, np.abs(weights)) @ rounding_unit(values)
    typical = [np.median(np.abs(each[each != 0])) for each in moves.T] * np.abs(np.append(1, weights))
    exact = errors.max() <= 1.2 * rounding + 1e-3 * typical[0] and errors.std() < _MOST_RESIDUAL * min(
        typical
    )
    alike = np.ptp(weights) < 0.1 * weights.max()
    # Shares of a whole, or channels referred to their mean, have negative weights only: none is a total.
    return bool(exact and weights.max() > 0 and (alike or len(weights) <= _MOST_MIXED_PARTS))
