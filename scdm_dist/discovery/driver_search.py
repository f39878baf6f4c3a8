"""How many hidden drivers there may be, and where EM starts from."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery import rows as cuts
from scdm_dist.discovery.components.drivers import LAGS, Drivers, refine, rotation, separated, starting_series
from scdm_dist.discovery.components.volatility import Volatility
from scdm_dist.discovery.rounds import Round
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.discovery.state import State
from scdm_dist.files import Arrays

MOST_DRIVERS = 8
BANDS = 4
LEAST_REACH = 4.0
"""A driver must move about this many series. Fewer are as likely to be a chain of ordinary edges."""
SURE_REACH = 40
SOUGHT_VALUES = 2**21
"""Drivers are sought in as many series as hold this many values: those most dependent within a step."""
FIRST_TURNS = 8


def likely_count(sharding: Sharding, lagged: Round) -> int:
    """How many broad directions of the residuals' cross-spectrum clear sampling noise."""
    residuals = _series(sharding, lagged, lagged.state, levels=False)
    most = min(MOST_DRIVERS, len(residuals) // 4, residuals.shape[1] // 40)
    if most < 1:
        return 0
    with sharding.workspace.stage("drivers"):
        bands = torch.fft.rfft(residuals).tensor_split(BANDS, dim=1)
        leading = [
            _principal(band / band.abs().square().mean().sqrt().clamp_min(1e-9), most) for band in bands
        ]
    values = torch.stack([values for _, values in leading]).mean(0)
    reach = torch.stack([1 / vectors.abs().pow(4).sum(0) for vectors, _ in leading]).mean(0)
    noise_edge = (1 + (len(residuals) / bands[-1].shape[1]) ** 0.5) ** 2  # Marchenko-Pastur
    left = ((len(residuals) - values.cumsum(0) + values) / (len(residuals) - torch.arange(most))).clamp(0, 1)
    clear = (values > 1.1 * noise_edge * left).cumprod(0).bool()
    return int(clear.sum()) if (clear & (reach > LEAST_REACH)).any() else 0


def started(sharding: Sharding, lagged: Round, state: State, count: int) -> State:
    """`state` with `count` drivers from principal components, after a few turns of EM."""
    dataset, volatility = sharding.dataset, state.find(Volatility)
    series = _series(sharding, lagged, state, levels=True)
    vectors, values = _principal(series, count)
    states, loadings = np.zeros((count, dataset.rows), np.float32), np.zeros((dataset.variables, LAGS, count))
    places = cuts.Rows.of(dataset, cuts.sample(dataset, state.history)).place
    # They start at lag 0. With room to lead, a series that has several children would pass for one.
    states[: len(values), places] = (vectors / values.clamp_min(1e-9).sqrt()).T @ series
    root = (
        np.ones(dataset.rows, np.float32)
        if volatility is None
        else np.sqrt(volatility.weights(np.arange(dataset.rows)))
    )
    drivers = Drivers(states, root, 0.1 * np.eye(LAGS * count), np.zeros(count), loadings)
    return refine(sharding, state.having(drivers), FIRST_TURNS)


def broad_drivers(sharding: Sharding, lagged: Round, blank: State, most: int) -> State | None:
    """The most drivers, up to `most`, of which each is broad. They are fitted before any edge."""
    count = most
    while count:
        state = started(sharding, lagged, blank, count)
        drivers = state.find(Drivers)
        assert isinstance(drivers, Drivers)
        broad = int((reach(sharding, drivers) > LEAST_REACH).sum())
        if broad == count:
            return state
        count = max(broad, count - 2)
    return None


def reach(sharding: Sharding, drivers: Drivers) -> np.ndarray:
    """[driver], strongest first: about how many series each moves."""
    # Loadings within their sampling error would make any driver look broad.
    energy = (np.square(separated(drivers)[0].astype(float)) - 4 * LAGS / sharding.sample_rows).clip(min=0)
    energy = energy / (1 + energy)
    return np.square(energy.sum(1)) / np.square(energy).sum(1).clip(min=1e-30)


def without_faintest(sharding: Sharding, state: State) -> State | None:
    """None if there is one driver, or the faintest is too broad for edges to take its place."""
    drivers = state.find(Drivers)
    assert drivers is not None
    if drivers.count == 1 or reach(sharding, drivers)[-1] > SURE_REACH:
        return None
    kept, uncertainty = rotation(drivers)[:, :-1], 0.1 * np.eye(LAGS * (drivers.count - 1))
    states, memory = (kept.T @ drivers.states).astype(np.float32), np.square(kept.T) @ drivers.memory
    return refine(
        sharding, state.having(Drivers(states, drivers.root, uncertainty, memory, drivers.loadings @ kept)), 2
    )


def latents(sharding: Sharding, lagged: Round, state: State, count: int) -> Arrays:
    """`count` drivers for the user to look at: the model's own, or else ones fitted beside its edges."""
    drivers, dataset = state.find(Drivers), sharding.dataset
    if drivers is None or drivers.count != count:
        state = started(sharding, lagged, state, count)
        drivers = (refine(sharding, state, 1, all_rows=True) if sharding.sampled else state).find(Drivers)
        assert drivers is not None
    scores, states = separated(drivers)
    return {"scores": scores, "states": states[dataset.record.argsort()]}


def _series(sharding: Sharding, lagged: Round, state: State, levels: bool) -> Tensor:
    sources = sharding.dataset.sources
    dependent = sources[np.argsort(-lagged.facts["same_step"][sources], kind="stable")]
    some = np.sort(dependent[: SOUGHT_VALUES // sharding.sample_rows])
    work = partial(starting_series, levels=levels)
    return torch.from_numpy(sharding.map("drivers", work, state, some, save=False)["series"])


def _principal(series: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Eigenvectors [variable, count] and eigenvalues of the covariance, by subspace iteration."""
    generator = torch.Generator().manual_seed(0)
    width = min(count + 8, *series.shape)
    basis = series @ torch.randn(series.shape[1], width, generator=generator, dtype=series.dtype)
    for _ in range(4):
        basis = series @ (torch.linalg.qr(basis).Q.mH @ series).mH
    basis = torch.linalg.qr(basis).Q
    vectors, values, _ = torch.linalg.svd(basis.mH @ series, full_matrices=False)
    return (basis @ vectors)[:, :count], values[:count].square() / series.shape[1]
