"""What the first steps of a window inherit from the steps before it."""

import torch
from torch import Tensor

from scdm_dist.attribution.surrogates.base import Surrogate


@torch.no_grad()
def inherited(
    surrogate: Surrogate, start: Tensor, end: Tensor, before_start: Tensor, before_end: Tensor
) -> Tensor:
    """e = [s(x with its history) - s(x)] - [s(b with its history) - s(b)], shaped like the windows b and x.

    The histories are [path, lag, variable], with NaN where unknown. There, b stays at its first row, and
    x - b is taken to have grown as an autoregression: (x - b)(-k) = persistence^k (x - b)(0).
    """
    lag = before_start.shape[1]
    persistence = torch.tensor(surrogate.persistence, device=start.device)
    decay = persistence ** torch.arange(lag, 0, -1, device=start.device)[:, None]
    before_start = before_start.where(~before_start.isnan(), start[:, :1])
    before_end = before_end.where(~before_end.isnan(), before_start + decay * (end - start)[:, :1])

    windows, histories = torch.stack([end[:, :lag], start[:, :lag]]), torch.stack([before_end, before_start])
    first = surrogate.inherited(windows, histories)
    return torch.nn.functional.pad(first, (0, 0, 0, start.shape[1] - first.shape[1]))
