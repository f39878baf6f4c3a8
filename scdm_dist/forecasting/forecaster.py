"""A run's forecasts as differentiable modules. Series are [batch, time, variable] in `Dataset` units.

    structural = last value + trust * (the model's rollout - last value)
    forecast = (1 - weight) * structural + weight * the shared predictor's median
    quantile = forecast + width * that quantile of (held-out error / width)

`trust` and `weight` have an entry for each step and target.
The width is the shared predictor's, and 1 without it.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from scdm_dist.files import Arrays
from scdm_dist.forecasting.network import SEASONS, SOURCE_STEPS, Prediction, Wiring, filled, predict
from scdm_dist.model.forecaster import Forecaster, last_steps
from scdm_dist.model.structural import StructuralModel

PREFIX = "forecast/"
"""Of this package's arrays in `FitResult.model`."""
NORMAL_SCORES = np.linspace(-3.29, 3.29, 21)
"""The levels of the tables of errors, from 0.0005 to 0.9995, with 0.05 and 0.95 among them."""
SIMULATED_PATHS = 256
_NETWORK = ("shared", "gates", "targets", *Wiring._fields)


def own_arrays(model: Arrays) -> Arrays:
    return {name.removeprefix(PREFIX): array for name, array in model.items() if name.startswith(PREFIX)}


def last_values(history: Tensor) -> Tensor:
    """[batch, 1, variable]: the last reading in `history`, or NaN."""
    return filled(history.mT)[0][..., -1:].mT.masked_fill(history.isnan().all(1, keepdim=True), torch.nan)


def rollout(model: Forecaster, history: Tensor, steps: int, bounded: bool) -> Tensor:
    """Each forecast is fed back, within bounds: products of series could otherwise run away.

    If `bounded`, a stationary series that is read through a map stays within the values seen. The way back
    is steepest at its ends, so a little too far on the mapped scale is very far in value.
    """
    window = last_steps(history, model.window)
    seen = window.detach().nan_to_num()
    high = 10 + 3 * seen.abs().amax(1)
    low, rows = -high, [model(window)]
    if bounded and isinstance(model, StructuralModel):
        knots, mapped = model.basis.knots.to(seen), model.basis.ranked & ~model.basis.unit_root
        low = seen.amin(1).minimum(knots[:, 0]).where(mapped, low)
        high = seen.amax(1).maximum(knots[:, -1]).where(mapped, high)
        rows[0] = rows[0].clamp(low, high).where(mapped, rows[0])
    for _ in range(steps - 1):
        window = torch.cat((window[:, 1:], rows[-1][:, None]), 1)
        rows.append(model(window).clamp(low, high))
    return torch.stack(rows, 1)


class SharedPredictor(torch.nn.Module):
    """The trained network. Its results are [batch, step, target]."""

    shared: Tensor
    gates: Tensor
    targets: Tensor

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        for name in _NETWORK:
            self.register_buffer(name, torch.from_numpy(np.array(arrays[name])))

    @property
    def wiring(self) -> Wiring:
        return Wiring(*map(self.get_buffer, Wiring._fields))

    def forward(self, history: Tensor, phases: Tensor | None = None) -> tuple[Tensor, ...]:
        """The median, and the widths below and above it."""
        wiring, targets = self.wiring, self.targets
        windows = last_steps(history.to(self.shared), wiring.window).permute(2, 0, 1)
        sources = windows[..., -SOURCE_STEPS:][wiring.sources[targets]].permute(0, 2, 3, 1)
        phases = windows.new_full((SEASONS,), torch.nan) if phases is None else phases.to(windows)
        last, own, read = wiring.inputs(targets, windows[targets], sources, phases)
        scaled = predict(self.shared, self.gates, own, read, wiring.horizon)
        change, below, above = Prediction(*(each * wiring.scale[targets, None] for each in scaled))
        return tuple(each.permute(1, 2, 0).to(history.dtype) for each in (last + change, below, above))


class PathForecaster(torch.nn.Module):
    """Every step up to any horizon. Beyond the shared predictor's own, the model carries its path on."""

    def __init__(self, model: Forecaster, arrays: Arrays) -> None:
        """`arrays` are `own_arrays`. Preset `paper` and runs of version 0.2.0 have none."""
        super().__init__()
        self.model, self.arrays = model, arrays
        self.network = SharedPredictor(arrays) if "shared" in arrays else None
        self.window = max(model.window, self.network.wiring.window if self.network else 0)
        self._spreads = torch.empty(0)

    def forward(
        self, history: Tensor, steps: int, quantile: float | None = None, phases: Tensor | None = None
    ) -> Tensor:
        """[batch, step, variable]. `phases` [batch, season] are those of the last row."""
        return self.at_levels(history, steps, [quantile], phases)[0]

    def at_levels(
        self, history: Tensor, steps: int, levels: Sequence[float | None], phases: Tensor | None
    ) -> Tensor:
        """[level, batch, step, variable]: each of these quantiles, where None is the forecast itself."""
        near = min(steps, self.network.wiring.horizon) if self.network else steps
        path = self.structural(history, near)
        if self.network:
            median, below, above = (each[:, :near] for each in self.network(history, phases))
            targets = self.network.targets
            weights = torch.tensor(self.arrays["weights"][:near]).to(path)
            path = path.index_copy(2, targets, path[..., targets].lerp(median, weights))
        if steps > near:
            path = torch.cat((path, self.structural(torch.cat((history, path), 1), steps - near, near)), 1)
        found = []
        for level in levels:
            errors = torch.zeros_like(path)
            if level is not None:
                errors += self._model_errors(steps, level).to(path)
            if level is not None and self.network:
                ratios = _at_level(self.arrays["ratios"][:near], level).to(path)
                errors[:, :near, targets] = ratios * above.where(ratios > 0, below)
            found.append(path + errors)
        return torch.stack(found)

    def structural(self, history: Tensor, steps: int, done: int = 0) -> Tensor:
        """The model's part, for the `steps` after the first `done`."""
        path = rollout(self.model, history, steps, bounded=bool(self.arrays))
        if "trust" not in self.arrays:
            return path
        table, last = self.arrays["trust"], last_values(last_steps(history, self.window))
        trust = torch.from_numpy(table[np.minimum(done + np.arange(steps), len(table) - 1)]).to(path)
        return path.lerp(last.nan_to_num(), (1 - trust) * ~last.isnan())

    def _model_errors(self, steps: int, quantile: float) -> Tensor:
        """[step, variable]. Past the steps that were measured, errors grow as in simulations of the model."""
        errors = _at_level(self.arrays["errors"][:steps], quantile)
        if steps == len(errors):
            return errors
        if len(self._spreads) < steps:
            assert isinstance(self.model, StructuralModel)
            self._spreads = _simulated_spreads(self.model, steps)
        spreads = self._spreads[len(errors) - 1 : steps].clamp_min(1e-12)
        return torch.cat((errors, errors[-1] * spreads[1:] / spreads[0]))


def _at_level(table: np.ndarray, quantile: float) -> Tensor:
    """From [step, level, variable]: straight in the normal score, between the levels and beyond them."""
    place = (NormalDist().inv_cdf(quantile) - NORMAL_SCORES[0]) / (NORMAL_SCORES[1] - NORMAL_SCORES[0])
    lower = int(np.clip(place, 0, len(NORMAL_SCORES) - 2))
    return torch.tensor(table[:, lower] + float(place - lower) * (table[:, lower + 1] - table[:, lower]))


@torch.no_grad()
def _simulated_spreads(model: StructuralModel, steps: int) -> Tensor:
    """[step, variable]: the interquartile range of noisy paths from the mean."""
    random, spreads = np.random.default_rng(0), []
    window = model.noise.new_zeros(SIMULATED_PATHS, model.window, len(model.noise))
    for _ in range(steps):
        noise = torch.tensor(random.standard_normal(window[:, 0].shape)).to(window) * model.noise
        row = model.step(window, noise).nan_to_num().clamp(-1e3, 1e3)
        window = torch.cat((window[:, 1:], row[:, None]), 1)
        spreads.append(row.quantile(0.75, dim=0) - row.quantile(0.25, dim=0))
    return torch.stack(spreads).float().cpu()


class ForecastAt(Forecaster):
    """[batch, window, variable] -> [batch, variable]: the forecast `horizon` steps after the window."""

    phases: Tensor | None
    trust: Tensor | None

    def __init__(
        self,
        paths: PathForecaster,
        horizon: int,
        quantile: float | None,
        phases: np.ndarray | None = None,
        trust: np.ndarray | None = None,
    ) -> None:
        """`phases` [season] are those of every window's last row. Without them, the season is unknown.

        `trust` [variable] is what the rows before the windows gave. The windows must then have no gaps.
        """
        super().__init__()
        for name, array in (("phases", phases), ("trust", trust)):
            self.register_buffer(name, None if array is None else torch.tensor(array))
        self.paths, self.horizon, self.quantile, self.window = paths, horizon, quantile, paths.window

    def forward(self, history: Tensor) -> Tensor:
        forecast = self.paths(history, self.horizon, self.quantile, self.phases)[:, -1]
        return forecast if self.trust is None else history[:, -1].lerp(forecast, self.trust.to(history))
