import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.linear_model import Ridge

import scdm_dist as sd
from scdm_dist.evaluation.checks import load_checks
from scdm_dist.evaluation.controls import distance_matched_graph, parents_of, random_graph
from scdm_dist.evaluation.forecasting import RidgeForecast
from scdm_dist.evaluation.locality import Places
from scdm_dist.simulators import build_system

ON_A_LINE = Places(pd.DataFrame({"x": [0, 1, 2, 3, 4, 10.0], "y": 0}))


def test_distance_follows_the_globe():
    places = Places(pd.DataFrame({"latitude": [0, 90, np.nan], "longitude": [10, 0, 0]}))
    np.testing.assert_allclose(places.distance(0, np.arange(3)), [0, 10007.5, np.nan], atol=0.1)


@settings(deadline=None)
@given(arrays(bool, (6, 6), fill=st.nothing()))
def test_controls_keep_each_in_degree_without_self_edges_or_repeats(matrix):
    parents = parents_of(np.argwhere(matrix & ~np.eye(6, dtype=bool)), 6)
    usable = np.arange(6)
    for control in (
        random_graph(parents, usable, np.random.default_rng(0)),
        distance_matched_graph(parents, usable, ON_A_LINE),
    ):
        for target, sources in enumerate(control):
            assert len(set(sources) - {target}) == len(sources) == len(parents[target])


def test_a_matched_source_is_as_far_away_as_the_one_it_replaces():
    matched = distance_matched_graph(parents_of(np.array([[0, 2]]), 6), np.arange(6), ON_A_LINE)
    assert matched[2].tolist() == [4]


def test_the_forecaster_agrees_with_scikit_learn_and_skips_missing_readings():
    values = np.random.default_rng(0).standard_normal((200, 3)).astype(np.float32)
    values[[50, 190], 2] = np.nan
    parents = parents_of(np.array([[0, 2]]), 3)
    errors = RidgeForecast(values, np.array([0, 100, 200]), 1).errors(
        parents, np.array([2]), np.full((200, 3), 10)
    )

    rows = np.setdiff1d(np.arange(200), [0, 100, 50, 190])
    design = np.c_[np.nan_to_num(values[rows - 1][:, [2, 0]]), np.ones(len(rows))]
    early = rows % 100 < 85
    model = Ridge(fit_intercept=False).fit(design[early], values[rows[early], 2])
    misses = 10 * (model.predict(design[~early]) - values[rows[~early], 2])
    assert errors.mae == pytest.approx(np.abs(misses).mean(), rel=1e-4)
    assert errors.rmse == pytest.approx(np.sqrt((misses**2).mean()), rel=1e-4)


def test_a_parent_within_the_step_is_read_at_that_step():
    values = np.random.default_rng(0).standard_normal((400, 3)).astype(np.float32)
    values[:, 1:] = values[:, :1] + 0.1 * values[:, 1:]
    forecast, parents = (
        RidgeForecast(values, np.array([0, 400]), 2),
        parents_of(np.array([[0, 1], [0, 2]]), 3),
    )
    within, lagged = forecast.errors(parents, np.array([1, 2]), np.ones((400, 3)), np.array([0, 1, 0])).rmse
    assert within < 0.15 and lagged > 0.8


def test_units_change_neither_the_errors_nor_the_verdict():
    series, _ = sd.simulate("var", variables=8, length=1500)
    run = sd.fit(series, lag=3, progress=False)
    checks = sd.check_graph(run, series, refit=False)
    scaled = series * np.array([1e6, *[1] * 7])
    other = sd.check_graph(sd.fit(scaled, lag=3, progress=False), scaled, refit=False)
    pd.testing.assert_frame_equal(checks.forecast, other.forecast, rtol=1e-4)
    assert checks.verdict.startswith("Strong") and str(other).startswith(checks.verdict)
    ratios = other.by_target.loc["random", "mae"] / checks.by_target.loc["random", "mae"]
    assert ratios.tolist() == pytest.approx([1e6, *[1] * 7], rel=1e-3)


def test_a_graph_that_fails_on_other_rows_is_weak():
    series, _ = sd.simulate("var", variables=8, length=1500)
    run = sd.fit(series, lag=3, progress=False)
    apart = series.apply(lambda column: np.roll(column, 150 * int(column.name[1:])))
    assert sd.check_graph(run, apart, refit=False).verdict.startswith("Weak")
    empty = sd.fit(apart, lag=3, progress=False)
    assert sd.check_graph(empty, apart, refit=False).verdict == "Weak: the graph has no edges to check."


def test_a_road_graph_is_local_and_beats_every_control(tmp_path):
    system = build_system("traffic", variables=24, length=96 * 14)
    run = sd.fit(system.series(), lag=2, coordinates=system.metadata, progress=False)
    checks = sd.check_graph(run, system.series(), progress=False)
    assert list(checks.forecast.index) == ["discovered", "self_only", "random", "distance_matched"]
    assert checks.forecast["mae"].idxmin() == checks.forecast["rmse"].idxmin() == "discovered"
    assert (
        checks.distance.loc["top_edges", "median_km"] < 0.6 * checks.distance.loc["random_pairs", "median_km"]
    )
    checks.save(tmp_path)
    assert str(load_checks(tmp_path)) == str(checks)
    pd.testing.assert_frame_equal(load_checks(tmp_path).by_target, checks.by_target)


def test_an_edge_that_only_the_later_rows_show_earns_no_credit():
    values = np.random.default_rng(0).standard_normal((1000, 4))
    values[850:, 1] += 3 * values[849:-1, 0]
    run = sd.fit(values, lag=1, progress=False)
    assert sd.check_graph(run, values, refit=False).forecast.loc["discovered", "edges"] == 1
    assert sd.check_graph(run, values, progress=False).forecast.loc["discovered", "edges"] == 0
    assert sd.check_graph(run, values[::-1]).forecast.loc["discovered", "edges"] == 1


def test_dates_tell_whether_the_run_saw_the_later_rows():
    series, _ = sd.simulate("var", variables=4, length=600)
    series.index = pd.date_range("2024-01-01", periods=600, freq="h")
    run = sd.fit(series[:500], lag=3, steps=0, progress=False)
    assert "found again" in str(sd.check_graph(run, series[100:500], progress=False))
    assert "run's own" in str(sd.check_graph(run, series))


def test_a_refit_of_many_targets_takes_a_sample():
    series, _ = sd.simulate("var", variables=12, length=600)
    run = sd.fit(series, lag=3, steps=0, progress=False)
    checks = sd.check_graph(run, series, most_targets=4, top_k=24, progress=False)
    assert checks.forecast["edges"].tolist() == [8, 0, 8] and checks.forecast["rmse"].idxmin() == "discovered"
    assert "4 random targets of 12" in str(checks)


def test_covariates_in_files_of_their_own_are_read_again(tmp_path):
    series, _ = sd.simulate("var", variables=5, length=300)
    series[["x4"]].to_csv(tmp_path / "motion.csv", index=False)
    settings = {"lag": 3, "steps": 0, "covariates": ["x4"], "progress": False}
    apart = sd.fit(series.iloc[:, :4], covariate_files=tmp_path / "motion.csv", **settings)
    pd.testing.assert_frame_equal(
        sd.check_graph(apart, series.iloc[:, :4], progress=False).forecast,
        sd.check_graph(sd.fit(series, **settings), series, progress=False).forecast,
    )


def test_a_damaged_file_is_named(tmp_path):
    assert load_checks(tmp_path) is None
    (tmp_path / "checks.json").write_text('{"version": 99}')
    with pytest.raises(sd.InputError, match="format is 99"):
        load_checks(tmp_path)
