import lzma
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import savemat

from scdm_dist.data.graphs import read_edges
from scdm_dist.data.read import read
from scdm_dist.errors import InputError
from tests.data.systems import chain, stamped

TABLE = stamped(chain(40).round(6))
GAUGES = xr.DataArray(TABLE, dims=["time", "gauge"], name="flow")
WRITERS = {
    "a.xlsx": lambda path: TABLE.to_excel(path, startrow=2, startcol=1),
    "a.nc": lambda path: TABLE.to_xarray().to_netcdf(path, engine="h5netcdf"),
    "classic.nc": lambda path: GAUGES.T.to_netcdf(path, engine="scipy"),
    "a.jsonl": lambda path: TABLE.reset_index().to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "a.arrow": lambda path: TABLE.reset_index().to_feather(path),
    "a.csv.xz": lambda path: path.write_bytes(lzma.compress(TABLE.to_csv().encode())),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_comes_back(tmp_path, name):
    WRITERS[name](tmp_path / name)
    for where in (tmp_path / name, tmp_path):
        series = read(where)
        assert (series.names, list(series.times)) == (tuple(TABLE), list(TABLE.index))
        np.testing.assert_allclose(series.values, TABLE)


@pytest.mark.parametrize(
    "stored",
    [
        {"signals": TABLE.to_numpy(), "rate": 250, "names": np.array(list(TABLE), object)},
        {"study": {"signals": TABLE.to_numpy(), "remark": "fine"}},
        {name: column.to_numpy() for name, column in TABLE.items()},
    ],
)
def test_matlab_matrices_structs_and_vectors(stored):
    savemat("a.mat", stored)
    assert read("a.mat").names == tuple(TABLE)
    np.testing.assert_array_equal(read("a.mat").values, TABLE)


def test_netcdf_variables_at_several_places_with_their_fill_value():
    dataset = xr.Dataset({"flow": GAUGES.where(GAUGES < 2), "rain": GAUGES[:, 0].drop_vars("gauge")})
    dataset.to_netcdf("a.nc", encoding={"flow": {"_FillValue": -1234.0}})
    for series in (read("a.nc"), read(dataset)):
        assert series.names == (*(f"flow/{name}" for name in TABLE), "rain")
        np.testing.assert_array_equal(series.values[:, :5], TABLE.where(TABLE < 2))
    assert read("a.nc", key="flow").names == tuple(TABLE)


def test_netcdf_names_its_extra(monkeypatch, tmp_path):
    WRITERS["a.nc"]("a.nc")
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(InputError, match=r"scdm-dist\[netcdf\]"):
        read("a.nc")


def test_sheets_are_chosen_by_key():
    with pd.ExcelWriter("a.xlsx") as book:
        TABLE.to_excel(book, sheet_name="raw")
        (2 * TABLE).to_excel(book, sheet_name="doubled")
    assert "doubled" in " ".join(read("a.xlsx").notes)
    np.testing.assert_allclose(read("a.xlsx", key="doubled").values, 2 * TABLE)
    with pytest.raises(InputError, match="raw, doubled"):
        read("a.xlsx", key="other")


def test_a_graph_in_a_spreadsheet():
    pd.DataFrame({"source": ["007"], "target": ["b"]}).to_excel("edges.xlsx", index=False)
    assert read_edges("edges.xlsx").to_numpy().tolist() == [["007", "b"]]


def test_notes_beside_tables_are_no_sequences(tmp_path):
    TABLE.to_csv("a.csv")
    pd.DataFrame({"who": ["me"]}).to_excel("notes.xlsx")
    assert read(tmp_path).bounds.tolist() == [0, 40]


@pytest.mark.parametrize("name", [*WRITERS, "a.mat", "a.xls"])
@pytest.mark.parametrize("share", [0, 0.03, 0.51])
def test_a_file_that_was_cut_short_is_named(tmp_path, name, share):
    path = tmp_path / name
    WRITERS.get(name, lambda path: savemat(path, {"X": TABLE.to_numpy()}))(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read(path)
