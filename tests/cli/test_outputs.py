from pathlib import Path

import pytest
from click.testing import CliRunner

from scdm_dist.cli import scdm


@pytest.mark.parametrize("data", ["data", "data/*.csv", "data/a.csv"])
@pytest.mark.parametrize("command", ["forecast", "root-cause"])
def test_an_output_never_replaces_the_data(command, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/a.csv").write_text("a,b\n1,2\n")
    result = CliRunner().invoke(scdm, [command, "run", data, "--out", "data/a.csv"])
    assert result.exit_code == 2 and "is the data itself" in result.output
