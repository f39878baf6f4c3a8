"""Hidden drivers: a dynamic factor model of what own history and parents leave unexplained.

    unexplained_i(t) = sum over drivers a and shifts s of loading[i, s, a] * h_a(t - s) + noise_i(t)

Each h_a is a first-order autoregression. In the frequency domain the posterior over h is one small
solve per frequency, so no filter has to step through time.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.tensors import on_device

SHIFTS = (-2, -1, 0, 1, 2)
"""A driver may reach some series up to four steps before others."""
MOST_DRIVERS = 8
MOST_ROWS = 4096
BANDS = 4
LEAST_REACH = 4.0
"""A driver must move about this many series. Fewer are as likely to be a chain of ordinary edges."""
WIDE_REACH = 25.0
LEAST_NOISE = 0.03
"""A driver may not explain more of one series than this leaves, or it would just be that series."""


@lru_cache(maxsize=4)
def _phases(rows: int, device: torch.device) -> Tensor:
    """[frequency, shift]"""
    angles = torch.fft.rfftfreq(rows, device=device)[:, None] * torch.tensor(SHIFTS, device=device)
    return torch.exp(-2j * math.pi * angles)


def _shifted(states: Tensor) -> Tensor:
    """[..., driver, row] -> [..., shift * driver, row]"""
    rows, reach = states.shape[-1], max(SHIFTS)
    around = torch.cat((states[..., -reach:], states, states[..., :reach]), -1)
    return torch.cat([around[..., reach - shift : reach - shift + rows] for shift in SHIFTS], -2)


class Drivers(NamedTuple):
    loadings: np.ndarray
    """[variable, shift, driver]"""
    noise: np.ndarray
    memory: np.ndarray
    unexplained: np.ndarray
    """[variable, row]"""
    spectrum: np.ndarray
    """[frequency, driver]: the posterior mean."""
    covariance: np.ndarray
    """[frequency, driver, driver]"""

    def states(self) -> np.ndarray:
        """[driver, row]"""
        return np.fft.irfft(self.spectrum.T, self.unexplained.shape[1])

    def seen_by_others(self, targets: Tensor) -> Tensor:
        """[target, shift * driver, row]: the drivers as inferred without each target's own noise."""
        device, chosen, rows = targets.device, targets.cpu().numpy(), self.unexplained.shape[1]
        loadings, noise, own = (
            on_device(a[chosen], device) for a in (self.loadings, self.noise, self.unexplained)
        )
        spectrum, covariance = on_device(self.spectrum, device), on_device(self.covariance, device)
        response = _phases(rows, device) @ loadings.to(spectrum.dtype)
        pull = torch.einsum("fab,tfb->tfa", covariance, response.conj())
        left = (noise[:, None] - (response * pull).sum(2).real).clamp_min(1e-3 * noise[:, None])
        surprise = (torch.fft.rfft(own) - (response * spectrum).sum(2)) / left
        return _shifted(torch.fft.irfft((spectrum - pull * surprise[..., None]).mT, rows))


def _leading_directions(sample: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Eigenvectors [variable, count] and eigenvalues of the covariance, by subspace iteration."""
    generator = torch.Generator().manual_seed(0)
    width = min(count + 8, *sample.shape)
    basis = sample @ torch.randn(sample.shape[1], width, generator=generator, dtype=sample.dtype)
    for _ in range(4):
        basis = sample @ (torch.linalg.qr(basis).Q.mH @ sample).mH
    basis = torch.linalg.qr(basis).Q
    vectors, values, _ = torch.linalg.svd(basis.mH @ sample, full_matrices=False)
    return (basis @ vectors)[:, :count], values[:count].square() / sample.shape[1]


def count_drivers(innovations: Tensor) -> tuple[int, bool]:
    """How many eigenvalues of the cross-spectrum clear sampling noise, and whether they dominate.

    Too many of them mean fast coupling between neighbours rather than drivers, and count as none.
    """
    sample = innovations[:, :MOST_ROWS]
    variables, rows = sample.shape
    most = min(MOST_DRIVERS, variables // 4, rows // 40)
    if most < 1:
        return 0, False
    bands = torch.fft.rfft(sample).tensor_split(BANDS, dim=1)
    leading = [_leading_directions(band / band.abs().square().mean().sqrt(), most + 1) for band in bands]
    values = torch.stack([values for _, values in leading]).mean(0)
    reach = sum(1 / float(vectors[:, 0].abs().pow(4).sum()) for vectors, _ in leading) / BANDS
    noise_edge = (1 + (variables / bands[-1].shape[1]) ** 0.5) ** 2
    clear = int((values > 1.1 * noise_edge).sum())
    if not 0 < clear <= most or reach < LEAST_REACH:
        return 0, False
    # One more is fitted if it stands out from what the clear ones leave, though not from the whole.
    left = (variables - values[:clear].sum()) / (variables - clear)
    strength = float(values[0]) / noise_edge
    return clear + int(values[clear] > 0.95 * noise_edge * left), strength > (
        1.8 if reach > WIDE_REACH else 2.5
    )


def explains_away(before: set[tuple[int, int]], after: set[tuple[int, int]], memory: np.ndarray) -> bool:
    """Whether the edges `before` and `after` conditioning on drivers show the drivers to be real.

    Real drivers remove edges. A factor that only mimics fast coupling has no memory, and makes new edges.
    """
    kept, new = len(after) / max(len(before), 1), len(after - before) / max(len(after), 1)
    return bool(kept < 0.95 and new < 0.6 if memory.max() > 0.7 else kept < 0.6 and new < 0.2)


def _posterior(unexplained: Tensor, loadings: Tensor, noise: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    shifts, count = loadings.shape[1:]
    phases = _phases(unexplained.shape[1], unexplained.device)
    weights = (loadings / noise[:, None, None]).flatten(1)
    gram = (weights.T @ loadings.flatten(1)).view(shifts, count, shifts, count).to(phases.dtype)
    prior = (1 - memory * phases[:, SHIFTS.index(1), None]).abs().square()
    covariance = torch.linalg.inv(
        torch.einsum("fs,satb,ft->fab", phases.conj(), gram, phases) + torch.diag_embed(prior)
    )
    pooled = torch.fft.rfft(weights.T @ unexplained).view(shifts, count, -1)
    return (covariance @ torch.einsum("fs,saf->fa", phases.conj(), pooled)[..., None])[..., 0], covariance


def fit_drivers(unexplained: Tensor, count: int, start: Drivers | None, iterations: int) -> Drivers:
    """EM from `start`, or from the principal components of `unexplained` [variable, row]."""
    sample = unexplained[:, :MOST_ROWS]
    rows, centre, shifts = sample.shape[1], SHIFTS.index(0), torch.tensor(SHIFTS)
    variance = sample.square().mean(1).clamp_min(1e-6)
    if start is None:
        vectors, values = _leading_directions(sample, count)
        loadings = torch.zeros(len(sample), len(SHIFTS), count)
        loadings[:, centre, : len(values)] = vectors * values.sqrt()
        noise, memory = variance, torch.zeros(count)
    else:
        loadings, noise, memory = (torch.tensor(array) for array in start[:3])
    for _ in range(iterations):
        spectrum, covariance = _posterior(sample, loadings, noise, memory)
        states = _shifted(torch.fft.irfft(spectrum.T, rows))
        doubt = torch.fft.irfft(covariance, rows, dim=0)[(shifts[None] - shifts[:, None]) % rows]
        second = states @ states.T / rows + doubt.permute(0, 2, 1, 3).flatten(2).flatten(0, 1)
        crossed = sample @ states.T / rows
        flat = torch.linalg.solve(second + 1e-5 * torch.eye(len(second)), crossed.T).T
        noise = torch.maximum(variance - (flat * crossed).sum(1), LEAST_NOISE * variance)
        power = second.diagonal()[:count]
        memory = (second.diagonal(count)[:count] / power).clamp(-0.98, 0.98)
        # Keeping the drivers' shocks at unit size saves EM a long crawl along the scale.
        loadings = flat.reshape(loadings.shape) * (power * (1 - memory.square())).sqrt()
    posterior = _posterior(unexplained, loadings, noise, memory)
    return Drivers(
        *(part.contiguous().numpy() for part in (loadings, noise, memory, unexplained, *posterior))
    )


def count_broad(drivers: Drivers) -> int:
    """How many drivers move enough series. A narrow one has taken the place of an observed parent."""
    energy = np.square(separate(drivers)[0].astype(float))
    return int((np.square(energy.sum(1)) > LEAST_REACH * np.square(energy).sum(1)).sum())


def separate(drivers: Drivers) -> tuple[np.ndarray, np.ndarray]:
    """Scores [driver, variable] and states [row, driver], rotated so that each driver moves few series.

    Any rotation of the drivers fits equally well, so without this each would be a mixture of the true ones.
    """
    loadings = drivers.loadings / np.sqrt(drivers.noise)[:, None, None]
    balanced = loadings / (np.linalg.norm(loadings, axis=(1, 2), keepdims=True) + 0.3)
    rotation = np.eye(loadings.shape[2])
    for _ in range(200):
        turned = balanced @ rotation
        energy = np.square(turned).sum(1, keepdims=True)
        left, _, right = np.linalg.svd(np.einsum("vsa,vsb->ab", balanced, turned * (energy - energy.mean(0))))
        rotation = left @ right
    scores = np.linalg.norm(loadings @ rotation, axis=1).T
    order = np.argsort(-np.square(scores).sum(1), kind="stable")
    states = drivers.states().T @ rotation
    return scores[order].astype(np.float32), (states / (states.std(0) + 1e-12))[:, order].astype(np.float32)
