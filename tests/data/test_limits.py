import numpy as np
import pytest

import scdm_dist as sd
from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.data.limits import check_size, estimate_memory
from scdm_dist.errors import InputError
from tests.data.systems import autoregressions, chain, prepared

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (RANDOM.normal(size=(10, 1296)), {}, "Too few rows.*longer recording.*transpose"),
        (chain()[["x0"]], {}, "one column.*Add variables"),
        (chain()[:0], {}, "no values"),
        (np.empty((0, 3)), {}, "empty"),
        (chain().T, {}, "on its side"),
        (autoregressions(0.6, variables=60).T, {}, "on its side"),
        (chain(40), {"lag": 30}, "smaller lag"),
        (chain(), {"lag": 10**6}, "past the limit"),
        (np.broadcast_to(np.float32(0), (50, 300_000)), {}, "past the limit"),
        (np.ones((100, 3)), {}, "Constant"),
    ],
)
def test_hopeless_input_is_refused_with_a_remedy(data, settings, message):
    with pytest.raises(InputError, match=message):
        prepared(data, **settings)


@pytest.mark.parametrize(
    "values",
    [
        autoregressions(0.5, length=100, variables=3000),
        RANDOM.normal(size=(100, 1000)) + RANDOM.normal(size=(100, 1)),
        autoregressions(0.5, length=100, variables=1000).cumsum(axis=1),
        RANDOM.normal(size=(46, 21, 100)),
    ],
)
def test_wide_data_is_welcome(values):
    assert len(prepared(values, lag=3)[0].targets) == values.shape[-1]


def test_a_job_that_cannot_fit_is_refused_before_it_starts():
    variables = np.arange(200_000)
    dataset = Dataset(np.broadcast_to(np.float32(0), (30, 200_000)), np.array([0, 30]), variables, variables)
    assert "1.9 GB" in check_size(dataset, Config())
    with pytest.raises(InputError, match="use preset screened"):
        check_size(dataset, Config(preset="paper"), workers=100_000)


def test_a_text_table_that_cannot_fit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    header, row = ",".join(f"x{i}" for i in range(100)), ",".join(["1234.5678"] * 100)
    # The last line would fail the parser.
    (path := tmp_path / "a.csv").write_text("\n".join([header, *[row] * 10_000, row + ",1,2"]))
    monkeypatch.setattr("scdm_dist.data.limits._machine_memory", lambda: 10**7)
    with pytest.raises(InputError, match=r"about (9,9|10,0)\d\d rows and 100 columns.*Parquet"):
        sd.read(path)


def test_ten_times_the_rows_need_no_more_memory():
    def needed(rows):
        values, variables = np.broadcast_to(np.float32(0), (rows, 8600)), np.arange(8600)
        return estimate_memory(Dataset(values, np.array([0, rows]), variables, variables), Config())

    assert needed(1_752_960) == needed(175_296) < 4 * 175_296 * 8600


def test_every_gate_of_an_edge_counts_towards_memory():
    dataset = Dataset(np.zeros((30, 5000), np.float32), np.array([0, 30]), np.arange(5000), np.arange(5000))
    one, four = (estimate_memory(dataset, Config(preset="paper", gates_per_edge=gates)) for gates in (1, 4))
    assert four - one == 3 * 24 * 5000**2
