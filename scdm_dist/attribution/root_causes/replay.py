"""Replaying a stretch of data with some of its innovations scaled or removed.

x(t) = forecast(x(t - window), ..., x(t - 1)) + innovation(t). Tensors are [..., step, variable], in the
forecaster's units. Only states are kept between steps, so memory does not grow with the forecaster's size.
"""

import numpy as np
import torch
from torch import Tensor

from scdm_dist.attribution.integral.gradients import pullback
from scdm_dist.attribution.integral.path import quadrature
from scdm_dist.model.forecaster import Forecaster

PATH_POINTS = 8


class Replay:
    def __init__(
        self, forecaster: Forecaster, fitted: np.ndarray, before: np.ndarray, observed: np.ndarray
    ) -> None:
        """`before` is up to a window of rows ahead of `observed`. A missing value has no innovation."""
        self.forecaster, self.window, self.fitted = forecaster, forecaster.window, torch.tensor(fitted)
        self.observed, self.lacking = observed, self.window - len(before)
        """`lacking` is the number of steps that are forecast without a full history."""
        self.states = torch.tensor(np.concatenate([before, observed]), dtype=torch.float32)
        self.states = torch.nn.functional.pad(self.states, (0, 0, self.lacking, 0), value=torch.nan)
        self.forecasts = torch.empty(observed.shape)
        with torch.no_grad():
            for t, row in enumerate(self.states[self.window :]):
                self.forecasts[t] = self._forecast(self.states[None, t : t + self.window])[0]
                row.copy_(row.where(row.isfinite(), self.forecasts[t]))
        self.innovations = self.states[self.window :] - self.forecasts

    def contributions(self, target: int) -> tuple[np.ndarray, float]:
        """Each innovation's part in the target's last value, and that value had there been none.

        Integrated gradients from no innovations to the observed ones, so the parts sum to the difference.
        """
        positions, weights = (torch.tensor(column, dtype=torch.float32) for column in quadrature(PATH_POINTS))
        states = self._run(torch.cat([torch.zeros(1), positions])[:, None, None] * self.innovations)
        credit = torch.zeros_like(states[1:])
        credit[:, -1, target] = weights
        for t in reversed(range(1, len(self.innovations))):
            past = slice(t, t + self.window)
            credit[:, past] += self._pull(states[1:, past], credit[:, past.stop])
        parts = credit[:, self.window :].sum(0) * self.innovations
        return parts.double().numpy(), float(states[0, -1, target])

    def carried(self, causes: list[int]) -> Tensor:
        """[cause, step, variable]: what each cause's innovations added to every state."""
        without = self.innovations.repeat(len(causes), 1, 1)
        without[range(len(causes)), :, causes] = 0
        return (self.states - self._run(without)).nan_to_num() if causes else self.states[None][:0]

    def paths(self, causes: list[int], carried: Tensor, target: int) -> list[list[int]]:
        """For each cause, the chain of variables that carried most of its effect to the target.

        Walks back from the target, each time to the parent and lag that passed on the most.
        """
        chains = [[target] for _ in causes]
        steps = [len(self.innovations) - 1] * len(causes)
        while walking := [i for i, cause in enumerate(causes) if chains[i][-1] != cause and steps[i] > 0]:
            pasts = [slice(steps[i], steps[i] + self.window) for i in walking]
            credit = torch.zeros(len(walking), self.states.shape[1])
            for row, i, past in zip(credit, walking, pasts, strict=True):
                row[chains[i][-1]] = carried[i, past.stop, chains[i][-1]].sign()
            slopes = self._pull(torch.stack([self.states[past] for past in pasts]), credit)
            for slope, i, past in zip(slopes, walking, pasts, strict=True):
                passed = slope * carried[i, past]
                passed = passed if passed.max() > 0 else passed.abs()  # a curve may have turned over
                step, parent = divmod(int(passed.argmax()), passed.shape[1])
                steps[i] = steps[i] + step - self.window if passed.max() > 0 else 0
                chain = chains[i]
                chains[i] = chain[: chain.index(parent) + 1] if parent in chain else [*chain, parent]
        return [
            chain[::-1] if chain[-1] == cause else [] for chain, cause in zip(chains, causes, strict=True)
        ]

    def _forecast(self, windows: Tensor) -> Tensor:
        return self.forecaster(windows).where(self.fitted, 0)

    @torch.no_grad()
    def _run(self, innovations: Tensor) -> Tensor:
        states = self.states.repeat(len(innovations), 1, 1)
        for t in range(innovations.shape[1]):
            states[:, t + self.window] = self._forecast(states[:, t : t + self.window]) + innovations[:, t]
        return states

    def _pull(self, windows: Tensor, credit: Tensor) -> Tensor:
        with torch.enable_grad():
            windows = windows.detach().requires_grad_()
            return pullback(self._forecast(windows), windows, credit)
