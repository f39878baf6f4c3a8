import pytest

from tests.tracking.stores import new_store


@pytest.fixture
def unmade(tmp_path):
    return f"sqlite:///{tmp_path / 'store' / 'mlflow.db'}"


@pytest.fixture
def uri(tmp_path):
    return new_store(tmp_path / "mlflow.db")
