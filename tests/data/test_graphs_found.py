"""Ordinary messy data gives the right graph under default settings."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import scdm_dist as sd
from scdm_dist.data.graphs import read_edges
from tests.data.systems import CHAIN_EDGES, chain, ramps, stamped, wave, with_holes, with_outages

BASE = chain()
HOURLY = stamped(BASE)


def fit(data, **settings):
    return sd.fit(data, lag=3, progress=False, **settings)


def pairs(run):
    return set(zip(run.edges()["source"], run.edges()["target"], strict=True))


MESSY = {
    "a shared cycle": (BASE + wave(), "cycle of 24"),
    "a shared daily cycle": (HOURLY + wave(), "daily cycle"),
    "trends": (BASE + ramps(), "trend"),
    "scattered missing values": (with_holes(BASE), "Missing: 502"),
    "outages that follow each other": (with_outages(BASE, np.nan), "Missing: 200"),
    "outages stored as zero": (with_outages(BASE + 100, 0), "outages"),
    "absent rows": (HOURLY.sample(frac=0.7, random_state=0).sort_index(), "gap"),
    "shuffled and repeated rows": (
        pd.concat([HOURLY, HOURLY[5:6]]).sample(frac=1, random_state=0),
        "repeated",
    ),
    "clock changes": (
        stamped(chain(5500), "2023-03-20", zone="Europe/Berlin").tz_localize(None),
        "local time",
    ),
    "a copy last": (BASE.assign(copy=10 * BASE.x0), "x0 = copy"),
    "a copy first": (BASE.assign(copy=10 * BASE.x0).iloc[:, ::-1], "x0 = copy"),
    "useless columns": (BASE.assign(flat=1.0, blank=np.nan, remark="fine"), "remark"),
    "integers": ((3 * BASE).round().astype(int), ""),
    "extreme scales": (BASE * [1e9, 1e-6, 1, 1e9, 1e-6], ""),
    "a huge level": (BASE + 1e9, ""),
    "held over gaps": (BASE.where(pd.Series(BASE.index % 83 < 70), axis=0).ffill(), "Held"),
    "a code for missing": (with_outages(BASE, 65535), "Codes (65535)"),
    "a month column": ((BASE + wave(period=12)).assign(month=BASE.index % 12), "Counts of time"),
    "a long table": (HOURLY.reset_index().melt("time", var_name="name"), "long table"),
}


@pytest.mark.parametrize("mess", MESSY)
def test_the_graph_survives(mess):
    data, words = MESSY[mess]
    run = fit(data)
    assert run.edges()[["source", "target", "lag", "sign"]].sort_values("source").to_numpy().tolist() == [
        ["x0", "x1", 1, 1],
        ["x1", "x2", 2, -1],
    ]
    assert words in " ".join(run.preparation.summary)


def test_subjects_with_their_own_offsets_give_an_empty_graph(tmp_path):
    random = np.random.default_rng(0)
    for subject in range(20):
        table = pd.DataFrame(random.normal(size=(50, 5)) + 3 * random.normal(size=5), columns=list("abcde"))
        table[random.permutation(table.columns)].to_csv(tmp_path / f"{subject}.csv", index=False)
    assert pairs(fit(tmp_path)) == set()


def test_forecasts_have_the_cycle_the_trend_and_the_copy():
    table = stamped(chain(1300) + wave(1300) + ramps(1300))
    table["copy"] = -10 * table.x0
    error = fit(table[:1000]).forecast(table[1000:]) - table[1000:]
    assert (np.sqrt((error**2).mean()) < [1.2] * 5 + [12]).all()


def test_prior_knowledge_holds():
    assert pairs(fit(BASE, forbidden=[("x0", "x1")], targets=["x1"])) == set()
    assert pairs(fit(BASE, covariates=["x0"])) == {("x1", "x2")}
    assert pairs(fit(BASE, allowed=[*CHAIN_EDGES, ("x3", "x4")])) == CHAIN_EDGES


def test_awkward_names_survive_every_export(tmp_path):
    names = ["=1+1", "007", "<script>", "température", "a/b"]
    HOURLY.set_axis(names, axis=1).assign(flat=0).to_csv(tmp_path / "series.csv")
    places = pd.DataFrame({"name": names, "lat": np.arange(5.0), "lon": -np.arange(5.0)})
    run = fit(tmp_path / "series.csv", coordinates=places)
    for suffix in ("csv", "parquet", "graphml", "geojson"):
        run.export(tmp_path / f"graph.{suffix}")
    expected = {("=1+1", "007"), ("007", "<script>")}

    for suffix in ("csv", "parquet"):
        assert set(map(tuple, read_edges(tmp_path / f"graph.{suffix}").to_numpy()[:, :2])) == expected
    assert "\n=" not in (tmp_path / "graph.csv").read_text()
    for graph in (run.to_networkx(), nx.read_graphml(tmp_path / "graph.graphml")):
        assert (list(graph), set(graph.edges)) == ([*names, "flat"], expected)
        assert graph.edges["007", "<script>"]["lag"] == 2
    features = json.loads((tmp_path / "graph.geojson").read_text(encoding="utf-8"))["features"]
    lines = {each["properties"].get("source"): each["geometry"] for each in features}
    assert lines["007"] == {"type": "LineString", "coordinates": [[-1, 1], [-2, 2]]}
