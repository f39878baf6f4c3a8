"""The working form of a few columns while they are treated."""

from dataclasses import dataclass

import numpy as np

from scdm_dist.data.disk.lazy import pieces


@dataclass(eq=False)
class Block:
    """Missing cells are zero with weight zero, so that every statistic is a matrix product."""

    values: np.ndarray
    """float32 [row, column]."""
    weights: np.ndarray
    """float32 [row, column]: 1 where a value is known."""
    stepwise: np.ndarray
    """bool [column]: mostly unchanged from one step to the next, like a state or a setting."""

    def subtract(self, fitted: np.ndarray, rows: slice = slice(None)) -> None:
        """`fitted` is float32, has the shape of the rows, and is used up."""
        fitted *= self.weights[rows]
        self.values[rows] -= fitted

    def take(self, rows: np.ndarray | slice) -> "Block":
        return Block(self.values[rows], self.weights[rows], self.stepwise)

    def columns(self, chosen: np.ndarray | slice) -> "Block":
        return Block(self.values[:, chosen], self.weights[:, chosen], self.stepwise[chosen])

    def parts(self) -> list[tuple[slice, "Block"]]:
        """Views of a few columns each, for work that would copy a long block several times."""
        return [(piece, self.columns(piece)) for piece in pieces(len(self.stepwise), len(self.values))]


class Groups:
    """Sums over groups of chosen rows."""

    def __init__(self, rows: np.ndarray, group: np.ndarray, groups: int, all_rows: int) -> None:
        from scipy import sparse  # slow to load, and opening a saved run needs none of it

        self._members = sparse.csr_array((np.ones(len(rows), np.float32), (group, rows)), (groups, all_rows))

    def sum(self, values: np.ndarray) -> np.ndarray:
        return self._members @ values

    def spread(self, by_group: np.ndarray) -> np.ndarray:
        """Each row's group's value, and zero in a row that has no group."""
        return self._members.T @ by_group

    def moments(self, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Count, mean and variance, each [group, column]. They are zero for a group with no values."""
        counts = self.sum(block.weights).astype(np.float64)
        means = ratio(self.sum(block.values), counts)
        squares = ratio(self.sum(np.square(block.values)), counts)
        return counts, means, np.maximum(squares - means**2, 0)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Zero where the denominator is not positive."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom > 0, np.divide(top, bottom), 0)
