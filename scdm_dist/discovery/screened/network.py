"""The shared predictor. It learns what the screen's sum of terms leaves out.

    message_i = sum over terms c of W[i, c, :] * term_c
    correction_i = head(message_i)

All targets share the head, so a law that they have in common is learned from all of them. There is one
copy of everything per fold, and each copy never sees its own fold.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from scdm_dist.discovery.predictor import Parameters
from scdm_dist.discovery.screened.columns.design import Design
from scdm_dist.tensors import on_device

FOLDS = 3
CHANNELS = 8
WIDTHS = (CHANNELS + CHANNELS // 2, 32, 16, 1)
LAYER_SIZES = [(inputs + 1) * outputs for inputs, outputs in pairwise(WIDTHS)]
MESSAGE_REACH = 4.0
"""Messages level off here, so that far outside the training range the forecast is the sum of terms."""
INNER_RATE = 0.01
MOST_VALIDATION_ROWS = 256


def fold_slices(rows: int) -> list[slice]:
    return [slice(rows * fold // FOLDS, rows * (fold + 1) // FOLDS) for fold in range(FOLDS)]


def initial_head(random: np.random.Generator) -> np.ndarray:
    """The last layer starts at zero, so an untrained predictor changes nothing."""
    layers = [random.normal(0, inputs**-0.5, size) for inputs, size in zip(WIDTHS, LAYER_SIZES, strict=False)]
    layers[-1][:] = 0
    return np.tile(np.concatenate(layers), FOLDS).astype(np.float32)


def head(shared: Tensor, messages: Tensor) -> Tensor:
    """[fold, size], [fold, ..., channel] -> [fold, ...]. Pairs of channels are also multiplied."""
    bounded = MESSAGE_REACH * torch.tanh(messages.flatten(1, -2) / MESSAGE_REACH)
    left, right = bounded.chunk(2, dim=2)
    hidden = torch.cat((bounded, left * right), 2)
    for layer, outputs in zip(shared.split(LAYER_SIZES, dim=1), WIDTHS[1:], strict=True):
        weights = layer.unflatten(1, (-1, outputs))
        hidden = torch.baddbmm(weights[:, :1], hidden, weights[:, 1:])
        hidden = silu(hidden) if outputs > 1 else hidden
    return hidden.view(messages.shape[:-1])


def by_fold(parameters: Parameters) -> tuple[Tensor, Tensor]:
    """The heads [fold, size] and the gates [fold, target, term, channel]."""
    gates = parameters.gates.view(len(parameters.gates), FOLDS, -1, CHANNELS)
    return parameters.shared.view(FOLDS, -1), gates.transpose(0, 1)


class SharedPredictor:
    """Episodes over the standardised `residuals` of the screen, and their `weights`, both [variable, row]."""

    def __init__(
        self,
        design: Design,
        terms: np.ndarray,
        residuals: np.ndarray,
        weights: np.ndarray,
        seed: int,
        support: int,
        query: int,
        inner_steps: int,
    ) -> None:
        self.design, self.seed, self.query, self.inner_steps = design, seed, query, inner_steps
        self.support = support if inner_steps else 0
        self.terms, self.residuals, self.weights = (
            on_device(a, design.device) for a in (terms, residuals, weights)
        )
        inside = np.flatnonzero(design.dataset.position() >= design.taps.lag)
        held = [(fold.start <= inside) & (inside < fold.stop) for fold in fold_slices(design.rows)]
        self.training_rows = [inside[~mask] for mask in held]
        count = min(MOST_VALIDATION_ROWS, *(mask.sum() for mask in held))
        self.validation_rows = np.stack(
            [inside[mask][np.linspace(0, mask.sum() - 1, count).astype(int)] for mask in held]
        )

    def _batch(self, targets: np.ndarray, rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """For `rows` [fold, row]: terms [fold, target, row, term], then residuals and weights."""
        chosen, at = on_device(targets, self.design.device), on_device(rows, self.design.device)
        terms = self.design.term_columns(self.terms[chosen], at.flatten()).unflatten(2, at.shape)
        cell = chosen[None, :, None] * self.design.rows + at[:, None]
        return terms.permute(2, 0, 3, 1), self.residuals.take(cell), self.weights.take(cell)

    @staticmethod
    def _errors(heads: Tensor, gates: Tensor, terms: Tensor, residuals: Tensor, weights: Tensor) -> Tensor:
        return (weights * (head(heads, terms @ gates) - residuals).square()).mean((0, 2))

    def episode_gradient(
        self, parameters: Parameters, targets: np.ndarray, step: int
    ) -> tuple[Tensor, Parameters]:
        random = np.random.default_rng([self.seed, 7, step])
        rows = np.stack([random.choice(some, self.support + self.query) for some in self.training_rows])
        heads, gates = (part.detach() for part in by_fold(parameters))
        with torch.enable_grad():
            support = self._batch(targets, rows[:, : self.support])
            for _ in range(self.inner_steps):
                (slope,) = torch.autograd.grad(
                    self._errors(heads, gates.requires_grad_(), *support).sum(), gates
                )
                gates = gates.detach() - INNER_RATE * FOLDS * slope
            query = self._batch(targets, rows[:, self.support :])
            loss = self._errors(heads.requires_grad_(), gates.requires_grad_(), *query).sum()
            head_slope, gate_slope = torch.autograd.grad(loss, (heads, gates))
        return loss.detach(), Parameters(head_slope.flatten(), gate_slope.transpose(0, 1).flatten(1))

    def validation_loss(self, parameters: Parameters, targets: np.ndarray) -> Tensor:
        return self._errors(*by_fold(parameters), *self._batch(targets, self.validation_rows))
