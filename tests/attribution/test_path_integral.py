import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import IntegratedGradients
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import scdm_dist as sd
from scdm_dist.attribution import MaskedGlobalLinear
from tests.attribution.systems import (
    B_EDGES,
    CHAIN,
    chain_scm,
    dense_reference,
    mlp,
    random_dag,
    random_surrogate,
    system_b,
)


def chain_linear(**options):
    surrogate = MaskedGlobalLinear(CHAIN, use_basis_expansion=False, **options)
    surrogate.weight.data = torch.tensor([[2.0], [3.0]])
    return surrogate


CHAIN_SURROGATES = {
    "scm": chain_scm(),
    "linear": chain_linear(),
    "linear copying roots": chain_linear(predict_only_children=False),
    "function": lambda x: torch.stack([0 * x[:, 0], 2 * x[:, 0], 3 * x[:, 1]], 1),
    "function copying roots": lambda x: torch.stack([x[:, 0], 2 * x[:, 0], 3 * x[:, 1]], 1),
}


@pytest.mark.parametrize("kind", CHAIN_SURROGATES)
@pytest.mark.parametrize(
    ("hops", "indirect"), [(1, [0, 7.5, 0]), (2, [6, 1.5, 0]), (9, [6, 1.5, 0]), ("all", [6, 1.5, 0])]
)
def test_worked_chain(kind, hops, indirect):
    effects = sd.attribute(lambda x: x[:, 2], [[1, 2.5, 7.7]], CHAIN_SURROGATES[kind], target=0, hops=hops)
    assert_allclose(effects.direct, [[0, 0, 0.2]], atol=1e-12)
    assert_allclose(effects.indirect, [indirect], atol=1e-12)
    assert_allclose(effects.gap, [0], atol=1e-12)


@pytest.mark.parametrize("hops", [1, 2, 3, "all"])
@pytest.mark.parametrize("closed_form", [True, False])
def test_static_graph_matches_dense_jacobians(hops, closed_form):
    random = np.random.default_rng(0)
    surrogate = random_surrogate(7, 0, X_train=random.normal(1, 0.3, (50, 7)), fourier_features=1)
    model, (x, b) = mlp(7), random.normal(size=(2, 2, 7))
    effects = sd.attribute(
        model, x, surrogate if closed_form else surrogate.forward, baselines=b, hops=hops, steps=5
    )
    direct, indirect = dense_reference(model, surrogate, x[1], b[1], hops, 5)
    assert_allclose(effects.direct[1], direct, atol=1e-8)
    assert_allclose(effects.indirect[1], indirect, atol=1e-8)


@pytest.mark.parametrize("hops", [1, 2, "all"])
@pytest.mark.parametrize("window", [1, 2, 5])
def test_unrolled_graph_matches_dense_jacobians(hops, window):
    data = system_b(400)
    data["x3"] += data["x2"] ** 2
    extra = pd.DataFrame({"source": ["x2", "x3", "x1"], "target": ["x3", "x4", "x0"], "lag": [0, 0, 1]})
    surrogate = sd.fit_surrogate(data, pd.concat([B_EDGES, extra]))
    model, x, b = mlp(5 * window), data.to_numpy()[:window], data.to_numpy()[-window:]
    effects = sd.attribute(model, x[None], surrogate, baselines=b, hops=hops, steps=4)
    direct, indirect = dense_reference(model, surrogate, x, b, hops, 4)
    assert_allclose(effects.direct[0], direct, atol=1e-10)
    assert_allclose(effects.indirect[0], indirect, atol=1e-10)


def test_static_graph_applies_to_each_step_of_a_window():
    surrogate, model, x = random_surrogate(4, 1), mlp(12), np.random.default_rng(1).normal(size=(3, 4))
    effects = sd.attribute(model, x[None], surrogate, steps=3)
    assert_allclose(effects.indirect[0], dense_reference(model, surrogate, x, 0 * x, "all", 3)[1], atol=1e-10)


@pytest.mark.parametrize("steps", [2, 50])
def test_empty_graph_is_captums_integrated_gradients(steps):
    model, (x, b) = mlp(6, 3), torch.randn(2, 20, 6, dtype=torch.float64)
    expected, delta = IntegratedGradients(model).attribute(
        x, b, 2, n_steps=steps, return_convergence_delta=True
    )
    for surrogate in (sd.fit_surrogate(x, np.zeros((6, 6))), None, torch.zeros_like):
        effects = sd.attribute(model, x, surrogate, baselines=b, target=2, steps=steps)
        assert_allclose(effects.total, expected.detach(), atol=1e-6)
        assert_allclose(effects.gap, delta, atol=1e-6)
        assert not effects.indirect.any()


@settings(max_examples=30, deadline=None)
@given(st.integers(2, 8), st.integers(0, 999), st.sampled_from([1, 2, 5, "all"]), st.booleans())
def test_effects_are_complete_for_any_surrogate(variables, seed, hops, additive):
    random = np.random.default_rng(seed)
    weights = torch.tensor(random_dag(variables, seed) * random.normal(size=(2, variables, variables)))
    surrogate = (
        random_surrogate(variables, seed) if additive else lambda x: (x @ weights[0]).sin() * (x @ weights[1])
    )
    model, (x, b) = mlp(variables, seed=seed), torch.tensor(random.normal(size=(2, 3, variables)))
    effects = sd.attribute(model, x, surrogate, baselines=b, hops=hops, steps=30)
    assert_allclose(effects.total.sum(1), (model(x) - model(b)).detach()[:, 0], atol=1e-7)
    assert_allclose(effects.gap, 0, atol=1e-7)


def test_feedback_over_time_is_complete():
    x = np.random.default_rng(0).normal(size=(500, 2))
    for t in range(1, 500):
        x[t] += 0.6 * x[t - 1, ::-1]
    loop = pd.DataFrame({"source": ["a", "b"], "target": ["b", "a"], "lag": 1})
    surrogate = sd.fit_surrogate(pd.DataFrame(x, columns=["a", "b"]), loop)
    windows = x[:24].reshape(4, 6, 2)
    effects = sd.attribute(lambda w: w[:, -1, 0], windows, surrogate)
    assert_allclose(effects.total.sum((1, 2)), windows[:, -1, 0] - x[:, 0].mean(), atol=1e-10)
    assert np.abs(effects.indirect[:, -3, 0]).mean() > 0.1


def test_static_cycle_is_refused_by_name():
    names = ["d", "a", "b", "c"]
    graph = pd.DataFrame([[0, 1, 0, 0], [0, 0, 1, 0], [0, 1, 0, 1], [0, 0, 0, 0]], names, names)
    with pytest.raises(sd.InputError, match="cycle: a -> b -> a"):
        sd.fit_surrogate(pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)), columns=names), graph)


def test_callable_with_feedback_must_die_out():
    x = np.ones((1, 2))
    effects = sd.attribute(lambda p: p[:, 0], x, lambda p: 0.5 * p.flip(1), steps=2)
    assert_allclose(effects.total, [[2 / 3, 1 / 3]])
    with pytest.raises(sd.InputError, match="cycle"):
        sd.attribute(lambda p: p[:, 0], x, lambda p: 3 * p.flip(1), steps=2)


@pytest.mark.parametrize(
    "options", [{}, {"hops": 2}, {"method": "ceg"}, {"method": "ceg", "estimator": "sample"}]
)
def test_memory_budget_never_changes_the_answer(options):
    surrogate, model, (x, b) = (
        random_surrogate(5, 2),
        mlp(5, 2),
        np.random.default_rng(2).normal(size=(2, 3, 5)),
    )
    whole, *chunked = (
        sd.attribute(model, x, surrogate, baselines=b, steps=7, memory=memory, **options)
        for memory in ("1GB", 1, 5_000, 25_000)
    )
    for effects in chunked:
        assert_allclose(effects.direct, whole.direct, atol=1e-12)
        assert_allclose(effects.indirect, whole.indirect, atol=1e-12)


def test_ceg_is_the_mean_over_baselines():
    random = np.random.default_rng(3)
    surrogate, model, x, b = (
        random_surrogate(4, 3),
        mlp(4),
        random.normal(size=(2, 4)),
        random.normal(size=(3, 4)),
    )
    each = np.mean([sd.attribute(model, x, surrogate, baselines=one).total for one in b], 0)
    by_path = sd.attribute(model, x, surrogate, baselines=b, method="ceg")
    by_sample = sd.attribute(
        model, x, surrogate, baselines=b.repeat(1000, 0), method="ceg", estimator="sample"
    )
    assert_allclose(by_path.total, each, atol=1e-12)
    assert_allclose(by_path.gap, 0, atol=1e-10)
    assert_allclose(by_sample.total, each, atol=0.01)
    assert not np.allclose(by_sample.total, each, atol=1e-9)


def test_changed_weights_are_noticed():
    surrogate = chain_linear()
    sd.attribute(lambda x: x[:, 2], [[1, 2.5, 7.7]], surrogate)
    surrogate.weight.data[0] = 1
    assert_allclose(sd.attribute(lambda x: x[:, 2], [[1, 2.5, 7.7]], surrogate).indirect, [[3, 4.5, 0]])
