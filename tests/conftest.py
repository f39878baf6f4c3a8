"""What holds for every test: repeatable, silent towards the outside, and run away from the checkout."""

import os
import tempfile
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, configuration, settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
# A developer's own server or cluster must never receive a test's runs.
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "RAY_ADDRESS"):
    os.environ.pop(name, None)

SCRATCH = tempfile.TemporaryDirectory(prefix="scdm-tests-")
configuration.set_hypothesis_home_dir(SCRATCH.name)
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_unconfigure():
    SCRATCH.cleanup()


def pytest_runtest_setup(item):
    if item.get_closest_marker("ray") and not find_spec("ray"):
        pytest.skip("Ray is not installed")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def away_from_the_checkout(tmp_path_factory):
    """For fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("session"))
        yield


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
