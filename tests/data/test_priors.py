import networkx as nx
import numpy as np
import pandas as pd
import pytest

import scdm_dist as sd
from scdm_dist.config import Config
from scdm_dist.errors import InputError
from tests.data.systems import CHAIN_EDGES, chain, prepared, said

BASE = chain(100)
MATRIX = np.diag([1, 1, 0, 0], 1)
TABLE = pd.DataFrame(sorted(CHAIN_EDGES), columns=["source", "target"])
PLACES = pd.DataFrame(
    {"ID": list(BASE)[::-1], "Lat": 60.0, "Lng": [-170, -179.9, 179.8, 172, 170], "Lanes": 3}
)


def sought(data=BASE, **settings):
    dataset, preparation = prepared(data, **settings)
    target, source = np.nonzero(dataset.permitted(dataset.targets))
    return {
        (preparation.names[s], preparation.names[dataset.targets[t]])
        for s, t in zip(source, target, strict=True)
    }


@pytest.mark.parametrize(
    "graph",
    [
        TABLE,
        sorted(CHAIN_EDGES),
        MATRIX,
        pd.DataFrame(MATRIX, BASE.columns, BASE.columns),
        nx.DiGraph(CHAIN_EDGES),
    ],
)
def test_allowed_forbidden_and_required_edges_in_any_form(graph):
    assert sought(allowed=graph) == CHAIN_EDGES
    assert sought(forbidden=graph) == sought() - CHAIN_EDGES
    assert prepared(BASE, required=graph)[0].required.tolist() == [[0, 1], [1, 2]]
    config = Config(allowed=graph)
    assert Config.model_validate_json(config.model_dump_json()) == config


def test_required_edges_are_always_permitted():
    far = [("x0", "x4")]
    assert sought(required=far) == sought()
    assert sought(required=far, allowed=TABLE) == {*CHAIN_EDGES, *far}
    assert sought(required=far, coordinates=PLACES, nearest=1) >= set(far)
    copied = BASE.assign(copy=2 * BASE.x0)
    assert ("copy", "x1") in sought(copied, required=[("copy", "x1")], forbidden=[("x0", "x1")])


def test_required_edges_that_cannot_be_fitted_are_named():
    edges = [("flat", "x1"), ("x0", "x1"), ("x0", "x1"), ("x1", "x1"), ("x1", "x2")]
    dataset, preparation = prepared(BASE.assign(flat=1), required=edges, targets=["x1"])
    assert dataset.required.tolist() == [[0, 1]]
    assert "1 required edge" in said(preparation)
    assert "flat -> x1" in said(preparation)


def test_a_run_is_not_resumed_after_its_file_of_required_edges_changed(tmp_path):
    options = {"required": "known.csv", "out": "run", "progress": False}
    TABLE.to_csv("known.csv", index=False)
    sd.fit(BASE, 2, **options)
    TABLE[:1].to_csv("known.csv", index=False)
    with pytest.raises(InputError, match="other prior knowledge"):
        sd.fit(BASE, 2, resume=True, **options)


def test_a_check_needs_none_of_the_files_of_known_edges(monkeypatch, tmp_path):
    known = {"allowed": [*CHAIN_EDGES, ("x3", "x4")], "forbidden": [("x1", "x2")], "required": [("x0", "x1")]}
    for setting, edges in known.items():
        pd.DataFrame(edges, columns=["source", "target"]).to_csv(f"{setting}.csv", index=False)
    sd.fit(chain(), 2, out="run", progress=False, **{setting: f"{setting}.csv" for setting in known})
    monkeypatch.chdir(tmp_path / "run")
    checks = sd.check_graph(sd.load("."), chain(), refit=True, progress=False)
    assert checks.forecast.loc["discovered", "edges"] == 1


def test_covariates_and_targets():
    assert sought(covariates="x3,x4", targets=["x1"]) == {("x0", "x1"), ("x2", "x1")}
    assert prepared(BASE, covariates=["x3"])[0].covariates.tolist() == [3]


def test_a_chosen_copy_stands_for_its_group():
    assert {target for _, target in sought(BASE.assign(copy=2 * BASE.x0), targets=["copy"])} == {"copy"}


def test_the_nearest_are_found_on_the_globe(tmp_path):
    PLACES.to_csv(tmp_path / "meta.csv", index=False)
    nearest = {("x1", "x0"), ("x0", "x1"), ("x3", "x2"), ("x2", "x3"), ("x3", "x4")}
    for coordinates in (PLACES, PLACES.set_index("ID"), tmp_path / "meta.csv"):
        assert sought(coordinates=coordinates, nearest=1) == nearest
    assert sought(coordinates=PLACES, nearest=1, allowed=TABLE) == {("x0", "x1")}
    assert sought(coordinates=PLACES, nearest=50) == sought()


def test_integer_ids_join_text_names():
    _, preparation = prepared(
        BASE.set_axis(list("12345"), axis=1), coordinates=PLACES.assign(ID=[5, 4, 3, 2, 9])
    )
    np.testing.assert_array_equal(preparation.coordinates.longitude, [np.nan, 172, 179.8, -179.9, -170])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": ["y"]}, "targets names y"),
        ({"allowed": [("x0", "y")]}, "names y"),
        ({"targets": "x0", "covariates": "x0"}, "both"),
        ({"required": [("x0", "y")]}, "names y"),
        ({"required": TABLE, "forbidden": [("x1", "x2")]}, "x1 -> x2 cannot be both"),
        ({"required": TABLE, "covariates": "x0"}, "x0 -> x1, but covariates"),
        ({"nearest": 2}, "needs coordinates"),
        ({"nearest": 2, "coordinates": PLACES[1:]}, "coordinates for x4"),
        ({"coordinates": PLACES.assign(ID=list("abcde"))}, "names of the variables"),
    ],
)
def test_knowledge_that_does_not_fit_the_data_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        prepared(BASE, **settings)


def test_coordinates_from_a_spreadsheet(tmp_path):
    text = "Gauges\ncode;lat;lon\n007;47,5;\u22128,25\n7;46;(7,5)\nTotal;93,5;\n"
    (tmp_path / "meta.csv").write_text(text, encoding="utf-8")
    table = BASE[["x0", "x1"]].set_axis(["7", "007"], axis=1)
    places = prepared(table, coordinates=tmp_path / "meta.csv")[1].coordinates
    assert places.to_numpy().tolist() == [[46, -7.5], [47.5, -8.25]]
