import unicodedata
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import scdm_dist as sd
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.read import read
from scdm_dist.errors import InputError
from tests.data.systems import chain, prepared, said, stamped

HOURLY = stamped(chain(100))
LABELS = pd.MultiIndex.from_product(
    [["web", "db"], ["cpu", "io"], ["mean"]], names=["host", "metric", "over"]
)
NESTED = HOURLY.iloc[:, :4].set_axis(LABELS, axis=1)
JOINED = ("web/cpu/mean", "web/io/mean", "db/cpu/mean", "db/io/mean")


def saved(table, name="a.csv", **options):
    (table.to_excel if name.endswith("xlsx") else table.to_csv)(name, **options)
    return name


@pytest.mark.parametrize(
    "source",
    [
        lambda: NESTED,
        lambda: [NESTED[:50], NESTED[50:].iloc[:, ::-1]],
        lambda: saved(NESTED),
        lambda: saved(NESTED.reset_index(drop=True)),
        lambda: saved(NESTED, "a.xlsx"),
        lambda: NESTED.melt(ignore_index=False).reset_index().drop(columns="over"),
    ],
)
def test_names_of_several_levels_keep_them(source, tmp_path):
    dataset, fitted = prepared(source())
    fitted.save(tmp_path)
    levels = Preparation.load(tmp_path).levels
    assert tuple(levels.index) == fitted.names == tuple("/".join(row) for row in levels.to_numpy())
    assert levels["host"].tolist() == ["web", "web", "db", "db"]
    assert levels["metric"].tolist() == ["cpu", "io"] * 2
    np.testing.assert_allclose(dataset.values, prepared(NESTED.to_numpy())[0].values, atol=1e-5)


def test_a_merged_heading_and_a_header_without_an_index():
    Path("a.csv").write_text("Servers\n,web,,db,\ntime,cpu,io,cpu,io\n" + NESTED.to_csv(header=False))
    assert read("a.csv").names == ("web/cpu", "web/io", "db/cpu", "db/io")
    assert read(saved(NESTED, index=False)).names == JOINED


def test_cells_with_units_and_states():
    table = pd.DataFrame(
        {
            "wait": ["121.1 ms", "1.5 s", "80ms", "900 \u00b5s", "n/a"],
            "memory": ["925 MiB", "1.5 GiB", "512 KiB", "1 MiB", "2 MiB"],
            "heat": ["21,5 °C", "-3,5 °C", "0 °C", "4 °C", "1 °C"],
            "calls": ["1.2k", "950", "3k", "1M", "2k"],
            "pump": ["ON", "OFF", "on", "Off", "ON"],
            "remark": ["no", "fine", "2 left", "up", "fine"],
        }
    )
    series = read(saved(table, index=False))
    expected = [
        [121.1, 1500, 80, 0.9, np.nan],
        [925, 1536, 0.5, 1, 2],
        [21.5, -3.5, 0, 4, 1],
        [1.2, 0.95, 3, 1000, 2],
        [1, 0, 1, 0, 1],
    ]
    np.testing.assert_allclose(series.values.T, expected)
    assert series.units == {"wait": "ms", "memory": "MiB", "heat": "°C", "calls": "k"}


def test_new_data_and_other_files_are_brought_to_the_same_unit():
    def timed(unit, size):
        return HOURLY.assign(x0=[f"{value / size} {unit}" for value in HOURLY.x0])

    dataset, preparation = prepared(timed("ms", 1))
    assert "x0 in ms" in said(preparation)
    for later in (timed("s", 1000), HOURLY):
        np.testing.assert_allclose(preparation.apply(later).values, dataset.values, atol=1e-5)
    np.testing.assert_allclose(read([timed("ms", 1), timed("s", 1000)]).values[100:], HOURLY)
    with pytest.raises(InputError, match=r"x0 \(kg, ms\)"):
        preparation.apply(timed("kg", 1))


def test_each_variable_of_a_long_table_has_its_unit():
    long = pd.DataFrame({"time": HOURLY.index[:2].repeat(3), "metric": ["wait", "memory", "pump"] * 2})
    series = read(long.assign(value=["2 ms", "1 GiB", "ON", "3 ms", "2 GiB", "OFF"]))
    assert (series.values.tolist(), series.units) == ([[2, 1, 1], [3, 2, 0]], {"wait": "ms", "memory": "GiB"})


def test_labels_that_look_like_states_or_quantities_stay_labels():
    long = pd.DataFrame({"time": HOURLY.index.repeat(2), "bytes": chain(200).x0})
    assert read(long.assign(direction=["up", "down"] * 100)).names == ("up", "down")
    assert read(long.assign(height=["2m", "10m"] * 100)).names == ("2m", "10m")


@pytest.mark.parametrize(("own", "other"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_names_match_in_either_normal_form(own, other):
    def spelled(form):
        return [
            unicodedata.normalize(form, name) for name in ("Zürich", "Genève", "Málaga", "Århus", "Nîmes")
        ]

    table, (a, b, c, d, e) = HOURLY.set_axis(spelled(own), axis=1), spelled(other)
    places = pd.DataFrame({"name": spelled(other), "x": range(5), "y": 0})
    knowledge = {"targets": [b], "covariates": [d], "required": [(a, b)], "forbidden": [(c, b)]}
    dataset, preparation = prepared(table, ignore=[e], coordinates=places, **knowledge)
    assert list(preparation.names) == spelled(own)[:4]
    assert (dataset.required.tolist(), dataset.forbidden.tolist()) == ([[0, 1]], [[2, 1]])
    assert preparation.coordinates.x.tolist() == [0, 1, 2, 3]
    renamed = table.set_axis(spelled(other), axis=1)
    np.testing.assert_allclose(preparation.apply(renamed).values, dataset.values, atol=1e-5)
    assert list(read([table, renamed]).names) == spelled(own)
    long = pd.concat([table[:60].melt(ignore_index=False), renamed[60:].melt(ignore_index=False)])
    assert list(read(long).names) == spelled(own)


def test_control_characters_leave_graphml_valid():
    names = ["a\x1b[0m", "a\\x1b[0m", "nul\x00", "tab\there", "e"]
    sd.fit(chain().set_axis(names, axis=1), 2, progress=False).export("graph.graphml")
    graph = nx.read_graphml("graph.graphml")
    assert list(graph) == ["a\\x1b[0m_", "a\\x1b[0m", "nul\\x00", "tab\there", "e"]
    assert graph.has_edge("a\\x1b[0m_", "a\\x1b[0m")


def test_a_few_rows_of_one_metric_keep_their_time_column(tmp_path):
    columns = pd.MultiIndex.from_product([["db", "api", "web"], ["latency"]], names=["service", "metric"])
    times = pd.Index(1.7e9 + 300 * np.arange(5), name="unix_timestamp")
    pd.DataFrame(np.random.default_rng(0).random((5, 3)), times, columns).to_csv(tmp_path / "cut.csv")
    assert sd.read(tmp_path / "cut.csv").names == ("db", "api", "web")
