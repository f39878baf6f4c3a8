import pytest


@pytest.fixture
def uri(tmp_path):
    return f"sqlite:///{tmp_path / 'store' / 'mlflow.db'}"
