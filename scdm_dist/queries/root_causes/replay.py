"""What the fitted model says of an incident: its expectations, and each variable's part in it.

x(t) = mechanism(parents, past) + innovation(t). Arrays are [row, variable], in `Dataset` units.
"""

import numpy as np
import torch
from torch import Tensor

from scdm_dist.model.forecaster import Forecaster
from scdm_dist.model.structural import StructuralModel

FILLING_ROUNDS = 2
MOST_REPLAYED = 300
"""Of the target's ancestors, the most disturbed are replayed. The others keep their recorded values."""
ROWS_AT_ONCE = 32


class Replay:
    @torch.no_grad()
    def __init__(
        self, model: Forecaster, fitted: np.ndarray, before: np.ndarray, observed: np.ndarray
    ) -> None:
        """`before` is up to a window of rows ahead of `observed`. Where it is shorter, the first row repeats.

        A missing value is taken to be as expected.
        """
        self._model, self._fitted, self._window = model, torch.tensor(fitted), model.window
        rows = np.pad(np.concatenate([before, observed]), ((self._window - len(before), 0), (0, 0)), "edge")
        self._rows = torch.tensor(rows, dtype=torch.float32)
        missing, expected = self._rows.isnan(), self._expected()
        for _ in range(FILLING_ROUNDS * bool(missing.any())):
            self._rows = self._rows.where(~missing, expected)
            expected = self._expected()
        self._innovations = (self._rows - expected)[self._window :]
        self.expected = expected[self._window :].numpy()

    @torch.no_grad()
    def without(
        self, causes: np.ndarray, target: int, searched: slice, disturbed: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """What each cause's innovations in the `searched` rows added to the target in the last, and all."""
        model, kept = self._model, torch.arange(len(self._fitted))
        rows = self._rows[searched.start : self._window + searched.stop]
        free, innovations = self._fitted, self._innovations[searched]
        if isinstance(model, StructuralModel):
            ancestors = model.ancestors(torch.tensor([target]), len(innovations)).numpy()
            ancestors = ancestors[np.argsort(-disturbed[ancestors], kind="stable")[:MOST_REPLAYED]]
            model, kept = model.subset(torch.tensor(np.union1d(ancestors, target)))
            rows, free = rows[:, kept], model.fitted
            innovations = model.innovations(rows[None])[0, self._window :]
        each = torch.tensor(causes)[:, None] != kept
        keep = torch.cat((each, torch.ones(1, len(kept), dtype=torch.bool), ~free[None] & self._fitted[kept]))
        given = (rows[self._window :] * keep[:, None]).where(~free, torch.nan)
        history = rows[: self._window].expand(len(keep), -1, -1)
        last = _rollout(model, history, innovations * keep[:, None], given)[:, kept == target][:, 0].double()
        added = (last[-2] - last).nan_to_num(0, 0, 0).numpy()
        return added[:-2], float(added[-1])

    def _expected(self) -> Tensor:
        if isinstance(self._model, StructuralModel):
            return self._model.expected(self._rows[None])[0]
        windows = self._rows[:-1].unfold(0, self._window, 1).mT
        forecasts = [self._model(some).where(self._fitted, 0) for some in windows.split(ROWS_AT_ONCE)]
        return torch.cat((self._rows[: self._window].nan_to_num(), *forecasts))


def _rollout(model: Forecaster, history: Tensor, innovations: Tensor, given: Tensor) -> Tensor:
    """[batch, variable]: the last row. Where `given` is not NaN, it replaces the model."""
    if isinstance(model, StructuralModel):
        return model.rollout(history, innovations.shape[1], innovations, given)[:, -1]
    for added, held in zip(innovations.unbind(1), given.unbind(1), strict=True):
        row = (model(history) + added).where(held.isnan(), held)
        history = torch.cat((history[:, 1:], row[:, None]), 1)
    return history[:, -1]
