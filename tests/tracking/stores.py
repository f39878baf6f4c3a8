"""Making a store, and reading back what was logged."""

from mlflow import MlflowClient

from scdm_dist.tracking.store import connect


def new_store(database):
    """Made here, where MLflow's migrations run once, and not again in each tracking process."""
    uri = f"sqlite:///{database}"
    connect(uri)
    return uri


def runs_in(uri):
    client = MlflowClient(uri)
    return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])


def curve(uri, run_id, name):
    return sorted((point.step, point.value) for point in MlflowClient(uri).get_metric_history(run_id, name))
