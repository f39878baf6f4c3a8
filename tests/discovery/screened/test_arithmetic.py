import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scdm_dist.discovery.screened.folds import Folds
from scdm_dist.discovery.screened.selection.coarse import chance_spread, coarse_products, coarsened
from scdm_dist.tensors import cross_products


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32])
def test_coarse_scores_are_the_scaled_correlations(dtype):
    rows = (
        torch.randn(40, 900, generator=torch.Generator().manual_seed(0)) * torch.logspace(-3, 3, 40)[:, None]
    )
    rows[-1] = 0
    unit, coarse = torch.nn.functional.normalize(rows), coarsened(rows, dtype)
    torch.testing.assert_close(
        coarse_products(coarse, coarse).float() / chance_spread(900, 900),
        30 * unit @ unit.T,
        atol=0.15,
        rtol=0.01,
    )


@given(seed=st.integers(0, 1000), kept=st.sampled_from([0.1, 0.5, 0.9]))
def test_each_subset_is_fitted_as_it_would_be_alone(seed, kept):
    random = np.random.default_rng(seed)
    columns, response = random.normal(size=(2, 9, 90)), random.normal(size=(2, 90))
    columns[:, -1] = 0
    masks = random.random((2, 4, 9)) < kept
    folds = Folds(torch.tensor(columns), torch.tensor(response), torch.ones(2, 90))
    fitted = folds.fit(torch.tensor(masks))
    for target, fold, subset in np.ndindex(2, 3, 4):
        others = np.arange(90) // 30 != fold
        used = columns[target][:, others] * masks[target, subset, :, None]
        expected = np.linalg.lstsq(used.T, response[target, others])[0]
        np.testing.assert_allclose(fitted[target, fold, subset], expected, atol=1e-4)


def test_large_cross_products_agree_with_the_plain_ones():
    left, right = torch.randn(2, 2, 70, 2001, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        cross_products(left[:, 1:], right), left[:, 1:] @ right.mT, atol=1e-3, rtol=1e-4
    )
