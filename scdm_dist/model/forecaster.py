"""What the model of either preset offers."""

import torch


class Forecaster(torch.nn.Module):
    """A differentiable one-step forecast, [batch, window, variable] -> [batch, variable], in `Dataset` units.

    The last step of the window is the latest. NaN in it means missing.
    """

    window: int
