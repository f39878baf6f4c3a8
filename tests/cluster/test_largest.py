"""The LargeST jobs, on simulated traffic in files laid out as its download is, and read from S3."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pyarrow import fs

import scdm_dist as sd
from scdm_dist.cli import scdm
from scdm_dist.cluster.job import load_job
from scdm_dist.simulators import build_system

JOBS = Path(__file__).parents[2] / "jobs"
DISTRICTS = np.repeat([3, 7, 4, 8, 12], [3, 6, 3, 3, 3])


@pytest.fixture(scope="module")
def system():
    return build_system("traffic", variables=len(DISTRICTS), length=1500, seed=0)


@pytest.fixture(scope="module")
def download(system, tmp_path_factory):
    folder, rng, (flow,) = tmp_path_factory.mktemp("largest"), np.random.default_rng(0), system.series()
    readings = np.rint(np.repeat(flow.to_numpy(np.float64), 3, axis=0))
    readings += rng.integers(3, size=readings.shape)
    readings[rng.random(readings.shape) < 0.01] = np.nan
    readings[900:1200, 4] = np.nan
    times = pd.date_range(flow.index[0], periods=len(readings), freq="5min", name="Time", unit="ns")
    pd.DataFrame(readings, times, flow.columns).to_hdf(folder / "ca_his_raw_2019.h5", key="t")
    sensors = system.metadata.assign(District=DISTRICTS, County="Los Angeles", ID2=range(len(DISTRICTS)))
    sensors.to_csv(folder / "ca_meta.csv", index=False)
    return folder


@pytest.mark.parametrize(
    ("name", "districts"), [("largest-california", DISTRICTS), ("largest-gla-3000", (7, 8, 12))]
)
def test_a_job_runs_on_the_download(system, download, bucket, tmp_path, name, districts):
    fs.copy_files(str(download), bucket)
    assert load_job(JOBS / f"{name}.yaml", ("data=x",)).values["device"] == "cuda"
    job = load_job(JOBS / f"{name}.yaml", (f"data={bucket}", "workers=0", "device=cpu"))
    fit, evaluate = job.arguments({}, tmp_path)
    for words in ([*fit, "--no-track"], evaluate):
        done = CliRunner().invoke(scdm, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
    run = sd.load("run")
    assert list(run.names) == list(system.metadata["ID"].astype(str)[np.isin(DISTRICTS, districts)])
    assert run.preparation.step == pd.Timedelta("15min")
    truth = system.edges().query("source in @run.names and target in @run.names")
    assert sd.evaluate(run, truth).auroc > 0.9
    assert "distance_matched" in Path("run/checks.json").read_text()


def test_keep_takes_a_table_in_any_form_and_comes_before_first_variables(download):
    sensors = pd.read_csv(download / "ca_meta.csv")
    sensors[::-1].set_index("ID").to_parquet("sensors.parquet")
    expected = tuple(sensors.query("District in (4, 12)")["ID"].astype(str))[:5]
    for table in (sensors, "sensors.parquet", download / "ca_meta.csv"):
        settings = {"coordinates": table, "keep": "District = 12, 4", "first_variables": 5}
        assert sd.read(download / "ca_his_raw_2019.h5", **settings).names == expected


@pytest.mark.parametrize(
    ("keep", "table", "complaint"),
    [
        ("District", "ca_meta.csv", "a column of coordinates and its values"),
        ("District=7", None, "a column of coordinates and its values"),
        ("Region=7", "ca_meta.csv", "names the column Region"),
        ("District=7,9", "ca_meta.csv", "has District 9"),
    ],
)
def test_a_choice_that_matches_nothing_is_refused(download, keep, table, complaint):
    with pytest.raises(sd.InputError, match=complaint):
        sd.read(download / "ca_his_raw_2019.h5", keep=keep, coordinates=table and download / table)
