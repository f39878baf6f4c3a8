"""What all of the package's surrogates have in common."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from torch import nn


class Surrogate(nn.Module):
    """Predicts each variable from its parents. The output is shaped like the input."""

    def __init__(self, variables: int, names: Sequence[str] | None, lag: int) -> None:
        super().__init__()
        self.variables = variables
        self.names = None if names is None else tuple(names)
        self.lag = lag
        """The longest delay of an edge; 0 for a static graph."""
        self.held_out_r2 = np.full(variables, np.nan)
        self.usual: np.ndarray | None = None
        """[variable]: the mean of the data that it was fitted to, and the default baseline."""
        self.spread: np.ndarray | None = None
        """[variable]: that data's standard deviation, cycles and trends included."""
        self.notes: tuple[str, ...] = ()
        """What an attribution along it should say."""

    @property
    def persistence(self) -> np.ndarray:
        """[variable]: the share of a deviation that is left one step later."""
        return np.zeros(self.variables)

    @property
    def r2(self) -> pd.Series:
        """Held-out R^2 per variable. NaN for roots, and where it has not been measured."""
        index = None if self.names is None else pd.Index(self.names, name="variable")
        return pd.Series(self.held_out_r2, index=index, name="r2")
