"""What the model of either preset offers."""

import torch


class Forecaster(torch.nn.Module):
    """A differentiable one-step forecast, [batch, window, variable] -> [batch, variable], in `Dataset` units.

    The last step of the window is the latest. NaN in it means missing.
    """

    window: int


def last_steps(series: torch.Tensor, steps: int) -> torch.Tensor:
    """Of [batch, time, variable], with NaN in front where it is too short."""
    recent = series[:, -steps:]
    return torch.nn.functional.pad(recent, (0, 0, steps - recent.shape[1], 0), value=torch.nan)
