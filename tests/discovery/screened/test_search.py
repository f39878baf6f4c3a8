from dataclasses import replace

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from scdm_dist.config import Config
from scdm_dist.data.preparation.fit import prepare
from scdm_dist.data.read import read
from scdm_dist.discovery.screened.columns.conditioning import fit_conditioning
from scdm_dist.discovery.screened.columns.design import Design
from scdm_dist.discovery.screened.regression import JITTER
from scdm_dist.discovery.screened.selection.model import Model, Slots
from scdm_dist.discovery.screened.selection.patterns import Patterns
from scdm_dist.discovery.screened.selection.prior import EdgePrior, fit_prior
from scdm_dist.discovery.screened.selection.screen import Screen
from scdm_dist.discovery.screened.selection.search import search

CPU = torch.device("cpu")


def screen_of(values, lag, row_weights=None):
    """A screen over `values` [row, variable], and its model before any parent is chosen."""
    dataset, _ = prepare(read(values), Config(lag=lag), 1.0)
    fitted = fit_conditioning(
        torch.tensor(dataset.values.T.copy()), torch.tensor(dataset.position()), robust=True
    )
    screen = Screen(Design(dataset, {name: part.numpy() for name, part in fitted.items()}, lag, CPU))
    itself = np.arange(dataset.variables)[:, None]
    slots = itself, np.full_like(itself, screen.taps.one), np.full_like(itself, -1)
    model = Model(EdgePrior.vague(screen.patterns, 100), slots, row_weights)
    innovations = screen.residuals(model, torch.arange(dataset.variables), "weighted")
    return screen, replace(model, innovations=innovations.numpy())


def additive_slots(screen, sources, pattern):
    return Slots(sources, torch.full_like(sources, screen.taps.one), pattern)


def squared_error(columns, response, weights):
    columns, response = ((part.double() * weights.sqrt()).numpy() for part in (columns, response))
    columns = np.hstack((columns, np.diag(np.sqrt(JITTER * np.square(columns).sum(1)))))
    response = np.pad(response, (0, len(columns)))
    return np.square(response - columns.T @ np.linalg.lstsq(columns.T, response)[0]).sum()


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), lag=st.integers(1, 4), gaps=st.booleans(), walk=st.booleans())
def test_each_pattern_is_scored_as_a_refit_without_its_slot_would(seed, lag, gaps, walk):
    random = np.random.default_rng(seed)
    values = random.normal(size=(300, 6)) + 0.5 * random.normal(size=(300, 1))
    values[1:, :2] += values[:-1, 2:4]
    values[:, 4] = values[:, 4].cumsum() if walk else values[:, 4]
    values[random.random(values.shape) < 0.05 * gaps] = np.nan
    screen, model = screen_of(values, lag, random.uniform(0.5, 2, 300).astype(np.float32))
    design, taps, patterns, targets = screen.design, screen.taps, screen.patterns, torch.arange(2)
    sources = torch.tensor([[2, 3, 4, 5, 3], [4, 3, -1, 2, -1]])
    slots = additive_slots(screen, sources, torch.full_like(sources, -1))
    slots.partners[:, 3:] = taps.code(torch.tensor([[2, 5], [5, 0]]), 0, 1)
    candidates, _ = screen.candidates(model, targets, slots, additive=3)
    columns = design.columns(taps.of_sources(sources)) * design.columns(slots.partners)[:, :, None]
    response, fixed, _, _, fit = screen.regress(model, targets)
    for _ in range(2):  # the second choice reuses some rows of the Gram matrix
        chosen = patterns.masks[random.integers(-1, patterns.count, (2, 5))] & (sources >= 0)[..., None]
        explained = patterns.explained(candidates.given_others(targets, chosen))
    for target, slot, pattern in np.ndindex(explained.shape):
        others = chosen[target].clone()
        others[slot] = False
        base = torch.cat((fixed[target], columns[target][others]))
        fuller = torch.cat((base, columns[target, slot, patterns.masks[pattern]]))
        errors = [squared_error(each, response[target], fit.weights[target]) for each in (fuller, base)]
        assert abs(abs(explained[target, slot, pattern]) - (1 - errors[0] / errors[1])) < 1e-3


@given(lag=st.integers(1, 6), changes=st.booleans())
def test_largest_takes_each_patterns_own_columns(lag, changes):
    patterns = Patterns(lag, CPU, changes)
    values = torch.rand(3, patterns.width, generator=torch.Generator().manual_seed(lag))
    assert torch.equal(patterns.largest(values), (values[:, None] * patterns.masks[:-1]).amax(2))


def test_search_drops_wrong_slots_and_finds_the_right_one():
    values = np.random.default_rng(0).normal(size=(200, 6))
    values[1:, :2] += values[:-1, 3:4]
    screen, model = screen_of(values, 2)
    slots = additive_slots(screen, torch.arange(2, 6).repeat(2, 1), torch.tensor([[0, -1, 3, 1]] * 2))
    candidates, rows = screen.candidates(model, torch.arange(2), slots, additive=4)
    log_odds = torch.full((2, 4), model.prior.log_odds)
    choice = search(candidates, slots.pattern, log_odds, rows, screen.patterns, model.prior, 8)
    assert choice.pattern.tolist() == [[-1, 0, -1, -1]] * 2


def test_the_prior_learns_the_edge_rate_lag_and_sign():
    values = np.random.default_rng(1).normal(size=(303, 660))
    values[3:, :60] -= 0.5 * values[:-3, 60::10]
    screen, model = screen_of(values, 3)
    patterns, targets, start = screen.patterns, torch.arange(60), torch.full((60, 10), -1)
    start[:, 0] = 2
    slots = additive_slots(screen, torch.arange(60, 660).view(60, 10), start)
    candidates, rows = screen.candidates(model, targets, slots, additive=10)
    explained = patterns.explained(candidates.given_others(targets, patterns.masks[start]))
    scored, vague = torch.ones(60, 10, dtype=torch.bool), EdgePrior.vague(patterns, 10)
    prior = fit_prior(explained, rows, scored, 600, patterns, vague)
    assert 0.09 < prior.rate < 0.15  # a tenth, and some for edges too faint to rule out
    assert prior.pattern_weights[2] > 0.8 and prior.positive < 0.1
