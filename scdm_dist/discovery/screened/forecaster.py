"""The fitted model as a differentiable module."""

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.predictor import Forecaster, Parameters
from scdm_dist.discovery.screened.columns.conditioning import condition, ordinary_changes, restore
from scdm_dist.discovery.screened.columns.design import Taps, own_columns
from scdm_dist.discovery.screened.columns.shapes import SHAPES, raw_shapes
from scdm_dist.discovery.screened.network import by_fold, head
from scdm_dist.files import Arrays


class ScreenedForecaster(Forecaster):
    """last value + own history + the sum of terms + the shared predictor's correction where it helps."""

    def __init__(self, model: Arrays) -> None:
        super().__init__()
        self.taps = Taps(len(model["terms"]), int(model["lag"]), int(model["own_lags"]))
        self.window = self.taps.window
        for name, array in model.items():
            self.register_buffer(name, torch.from_numpy(np.array(array)))

    def forward(self, history: Tensor) -> Tensor:
        model, taps = dict(self.named_buffers()), self.taps
        given_type, history = history.dtype, history[:, -self.window :].to(model["knots"].dtype)
        starts = torch.arange(self.window, device=history.device) == 0
        values = condition(history.permute(2, 0, 1), model, starts).mT.flip(1)  # [variable, lag, batch]
        observed = ~history.isnan().permute(2, 1, 0).flip(1)
        changes = -values.diff(dim=1, append=values[:, -1:])
        changes = ordinary_changes(changes, observed & observed.roll(-1, 1), model)
        shapes = model["mixing"] @ raw_shapes(values.flatten(1), changes.flatten(1), model)
        constant = torch.zeros_like(shapes[:1])
        constant[:, 0] = 1
        table = torch.cat((shapes, constant)).view(-1, len(history))

        def read(tap: Tensor) -> Tensor:
            row = (taps.variable(tap) * SHAPES + taps.shape(tap)) * self.window + (
                taps.delay(tap) - 1
            ).clamp_min(0)
            return table.index_select(0, row.flatten()).unflatten(0, tap.shape)

        terms = read(model["terms"][..., 0]) * read(model["terms"][..., 1])
        own = own_columns(values, changes[:, : taps.own_lags - 1], model["unit_root"])
        covariates = read(taps.of_covariates(model["covariates"])[:, 1:].flatten())
        own_weights, covariate_weights = model["own_coefficients"].split(
            [own.shape[1], len(covariates)], dim=1
        )
        change = (own_weights[..., None] * own).sum(1) + (model["term_coefficients"][..., None] * terms).sum(
            1
        )
        forecast = values[:, 0] + change + covariate_weights @ covariates
        helped = model["helped"]
        if len(helped):
            heads, gates = by_fold(Parameters(model["heads"], model["gates"]))
            correction = head(heads, terms[helped].mT @ gates).mean(0)
            forecast = forecast.index_add(0, helped, model["correction_weight"][helped, None] * correction)
        return (restore(forecast, model) * model["fitted"][:, None]).T.to(given_type)
