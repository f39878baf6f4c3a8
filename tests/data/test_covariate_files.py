"""Subjects as fMRI tools write them: regions in one file, and head motion in another."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import scdm_dist as sd
from scdm_dist.cli import scdm
from tests.data.systems import CHAIN_EDGES, chain

LENGTHS = {1: 150, 2: 230, 10: 190}
REGIONS, CONFOUNDS = "**/*_timeseries.tsv", "**/*_confounds.tsv"


@pytest.fixture
def study(tmp_path, monkeypatch):
    tables = []
    for subject, length in LENGTHS.items():
        folder = tmp_path / f"sub-{subject}/func"
        folder.mkdir(parents=True)
        motion = chain(length, 100 + subject)[["x3", "x4"]].set_axis(["trans_x", "rot_x"], axis=1)
        regions = chain(length, subject).add(2 * motion.trans_x + 100 * subject, axis=0)
        regions.iloc[[0, 1, 40, -1]] = np.nan
        regions.to_csv(folder / "rest_timeseries.tsv", sep="\t", index=False, na_rep="n/a")
        confounds = motion.assign(displacement=motion.trans_x.diff(), **{f"motion_outlier{subject}": 0})
        confounds.to_csv(folder / "rest_confounds.tsv", sep="\t", index=False, na_rep="n/a")
        np.savetxt(folder / "rest.par", motion, delimiter="  ")
        tables.append(regions.join(motion))
    monkeypatch.chdir(tmp_path)
    return pd.concat(tables)


@pytest.mark.parametrize("files", [CONFOUNDS, "**/*.par", [f"sub-{s}/func/rest.par" for s in LENGTHS]])
def test_each_file_is_set_beside_its_sequence(study, files):
    series = sd.read(REGIONS, covariates="trans_x,rot_x", covariate_files=files)
    assert series.names == tuple(study)
    np.testing.assert_allclose(series.values, study)


def test_a_pattern_of_covariates_follows_the_order_of_a_list_of_series(study):
    listed = [f"sub-{subject}/func/rest_timeseries.tsv" for subject in (10, 1, 2)]
    series = sd.read(listed, covariates="trans_x,rot_x", covariate_files=CONFOUNDS)
    np.testing.assert_allclose(series.values, np.roll(study, LENGTHS[10], axis=0))


@pytest.mark.parametrize(
    ("covariates", "files", "message"),
    [
        ((), CONFOUNDS, "Set covariates .* trans_x, rot_x, displacement"),
        ("trans_y", CONFOUNDS, "no trans_y"),
        ("trans_x", "**/*.par", "each of its 2 columns"),
        ("trans_x", "sub-1/*/*_confounds.tsv", "1 file for 3 sequences"),
        ("a,b", [f"sub-{s}/func/rest.par" for s in (1, 10, 2)], "190 rows, and sequence 2 has 230"),
    ],
)
def test_files_that_do_not_match_are_refused(study, covariates, files, message):
    with pytest.raises(sd.InputError, match=message):
        sd.read(REGIONS, covariates=covariates, covariate_files=files)


def test_the_group_graph_and_its_forecasts(study):
    run = sd.fit(REGIONS, lag=2, covariates="trans_x", covariate_files=CONFOUNDS, out="run", progress=False)
    assert set(run.to_networkx().edges) == CHAIN_EDGES
    command = ["forecast", "run", REGIONS, "--covariate-files", CONFOUNDS, "--out"]
    assert CliRunner().invoke(scdm, [*command, "ahead.csv"]).exit_code == 0
    assert len(pd.read_csv("ahead.csv")) == len(study) - 2 * len(LENGTHS)
    refused = CliRunner().invoke(scdm, [*command, "sub-2/func/rest_timeseries.tsv"])
    assert refused.exit_code == 2 and "the data itself" in refused.output
