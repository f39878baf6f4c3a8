import pandas as pd
import pytest

from scdm_dist.errors import InputError
from scdm_dist.simulators import build_system
from scdm_dist.simulators.write import write_system


def test_pandas_reads_the_largest_layout(tmp_path):
    system = build_system("traffic", variables=12, length=30)
    write_system(system, tmp_path, "largest")
    table, (series,) = pd.read_hdf(tmp_path / "series.h5"), system.series()
    assert (table.index == series.index).all() and (table.to_numpy() == series.to_numpy()).all()
    assert list(table.columns) == [str(sensor) for sensor in pd.read_csv(tmp_path / "meta.csv")["ID"]]


def test_each_sequence_gets_a_file_and_nothing_is_overwritten(tmp_path):
    system = build_system("var", variables=4, length=10, sequences=2, hidden=1)
    written = write_system(system, tmp_path)
    assert [path.name for path in written] == ["series_0.csv", "series_1.csv", "truth.csv"]
    assert list(pd.read_csv(written[0]).columns) == ["x0", "x1", "x2", "x3"]
    assert set(pd.read_csv(written[2]).query("hidden").source) == {"hidden0"}
    before = written[0].read_bytes()
    with pytest.raises(InputError, match="already holds"):
        write_system(build_system("var", seed=1, length=10, sequences=2), tmp_path)
    assert written[0].read_bytes() == before
