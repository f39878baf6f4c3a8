import numpy as np
import pandas as pd
import pytest

import scdm_dist as sd
from scdm_dist.files import atomic_path
from scdm_dist.results import tables
from tests.api.systems import quick_fit


@pytest.fixture(scope="module")
def run():
    return quick_fit()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_table_of_numbers_comes_back(tmp_path, monkeypatch, name, zone):
    monkeypatch.setattr(tables, "_CELLS_PER_WRITE", 1)
    values = np.random.default_rng(0).normal(size=(2500, 2)) * [1e-20, 1e9]
    values[3] = np.nan, -np.inf
    table = pd.DataFrame(values, pd.date_range("2024-01-01", periods=2500, freq="h", tz=zone), ["a,b", "c"])
    tables.write_table(table, tmp_path / name, index=True)
    back = pd.read_csv(tmp_path / name, sep="," if "csv" in name else "\t")
    np.testing.assert_allclose(back[list(table)], values, rtol=1e-14)
    assert list(back.iloc[:, 0]) == list(table.index.astype(str))


@pytest.mark.parametrize("name", ["edges.csv", "graph.graphml"])
def test_an_export_goes_where_the_user_means(run, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    run.export(f"~/{name}")
    for refused in (f"s3://bucket/{name}", "edges.parquet.gz"):
        with pytest.raises(sd.InputError):
            run.export(refused)
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "home", tmp_path / "home" / name]


def test_a_file_that_is_replaced_keeps_its_links_and_stays_private(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch(0o600)
    link.symlink_to(file)
    with atomic_path(link) as scratch:
        scratch.write_text("new")
    assert (file.read_text(), file.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)


def test_a_save_that_failed_can_be_repeated(run, tmp_path):
    def fill_up(*_, **__):
        raise OSError("No space left on device")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(pd.DataFrame, "to_parquet", fill_up)
        run.save(tmp_path)
    assert sd.load(run.save(tmp_path)).edges().equals(run.edges())
