import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scdm_dist.errors import InputError
from tests.data.systems import chain, distance, prepared, said, stamped

HOURLY = stamped(chain(400))
LOCAL = stamped(chain(5500), "2023-03-20", zone="Europe/Berlin")


@settings(max_examples=25, deadline=None)
@given(st.lists(st.sampled_from([1, 1, 1, 1, 1, 1, 2, 7, 500, 10**4]), min_size=80, max_size=120))
def test_neighbouring_rows_are_always_one_step_apart(moves):
    hours = np.cumsum([1] * 40 + moves)
    table = chain(len(hours)).set_axis(pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, unit="h"))
    dataset, preparation = prepared(table)
    aligned = preparation.apply(table)
    inside = np.delete(np.diff(aligned.index), dataset.bounds[1:-1] - 1)
    assert (inside == pd.Timedelta("1h")).all()
    assert list(aligned.index[~np.isnan(dataset.values[:, 0])]) == list(table.index)
    assert len(dataset.values) <= 3 * len(table)


def test_shuffled_and_repeated_rows_change_nothing():
    dataset, preparation = prepared(pd.concat([HOURLY, HOURLY[7:8]]).sample(frac=1, random_state=0))
    np.testing.assert_array_equal(dataset.values, prepared(HOURLY)[0].values)
    assert "Sorted" in said(preparation)
    assert "1 repeated row" in said(preparation)


@pytest.mark.parametrize("change", [1, -1])
def test_two_values_for_one_time_are_refused(change):
    with pytest.raises(InputError, match="2024-01-01 07:00:00"):
        prepared(pd.concat([HOURLY, HOURLY[7:8] + change]))


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S%z"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York"])
def test_local_time_runs_through_both_clock_changes(spelling, zone):
    table = stamped(chain(6000), "2023-03-05", zone=zone)
    dataset, _ = prepared(table.set_axis(table.index.strftime(spelling)))
    assert dataset.bounds.tolist() == [0, 6000]
    assert distance(dataset, table) < 1e-5


def test_a_repeated_hour_in_shuffled_rows_is_a_gap():
    dataset, preparation = prepared(LOCAL.tz_localize(None).sample(frac=1, random_state=0))
    assert np.isnan(dataset.values[:, 0]).sum() == 2
    assert distance(dataset, LOCAL) < 0.01
    assert "clock change" in said(preparation)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("MS", "1 month"),
        ("ME", "1 month"),
        ("QE", "1 quarter"),
        ("B", "1 weekday"),
        ("D", "1 d"),
        ("W", "7 d"),
        ("4ms", "0.004 s"),
    ],
)
def test_calendar_steps_are_even(step, words):
    table = stamped(chain(200), "1990-01-01", step, "Europe/Berlin")
    table = table.drop(table.index[50])
    dataset, preparation = prepared(table)
    assert np.flatnonzero(np.isnan(dataset.values[:, 0])).tolist() == [50]
    assert f"200 time steps of {words}" in said(preparation)


@pytest.mark.parametrize("drifting", [False, True])
def test_jitter_loses_no_row(drifting):
    jitter = np.random.default_rng(0).uniform(-900, 900, 400)
    dataset, preparation = prepared(
        HOURLY.set_axis(HOURLY.index + pd.to_timedelta(jitter.cumsum() if drifting else jitter, unit="s"))
    )
    assert preparation.step == pd.Timedelta("1h")
    assert distance(dataset, HOURLY) < 1e-5


def test_a_slow_loop_with_stamps_in_whole_seconds_has_no_gaps():
    seconds = 1_700_000_000 + np.cumsum(np.random.default_rng(0).uniform(1.03, 1.07, 400)).astype(int)
    assert distance(prepared(chain(400).assign(timestamp=seconds))[0], HOURLY) < 1e-5


def test_a_stretch_at_a_faster_rate_is_thinned_to_the_usual_step():
    minutes = np.cumsum([1] * 100 + [5] * 300) + 4
    dataset, preparation = prepared(chain(400).set_axis(pd.to_datetime(minutes, unit="m")))
    assert preparation.step == pd.Timedelta("5min")
    assert not np.isnan(dataset.values).any()
    assert "between steps" in said(preparation)


def test_random_arrivals_do_not_swell_the_grid():
    seconds = np.random.default_rng(0).exponential(60, 400).cumsum()
    dataset, preparation = prepared(chain(400).set_axis(pd.to_datetime(seconds, unit="s")))
    assert 300 < len(dataset.values) < 1200
    assert "uneven" in said(preparation)


def test_resampling_averages():
    table = HOURLY.drop(HOURLY.index[40:50])
    dataset, preparation = prepared(table, resample="4h")
    assert distance(dataset, table.resample("4h").mean()) < 1e-5
    assert preparation.step == pd.Timedelta("4h")
    assert list(preparation.apply(table).index) == list(table.resample("4h").mean().index)


def test_gaps_can_be_ignored():
    assert len(prepared(HOURLY.drop(HOURLY.index[40:50]), gaps=False)[0].values) == 390


def test_rows_without_dates_are_resampled_by_a_number():
    assert len(prepared(chain(400), resample=4)[0].values) == 100
