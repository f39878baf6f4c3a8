"""What was filled in is missing, and what really stood still is not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.data.systems import autoregressions, chain, prepared, said, stamped, wave, with_outages

BASE = chain()
STEP = np.arange(1000)


def unknown(table):
    dataset, preparation = prepared(table)
    found = np.isnan(dataset.values)
    np.testing.assert_array_equal(np.isnan(preparation.apply(table).values), found)
    return found


def in_gaps(length, share=0.2):
    """bool [row]."""
    down = np.repeat(np.random.default_rng(3).random(1000 // length) < share, length)
    return down & (length <= STEP) & (STEP < 990)


@pytest.mark.parametrize("fill", [pd.DataFrame.ffill, pd.DataFrame.interpolate])
@pytest.mark.parametrize("columns", [slice(None), slice(2, 3)])
@pytest.mark.parametrize("length", [1, 4, 25])
def test_filled_gaps_are_missing_again(fill, columns, length):
    holed = BASE.copy()
    holed.iloc[in_gaps(length), columns] = np.nan
    wrong = unknown(fill(holed).round(5)) != holed.isna().to_numpy()
    assert wrong.sum() <= 0.02 * holed.isna().sum(axis=None)


def test_a_recorder_that_stalls_holds_its_coarse_gauges_and_states_too():
    table = BASE.assign(gauge=chain(seed=1).x0.round(), state=STEP // 37 % 2 + (STEP % 101 < 9))
    held = table.mask(pd.Series(in_gaps(10)), axis=0).ffill()
    np.testing.assert_array_equal(unknown(held), np.tile(in_gaps(10), (7, 1)).T)


@pytest.mark.parametrize(
    ("fill", "kind"), [(pd.Series.ffill, "held"), (pd.Series.interpolate, "interpolated")]
)
@pytest.mark.parametrize("every", [2, 5, 12])
@pytest.mark.parametrize("decimals", [2, 12])
def test_a_slow_column_keeps_only_its_readings(fill, kind, every, decimals):
    table = BASE.assign(x1=fill(BASE.x1.where(STEP % every == 0)).round(decimals))
    found = unknown(table)
    np.testing.assert_array_equal(found[:-every, 1], STEP[:-every] % every > 0)
    assert not found[:, [0, 2, 3, 4]].any()
    preparation = prepared(table)[1]
    assert preparation.treatments()["read every"].tolist() == [1, every, 1, 1, 1]
    assert preparation.treatments()[kind]["x1"] >= 490
    assert f"every {every} steps: x1" in said(preparation)


def test_a_monthly_figure_in_daily_rows():
    table = stamped(chain(3000), step="D")
    first = table.index.day == 1
    np.testing.assert_array_equal(unknown(table.assign(x4=table.x4.where(first).ffill()))[:, 4], ~first)


def plateaus():
    random = np.random.default_rng(0)
    noise, spell = random.normal(size=(1000, 5)), np.cumsum(random.random((1000, 5)) < 0.04, axis=0)
    return {
        "states": spell % 2,
        "states of 0 and 255": spell % 2 * 255,
        "states of -1 and 1": spell % 2 * 2 - 1,
        "settings": np.take_along_axis(noise, spell, axis=0),
        "settings on a schedule": np.repeat(random.integers(0, 4, (100, 5)), 10, axis=0),
        "counters of rare events": spell,
        "meters of a machine that rests": np.cumsum(np.abs(noise) * (spell % 3 > 0), axis=0),
        "coarse gauges": (autoregressions(1.9, -0.9025, variables=5) / 100).round(1),
        "saturated gauges": np.clip(autoregressions(0.95, variables=5), -2, 3),
        "an idle level": np.where(spell % 3, 12 + noise, 4),
        "ramps": np.cumsum(np.take_along_axis(noise, spell, axis=0), axis=0),
        "prices in cents": (100 + autoregressions(1, variables=5) / 10).round(2),
    }


@pytest.mark.parametrize("kind", plateaus())
def test_real_plateaus_stay(kind):
    assert not unknown(np.hstack([plateaus()[kind], BASE])).any()


@pytest.mark.parametrize("code", [9999, 99.99, 255, 65535, -32768, 9.96921e36, 1e20, 4242424])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_codes_are_missing(code, kind):
    table = with_outages(BASE, code).astype(kind)
    np.testing.assert_array_equal(unknown(table), with_outages(BASE, np.nan).isna())
    assert prepared(table)[1].treatments()["codes"].notna().tolist() == [False] * 3 + [True] * 2


def test_a_column_may_have_several_codes():
    table = BASE.copy()
    table.iloc[[5, 70, 300, 301], 0] = [9999, -9999, 8888, 9999]
    assert np.argwhere(unknown(table)).tolist() == [[5, 0], [70, 0], [300, 0], [301, 0]]


def test_large_values_that_are_real_stay():
    table = BASE.assign(
        bright=np.clip(200 + 40 * chain(seed=1).x0, 0, 255).round(),
        spike=chain(seed=2).x0.mask(STEP == 7, 1e7),
        timeouts=(100 + 10 * chain(seed=3).x0).mask(STEP % 83 == 0, 5000),
    )
    assert not unknown(table).any()


def plant(heats):
    """A burner that rests now and then, and a room that it may heat."""
    on = np.cumsum(np.random.default_rng(1).random(1000) < 0.06) % 4 > 0
    power = on * (20 + BASE.x3)
    warmth = (0.15 * power.shift(1).fillna(0)).ewm(alpha=0.5).mean()
    return BASE.assign(x3=power, x4=BASE.x4 + heats * warmth)


def test_a_machine_that_is_off_moves_others_and_an_outage_does_not():
    assert not unknown(plant(heats=True)).any()
    assert prepared(plant(heats=True))[1].treatments()["really off"]["x3"]
    np.testing.assert_array_equal(unknown(plant(heats=False)), plant(heats=False) == 0)


def test_an_outage_that_keeps_to_one_time_of_day_is_still_one():
    table = stamped(chain(2000) + wave(2000) + 100)
    out = (table.index.hour < 6) & (table.index.day % 3 == 0)
    np.testing.assert_array_equal(unknown(table.assign(x4=table.x4.mask(out, 0)))[:, 4], out)


def test_new_data_can_be_kept_as_recorded():
    table = with_outages(BASE + 100, 0).assign(x0=BASE.x0.where(STEP % 5 == 0).ffill(), flat=2.5)
    table["copy"] = 2 * table.x1
    preparation, later = prepared(table)[1], table.assign(flat=2.5 + (STEP > 900))
    assert np.isnan(preparation.apply(later).values).sum() == 1000
    aligned = preparation.apply(later, as_recorded=True)
    np.testing.assert_allclose(aligned.restore(aligned.values), later, atol=1e-3)
    np.testing.assert_array_equal(preparation.apply(later).raw(), later)


@pytest.mark.parametrize(
    ("weights", "decimals"),
    [
        ([1, 1, 0, 1, 0], 12),
        ([1, 1, 0, 1, 0], 2),
        ([0.2] * 5, 3),
        ([0, 0, 0, 1, -1], 12),
        ([2, 0, 0.5, 0, 0], 4),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_total_is_no_cause(weights, decimals, order):
    parts = BASE + wave() * [1, 0, 0, 0, 0]
    dataset, preparation = prepared(parts.assign(total=parts @ weights).round(decimals).iloc[:, ::order])
    assert {preparation.names[i] for i in dataset.sources} == set(BASE)
    computed = preparation.treatments()["computed from"].dropna()
    assert computed.str.split(", ").map(set).to_dict() == {
        "total": set(BASE.columns[np.flatnonzero(weights)])
    }
    assert "not taken as causes: total" in said(preparation)


def test_a_total_of_hundreds():
    values = np.random.default_rng(0).normal(size=(300, 800))
    assert list(prepared(np.c_[values, values.sum(axis=1)])[1].totals) == [800]


def test_close_effects_and_shares_of_a_whole_are_no_totals():
    assert not prepared(BASE.assign(near=BASE.x0 + BASE.x3 + 0.02 * chain(seed=1).x0))[1].totals
    assert not prepared(BASE.sub(BASE.mean(axis=1), axis=0))[1].totals
    assert not prepared(BASE.assign(total=BASE.x0 + BASE.x3), required=[("total", "x4")])[1].totals


CELLS = st.sampled_from([0.0, 1.0, -1.0, 2.5, 9999.0, 1e-9, 1e30, np.nan, np.inf])


@settings(max_examples=40)
@given(
    arrays(np.float64, st.tuples(st.integers(8, 40), st.integers(1, 6)), elements=CELLS),
    st.integers(1, 5),
    st.sampled_from([np.array, lambda values: values.cumsum(axis=0)]),
    st.sampled_from([pd.DataFrame.copy, stamped, lambda table: table.assign(subject=table.index // 12)]),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_table_of_ties_and_holes_is_prepared(cells, repeats, shape, dress):
    values = shape(np.tile(np.repeat(cells, repeats, axis=0), (3, 1)))
    table = dress(pd.concat([chain(len(values)).iloc[:, :2], pd.DataFrame(values).add_prefix("odd")], axis=1))
    dataset, preparation = prepared(table)
    assert not np.isinf(dataset.values).any()
    assert np.isfinite(dataset.values[:, :2]).mean() > 0.9
    assert preparation.apply(table).values.shape == dataset.values.shape
