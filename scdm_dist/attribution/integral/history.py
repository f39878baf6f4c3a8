"""What the first steps of a window inherit from the steps before it.

    e = [s(x with its history) - s(x)] - [s(b with its history) - s(b)]

An unknown history is taken to have grown from an anchor a as an autoregression:
x(-k) = a(-k) + persistence^k (x(0) - a(0)).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.attribution.surrogates.base import Surrogate


class Start(NamedTuple):
    """Of some windows, [window, time, variable] both."""

    first: Tensor
    """Their first `lag` steps."""
    history: Tensor
    """The `lag` steps before them, with NaN where unknown."""

    def steady(self) -> "Start":
        """Where the history is unknown, it is the first row."""
        return self._replace(history=self.history.where(~self.history.isnan(), self.first[:, :1]))

    def grown_from(self, anchor: "Start", surrogate: Surrogate) -> "Start":
        persistence = torch.tensor(surrogate.persistence, device=self.first.device)
        decay = persistence ** torch.arange(surrogate.lag, 0, -1, device=persistence.device)[:, None]
        guess = anchor.history + decay * (self.first[:, :1] - anchor.first[:, :1])
        return self._replace(history=self.history.where(~self.history.isnan(), guess))


@torch.no_grad()
def inherited(surrogate: Surrogate, ends: Start, starts: Start, end_of: Tensor, start_of: Tensor) -> Tensor:
    """e [path, first steps, variable]. Paths share their ends, which `end_of` and `start_of` [path] pick."""
    parts = surrogate.inherited(*map(torch.cat, zip(ends, starts, strict=True)))
    difference = parts[end_of] - parts[len(ends.first) + start_of]
    return surrogate.in_data_units(difference, ends.first[end_of], starts.first[start_of])
