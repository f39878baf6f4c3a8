import io

import numpy as np
import pandas as pd
import pytest

from scdm_dist.data.read import read
from scdm_dist.errors import InputError
from tests.data.systems import chain, stamped

WIDE = stamped(chain(40))
LONG = WIDE.reset_index().melt("time", var_name="name")


@pytest.mark.parametrize(
    "long",
    [
        LONG,
        LONG.sample(frac=1, random_state=0),
        LONG.set_axis(["when", "what", "level"], axis=1),
        LONG.set_index(["time", "name"]),
        LONG.astype({"name": "category"}),
        LONG.assign(time=np.tile(np.arange(40), 5)).rename(columns={"time": "t"}),
        pd.concat([LONG, LONG[:3]]),
        LONG.assign(name=["X0.", *LONG.name[1:]]),
    ],
)
def test_a_long_table_equals_the_wide_one(long):
    np.testing.assert_array_equal(read(long).select(WIDE.columns), WIDE)


def test_numeric_ids_name_the_variables_of_a_long_table():
    long = LONG.assign(name=np.repeat([7, 8, 9, 11, 12], 40)).set_axis(["time", "gauge", "flow"], axis=1)
    assert read(long).names == ("7", "8", "9", "11", "12")


def test_two_labels_together_name_a_variable():
    hosts = pd.concat([LONG.assign(host="10.0.0.1"), LONG.assign(host="10.0.0.2", value=-LONG.value)])
    series = read(hosts)
    np.testing.assert_array_equal(series.select(["x1/10.0.0.1", "x1/10.0.0.2"]), np.outer(WIDE.x1, [1, -1]))


def test_variables_stamped_at_their_own_instants_are_lined_up():
    random = np.random.default_rng(0)
    delay = np.repeat([5, 400, 900, 1800, 2000], 40) + random.uniform(-20, 20, 200)
    series = read(LONG.assign(time=LONG.time + pd.to_timedelta(delay, unit="s")))
    np.testing.assert_array_equal(series.values, WIDE)


def test_two_values_for_one_cell_are_refused():
    with pytest.raises(InputError, match="x0 has two different values at 2024-01-01 02:00"):
        read(pd.concat([LONG, LONG[2:3].assign(value=9.0)]))


def subjects(label):
    return pd.concat([chain(40, seed).assign(**label(seed)) for seed in range(3)], ignore_index=True)


@pytest.mark.parametrize(
    "table",
    [
        subjects(lambda i: {"subject": i}),
        subjects(lambda i: {"Participant ID": f"p{i}"}),
        subjects(lambda i: {"who": f"p{i}", "time": WIDE.index}).sort_values(["time", "who"]),
        subjects(lambda i: {"id": i, "t": range(40)}),
        subjects(lambda i: {"Time": np.arange(40) * 0.5}),
        subjects(lambda i: {"subject": i, "time": WIDE.index}).melt(["subject", "time"]),
        pd.concat([chain(40, seed) for seed in range(3)]),
        pd.concat({f"p{seed}": chain(40, seed) for seed in range(3)}),
        [chain(40, 0), chain(40, 1).iloc[:, ::-1], chain(40, 2)],
        np.stack([chain(40, seed) for seed in range(3)]),
    ],
)
def test_subjects_become_sequences(table):
    series = read(table)
    assert series.names == tuple(WIDE.columns)
    assert series.bounds.tolist() == [0, 40, 80, 120]
    np.testing.assert_array_equal(series.values[40:80], chain(40, 1))


def test_measurements_with_the_names_of_keys_stay_variables():
    names = ["time", "t", "run", "signal", "value"]
    assert list(read(chain(200).set_axis(names, axis=1)).names) == names
    counts = pd.DataFrame(
        np.random.default_rng(0).poisson(3, (200, 4)), columns=["n", "session", "day", "volume"]
    )
    assert list(read(counts).names) == list(counts.columns)


def test_other_column_types():
    table = WIDE.astype({"x0": "Float64", "x1": str}).assign(on=WIDE.x2 > 0, remark="fine", nothing=None)
    series = read(table)
    assert series.names == (*WIDE.columns, "on", "nothing")
    np.testing.assert_allclose(series.values[:, :5], WIDE)
    assert "remark" in " ".join(series.notes)


def test_files_of_different_variables_are_refused():
    with pytest.raises(InputError, match="same column names"):
        read([WIDE, WIDE.add_prefix("other_")])


def test_columns_can_be_left_out():
    for data in (WIDE, LONG, WIDE.to_numpy(), read(WIDE)):
        assert read(data, ignore=["x1"], first_variables=3).names == ("x0", "x2", "x3")
    with pytest.raises(InputError, match="x9"):
        read(WIDE, ignore="x9")


def test_row_numbers_show_gaps_but_never_reorder(tmp_path):
    table = chain(40)
    assert list(read(table.drop([5, 6])).times) == [*range(5), *range(7, 40)]
    assert read(pd.concat([chain(400), table + 1])).bounds.tolist() == [0, 400, 440]
    for reordered in (table[::-1], table.sort_values("x0")):
        reordered.to_csv(tmp_path / "a.csv")
        np.testing.assert_array_equal(read(reordered).values, reordered)
        np.testing.assert_allclose(read(tmp_path / "a.csv").values, reordered)


def test_a_time_in_several_columns():
    table, index = WIDE.reset_index(drop=True), WIDE.index
    apart = table.assign(year=index.year, month=index.month, day=index.day, hour=index.hour)
    for parts in (
        apart,
        table.assign(date=index.date, hour=index.hour),
        table.assign(a=index.date, b=index.time),
    ):
        series = read(parts)
        assert (series.names, list(series.times)) == (tuple(WIDE), list(index))


def test_a_year_and_a_month_are_a_time():
    months = pd.date_range("2001-01-01", periods=40, freq="MS")
    series = read(chain(40).assign(year=months.year, month=months.month))
    assert (series.names, list(series.times)) == (tuple(WIDE), list(months))


def test_a_column_to_ignore_may_be_in_some_sequences_only():
    series = read([WIDE, WIDE.assign(spike=1.0)], ignore="spike")
    assert (series.names, series.notes) == (tuple(WIDE), ("Left out, as asked: spike.",))


def test_lining_up_variables_hides_no_second_value():
    long = LONG.assign(time=LONG.time + pd.to_timedelta(np.repeat([5, 400, 900, 1800, 2000], 40), unit="s"))
    again = long[2:3].assign(value=9.0)
    with pytest.raises(InputError, match="x0 has two different values at 2024-01-01 02:00:05"):
        read(pd.concat([long, again]))
    later = again.assign(time=again.time + pd.Timedelta("1s"))
    assert "Left out 1 value" in " ".join(read(pd.concat([long, later])).notes)


@pytest.mark.parametrize("data", [io.StringIO("a,b"), [[1, 2], [3]], {"a": [1, 2], "b": [3]}])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(InputError):
        read(data)
