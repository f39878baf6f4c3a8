"""Hidden drivers: a dynamic factor model, fitted by EM together with the edges.

    residual_j(t) = sum over drivers a and lags s of loading[j, s, a] * h_a(t - s) + noise_j(t)

Each h_a is a first-order autoregression with unit shocks. The M step is every target's usual regression, with
the drivers' posterior means as further series and their posterior covariance added to the `Moments`. The E
step needs only one sum over targets, and in the frequency domain it is one small solve per frequency.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from scdm_dist.data.wording import count
from scdm_dist.discovery import rows as cuts
from scdm_dist.discovery.components.base import Component
from scdm_dist.discovery.design import Design
from scdm_dist.discovery.rounds import refitted, regress
from scdm_dist.discovery.sharding import Sharding, Tensors
from scdm_dist.discovery.state import Equations, State
from scdm_dist.files import Arrays
from scdm_dist.model import terms as codes
from scdm_dist.tensors import on_device

LAGS = 5
"""A driver may reach some series up to four steps before others."""
LEAST_NOISE = 0.01
"""Of a series' variance with the drivers' part in. Otherwise a driver could just be that series."""


@dataclass(frozen=True, eq=False)
class Drivers(Component):
    states: np.ndarray
    """[driver, record row]: posterior means in weighted rows. 0 in rows that are yet to be read."""
    root: np.ndarray
    """[record row]: the square root of the volatility's weights."""
    covariance: np.ndarray
    """[lag * driver, lag * driver]: of the posterior, averaged over rows."""
    memory: np.ndarray
    """[driver]: autoregressive coefficients."""
    loadings: np.ndarray
    """[variable, lag, driver], in standard deviations of the variable's noise."""
    cost: float = 0.0
    """The Kullback-Leibler divergence of the posterior from the prior."""

    lags = tuple(range(LAGS))

    @property
    def count(self) -> int:
        return len(self.states)

    def series(self, places: np.ndarray) -> np.ndarray:
        return self.states[:, places] / self.root[places]

    def uncertainty(self) -> np.ndarray:
        return self.covariance

    def describe(self) -> str:
        return f"Found {count(self.count, 'hidden common driver')}, and conditioned on them."


def refine(sharding: Sharding, state: State, iterations: int, all_rows: bool = False) -> State:
    """Turns of EM with the edges held."""
    dataset = sharding.dataset
    places = (
        np.arange(dataset.rows)
        if all_rows
        else cuts.Rows.of(dataset, cuts.sample(dataset, state.history)).place
    )
    for _ in range(iterations):
        drivers = state.find(Drivers)
        assert isinstance(drivers, Drivers)
        result = sharding.map(
            "drivers",
            _Pooled(refit=not all_rows),
            state,
            all_rows=all_rows,
            all_curves=not all_rows,
            save=False,
        )
        with sharding.workspace.stage("drivers"):
            state = refitted(state, result).having(_posterior(drivers, result, places))
    return refitted(state, sharding.map("drivers", regress, state, save=False))


@dataclass(frozen=True)
class _Pooled:
    refit: bool

    def __call__(self, design: Design, targets: Tensor) -> Tensors:
        """The equations, and `sum_pooled` [lag * driver, record row]: residuals times loadings / variance."""
        state, drivers = design.state, design.state.find(Drivers)
        assert drivers is not None and state.equations is not None
        if self.refit:
            fitted = regress(design, targets)
            parts = [fitted[f"equation_{name}"] for name in Equations._fields]
        else:
            parts = [design.rows_of(array, targets) for array in state.equations]
        terms, coefficients, variance = parts
        earlier = state.components[: state.components.index(drivers)]
        start = sum(each.count * len(each.lags) for each in earlier)
        loadings = coefficients[:, start : start + LAGS * drivers.count]
        live = torch.isin(targets, on_device(design.dataset.sources, design.device))
        variance = variance.maximum(LEAST_NOISE * (variance + loadings.square().sum(1))).clamp_min(1e-12)
        weights = (loadings / variance[:, None] * live[:, None]).T.double()
        pooled = weights.new_zeros(len(weights), design.dataset.rows)
        for chunk, residuals, _ in design.residuals(targets, equations=(terms, coefficients)):
            pooled.index_add_(1, on_device(chunk.rows.place, design.device), weights @ residuals.double())
        return {f"equation_{name}": part for name, part in zip(Equations._fields, parts, strict=True)} | {
            "loadings": loadings / variance.sqrt()[:, None] * live[:, None],
            "sum_pooled": pooled,
        }


def _lags_of(states: np.ndarray) -> np.ndarray:
    """[driver, row] -> [lag * driver, row], around the ends."""
    return np.concatenate([np.roll(states, lag, 1) for lag in range(LAGS)])


def _posterior(drivers: Drivers, result: Arrays, places: np.ndarray) -> Drivers:
    """The E step, after which each driver's memory and scale are set from its posterior."""
    loadings, number, rows = result["loadings"].astype(float), drivers.count, len(places)
    gram = loadings.T @ loadings
    # The sums are of residuals, so the drivers' own part is put back. A missing value counts as expected.
    pooled = result["sum_pooled"][:, places] + gram @ _lags_of(drivers.states[:, places])
    phases = np.exp(-2j * math.pi * np.outer(np.fft.rfftfreq(rows), np.arange(LAGS)))
    prior = np.abs(1 - drivers.memory * phases[:, 1:2]) ** 2
    pairs = (phases.conj()[:, :, None] * phases[:, None]).reshape(len(phases), -1)
    precision = pairs @ gram.reshape(LAGS, number, LAGS, number).transpose(0, 2, 1, 3).reshape(LAGS**2, -1)
    precision = precision.reshape(-1, number, number) + prior[..., None] * np.eye(number)
    covariance = np.linalg.inv(precision)
    heard = np.einsum("fs,saf->fa", phases.conj(), np.fft.rfft(pooled).reshape(LAGS, number, -1))
    states = np.fft.irfft(np.einsum("fab,fb->af", covariance, heard), rows)
    lags = np.arange(LAGS)
    by_lag = np.fft.irfft(covariance, rows, axis=0)[(lags[None] - lags[:, None]) % rows]
    uncertainty = by_lag.transpose(0, 2, 1, 3).reshape(LAGS * number, -1)

    power = np.square(states).mean(1) + by_lag[0, 0].diagonal()
    memory = (((states * np.roll(states, 1, 1)).mean(1) + by_lag[0, 1].diagonal()) / power).clip(-0.98, 0.98)
    # Keeping the shocks at unit size saves EM a long crawl along the scale.
    scale = np.sqrt(power * (1 - memory**2))
    entropy = np.fft.irfft(np.linalg.slogdet(precision)[1], rows)[0] + 2 * np.log(scale).sum()
    whole = np.zeros_like(drivers.states)
    whole[:, places] = states / scale[:, None]
    return replace(
        drivers,
        states=whole,
        covariance=uncertainty / np.outer(np.tile(scale, LAGS), np.tile(scale, LAGS)),
        memory=memory,
        loadings=(loadings.reshape(-1, LAGS, number) * scale).astype(np.float32),
        cost=rows / 2 * float(entropy),
    )


def rotation(drivers: Drivers) -> np.ndarray:
    """[driver, new driver], strongest first: the rotation under which each moves few series (varimax).

    Any rotation of the drivers fits equally well, so without this each would mix the true ones.
    """
    loadings = drivers.loadings.astype(float)
    balanced = loadings / (np.linalg.norm(loadings, axis=(1, 2), keepdims=True) + 0.3)
    turn = np.eye(drivers.count)
    for _ in range(100):
        turned = balanced @ turn
        energy = np.square(turned).sum(1, keepdims=True)
        left, _, right = np.linalg.svd(
            np.tensordot(balanced, turned * (energy - energy.mean(0)), ((0, 1), (0, 1)))
        )
        turn = left @ right
    return turn[:, np.argsort(-np.square(loadings @ turn).sum((0, 1)), kind="stable")]


def separated(drivers: Drivers) -> tuple[np.ndarray, np.ndarray]:
    """Scores [driver, variable] and states [record row, driver], after their `rotation`."""
    turn = rotation(drivers)
    states = (drivers.states / drivers.root).T @ turn
    scores = np.linalg.norm(drivers.loadings @ turn, axis=1).T
    return scores.astype(np.float32), (states / (states.std(0) + 1e-12)).astype(np.float32)


def starting_series(design: Design, targets: Tensor, levels: bool) -> Tensors:
    """[target, sample row] at unit variance: residuals, or the `levels`, which keep a driver's memory."""
    chunk, series, roots = next(design.residuals(targets))
    if levels:
        own = chunk.read(chunk.places(codes.factor(targets, codes.VALUE, 0))) * roots
        series = series.where(design.basis.unit_root[targets, None], own)
    return {"series": torch.nn.functional.normalize(series, eps=1e-6) * math.sqrt(chunk.length)}
