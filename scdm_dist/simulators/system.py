"""What every simulator returns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class System:
    """Simulated series and the graph behind them. Nodes are the observed variables, then the hidden ones."""

    values: np.ndarray
    """[time, node, sequence]"""
    sources: np.ndarray
    """[edge]: the node that each edge starts from. An edge may be listed more than once."""
    targets: np.ndarray
    hidden: int = 0
    labels: list[str] | None = None
    """A name for each node, where the domain has its own."""
    times: pd.DatetimeIndex | None = None
    metadata: pd.DataFrame | None = None
    """One row per observed variable, such as a sensor's position."""

    @property
    def observed(self) -> int:
        return self.values.shape[1] - self.hidden

    @property
    def names(self) -> pd.Index:
        numbered = [f"x{i}" for i in range(self.observed)] + [f"hidden{i}" for i in range(self.hidden)]
        return pd.Index(self.labels or numbered)

    def series(self, with_hidden: bool = False) -> list[pd.DataFrame]:
        """One table [time, variable] per sequence."""
        width = self.values.shape[1] if with_hidden else self.observed
        names = self.names[:width]
        return [
            pd.DataFrame(sequence[:, :width], index=self.times, columns=names, copy=False)
            for sequence in np.moveaxis(self.values, 2, 0)
        ]

    def edges(self) -> pd.DataFrame:
        """The true graph as a table of `source` and `target`, which stays small at any size.

        With hidden drivers, a column `hidden` marks the edges that start from one.
        """
        pairs = np.unique(np.column_stack([self.sources, self.targets]), axis=0)
        table = pd.DataFrame({"source": self.names[pairs[:, 0]], "target": self.names[pairs[:, 1]]})
        return table.assign(hidden=pairs[:, 0] >= self.observed) if self.hidden else table

    def truth(self) -> pd.DataFrame:
        """0/1 [source, target] with an empty diagonal. Each hidden driver adds a row but no column."""
        matrix = np.zeros((self.values.shape[1], self.observed), np.int8)
        matrix[self.sources, self.targets] = 1
        names = self.names
        return pd.DataFrame(
            matrix, index=names.rename("source"), columns=names[: self.observed].rename("target"), copy=False
        )
