import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from scdm_dist.discovery.screened.patterns import Patterns
from scdm_dist.discovery.screened.prior import EdgePrior, fit_prior
from scdm_dist.discovery.screened.search import Candidates, search

CPU = torch.device("cpu")


def problem(seed, lag, targets=2, slots=4, rows=200):
    generator = torch.Generator().manual_seed(seed)
    columns = torch.randn(targets, slots, 4 * lag, rows, generator=generator)
    columns += 0.5 * torch.randn(targets, 1, 1, rows, generator=generator)
    fixed = torch.randn(targets, 2, rows, generator=generator)
    noise = torch.randn(targets, rows, generator=generator)
    return columns, fixed, columns[:, 1, 0] + fixed[:, 0] + noise, noise


def squared_error(columns, response):
    columns, response = columns.double().numpy().T, response.double().numpy()
    return np.square(response - columns @ np.linalg.lstsq(columns, response)[0]).sum()


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), lag=st.integers(1, 4))
def test_each_pattern_is_scored_as_a_refit_without_its_slot_would(seed, lag):
    patterns = Patterns(lag, CPU)
    columns, fixed, response, noise = problem(seed, lag)
    chosen = patterns.masks[np.random.default_rng(seed).integers(-1, patterns.count, (2, 4))]
    explained = patterns.explained(Candidates(columns, fixed, response, noise).given_others(chosen))
    for target, slot, pattern in np.ndindex(explained.shape):
        others = chosen[target].clone()
        others[slot] = False
        base = torch.cat((fixed[target], columns[target][others]))
        fuller = torch.cat((base, columns[target, slot, patterns.masks[pattern]]))
        expected = 1 - squared_error(fuller, response[target]) / squared_error(base, response[target])
        assert abs(abs(explained[target, slot, pattern]) - expected) < 1e-3


@given(lag=st.integers(1, 6))
def test_largest_takes_each_patterns_own_columns(lag):
    patterns = Patterns(lag, CPU)
    values = torch.rand(3, patterns.width, generator=torch.Generator().manual_seed(lag))
    assert torch.equal(patterns.largest(values), (values[:, None] * patterns.masks[:-1]).amax(2))


def test_search_drops_wrong_slots_and_finds_the_right_one():
    patterns = Patterns(2, CPU)
    prior = EdgePrior.vague(patterns, 100)
    start, log_odds = torch.tensor([[0, -1, 3, 1]] * 2), torch.full((2, 4), prior.log_odds)
    choice = search(Candidates(*problem(0, 2)), start, log_odds, torch.full((2,), 198.0), patterns, prior, 8)
    assert choice.pattern.tolist() == [[-1, 0, -1, -1]] * 2


def test_the_prior_learns_the_edge_rate_lag_and_sign():
    patterns = Patterns(3, CPU)
    columns, fixed, _, noise = problem(1, 3, targets=60, slots=10, rows=300)
    response = noise - 0.5 * columns[:, 0, 8]
    candidates = Candidates(columns, fixed, response, noise)
    start = torch.full((60, 10), -1)
    start[:, 0] = 2
    explained = patterns.explained(candidates.given_others(patterns.masks[start]))
    scored, vague = torch.ones(60, 10, dtype=torch.bool), EdgePrior.vague(patterns, 10)
    prior = fit_prior(explained, torch.full((60,), 297.0), scored, 600, patterns, vague)
    assert 0.09 < prior.rate < 0.15  # a tenth, and some for edges too faint to rule out
    assert prior.pattern_weights[2] > 0.8 and prior.positive < 0.1
