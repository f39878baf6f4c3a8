"""New data after a fitted preparation, and the way back to its own units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scdm_dist.data.preparation.columns import Columns


@dataclass(frozen=True, eq=False)
class Aligned:
    """New data in a fit's own units: data = values * scale + offset."""

    values: np.ndarray
    """float32 [row, variable] on the time grid. NaN where missing; a duplicate column is all zeros."""
    bounds: np.ndarray
    index: pd.Index
    """Each row's time or number."""
    recorded: np.ndarray
    """bool [row]: False for a row that fills a gap."""
    offset: np.ndarray
    scale: np.ndarray
    """Like `offset`, in the data's units and broadcastable to `values`."""
    level: np.ndarray
    """The part of `offset` that may be learned from the rows before each one."""
    names: tuple[str, ...]
    columns: Columns
    sequences: pd.Index
    """Each row's subject, or the number of its sequence."""
    raw: Callable[[], np.ndarray]
    """Gives float64 [row, variable] as recorded, constants and copies too. Only codes are made NaN."""

    def labels(self) -> pd.Index:
        """`index`, under the sequence where it does not tell the rows apart alone."""
        return self.index if self.index.is_unique else pd.MultiIndex.from_arrays([self.sequences, self.index])

    def restore(self, values: np.ndarray) -> pd.DataFrame:
        """Back in the data's units, with offsets, trends and cycles, and with duplicates filled in."""
        restored = np.array(values, np.float64)
        copied = self.columns.copied
        restored[:, copied] = restored[:, self.columns.original[copied]] * self.columns.slope[copied]
        restored *= self.scale
        restored += self.offset
        restored[:, self.columns.empty] = np.nan
        return pd.DataFrame(restored, index=self.index, columns=list(self.names), copy=False)
