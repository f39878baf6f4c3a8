import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import scdm_dist as sd
from scdm_dist.simulators import SIMULATORS, build_system
from scdm_dist.simulators.lorenz import advance
from scdm_dist.simulators.network import Links, stabilise


@pytest.mark.parametrize("name", SIMULATORS)
def test_a_seed_fixes_the_series_and_the_graph(name):
    first, again, other = (sd.simulate(name, variables=16, length=60, seed=seed) for seed in (1, 1, 2))
    assert first[0].equals(again[0]) and first[1].equals(again[1])
    assert not first[0].equals(other[0])


@settings(max_examples=40, deadline=None)
@given(st.sampled_from(sorted(SIMULATORS)), st.integers(4, 40), st.integers(2, 50), st.integers(0, 99))
def test_any_size_gives_finite_series_and_a_matching_graph(name, variables, length, seed):
    variables = variables // 4 * 8 if name == "nc8" else variables
    series, truth = sd.simulate(name, variables=variables, length=length, seed=seed, sequences=2)
    assert [table.shape for table in series] == [(length, variables)] * 2
    assert np.abs(series).max() < 2000
    assert list(truth.columns) == list(series[0].columns) == list(truth.index[:variables])
    assert truth.to_numpy().any() and not np.diag(truth).any()


def test_regression_finds_exactly_the_edges_of_var():
    series, truth = sd.simulate("var", variables=8, length=6000, lag=2)
    x = series.to_numpy()
    weights = np.linalg.lstsq(np.hstack([x[1:-1], x[:-2]]), x[2:])[0].reshape(2, 8, 8)
    found = np.abs(weights).max(axis=0) > 0.08
    np.fill_diagonal(found, False)
    np.testing.assert_array_equal(found, truth)


def test_parents_in_a_product_matter_only_together():
    series, truth = sd.simulate("products", variables=30, length=5000, lag=1)
    left, right = (series[name].shift() for name in truth.index[truth["x0"] == 1])
    assert abs(series["x0"].corr(left * right)) > 0.4
    assert max(abs(series["x0"].corr(left)), abs(series["x0"].corr(right))) < 0.1


def test_an_explosive_system_is_shrunk_to_the_stated_radius():
    links = Links(2, np.array([0, 1]), np.array([1, 0]), np.array([1, 2]), np.array([1.5, 1.2]))
    own, links = stabilise(np.full((1, 2), 0.5), links)
    companion = np.eye(4, k=-2)
    companion[[0, 1], [0, 1]] = own[0]
    companion[links.targets, links.sources + 2 * (links.lags - 1)] = links.weights
    assert np.abs(np.linalg.eigvals(companion)).max() == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(("forcing", "substeps"), [(10, 10), (40, 20)])
def test_lorenz_integration_errs_far_less_than_the_observation_noise(forcing, substeps):
    def slope(_, x):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + forcing

    start = sd.simulate("lorenz96", variables=10, length=2, forcing=forcing)[0].to_numpy(float)[0]
    exact = solve_ivp(slope, (0, 0.1), start, rtol=1e-10, atol=1e-10).y[:, -1]
    np.testing.assert_allclose(advance(start, forcing, substeps), exact, atol=2e-3)


@pytest.mark.parametrize("name", ["var", "additive", "fmri", "eeg", "voxel"])
def test_hidden_drivers_are_extra_source_rows(name):
    series, truth = sd.simulate(name, variables=12, length=20, hidden=2)
    assert series.shape == (20, 12) and truth.shape == (14, 12)
    assert truth.loc[["hidden0", "hidden1"]].any(axis=1).all()


def test_nc8_has_its_seven_edges_and_can_withhold_its_roots():
    edges = build_system("nc8", length=10).edges()
    assert set(edges.source + edges.target) == {"xy", "xz", "xo", "zw", "ao", "ab", "ac"}
    series, truth = sd.simulate("nc8", length=10, hidden=2)
    assert set(truth.index) - set(series.columns) == {"x", "a"}


def test_collinearity_is_the_correlation_of_the_roots():
    series, _ = sd.simulate("nc8", length=4000, collinearity=0.8)
    assert series["x"].corr(series["a"]) == pytest.approx(0.8, abs=0.08)


def test_eeg_peaks_in_its_bands():
    series, _ = sd.simulate("eeg", variables=28, length=2000)
    power = (np.abs(np.fft.rfft(series.to_numpy(), axis=0)) ** 2).mean(axis=1)
    hertz = np.fft.rfftfreq(2000, 1 / 100)
    assert power[(hertz > 5) & (hertz < 12)].mean() > 5 * power[hertz > 30].mean()


def test_traffic_has_a_daily_cycle_outages_and_local_edges():
    system = build_system("traffic", variables=100, length=96 * 7)
    (series,) = system.series()
    by_hour = series.mean(axis=1).groupby(series.index.hour).mean()
    assert by_hour[14] > 3 * by_hour[2]
    assert 0.005 < (series == 0).to_numpy().mean() < 0.02
    places = system.metadata[["Lat", "Lng"]].to_numpy()
    assert np.abs(places[system.sources] - places[system.targets]).max() < 0.03
    assert isinstance(series.index, pd.DatetimeIndex)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lorentz", {}, "Choose from var"),
        ("var", {"forcing": 3}, "no option 'forcing'"),
        ("var", {"variables": 1}, "variables must be"),
        ("var", {"length": 2.5}, "whole number"),
        ("var", {"seed": -1}, "seed must be"),
        ("var", {"variables": 10**5, "length": 10**7}, "limit"),
        ("eeg", {"noise": float("nan")}, "noise must be"),
        ("nc8", {"variables": 9}, "multiple of 8"),
    ],
)
def test_bad_requests_name_their_cause(name, options, message):
    with pytest.raises(sd.InputError, match=message):
        sd.simulate(name, **options)
