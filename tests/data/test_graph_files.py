import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scdm_dist.data.formats.formulas import guard, unguard
from scdm_dist.data.graphs import read_edges, read_graph_file
from scdm_dist.data.read import read
from scdm_dist.errors import InputError
from scdm_dist.results.tables import write_table
from tests.data.systems import chain

NAMES = ["=1+1", "<script>", "a/b", "température", "007", "NA", "-5", "'@x", 'say "a,b"']
EDGES = pd.DataFrame({"source": NAMES[:-1], "target": NAMES[1:], "score": -np.arange(1.0, 9)})


@given(st.text("'=+-@\t\r a1"))
def test_guarding_is_safe_and_reversible(text):
    assert unguard(guard(text)) == text
    assert not guard(text).lstrip().startswith(("=", "+", "-", "@"))


@pytest.mark.parametrize("name", ["edges.csv", "edges.tsv", "edges.csv.gz", "edges.parquet"])
def test_names_come_back_from_an_edge_table(tmp_path, name):
    write_table(EDGES, tmp_path / name)
    assert read_edges(tmp_path / name).to_dict("list") == EDGES.to_dict("list")


def test_no_cell_is_a_formula_and_numbers_stay_numbers(capsys):
    write_table(EDGES, None)
    assert list(csv.reader(capsys.readouterr().out.splitlines()))[1] == ["'=1+1", "<script>", "-1.0"]


def test_names_come_back_from_a_header(tmp_path):
    write_table(chain(30).set_axis(NAMES[:5], axis=1), tmp_path / "series.csv", index=True)
    assert list(read(tmp_path / "series.csv").names) == NAMES[:5]


def test_a_matrix_is_source_by_target_in_every_format(tmp_path):
    names, matrix = ["007", "2", "3"], np.array([[0, 0, 1], [0, 0, 0], [0, 1, 0]])
    np.save(tmp_path / "a.npy", matrix)
    np.savez(tmp_path / "a.npz", A=matrix, variable_names=names)
    np.savetxt(tmp_path / "bare.csv", matrix, "%d", ",")
    pd.DataFrame(matrix, names, names).to_csv(tmp_path / "labelled.csv")
    pd.DataFrame(matrix, names, names).to_csv(tmp_path / "headed.csv", index=False)
    for path in tmp_path.iterdir():
        assert read_edges(path, names)[["source", "target"]].to_numpy().tolist() == [["007", "3"], ["3", "2"]]
        np.testing.assert_array_equal(read_graph_file(path), matrix)


def test_unknown_names_are_listed():
    with pytest.raises(InputError, match="names c, but the variables are a, b"):
        read_edges([("a", "c")], ["a", "b"])


PLAIN = "source,target,lag,score\n007,b,1,-0.75\nb,7,2,1200.5\ntotal,b,3,2.5\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "Known links,,,\nExported:,2024-01-01\n\n" + PLAIN,
        "sep=;\n" + PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "|"),
        PLAIN.replace("\n", ",\n") + ",,,,\nTotal,,6,1202.25,\n",
        PLAIN.replace("source,target,lag,score", "From,To,LAG,Score\n,,steps,"),
        PLAIN.replace("-0.75", "(0.75)").replace("1200.5", '"1,200.5"'),
    ],
)
def test_every_way_of_saving_an_edge_table_reads_the_same(tmp_path, text):
    (tmp_path / "edges.csv").write_text(text)
    assert read_edges(tmp_path / "edges.csv").to_dict("list") == {
        "source": ["007", "b", "total"],
        "target": ["b", "7", "b"],
        "lag": [1, 2, 3],
        "score": [-0.75, 1200.5, 2.5],
    }


@pytest.mark.parametrize(
    "text",
    [
        ";a;b;c\na;0;0,5;0\nb;0;0;\u22122\nc;0;0;0\n",
        "Weights\n,a,b,c,\na,0,0.5,0,\nb,0,0,-2,\nc,0,0,0,\n,,,,\nTotal,0,0.5,-2,\n",
    ],
)
def test_a_matrix_from_a_spreadsheet_loses_no_edge(tmp_path, text):
    (tmp_path / "matrix.csv").write_text(text, encoding="utf-8")
    assert read_edges(tmp_path / "matrix.csv").to_numpy().tolist() == [["a", "b", 0.5], ["b", "c", -2]]


@pytest.mark.parametrize("edges", range(1, 5))
def test_a_list_without_a_header_keeps_its_first_edge(tmp_path, edges):
    pairs = [[f"a{i}", f"b{i}"] for i in range(edges)]
    (tmp_path / "edges.csv").write_text("\n".join(map(",".join, pairs)))
    assert read_edges(tmp_path / "edges.csv").to_numpy().tolist() == pairs
