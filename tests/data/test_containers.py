import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

from scdm_dist.data.formats import containers
from scdm_dist.data.read import read
from scdm_dist.errors import InputError
from tests.data.systems import chain, prepared, stamped

TABLE = stamped(chain(60), step="15min").set_axis(["767494", "007", "température", "b", "a"], axis=1)


def assert_is_table(series, table=TABLE):
    assert list(series.names) == list(table.columns)
    np.testing.assert_array_equal(series.values, table.to_numpy(float))
    assert list(series.times) == list(table.index)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", ["fixed", "table"])
@pytest.mark.parametrize(
    "table",
    [TABLE, TABLE.tz_localize("America/Los_Angeles"), TABLE.tz_localize("UTC"), TABLE.astype({"007": int})],
)
def test_pandas_frames_in_hdf5(tmp_path, layout, table):
    table.to_hdf(tmp_path / "gla_his_2019.h5", key="t", format=layout)
    assert_is_table(read(tmp_path / "gla_his_2019.h5"), table)


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.filterwarnings("ignore")
def test_no_pickle_in_a_file_is_run(tmp_path):
    trap = Trap(tmp_path / "ran")
    TABLE.assign(note=trap).to_hdf(tmp_path / "a.h5", key="t")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["t/axis1"].attrs["freq"] = np.bytes_(pickle.dumps(trap, 0))
    series = read(tmp_path / "a.h5")
    assert_is_table(series)
    assert "note" in " ".join(series.notes)

    np.savez(tmp_path / "a.npz", X=np.array([trap]))
    with pytest.raises(InputError, match=r"a\.npz"):
        read(tmp_path / "a.npz")
    assert not (tmp_path / "ran").exists()


def test_one_of_several_frames_is_chosen_by_key(tmp_path):
    TABLE.to_hdf(tmp_path / "a.h5", key="one")
    (TABLE + 1).to_hdf(tmp_path / "a.h5", key="two")
    with pytest.raises(InputError, match="one, two"):
        read(tmp_path / "a.h5")
    assert_is_table(read(tmp_path / "a.h5", key="two"), TABLE + 1)


def test_plain_arrays_in_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["recording/signal"], file["names"] = TABLE.to_numpy(), list("abcde")
    series = read(tmp_path / "a.hdf5")
    assert series.names == tuple("abcde")
    np.testing.assert_array_equal(series.values, TABLE)


@pytest.mark.parametrize("block_cells", [100, 2**23])
@pytest.mark.parametrize("table", [TABLE, TABLE.reset_index()])
def test_parquet_whole_or_in_blocks(tmp_path, monkeypatch, block_cells, table):
    monkeypatch.setattr(containers, "_PARQUET_BLOCK_CELLS", block_cells)
    table.to_parquet(tmp_path / "a.parquet")
    assert_is_table(read(tmp_path / "a.parquet"))


def test_the_parts_of_a_parquet_folder_are_one_table(tmp_path):
    TABLE.assign(hour=TABLE.index.hour // 5).to_parquet(tmp_path / "parts", partition_cols=["hour"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    series = read(tmp_path / "parts")
    assert_is_table(series)
    assert series.bounds.tolist() == [0, 60]


def test_files_in_a_folder_or_a_pattern_are_sequences_in_natural_order(tmp_path):
    for number in (10, 2):
        chain(20 + number).to_csv(tmp_path / f"subject{number}.csv", index=False)
    assert read(tmp_path).bounds.tolist() == read(tmp_path / "subject*.csv").bounds.tolist() == [0, 22, 52]


def test_the_authors_splits_are_sequences(tmp_path):
    values = np.random.default_rng(0).normal(size=(4, 30, 3))
    np.savez(
        tmp_path / "a.npz",
        X_train=values[:2],
        X_val=values[2:3],
        X_test=values[3:],
        A=np.eye(3),
        variable_names=list("xyz"),
    )
    series = read(tmp_path / "a.npz")
    assert (series.names, series.bounds.tolist()) == (("x", "y", "z"), [0, 30, 60, 90, 120])
    np.testing.assert_array_equal(series.values, values.reshape(-1, 3))


def test_largest_archives_give_the_flow_with_its_outages(tmp_path):
    flow = chain(300).to_numpy() * 20 + 300
    flow[100:120, 2] = 0
    data = np.stack([(flow - 251.3) / 171.7, 0 * flow, 0 * flow], axis=-1).astype(np.float32)
    np.savez(tmp_path / "his.npz", data=data, mean=251.3, std=171.7)
    np.testing.assert_allclose(read(tmp_path / "his.npz").values, flow, rtol=1e-5)
    assert np.isnan(prepared(tmp_path / "his.npz")[0].values).sum() == 20


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.parquet", "a.h5", "a.csv.gz", "a.xlsx"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short"])
def test_a_broken_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read(tmp_path / name)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv"):
        read(tmp_path / "absent.csv")


def test_large_inputs_in_memory_are_not_copied():
    values = chain(60).to_numpy().copy()
    assert np.shares_memory(read(values).values, values)
    assert np.shares_memory(read(stamped(pd.DataFrame(values, copy=False))).values, values)
