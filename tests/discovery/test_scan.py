import numpy as np
import pytest
import torch

from scdm_dist.discovery import scan


@pytest.mark.parametrize("integers", [False, True])
@pytest.mark.parametrize("lags", [range(3), range(1, 8), range(41)])
@pytest.mark.parametrize("count", [1, 24])
def test_every_kernel_gives_the_lagged_sums(monkeypatch, lags, integers, count):
    monkeypatch.setattr(scan, "has_fast_int8", lambda _: integers)
    series, probes = torch.randn(2, 24, 301, generator=torch.Generator().manual_seed(0))
    bank, probes, sums = scan.Bank(series), scan.quantised(probes[:count]), torch.zeros(count, len(lags), 24)
    bank.add_products(probes, lags, sums)
    expected = [probes[:, lag:].double() @ bank.series[:, : 301 - lag].double().T for lag in lags]
    np.testing.assert_allclose(sums, torch.stack(expected, 1), atol=0.1)
