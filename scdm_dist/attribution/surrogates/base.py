"""What all of the package's surrogates have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from scdm_dist.attribution.arrays import as_tensor
from scdm_dist.errors import InputError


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

    @property
    def row_bytes(self) -> int:
        """The working memory of `inherited`, for each window and step."""
        return 1024 * self.variables

    def innovations(self, x: Tensor) -> Tensor:
        """The noise in each value, on the scale on which it is added."""
        return x - self(x)

    def inherited(self, windows: Tensor, histories: Tensor) -> Tensor:
        """[window, time, variable]: what each history of `lag` steps takes off the window's `innovations`."""
        whole = torch.cat([histories, windows], 1)
        return self.innovations(windows) - self.innovations(whole)[:, self.lag :]

    def in_data_units(self, innovations: Tensor, x: Tensor, b: Tensor) -> Tensor:
        """A difference of `innovations` between the windows x and b."""
        return innovations

    def _checked(self, x: Any, device: torch.device) -> Tensor:
        x = as_tensor(x, device)
        if x.shape[-1] != self.variables or (self.lag and x.ndim != 3):
            expected = f"[batch, {'time, ' if self.lag else ''}{self.variables}]"
            raise InputError(f"The surrogate takes {expected}; got {list(x.shape)}.")
        return x
