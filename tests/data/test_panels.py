"""Many short sequences, and the order in which sequences and columns are given."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scdm_dist.data.read import read
from tests.data.systems import autoregressions, chain, prepared, ramps, stamped, wave, with_outages


@pytest.mark.parametrize("name", ["time", "step", "wave", "survey_year", "visit", "session"])
@pytest.mark.parametrize(("label", "count"), [("subject", 2), ("id", 5), ("person_id", 3), ("town", 4)])
def test_waves_in_any_order(name, label, count):
    values = chain(40 * count)
    subjects = np.repeat(range(40), count)
    keys = {label: [f"t{i}" for i in subjects] if label == "town" else subjects}
    table = values.assign(**keys, **{name: np.tile(2 * np.arange(count), 40)})
    series = read(table.sort_values(name, ascending=False, kind="stable"))
    assert (series.names, len(series.subjects)) == (tuple(values), 40)
    np.testing.assert_array_equal(series.values, values)


def test_months_that_start_in_summer_are_not_sorted():
    table = chain(120).assign(subject=np.repeat(range(10), 12), month=(np.arange(120) + 6) % 12 + 1)
    np.testing.assert_array_equal(read(table).values[:, 0], table.x0)


@pytest.mark.parametrize(
    ("step", "parts"),
    [
        ("QS", lambda t: {"year": t.year, "quarter": t.quarter}),
        ("QS", lambda t: {"Year": t.year, "Quarter": [f"Q{q}" for q in t.quarter]}),
        ("MS", lambda t: {"year": t.year, "month": t.month_name()}),
        ("W-MON", lambda t: {part: t.isocalendar()[part].to_numpy(int) for part in ("year", "week")}),
        ("D", lambda t: {"year": t.year, "doy": t.day_of_year}),
    ],
)
@pytest.mark.parametrize("countries", [1, 3])
def test_a_year_and_a_finer_part_are_the_time(step, parts, countries):
    index = pd.date_range("2019-10-01", periods=120, freq=step)
    tables = [chain(120, i).assign(country=f"c{i}", **parts(index)) for i in range(countries)]
    series = read(pd.concat(tables, ignore_index=True))
    assert (series.names, list(series.times)) == (tuple(chain()), list(index) * countries)


@pytest.mark.parametrize("length", [4, 7])
@pytest.mark.parametrize(("memory", "levels"), [(0, 2), (0.5, 2), (0, 0), (0.5, 0), (0.9, 0), (1, 0)])
def test_a_few_steps_tell_own_levels_from_memory(length, memory, levels):
    values = autoregressions(memory, length=length, variables=1500).reshape(length, 300, 5).swapaxes(0, 1)
    values = values + levels * np.random.default_rng(1).normal(size=(300, 1, 5))
    dataset, preparation = prepared(values)
    assert preparation.treatments()["offset"].tolist() == [levels > 0] * 5
    assert dataset.demeaned.tolist() == ([0, 1, 2, 3, 4] if levels else [])


def test_a_state_keeps_its_two_values_in_every_sequence():
    random = np.random.default_rng(0)
    parts = [
        (chain(300, seed) * 3**seed).assign(valve=np.cumsum(random.random(300) < 0.02) % (2 + seed) == 0)
        for seed in range(4)
    ]
    dataset, preparation = prepared(parts)
    assert len(np.unique(dataset.values[:, 5])) == 2
    assert preparation.treatments()["scale"].tolist() == [True] * 5 + [False]


PARTS = [
    with_outages(chain(length, seed) * (1 + seed) + wave(600)[5 * seed :][:length] + ramps(length) + 300, 0)
    for seed, length in enumerate([300, 300, 250, 400])
]
PARTS = [part.assign(copy=2 * part.x1, slow=part.x2.where(part.index % 4 == 0).ffill()) for part in PARTS]


@pytest.mark.parametrize("dress", [pd.DataFrame.copy, stamped])
@settings(max_examples=4)
@given(sequences=st.permutations(range(4)), columns=st.permutations(list(PARTS[0])))
def test_the_order_of_sequences_and_columns_changes_nothing(dress, sequences, columns):
    usual, fitted = prepared([dress(part) for part in PARTS])
    tables = [dress(PARTS[i][columns]) for i in sequences]
    dataset, preparation = prepared(tables)
    pieces = np.split(usual.values[:, PARTS[0].columns.get_indexer(columns)], usual.bounds[1:-1])
    np.testing.assert_allclose(dataset.values, np.vstack([pieces[i] for i in sequences]), atol=1e-3)
    assert np.diff(dataset.bounds).tolist() == [len(table) for table in tables]
    np.testing.assert_array_equal(dataset.sequence_order, np.argsort(sequences)[usual.sequence_order])
    np.testing.assert_allclose(preparation.apply(tables).values, dataset.values, atol=1e-3)
    assert preparation.treatments().sort_index().equals(fitted.treatments().sort_index())
