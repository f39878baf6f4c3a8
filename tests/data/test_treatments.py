"""Each treatment acts where it is needed, and nowhere else."""

import numpy as np
import pandas as pd
import pytest

import scdm_dist as sd
from tests.data.systems import (
    autoregressions,
    chain,
    distance,
    prepared,
    ramps,
    said,
    stamped,
    wave,
    with_holes,
    with_outages,
)

BASE = chain()
TIME = np.arange(1000)[:, None]


@pytest.mark.parametrize("dress", [lambda table: table, stamped, with_holes])
@pytest.mark.parametrize(
    ("added", "words"),
    [
        (wave(), "cycle"),
        (wave(period=37.3), "cycle of 37.3 "),
        (wave(period=7) + wave(period=50), "cycle"),
        (10.0 * (wave() > 3), "cycle"),
        (ramps(), "trend"),
        (ramps() ** 2 / 10, "trend"),
        (wave() + ramps(), "trend"),
    ],
)
def test_cycles_and_trends_are_removed(dress, added, words):
    dataset, preparation = prepared(dress(BASE + added))
    assert distance(dataset, BASE) < 0.2
    assert words in said(preparation)


def test_only_the_series_that_have_a_cycle_lose_it():
    dataset, preparation = prepared(stamped(BASE + wave() * [1, 1, 0, 0, 0]))
    assert "daily cycle, in x0, x1." in said(preparation)
    np.testing.assert_allclose(dataset.values[:, 2:], prepared(BASE)[0].values[:, 2:], atol=1e-4)


def test_weekends_are_a_weekly_cycle():
    table = stamped(chain(2000))
    busy = np.outer(table.index.day_of_week < 5, np.ones(5)) * wave(2000)
    dataset, preparation = prepared(table + busy)
    assert distance(dataset, table) < 0.4  # fitting 168 hours on 12 weeks itself leaves 0.3
    assert "weekly" in said(preparation)
    assert dataset.periods == (24, 168)


@pytest.mark.parametrize("local", [True, False])
def test_a_daily_cycle_may_follow_the_local_clock_or_the_sun(local):
    table = stamped(chain(2000), "2023-02-15", zone="Europe/Berlin")
    assert distance(prepared(table + (wave(24)[table.index.hour] if local else wave(2000)))[0], table) < 0.1


def test_a_cycle_seen_only_in_office_hours():
    table = stamped(chain(3000))
    closed = (table.index.hour < 8) | (table.index.hour > 17)
    _, preparation = prepared((table + wave(3000))[~closed])
    np.testing.assert_allclose(preparation.scale, table.std(), rtol=0.1)


def test_sequences_without_dates_may_start_anywhere_in_the_cycle():
    parts = [chain(300, seed) for seed in range(4)]
    dataset, _ = prepared([part + wave(400)[7 * i :][:300] for i, part in enumerate(parts)])
    assert distance(dataset, pd.concat(parts)) < 0.2


RHYTHM = 2 * np.cos(2 * np.pi / 24)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "dynamics",
    [(0, 0), (0.5, 0), (0.95, 0), (1, 0), (0.95 * RHYTHM, -(0.95**2)), (0.99 * RHYTHM, -(0.99**2))],
)
def test_dynamics_are_left_alone(dynamics, seed):
    assert prepared(autoregressions(*dynamics, seed=seed))[1].summary[1:] == []


@pytest.mark.parametrize("name", ["lorenz96", "eeg", "fmri", "additive"])
def test_simulated_systems_are_left_alone(name):
    series, _ = sd.simulate(name, variables=20, length=500, seed=0, sequences=2)
    assert prepared(series)[1].summary[1:] == []


@pytest.mark.parametrize("size", [0.5, 5, 1000])
@pytest.mark.parametrize(("subjects", "length"), [(20, 50), (3, 400), (60, 12)])
def test_offsets_of_subjects_are_removed(size, subjects, length):
    random = np.random.default_rng(0)
    dataset, _ = prepared(
        random.normal(size=(subjects, length, 5)) + size * random.normal(size=(subjects, 1, 5))
    )
    assert np.abs(dataset.values.reshape(subjects, length, 5).mean(axis=1)).max() < 1e-3


def test_scales_of_subjects_are_removed():
    dataset, preparation = prepared([chain(200, seed) * 3**seed for seed in range(4)])
    np.testing.assert_allclose(dataset.values.reshape(4, 200, 5).std(axis=1), 1, atol=0.01)
    assert "scale" in said(preparation)


@pytest.mark.parametrize("start", [3.2, 20])
def test_trajectories_from_different_states_keep_their_levels(start):
    values = np.random.default_rng(0).normal(size=(46, 21, 30))
    values[:, 0] *= start
    for t in range(1, 21):
        values[:, t] += 0.95 * values[:, t - 1]
    assert "offset" not in said(prepared(values)[1])


@pytest.mark.parametrize(
    "table", [BASE + 100, BASE - 100, BASE, BASE + 3, (BASE * 10 + 300).round(), BASE + 100 + wave()]
)
def test_zeros_that_are_outages_are_missing(table):
    dataset, preparation = prepared(with_outages(table, 0))
    np.testing.assert_array_equal(np.isnan(dataset.values), with_outages(table, np.nan).isna())
    assert "outages, and so missing: 200 values" in said(preparation)


@pytest.mark.parametrize(
    "make",
    [
        lambda random: random.poisson(0.3, (1000, 5)),
        lambda random: random.poisson(6, (1000, 5)),
        lambda random: random.poisson(np.exp(1.5 * BASE)),
        lambda random: random.poisson(np.maximum(20 * wave(), 0)),
        lambda random: random.poisson(20, (1000, 5)) * (random.random((1000, 5)) < 0.8),
        lambda random: np.maximum(BASE, 0),
        lambda random: BASE > 0,
        lambda random: BASE.round(),
        lambda random: (BASE > 0) * random.normal(100, 1, (1000, 5)),
    ],
)
def test_real_zeros_stay(make):
    assert not np.isnan(prepared(make(np.random.default_rng(0)))[0].values).any()


@pytest.mark.parametrize("copy", [10 * BASE.x0, (32 - 18 * BASE.x0).round(1), with_holes(BASE).x0])
@pytest.mark.parametrize("order", [1, -1])
def test_a_linear_copy_leaves_the_same_original_in_any_order(copy, order):
    dataset, preparation = prepared(BASE.assign(copy=copy).iloc[:, ::order])
    assert preparation.copies == [["x0", "copy"]]
    assert {preparation.names[i] for i in dataset.sources} == set(BASE)


def test_copies_are_found_among_thousands():
    values = np.random.default_rng(0).normal(size=(200, 2000))
    values[:, 1500] = 1 - 3 * values[:, 20]
    assert prepared(values)[1].copies == [["x20", "x1500"]]


def test_close_relatives_are_not_copies():
    walk = BASE.x3.cumsum()
    table = BASE.assign(walk=walk, follower=walk.shift(1), noisy=BASE.x0 + 0.1 * BASE.x4)
    assert prepared(table)[1].copies == []
    table.iloc[500] = 1e6
    assert prepared(table)[1].copies == []


def test_columns_with_nothing_to_learn_from_stay_isolated():
    table = stamped(BASE.assign(flat=0.1, blank=np.nan, hour=TIME % 24, remark="fine"))
    dataset, preparation = prepared(table)
    assert preparation.names[5:] == ("flat", "blank", "hour")
    assert dataset.sources.tolist() == dataset.targets.tolist() == [0, 1, 2, 3, 4]
    assert not dataset.values[:, 5:].any()
    assert all(name in said(preparation) for name in ("flat", "blank", "hour", "remark"))


@pytest.mark.parametrize("table", [BASE * [1e9, 1e-6, 1, 1e30, 1e-30], BASE + 1e9, BASE + 1e13])
def test_units_do_not_matter(table):
    assert distance(prepared(table)[0], BASE) < 2e-3


def test_infinities_are_missing():
    dataset, preparation = prepared(with_outages(BASE, np.inf))
    assert np.isnan(dataset.values).sum() == 200
    assert "Infinite" in said(preparation)


MESSY = [with_outages(chain(500, seed) + wave(500) + ramps(500) + 500 * (seed + 1), 0) for seed in range(2)]
MESSY = [part.assign(copy=2 * part.x0) for part in MESSY]


@pytest.mark.parametrize(
    ("switch", "words"),
    [
        ("outages", "outages"),
        ("duplicates", "duplicates"),
        ("offsets", "own offset"),
        ("trends", "trend"),
        ("cycles", "cycle"),
    ],
)
def test_each_treatment_can_be_switched_off(switch, words):
    assert words in said(prepared(MESSY)[1])
    assert words not in said(prepared(MESSY, **{switch: False})[1])


def test_blocks_of_columns_give_the_same_dataset(monkeypatch):
    values = autoregressions(0.5) + np.tile(wave() + ramps(), 6)
    whole = prepared(values)[0].values
    monkeypatch.setattr("scdm_dist.data.preparation.blocks._BLOCK_VALUES", 1)
    np.testing.assert_allclose(prepared(values)[0].values, whole, atol=1e-3)


def test_rows_after_the_training_share_change_nothing_before_it():
    table = BASE + wave() + ramps()
    changed = table.copy()
    changed[700:] += 50
    np.testing.assert_array_equal(
        prepared(table, 0.7)[0].values[:700], prepared(changed, 0.7)[0].values[:700]
    )


def test_the_callers_array_is_untouched():
    values = with_outages(BASE + 100, 0).to_numpy().copy()
    before = values.copy()
    prepared(values)[1].apply(values)
    np.testing.assert_array_equal(values, before)


def test_customary_codes_are_missing():
    dataset, preparation = prepared(with_outages(BASE, -999.9))
    assert distance(dataset, with_outages(BASE, np.nan)) < 1e-5
    assert preparation.treatments()["outages"].tolist() == [0, 0, 0, 100, 100]
    assert np.isnan(preparation.apply(BASE[:3] * 0 - 999.9).values).all()
    assert not np.isnan(prepared((BASE * 40).round().clip(lower=-99))[0].values).any()


def test_a_trend_that_no_cubic_follows():
    assert distance(prepared(BASE + 10 * np.exp(TIME / 200))[0], BASE) < 0.3


def test_rows_of_zeros_in_centred_data_are_missing():
    table = BASE.assign(motion=chain(seed=1).x0, spikes=np.random.default_rng(0).poisson(1, 1000))
    censored = table.copy()
    censored.iloc[5::17, :5] = 0
    dataset, preparation = prepared(censored)
    for values in (dataset.values, preparation.apply(censored).values):
        np.testing.assert_array_equal(np.isnan(values), censored != table)


def test_zeros_that_meet_by_chance_stay():
    returns = BASE * (np.random.default_rng(0).random(BASE.shape) < 0.7)
    assert not np.isnan(prepared(returns)[0].values).any()


@pytest.mark.parametrize("trends", [True, False])
def test_equal_values_stay_equal_beside_columns_with_a_cycle(trends):
    """Discovery ranks values, and would take rounding errors for differences."""
    errors = np.random.default_rng(0).poisson(0.05, 1000)
    dataset, _ = prepared((BASE + wave()).assign(errors=errors), trends=trends)
    assert len(np.unique(dataset.values[:, -1])) == len(np.unique(errors))
