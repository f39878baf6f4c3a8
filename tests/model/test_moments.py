import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from scdm_dist.model.moments import Moments, pivot


def moments_of(table):
    return Moments(torch.tensor(table.T @ table)[None], torch.tensor([float(len(table))]))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 999), st.lists(st.booleans(), min_size=1, max_size=6), st.integers(1, 39))
def test_moments_of_parts_give_the_least_squares_of_the_whole(seed, chosen, cut):
    table = np.random.default_rng(seed).normal(size=(40, len(chosen) + 1))
    fit = (moments_of(table[:cut]) + moments_of(table[cut:])).fit(torch.tensor([chosen]))
    columns = table[:, :-1][:, chosen]
    expected = np.linalg.lstsq(columns, table[:, -1], rcond=None)[0]
    np.testing.assert_allclose(fit.coefficients[0, chosen], expected, atol=1e-4)
    np.testing.assert_allclose(fit.squared_error, ((table[:, -1] - columns @ expected) ** 2).sum(), rtol=1e-4)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(0, 4), max_size=8))
def test_pivots_in_any_order_equal_one_fit(columns):
    moments, chosen = moments_of(np.random.default_rng(0).normal(size=(30, 6))), torch.zeros(1, 5, dtype=bool)
    swept = moments.fit(chosen).swept
    for column in columns:
        pivot(swept, torch.tensor([column]), torch.tensor([True]))
        chosen[0, column] ^= True
    np.testing.assert_allclose(swept, moments.fit(chosen).swept, atol=1e-8)


def test_collinear_columns_share_their_coefficient():
    x = np.random.default_rng(0).normal(size=(50, 1))
    np.testing.assert_allclose(moments_of(x * [1, 1, 2]).fit().coefficients, [[1, 1]], atol=1e-3)
