import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from scdm_dist.discovery.screened.columns.conditioning import (
    condition,
    fill_missing,
    fit_conditioning,
    restore,
)
from scdm_dist.discovery.screened.confounders.drivers import count_drivers, fit_drivers
from scdm_dist.discovery.screened.confounders.volatility import volatility_weights
from scdm_dist.discovery.screened.ranking import reversed_pairs


def standardised(values):
    return torch.tensor((values - values.mean(1, keepdims=True)) / values.std(1, keepdims=True)).float()


def test_only_the_series_that_need_it_are_ranked_or_differenced():
    random = np.random.default_rng(0)
    series = [random.normal(size=1000), random.standard_t(2, 1000), random.normal(size=1000).cumsum()]
    fitted = fit_conditioning(standardised(np.stack(series)), torch.arange(1000), robust=True)
    assert fitted["ranked"].tolist() == [False, True, False]
    assert fitted["unit_root"].tolist() == [False, False, True]


@given(seed=st.integers(0, 100), far=st.floats(-50, 50))
def test_ranking_can_be_undone_even_with_ties_and_beyond_the_range(seed, far):
    random = np.random.default_rng(seed)
    values = standardised(np.stack([random.lognormal(0, 1.5, 500), random.poisson(0.05, 500)]))
    position = torch.arange(500)
    fitted = fit_conditioning(values, position, robust=True)
    values[0, 0] = far
    assert fitted["ranked"].all()
    torch.testing.assert_close(
        restore(condition(values, fitted, position == 0), fitted), values, atol=2e-2, rtol=1e-3
    )


def test_a_gap_is_filled_from_its_own_sequences_past():
    values = torch.tensor([[4.0, np.nan, np.nan, 9.0, np.nan, 7.0]])
    starts = torch.tensor([True, False, False, False, True, False])
    assert fill_missing(values, torch.tensor([[0.5]]), starts).tolist() == [[4, 2, 1, 9, 0, 7]]


def test_volatility_is_followed_only_where_it_changes():
    noise, scale = np.random.default_rng(0).normal(size=(20, 1000)), np.exp(np.sin(np.arange(1000) / 40))
    assert volatility_weights(standardised(noise)) is None
    weights = volatility_weights(standardised(noise * scale))
    assert np.corrcoef(weights.log(), np.log(scale))[0, 1] < -0.95


def test_a_driver_is_counted_and_recovered_through_different_delays():
    random = np.random.default_rng(0)
    driver, noise = random.normal(size=1000), random.normal(size=(24, 1000))
    series = standardised(noise + np.stack([np.roll(driver, index % 3) for index in range(24)]))
    assert count_drivers(standardised(noise))[0] == 0
    assert count_drivers(series)[0] >= 1
    (state,) = fit_drivers(series, 1, None, 30).states()
    assert max(abs(np.corrcoef(state, np.roll(driver, shift))[0, 1]) for shift in range(3)) > 0.95


@given(seed=st.integers(0, 100))
def test_reversed_pairs_is_a_sparse_transpose(seed):
    random = np.random.default_rng(seed)
    sources = torch.tensor(np.stack([random.permutation(7)[:4] - 1 for _ in range(6)]))
    values, dense = torch.tensor(random.random((6, 4))), torch.zeros(7, 7, dtype=torch.float64)
    targets = torch.arange(6)[:, None]
    dense[targets, sources] = values
    assert torch.equal(reversed_pairs(sources, values, 0.0), dense[sources, targets])
