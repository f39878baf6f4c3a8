"""Lagged cross-products of a few probes with every series: the one step whose cost is quadratic in variables.

Both sides are rounded to 8 bits, since a scan only ranks. Every kernel then gives the same sums, so what is
nominated does not depend on the hardware.
"""

import math
from functools import cached_property

import torch
from torch import Tensor

from scdm_dist.tensors import empty, has_fast_int8, int8_product, product, tiles

STEPS_PER_DEVIATION = 16.0
"""Leaves a noise of 2% and a reach of 8 standard deviations."""
MOST_DIRECT_LAGS = {torch.int8: 20, torch.float32: 3}
"""Beyond these, the Fourier kernel is faster. It takes about 5 operations a row, and not 2 a lag."""
FEWEST_PROBE_ROWS = 256
"""Reading a bank for fewer rows than this is bound by memory."""


def quantised(series: Tensor, centre: bool = False) -> Tensor:
    """int8 [series, row], each scaled to the same mean square."""
    result = empty(series.shape, series.device, torch.int8)
    for tile in tiles(len(series), 2 * series.shape[1], series.device):
        part = series[tile] - series[tile].mean(1, keepdim=True) if centre else series[tile]
        norms = torch.linalg.vector_norm(part, dim=1, keepdim=True).clamp_min(1e-6)
        result[tile] = (
            (part * (STEPS_PER_DEVIATION * math.sqrt(part.shape[1]) / norms)).round_().clamp_(-127, 127)
        )
    return result


def chance_spread(rows: int) -> float:
    """The standard deviation of the product of two unrelated `quantised` series, of which one is white."""
    return STEPS_PER_DEVIATION**2 * math.sqrt(rows)


class Bank:
    def __init__(self, series: Tensor) -> None:
        """`series` [variable, row] are taken as they are if they have been `quantised`."""
        self.series = series if series.dtype == torch.int8 else quantised(series, centre=True)
        self._spectra: dict[tuple[int, int], Tensor] = {}

    @cached_property
    def _operand(self) -> Tensor:
        return self.series if has_fast_int8(self.series.device) else self.series.float()

    def add_products(self, probes: Tensor, lags: range, sums: Tensor) -> None:
        """sums[p, l, s] += sum over t of probes[p, t] * series[s, t - lags[l]], for `quantised` probes."""
        if len(lags) > MOST_DIRECT_LAGS[torch.int8 if has_fast_int8(probes.device) else torch.float32]:
            self._by_fourier(probes, lags, sums)
            return
        bank, rows = self._operand, probes.shape[1]
        multiply = int8_product if bank.dtype == torch.int8 else product
        for tile in tiles(
            len(probes), len(lags) * max(bank.shape), bank.device, FEWEST_PROBE_ROWS // len(lags)
        ):
            ahead = torch.nn.functional.pad(probes[tile].to(bank.dtype), (0, lags[-1])).unfold(1, rows, 1)
            sums[tile] += multiply(ahead[:, lags[0] :].reshape(-1, rows), bank.T).view_as(sums[tile])

    def _by_fourier(self, probes: Tensor, lags: range, sums: Tensor) -> None:
        """Overlap-save: pieces are multiplied and summed per frequency, and only the wanted lags return."""
        size = max(32, 1 << (3 * lags[-1]).bit_length())
        hop, device = size - lags[-1], probes.device
        if (size, hop) not in self._spectra:
            parts = (self.series[tile] for tile in tiles(len(self.series), 4 * probes.shape[1], device))
            spectra = [torch.cat(_spectra(part, hop, hop, size), 2) for part in parts]
            self._spectra[size, hop] = torch.cat(spectra, 1)
        bank = self._spectra[size, hop]
        frequency = torch.arange(size // 2 + 1, device=device)
        angles = (
            2
            * math.pi
            / size
            * (torch.arange(lags[0], lags[-1] + 1, device=device)[:, None] * frequency % size)
        )
        weights = torch.where(frequency % (size // 2) == 0, 1, 2) / size
        inverse = torch.stack((angles.cos() * weights, -angles.sin() * weights), 2).flatten(1)
        for tile in tiles(len(probes), 2 * probes.shape[1], device, FEWEST_PROBE_ROWS // 2):
            real, imaginary = _spectra(probes[tile], size, hop, size)
            # probe * conjugate(series), as the real matrix [[re, im], [im, -re]]
            left = torch.cat((torch.cat((real, imaginary), 2), torch.cat((imaginary, -real), 2)), 1)
            for some in tiles(bank.shape[1], left[..., 0].numel() // 2, device):
                crossed = (left @ bank[:, some].mT).view(inverse.shape[1], -1)
                sums[tile, :, some] += (inverse @ crossed).view(len(lags), real.shape[1], -1).transpose(0, 1)


def _spectra(series: Tensor, length: int, hop: int, size: int) -> tuple[Tensor, Tensor]:
    """Real and imaginary parts [frequency, series, piece] of pieces of `length` that start `hop` apart."""
    padded = torch.nn.functional.pad(series.float(), (0, -series.shape[1] % hop + length - hop))
    spectra = torch.fft.rfft(padded.unfold(1, length, hop), size).permute(2, 0, 1)
    return spectra.real, spectra.imag
