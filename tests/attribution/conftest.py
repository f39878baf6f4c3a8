import pytest

import scdm_dist as sd
from tests.attribution.systems import system_b


@pytest.fixture(scope="package")
def history():
    """System B in everyday units, with an error counter that never moves."""
    return (system_b() * 10 + 100).assign(errors=0.0)


@pytest.fixture(scope="package")
def run(history, tmp_path_factory):
    folder = tmp_path_factory.mktemp("attribution") / "run"
    sd.fit(history, lag=2, out=folder, progress=False)
    return sd.load(folder)
