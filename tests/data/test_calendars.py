"""A cycle follows the calendar that the data follows, and a column that counts time is no cause."""

import numpy as np
import pandas as pd
import pytest

import scdm_dist as sd
from scdm_dist.data.preparation import Preparation
from tests.data.systems import autoregressions, chain, distance, prepared, said, stamped, wave


def shifts(index, zones, weekends=True):
    """A step of 8 during each of five shifts, by the clock of its zone."""
    local = [index.tz_convert(zone) for zone in np.resize(zones, 5)]
    working = [
        (t.hour >= 6 + i % 3) & (t.hour < 15 + i) & (weekends | (t.day_of_week < 5))
        for i, t in enumerate(local)
    ]
    return 8.0 * np.transpose(working)


@pytest.mark.parametrize(
    ("zones", "start", "step"),
    [
        (["America/Denver"], "2023-10-01", "h"),
        (["Pacific/Auckland"], "2022-03-01", "h"),
        (["America/Asuncion"], "2019-09-01", "h"),
        (["Europe/Lisbon"], "2021-03-10", "30min"),
        (["Europe/Rome"], "2021-01-01", "2h"),
        (["Europe/Rome", "America/Toronto", "Asia/Tokyo"], "2021-02-10", "h"),
    ],
)
@pytest.mark.parametrize("stamp_zone", ["UTC", None])
def test_working_hours_follow_their_own_clocks(zones, start, step, stamp_zone):
    table = stamped(chain(2000), start, step, "UTC")
    dataset, preparation = prepared((table + shifts(table.index, zones)).tz_convert(stamp_zone))
    assert distance(dataset, table) < 0.32
    assert "by the clocks of" in said(preparation)


def test_the_next_clock_change_is_foreseen(tmp_path):
    table = stamped(chain(7500), "2023-02-15", zone="UTC")
    added = shifts(table.index, ["Europe/Rome"])
    prepared((table + added)[:2000])[1].save(tmp_path)
    offset = Preparation.load(tmp_path).apply((table + added)[6000:]).offset
    assert np.abs(offset - added[6000:]).max() < 1


def test_no_zone_is_named_for_a_cycle_that_keeps_to_its_stamps():
    table = stamped(chain(2000), "2023-02-15", zone="UTC")
    assert "clocks" not in said(prepared(table + shifts(table.index, ["UTC"]))[1])


def test_sharp_weekly_edges_leave_no_spikes():
    table = stamped(chain(6000), step="15min", zone="UTC")
    added = shifts(table.index, ["UTC"], weekends=False)
    dataset, preparation = prepared(table + added)
    left = dataset.values * preparation.scale - table.to_numpy()
    assert np.abs(left).max() < 2.5


@pytest.mark.parametrize("months", [(5, 6, 7), (12, 1), (9,)])
def test_one_season_of_many_years_whether_the_rest_is_dropped_or_blank(months):
    table = stamped(chain(3000), "2012-01-01", "D")
    season, seasonal = table.index.month.isin(months), table + wave(3000, 365.25)
    dropped, _ = prepared(seasonal[season])
    assert distance(dropped, table[season]) < 0.4
    blank, _ = prepared(seasonal.where(pd.Series(season, table.index), axis=0))
    np.testing.assert_array_equal(blank.values, dropped.values)
    np.testing.assert_array_equal(blank.bounds, dropped.bounds)


def test_a_long_blank_stretch_without_dates_equals_its_absence():
    table = chain() + wave()
    table.iloc[300:600] = np.nan
    np.testing.assert_array_equal(prepared(table)[0].values, prepared(table.dropna())[0].values)


@pytest.mark.parametrize("days", [2.1, 2.8, 3.3])
def test_a_few_days_show_their_daily_cycle(days):
    table = stamped(chain(int(288 * days)), step="5min")
    assert distance(prepared(table + wave(len(table), 288))[0], table) < 0.45


@pytest.mark.parametrize("days", [2.1, 3.3])
@pytest.mark.parametrize("memory", [0, 0.95, 1])
def test_a_few_days_of_wandering_have_no_cycle(days, memory):
    table = pd.DataFrame(autoregressions(memory, length=int(288 * days)))
    assert prepared(stamped(table, step="5min"))[0].periods == ()


@pytest.mark.parametrize(
    ("name", "period", "dwell"), [("month", 12, 1), ("Wochentag", 7, 1), ("hour", 96, 4)]
)
def test_a_column_that_counts_time_gives_the_period(name, period, dwell):
    base = chain(20 * period)
    table = (base + wave(len(base), period)).assign(**{name: np.arange(len(base)) % period // dwell})
    dataset, preparation = prepared(table)
    assert (dataset.periods, dataset.sources.tolist()) == ((period,), [0, 1, 2, 3, 4])
    assert preparation.treatments()["calendar"].tolist() == [False] * 5 + [True]
    aligned = preparation.apply(table[50:])
    assert not aligned.values[:, 5].any()
    np.testing.assert_allclose(aligned.restore(aligned.values)[name], table[name][50:], atol=1e-6)


def test_parts_of_the_date_beside_the_date_are_no_causes():
    table = stamped(chain(), step="D")
    index = table.index
    table = table.assign(year=index.year, month=index.month, day=index.day, weekday=index.day_of_week)
    assert prepared(table)[0].sources.tolist() == [0, 1, 2, 3, 4]


def test_a_counter_that_is_reset_at_any_time_is_a_variable():
    resets = np.random.default_rng(0).random(1000) < 0.03
    uptime = pd.Series(resets).groupby(resets.cumsum()).cumcount()
    assert 5 in prepared(chain().assign(uptime=uptime))[0].sources


def test_a_cycle_is_named_by_its_fundamental():
    assert prepared(chain() + wave(period=11) / 3 + wave(period=5.5))[0].periods == (11,)


def test_lags_of_months_are_given_in_words():
    lags = pd.Series([1, 2])
    assert prepared(stamped(chain(99), step="QS"))[1].clock.lengths(lags).tolist() == [
        "1 quarter",
        "2 quarters",
    ]
    assert prepared(stamped(chain(99)))[1].clock.lengths(lags)[1] == pd.Timedelta("2h")


def test_the_future_of_month_ends_is_month_ends():
    times = pd.date_range("2015-01-31", periods=102, freq="ME")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(102, 2)), times)
    assert sd.fit(table, 1, progress=False).forecast(table, future=3).index[-3:].is_month_end.all()
