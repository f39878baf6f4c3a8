"""A run's equations as the surrogate: same-step edges, curves, products, normal scores and unit roots."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import scdm_dist as sd
from scdm_dist.attribution.surrogates.predictor import Standardiser
from scdm_dist.attribution.surrogates.structural import StructuralSurrogate
from scdm_dist.model import terms as codes
from scdm_dist.model.structural import StructuralModel
from tests.attribution.systems import dense_reference, last_x2, mlp, system_b, windows_of


def random_equations(variables, seed):
    """Every kind of term and of series, with same-step edges from each variable to later ones."""
    random = np.random.default_rng(seed)

    def factor(source, least_lag):
        return codes.factor(source, random.integers(codes.FUNCTIONS), random.integers(least_lag, 3))

    def term(target):
        source, other = random.integers(variables, size=2)
        if random.random() < 0.3:
            return codes.product(factor(source, 1), factor(other, 1))
        return factor(source, int(source >= target))

    fitted, some = np.arange(variables) != seed % 8, lambda: random.random(variables) < 0.4
    targets = np.flatnonzero(fitted).repeat(4)
    knots, levels = np.float32(random.uniform(0.5, 1.5, (2, variables, 5)).cumsum(2) - 3)
    numbers = {
        "coefficients": random.normal(size=len(targets)) / 2,
        "noise": np.ones(variables),
        "persistence": np.zeros(variables),
        "change_floor": np.where(some(), -0.5, -np.inf),
        "change_centre": random.normal(size=variables),
        "change_scale": some() * 2.0,
        "mixing": random.normal(size=(variables, codes.CURVES, 6)) / 3,
    }
    arrays = {"targets": targets, "terms": np.array([term(target) for target in targets]), "fitted": fitted}
    arrays |= {"window": np.array(3), "depth": np.arange(variables), "ranked": some(), "unit_root": some()}
    arrays |= {"knots": knots, "levels": levels} | {name: np.float32(each) for name, each in numbers.items()}
    units = Standardiser(random.normal(size=variables), random.uniform(0.5, 2, variables), some() & some())
    names = [f"x{i}" for i in range(variables)]
    return StructuralSurrogate(StructuralModel(arrays), units, names, random.permutation(variables))


def in_normal_scores(surrogate):
    """A function whose Jacobian is that of the equations, with noise added to the normal scores."""

    def scores(x):
        z = surrogate.units(x[..., surrogate.order]).float().permute(2, 0, 1)
        return surrogate.model.basis.transform(z).permute(1, 2, 0)[..., surrogate.order.argsort()]

    def means(x):
        z, back = surrogate.units(x[..., surrogate.order]), surrogate.order.argsort()
        (slope,) = torch.autograd.grad(scores(x).sum(), x)
        return (scores(x) - surrogate.model.innovations(z)[..., back]) / slope * surrogate.model.fitted[back]

    return means


@settings(max_examples=25)
@given(
    st.integers(2, 5), st.integers(1, 5), st.integers(0, 999), st.sampled_from([1, 2, "all"]), st.booleans()
)
def test_matches_dense_jacobians_and_is_complete(variables, window, seed, hops, reads_all):
    surrogate = random_equations(variables, seed)
    x, b = np.random.default_rng(seed).normal(size=(2, window, variables))
    model = mlp(x.size) if reads_all else lambda p: p[:, window // 2, -1:].sin()
    effects = sd.attribute(model, x[None], surrogate, b, hops=hops, steps=2)
    direct, indirect = dense_reference(model, in_normal_scores(surrogate), x, b, hops, 2)
    slack = 1e-4 * (1 + np.abs(indirect).max())
    assert_allclose(effects.direct[0], direct, atol=slack)
    assert_allclose(effects.indirect[0], indirect, atol=slack)
    assert_allclose(effects.gap, sd.attribute(model, x[None], None, b, steps=2).gap, atol=1e-8)


def plant(seed, rows=1500, gain=1.0):
    """valve -> flow within the step, flow * heat -> output a step later, and two series apart."""
    x = np.random.default_rng(seed).uniform(-1.7, 1.7, (rows, 5))
    for t in range(1, rows):
        x[t, [0, 4]] += 0.5 * x[t - 1, [0, 4]]
        x[t, 1] += gain * x[t, 0]
        x[t, 3] += x[t - 1, 1] * x[t - 1, 2]
    return pd.DataFrame(x * 3 + 50, columns=["valve", "flow", "heat", "output", "other"])


@pytest.fixture(scope="module")
def plant_run():
    return sd.fit(plant(0), lag=2, progress=False)


@pytest.mark.parametrize("graph", ["run", "fitted", "table"])
def test_credit_follows_a_same_step_edge(graph, plant_run):
    data = plant(0)
    surrogate = plant_run if graph == "run" else sd.fit_surrogate(data, plant_run)
    if graph == "table":
        surrogate = sd.fit_surrogate(data, plant_run.edges())
    usual = np.tile(data.mean(), (1, 4, 1))
    window = usual.copy()
    window[0, 2:, :2] += [[4], [2]]  # one shock to the valve, and what follows from it
    effects = sd.attribute(lambda x: x[:, -1, 1], window, surrogate)
    expected = np.zeros_like(window)
    expected[0, 2, 0] = 2
    assert_allclose(effects.total, expected, atol=0.25)


def test_fit_keeps_the_runs_products(plant_run):
    fresh = plant(1)
    fitted, own = sd.fit_surrogate(plant(0), plant_run), sd.load_surrogate(plant_run.save("run"))
    series = torch.tensor(fresh.to_numpy()[None])
    errors = [(each(series) - series)[0, 5:].square().mean(0) for each in (fitted, own)]
    assert (errors[0] <= 1.001 * errors[1]).all()
    assert fitted.r2["output"] == pytest.approx(1 - errors[0][3].item() / fresh["output"].var(), abs=0.08)
    assert fitted.r2["output"] > 0.6


def test_fit_follows_other_data_only_as_far_as_it_shows_a_difference(plant_run):
    original = plant_run.model().coefficients
    assert sd.fit_surrogate(plant(1, rows=40), plant_run).model.coefficients.equal(original)
    changed = plant(1, gain=2).mask(np.random.default_rng(0).random((1500, 5)) < 0.01)
    surrogate = sd.fit_surrogate([changed[:700], changed[700:]], plant_run)
    window = np.tile(surrogate.usual, (1, 3, 1))
    window[0, -1, 0] += 1
    assert sd.attribute(lambda x: x[:, -1, 1], window, surrogate).indirect[0, -1, 0] == pytest.approx(
        2, abs=0.1
    )


def test_saved_equations_give_the_same_effects(plant_run):
    data = plant(0).iloc[:, [3, 0, 4, 1, 2]]
    fitted = sd.fit_surrogate(data, plant_run, out="surrogate.safetensors")
    first, second = (
        sd.attribute(lambda x: x[:, -1, 0], windows_of(data, 4)[:5], each)
        for each in (fitted, "surrogate.safetensors")
    )
    pd.testing.assert_frame_equal(first.table(), second.table())
    assert set(first.summary().query("total > 0").index) >= {"valve", "flow", "heat", "output"}
    assert first.summary()["total"]["other"] == 0


def test_link_of_unknown_direction_is_named():
    x = np.random.default_rng(0).normal(size=(500, 3))
    x[:, 1] += x[:, 0]
    run = sd.fit(x, lag=1, progress=False)
    assert not run.edges()["directed"].any()
    for surrogate in (run, sd.fit_surrogate(x, run), sd.fit_surrogate(x, run.edges(), lag=1)):
        effects = sd.attribute(lambda p: p[:, -1, :2].sum(1), windows_of(x, 2)[:4], surrogate)
        assert any("cannot tell the direction" in note for note in effects.notes)
        assert_allclose(effects.gap, 0, atol=1e-9)


@pytest.mark.parametrize("kind", ["plain", "cycle", "heavy tails"])
def test_credit_from_before_the_window_is_that_of_a_longer_window(kind):
    data = system_b(1500) + (kind == "cycle") * 5 * np.sin(np.arange(1500) * np.pi / 12)[:, None]
    data = np.exp(1.5 * data) if kind == "heavy tails" else data
    run = sd.fit(data, lag=2, progress=False)
    assert run.preparation.drifting.all() == (kind == "cycle")
    assert run.model().basis.ranked.all() == (kind == "heavy tails")
    long, forecaster = (
        windows_of(data, 12)[::30],
        (lambda x: x[:, -1, 2].log()) if kind == "heavy tails" else last_x2,
    )
    whole = sd.attribute(forecaster, long, run, steps=100)
    effects = sd.attribute(forecaster, long[:, -3:], run, steps=100, history=long[:, :-3])
    expected = whole.total[:, :-3].sum((1, 2))
    assert np.abs(effects.before.sum((1, 2)) - expected).sum() < 0.15 * np.abs(expected).sum()
    assert not any("cancel" in note for note in whole.notes)


def test_variables_that_were_not_fitted_are_roots():
    data = system_b(500)
    run = sd.fit(data, lag=2, targets=["x2"], covariates=["x0"], progress=False)
    for surrogate in (run, sd.fit_surrogate(data, run)):
        effects = sd.attribute(last_x2, windows_of(data, 5)[:9], surrogate)
        assert_allclose(effects.gap, 0, atol=1e-9)
        assert np.isfinite(effects.before).all() and effects.indirect[..., 1].any()
