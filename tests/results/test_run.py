from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scdm_dist as sd
from scdm_dist.model.posterior import GraphPosterior, by_false_discovery_rate
from scdm_dist.queries import forecast
from tests.api.systems import chain, quick_fit


@pytest.fixture(scope="module")
def dense():
    return quick_fit(chain().set_index(pd.date_range("2024-01-01", periods=400, freq="5min")))


@pytest.fixture
def sparse(dense):
    """Slots: a>b and c>b, b>c and d>c, a>d."""
    sources = np.array([[-1, -1], [0, 2], [1, 3], [0, -1], [-1, -1]], np.int32)
    scores = np.array([[99, 99], [9, -2], [5, 1], [3, 99], [99, 99]], np.float32)
    probability = np.array([[1, 1], [1, 1], [1, 0.45], [0.7, 1], [1, 1]])
    facts = {"probability": probability, "lag": np.full((5, 2), 2), "sign": np.ones((5, 2))}
    facts |= {"linked": probability, "selected": probability == 1}
    return replace(
        dense,
        result=replace(dense.result, posterior=GraphPosterior(sources, {"structural": scores}, facts)),
    )


def pairs(table):
    return list(table.source + table.target)


def test_edges_follow_the_rule_given_and_never_have_negative_scores(sparse):
    assert pairs(sparse.edges()) == ["ab", "bc"]
    assert pairs(sparse.edges(fdr=0.4)) == ["ab", "bc", "ad"]
    assert pairs(sparse.edges(top_k=10)) == pairs(sparse.edges(threshold=-5)) == ["ab", "bc", "ad", "dc"]
    assert pairs(sparse.edges(threshold=5)) == pairs(sparse.edges(top_k=2, threshold=1)) == ["ab", "bc"]
    assert pairs(sparse.ranked()) == ["ab", "bc", "ad", "dc", "cb"]
    assert sparse.edges().lag_time.tolist() == [pd.Timedelta("10min")] * 2


def test_dense_scores_are_source_by_target_with_unscored_pairs_last(sparse, dense):
    scores = sparse.scores()
    assert scores.loc["a", "b"] == 9 and scores.loc["a", "a"] == 0
    assert -np.inf < scores.loc["b", "a"] < scores.loc["c", "b"] == -2
    assert all(
        dense.scores().loc[edge.source, edge.target] == edge.score for edge in dense.ranked().itertuples()
    )


def test_tables_have_the_same_columns_whatever_they_hold(sparse, dense):
    assert sparse.edges().dtypes.equals(dense.edges(top_k=0).dtypes)


@pytest.mark.parametrize(
    "rule", [{"top_k": -1}, {"top_k": 1.5}, {"fdr": 2}, {"fdr": 0.1}, {"readout": "best"}]
)
def test_bad_rules_are_refused(dense, rule):
    with pytest.raises(sd.InputError):
        dense.edges(**rule)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), max_size=30), st.floats(0.01, 0.4))
def test_the_selection_is_the_largest_within_the_false_discovery_rate(probabilities, fdr):
    probabilities = np.array(probabilities)
    kept = by_false_discovery_rate(probabilities, fdr)
    ordered = np.sort(probabilities[probabilities >= 0.5])[::-1]

    def excess(count):
        top = ordered[:count]
        return (1 - top).sum() - fdr * count

    assert probabilities[kept].tolist() == ordered[: len(kept)].tolist()
    assert excess(len(kept)) <= 1e-9
    assert all(excess(count) > -1e-9 for count in range(len(kept) + 1, len(ordered) + 1))


def test_a_forecast_uses_only_earlier_rows_of_its_own_sequence(dense, monkeypatch):
    first, second = chain(30, 1), chain(20, 2)
    alone = dense.forecast(second)
    assert list(alone.index) == list(range(2, 20))
    monkeypatch.setattr(forecast, "MOST_MEMORY", 2000)
    np.testing.assert_allclose(dense.forecast([first, second[list("edcba")]])[28:], alone, atol=1e-5)
    second.iloc[-1] = np.nan
    np.testing.assert_allclose(dense.forecast(second), alone, atol=1e-5)


def test_forecasts_are_in_the_units_of_the_data():
    plain, moved = quick_fit().forecast(chain()), quick_fit(1e3 * chain() + 1e6).forecast(1e3 * chain() + 1e6)
    np.testing.assert_allclose((moved - 1e6) / 1e3, plain, atol=1e-3)


def test_forecasts_of_subjects_with_the_same_times_say_whose_they_are(dense):
    times = pd.date_range("2024-02-01", periods=20, freq="5min", name="time")
    parts = {name: chain(20, seed).set_index(times) for seed, name in enumerate(["ann", "bo"])}
    both = dense.forecast(pd.concat(parts, names=["subject"]))
    pd.testing.assert_frame_equal(both.loc["bo"], dense.forecast(parts["bo"]), atol=1e-5, check_freq=False)
