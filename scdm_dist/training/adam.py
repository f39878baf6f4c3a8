"""Adam with L2 decay, in place. `torch.optim.Adam` is avoided: making the first takes over a second."""

import torch
from torch import Tensor
from torch.optim.adam import adam

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Adam:
    """Moves all of `values` at every step, in one pass over memory."""

    def __init__(self, values: Tensor, weight_decay: float) -> None:
        self.values, self.weight_decay = values, weight_decay
        self.mean, self.square = torch.zeros_like(values), torch.zeros_like(values)
        self.count = torch.zeros((), dtype=torch.float32, device=values.device)

    def step(self, gradient: Tensor, rate: float) -> None:
        adam(
            [self.values],
            [gradient],
            [self.mean],
            [self.square],
            [],
            [self.count],
            fused=True,
            lr=rate,
            beta1=BETA1,
            beta2=BETA2,
            weight_decay=self.weight_decay,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )


class DenseRowAdam(Adam):
    """Takes a gradient for some rows. The others keep moving, by momentum and decay."""

    def __init__(self, values: Tensor, weight_decay: float) -> None:
        super().__init__(values, weight_decay)
        self._gradient = torch.zeros_like(values)

    def step_rows(self, rows: Tensor, gradient: Tensor, rate: float) -> None:
        self.step(self._gradient.index_copy_(0, rows, gradient), rate)
        self._gradient.index_fill_(0, rows, 0)


class SparseRowAdam(Adam):
    """Touches only the given rows, each with its own step count, so the cost is free of the row count."""

    def __init__(self, values: Tensor, weight_decay: float) -> None:
        super().__init__(values, weight_decay)
        self.count = values.new_zeros(len(values), 1)

    def step_rows(self, rows: Tensor, gradient: Tensor, rate: float) -> None:
        wholes = self.values, self.mean, self.square, self.count
        values, mean, square, count = parts = [whole.index_select(0, rows) for whole in wholes]
        gradient = gradient.add(values, alpha=self.weight_decay)
        count += 1
        mean.lerp_(gradient, 1 - BETA1)
        square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        spread = (square / (1 - BETA2**count)).sqrt_().add_(EPSILON).mul_(1 - BETA1**count)
        values.addcdiv_(mean, spread, value=-rate)
        for whole, part in zip(wholes, parts, strict=True):
            whole.index_copy_(0, rows, part)


class Nesterov(Adam):
    """Plain steps with momentum, on the state that Adam keeps. Rows that are stepped alone have none."""

    def __init__(self, values: Tensor, momentum: float) -> None:
        super().__init__(values, 0)
        self.momentum = momentum

    def step(self, gradient: Tensor, rate: float) -> None:
        self.mean.mul_(self.momentum).add_(gradient)
        self.values.sub_(gradient.add(self.mean, alpha=self.momentum), alpha=rate)

    def step_rows(self, rows: Tensor, gradient: Tensor, rate: float) -> None:
        self.values.index_add_(0, rows, gradient, alpha=-rate)
