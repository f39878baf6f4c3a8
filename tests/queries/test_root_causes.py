import numpy as np
import pandas as pd
import pytest

import scdm_dist as sd
from tests.attribution.systems import system_b

SPIKE = {(60, 0): 20}


@pytest.fixture(scope="module")
def history():
    """System B in everyday units, with an error counter that never moves."""
    return (system_b() * 10 + 100).assign(errors=0.0)


@pytest.fixture(scope="module")
def run(history):
    return sd.fit(history, lag=2, progress=False)


def incident(shocks, rows=100, errors_from=None):
    data = (system_b(rows, seed=1, shocks=shocks) * 10 + 100).assign(errors=0.0)
    if errors_from is not None:
        data.loc[errors_from:, "errors"] = 40.0
    return data


def test_spike_two_edges_away_ranks_first_with_its_time_and_path(run):
    causes = run.root_causes(incident(SPIKE | {(59, 3): 40}), "x2")
    first = causes.iloc[0]
    assert (first["variable"], first["time"], first["path"]) == ("x0", 60, "x0 -> x1 -> x2")
    assert 63 <= causes.attrs["at"] <= 66
    assert first["contribution"] == pytest.approx(causes.attrs["deviation"], rel=0.35)
    assert first["contribution"] < -40


def test_a_target_can_be_its_own_cause_and_is_found_unasked(run):
    causes = run.root_causes(incident({(70, 1): -12}))
    assert (causes.attrs["target"], causes.attrs["at"]) == ("x1", 70)
    assert causes.iloc[0][["variable", "path"]].tolist() == ["x1", "x1"]


def test_long_shift_is_traced_to_its_start(run):
    causes = run.root_causes(incident({(t, 0): 6 for t in range(60, 400)}, rows=400), "x2")
    assert causes["variable"][0] == "x0"
    assert abs(causes["time"][0] - 60) <= 2


def test_missing_values_on_the_path(run):
    data = incident(SPIKE)
    lost = np.random.default_rng(0).random(data.shape) < 0.15
    lost[60, 0], lost[61, 1] = False, True
    causes = run.root_causes(data.mask(lost), "x2")
    assert causes["variable"][0] == "x0"
    assert np.isfinite(causes["score"]).all()


@pytest.mark.parametrize(
    ("errors_from", "order"), [(58, ["errors", "x0"]), (62, ["x0", "errors"]), (5, ["x0"])]
)
def test_counter_that_was_constant_in_training_is_ranked_by_its_timing(run, errors_from, order):
    causes = run.root_causes(incident(SPIKE, errors_from=errors_from), "x2")
    assert [name for name in causes["variable"] if name in ("errors", "x0")] == order
    assert causes["variable"][0] == order[0]
    assert causes["note"][causes["variable"] == "errors"].str.contains("constant in training").all()


def test_time_and_window_can_be_given(run):
    data = incident(SPIKE | {(30, 1): 12})
    data.index = pd.date_range("2024-03-01", periods=len(data), freq="min")
    causes = run.root_causes(data, "x2", at="2024-03-01 00:32:30", window=10, top=1)
    assert causes[["variable", "time"]].to_numpy().tolist() == [["x1", data.index[30]]]
    assert run.root_causes(data, "x2", at=-1).attrs["at"] == data.index[-1]
    assert run.root_causes(data[:1], "x2").attrs["window"] == 1


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"target": "x9"}, "no variable"),
        ({"at": 500}, "not in the data"),
        ({"at": "yesterday"}, "not in the data"),
        ({"window": 10**6}, "window"),
        ({"target": "x4"}, "no value"),
    ],
)
def test_bad_questions_are_refused(run, question, message):
    with pytest.raises(sd.InputError, match=message):
        run.root_causes(incident(SPIKE).assign(x4=np.nan), **question)


@pytest.mark.parametrize("link", [np.positive, np.abs])
def test_cause_far_outside_the_training_range_is_not_blamed_on_its_children(link):
    def metrics(burst):
        x = np.random.default_rng(0).standard_t(3, (1100, 3))
        x[1060, 0] += burst
        for t in range(1, len(x)):
            x[t, 1:] += 0.8 * link(x[t - 1, :2])
        return x

    run = sd.fit(metrics(0)[:1000], lag=1, progress=False)
    assert run.root_causes(metrics(500)[1000:], "x2")["path"][0] == "x0 -> x1 -> x2"


def test_known_edge_of_measured_strength_lends_nothing_to_a_smaller_fault_upstream(run):
    data = incident({(58, 0): 7, (61, 1): 14})
    assert run.root_causes(data, "x2", graph=[("x0", "x1"), ("x1", "x2")])["variable"][0] == "x1"


def test_a_target_that_never_moved_has_no_cause(run):
    assert run.root_causes(incident(SPIKE), "errors").empty


def test_latest_clear_excursion_is_explained_and_the_others_are_listed(run):
    causes = run.root_causes(incident({(30, 1): 40, (80, 0): 20}), "x1")
    assert causes["variable"][0] == "x0"
    assert causes.attrs["at"] in (81, 82)
    assert causes.attrs["excursions"] == [30, causes.attrs["at"]]


def test_among_mild_excursions_the_one_with_an_unusual_cause_is_explained(run):
    causes = run.root_causes(incident({(60, 0): 17, (30, 2): -7}), "x2")
    assert causes.attrs["excursions"] == []
    assert causes["variable"][0] == "x0"


def test_slow_drift(run):
    causes = run.root_causes(incident({(t, 0): (t - 50) / 40 for t in range(50, 300)}, rows=300), "x2")
    assert causes["variable"][0] == "x0"


def test_fault_downstream_of_a_smaller_one_keeps_its_own_credit(run):
    causes = run.root_causes(incident({(60, 0): 7, (61, 1): 20}), "x2")
    assert causes["variable"][0] == "x1"


def test_target_that_was_constant_gets_the_causes_of_what_came_just_before(run):
    first = run.root_causes(incident(SPIKE, errors_from=64), "errors").iloc[0]
    assert (first["variable"], first["path"]) == ("x0", "x0 ?> errors")
    alone = run.root_causes(incident({}, errors_from=64))
    assert (alone.attrs["target"], alone.attrs["at"], alone["variable"][0]) == ("errors", 64, "errors")


def test_any_move_of_a_constant_is_a_clear_excursion(run):
    data = incident({})
    data.loc[[20, 70], "errors"] = 0.5, 0.25
    assert run.root_causes(data, "errors").attrs["excursions"] == [20, 70]


def test_slight_move_of_a_constant_level_is_clear_too(history):
    data = incident({}).assign(errors=100.0)
    data.loc[70, "errors"] = 99.9
    run = sd.fit(history.assign(errors=100.0), lag=2, progress=False)
    assert run.root_causes(data, "errors").attrs["excursions"] == [70]


def test_calm_moment_gets_a_short_window(run):
    data = incident({})
    data.loc[90, "x2"] = run.preparation.center[2]
    assert run.root_causes(data, "x2", at=90).attrs["window"] < 30


def test_target_that_is_a_copy_has_the_causes_of_its_original(history):
    run = sd.fit(history.assign(x2_free=1 - 2 * history["x2"]), lag=2, progress=False)
    data = incident(SPIKE).eval("x2_free = 1 - 2 * x2")
    original, copy = (run.root_causes(data, target) for target in ("x2", "x2_free"))
    assert copy["variable"][0] == "x0"
    assert copy.attrs["deviation"] == pytest.approx(-2 * original.attrs["deviation"], rel=1e-3)


def test_skewed_metrics_are_judged_on_their_own_scale():
    def metrics(rows, seed, shocks=None):
        data = system_b(rows, seed, shocks)
        return data.assign(x1=np.exp(0.3 * data["x1"]), x4=np.exp(data["x4"]))

    run = sd.fit(metrics(1000, 0), lag=2, progress=False)
    shifted = {(t, 0): 6 for t in range(60, 80)}
    assert run.root_causes(metrics(100, 1, shifted), "x1")["variable"][0] == "x0"
    everyday_peak = metrics(100, 1, {(60, 3): 10, (30, 4): 5})
    assert run.root_causes(everyday_peak).attrs["target"] == "x3"


@pytest.mark.parametrize("shocks", [{(600, 0): 30}, {(t, 0): 6 for t in range(600, 630)}])
def test_incident_inside_the_fitted_data(shocks):
    data = system_b(shocks=shocks)
    causes = sd.fit(data, lag=2, progress=False).root_causes(data, "x2")
    assert causes["variable"][0] == "x0"
    assert abs(causes["time"][0] - 600) <= 2
