"""Boosted trees, and any other function, along the graph."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import scdm_dist as sd
from scdm_dist.attribution import MaskedGlobalLinear
from tests.attribution.systems import (
    B_EDGES,
    CHAIN,
    chain_data,
    chain_scm,
    mlp,
    random_surrogate,
    system_b,
    windows_of,
)


def relative_error(found, expected):
    return np.abs(found - expected).sum() / np.abs(expected).sum()


@pytest.mark.parametrize(
    "model",
    [
        lambda x: np.asarray(x)[:, 2],
        lambda x: x.astype(float)[:, 2].tolist(),
        lambda x: torch.tensor(x.numpy()[:, 2]),
        lambda x: x.detach()[:, 2],
    ],
)
@pytest.mark.parametrize(("hops", "indirect"), [(1, [0, 7.5, 0]), ("all", [6, 1.5, 0])])
def test_worked_chain(model, hops, indirect):
    effects = sd.attribute(model, [[1, 2.5, 7.7]], chain_scm(), hops=hops)
    assert_allclose(effects.direct, [[0, 0, 0.2]], atol=1e-10)
    assert_allclose(effects.indirect, [indirect], atol=1e-10)


def test_feature_at_its_baseline_still_passes_credit_on():
    effects = sd.attribute(lambda x: np.asarray(x)[:, 2], [[1, 0, 0]], chain_scm())
    assert_allclose(effects.total, [[6, -6, 0]], atol=1e-10)


@pytest.mark.parametrize("hops", [1, "all"])
@pytest.mark.parametrize("additive", [True, False])
def test_agrees_with_gradients(hops, additive):
    data = system_b(600)
    data["x3"] += data["x2"] ** 2
    edges = pd.concat([B_EDGES, pd.DataFrame({"source": ["x2"], "target": ["x3"], "lag": [0]})])
    model = (lambda x: (x.sin() + x.tanh() * x / 2)[:, 1:].sum((1, 2))) if additive else mlp(20)
    request = (model, windows_of(data, 4)[:30], sd.fit_surrogate(data, edges))
    exact, found = (sd.attribute(*request, hops=hops, gradients=gradients) for gradients in (True, False))
    for kind in ("direct", "indirect", "before"):
        assert relative_error(getattr(found, kind), getattr(exact, kind)) < 0.01


@settings(max_examples=25)
@given(
    st.integers(2, 6),
    st.integers(0, 999),
    st.sampled_from([1, 2, "all"]),
    st.integers(1, 5),
    st.sampled_from(["cig", "ceg"]),
)
def test_complete_for_any_function_and_memory(variables, seed, hops, steps, method):
    random = np.random.default_rng(seed)
    weights, (x, b) = random.normal(size=(variables, 2)), random.normal(size=(2, 3, variables)).round(1)

    def model(rows):
        return np.floor(np.asarray(rows) @ weights) * (np.asarray(rows)[:, :1] >= 0.3)

    whole, chunked = (
        sd.attribute(
            model, x, random_surrogate(variables, seed), b, None, hops, steps, method=method, memory=m
        )
        for m in ("1GB", 3000)
    )
    reference = model(b) if method == "cig" else model(b).mean(0)
    assert_allclose(whole.total.sum(2).T, model(x) - reference, atol=1e-9)
    assert_allclose(chunked.total, whole.total, atol=1e-9)


def test_boosted_trees_credit_the_ancestors_of_what_they_read():
    data = pd.DataFrame(chain_data(3000), columns=["rain", "river", "flood"])
    surrogate = sd.fit_surrogate(data, CHAIN)
    trees = HistGradientBoostingRegressor(max_iter=60).fit(data[["flood"]], data["flood"])
    exact = sd.attribute(lambda x: x[:, 2], data[:200], surrogate)
    for model in (trees, trees.predict):
        effects = sd.attribute(model, data[:200], surrogate)
        assert_allclose(effects.prediction, trees.predict(data[["flood"]][:200]))
        assert_allclose(effects.gap, 0, atol=1e-9)
        assert not effects.direct[:, :2].any()
        assert relative_error(effects.total, exact.total) < 0.15
    with pytest.raises(sd.InputError, match="reads flood"):
        sd.attribute(trees.fit(data, data["flood"]), data[["rain", "river"]])


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
def test_function_of_a_table_gets_one():
    data = pd.DataFrame(chain_data(), columns=["rain", "river", "flood"])
    request = (data[:5], sd.fit_surrogate(data, CHAIN))
    effects = sd.attribute(lambda table: table["flood"], *request)
    assert_allclose(effects.total, sd.attribute(lambda x: x[:, 2], *request).total, atol=1e-9)


def test_estimators_take_windows_flat_and_classifiers_give_probabilities():
    windows = windows_of(system_b(200), 3)
    rows = windows.reshape(len(windows), -1)
    line = LinearRegression().fit(rows, windows[:, -1, 1])
    assert_allclose(sd.attribute(line, windows[:4]).total[:, -1, 1], windows[:4, -1, 1], atol=1e-9)
    classifier = LogisticRegression().fit(rows, np.where(rows[:, 0] > 0, "high", "low"))
    effects = sd.attribute(classifier, windows[:4], target=1)
    assert_allclose(effects.prediction, classifier.predict_proba(rows[:4])[:, 1])


def test_unread_features_are_skipped_but_not_two_that_cancel():
    rows, features = [], 2000
    surrogate = MaskedGlobalLinear(np.eye(features, k=1), use_basis_expansion=False)
    surrogate.spread = np.ones(features)

    def model(x):
        rows.append(len(x := np.asarray(x.tolist())))
        return x[:, 700] - x[:, 701] + 3 * x[:, 5]

    x = np.full((1, features), 0.125)  # so short a move that every slope is also taken over a wider step
    expected = np.zeros(features)
    expected[[700, 701, 5]] = 0.125, -0.125, 0.375
    assert_allclose(sd.attribute(model, x, surrogate, 0, steps=2).direct[0], expected, atol=1e-9)
    assert sum(rows) < features / 4
