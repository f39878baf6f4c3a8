"""Writes one MLflow run. Every action may be repeated, and what the run already holds is not logged again."""

import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Dataset, DatasetInput, LoggedModel, LoggedModelOutput, Metric, Param
from mlflow.entities import Run as StoredRun
from mlflow.models import Model
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from scdm_dist.files import atomic_path
from scdm_dist.tracking.address import database_file, experiment_name
from scdm_dist.tracking.machine import versions
from scdm_dist.tracking.model import save_model
from scdm_dist.tracking.store import connect, warm_up

TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}
"""Without this tag MLflow's pages open on traces of language models."""
LONGEST_DIGEST = 36


def is_refusal(error: Exception) -> bool:
    """Whether the request itself is at fault, so that asking again cannot help."""
    if isinstance(error, MlflowException):
        return error.get_http_status_code() in (400, 403, 404)
    return isinstance(error, FileNotFoundError | ImportError | PermissionError | TypeError | ValueError)


def _key(name: str) -> str:
    """`name` in the characters that MLflow allows in a key. Users' names travel as values and files."""
    return re.sub(r"[^\w.\- /]", "_", name)


class Recorder:
    def __init__(self) -> None:
        self.run_id = ""
        self._model: LoggedModel | None = None
        self._curves: defaultdict[str, dict[int, float]] = defaultdict(dict)

    def prepare(self, uri: str) -> None:
        warm_up(uri)

    def open(self, uri: str, name: str, run_id_file: str | None, parent: str | None) -> None:
        """Continue the run named in `run_id_file` if this store has it, else start one."""
        self._client: MlflowClient = connect(uri)
        note = Path(run_id_file) if run_id_file else None
        run = self._find(self.run_id or (note.read_text().strip() if note and note.exists() else None))
        if run:
            self._client.update_run(run.info.run_id, "RUNNING")
        else:
            run = self._create(uri, name, self._find(parent))
        self._run, self.run_id = run, run.info.run_id
        if note:
            with atomic_path(note) as scratch:
                scratch.write_text(f"{self.run_id}\n")
        self._params = set(run.data.params)
        for key in run.data.metrics:
            self._curves[key] = {m.step: m.value for m in self._client.get_metric_history(self.run_id, key)}

    def params(self, values: dict[str, str]) -> None:
        """MLflow's parameters cannot change, so the first value stays."""
        new = [Param(_key(name), value) for name, value in values.items() if _key(name) not in self._params]
        self._client.log_batch(self.run_id, params=new)
        self._params.update(param.key for param in new)

    def metrics(self, rows: list[tuple[str, float, int, int]]) -> None:
        """Rows of name, value, step and time in milliseconds."""
        points = {
            (_key(name), step): Metric(_key(name), value, time, step) for name, value, step, time in rows
        }
        new = [metric for (key, step), metric in points.items() if step not in self._curves[key]]
        self._client.log_batch(self.run_id, metrics=new)
        for metric in new:
            self._curves[metric.key][metric.step] = metric.value

    def totals(self, values: dict[str, float], time: int) -> None:
        """Values that belong to no step. One that has changed is logged after its earlier value."""
        rows = []
        for name, value in values.items():
            earlier = self._curves[_key(name)]
            last = max(earlier, default=-1)
            if earlier.get(last) != value:
                rows.append((name, value, last + 1, time))
        self.metrics(rows)

    def dataset(self, digest: str, profile: dict[str, int]) -> None:
        data = Dataset("series", digest[:LONGEST_DIGEST], "code", '{"tags": {}}', profile=json.dumps(profile))
        self._client.log_inputs(self.run_id, [DatasetInput(data)])

    def artifacts(self, paths: list[str]) -> None:
        for path in paths:
            self._client.log_artifact(self.run_id, path)

    def text(self, text: str, file: str) -> None:
        self._client.log_text(self.run_id, text, file)

    def model(self, paths: list[str]) -> None:
        """Log the files of a saved run as the model `model`."""
        if self._run.outputs and self._run.outputs.model_outputs:
            return
        experiment = self._run.info.experiment_id
        logged = self._model = self._model or self._client.create_logged_model(
            experiment, "model", self.run_id
        )
        model = Model(logged.artifact_location, self.run_id, model_id=logged.model_id)
        with tempfile.TemporaryDirectory() as folder:
            save_model(model, [Path(path) for path in paths], Path(folder))
            self._client.log_model_artifacts(logged.model_id, folder)
        self._client.finalize_logged_model(logged.model_id, "READY")
        self._client.log_outputs(self.run_id, [LoggedModelOutput(logged.model_id, step=0)])
        self._model = None

    def end(self, status: str) -> None:
        self._client.set_terminated(self.run_id, status)
        if self._model:  # its files did not arrive
            self._client.finalize_logged_model(self._model.model_id, "FAILED")

    def _find(self, run_id: str | None) -> StoredRun | None:
        try:
            run = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def _create(self, uri: str, name: str, parent: StoredRun | None) -> StoredRun:
        tags = {f"version.{library}": version for library, version in versions().items()}
        if parent:
            tags[MLFLOW_PARENT_RUN_ID] = parent.info.run_id
        experiment = parent.info.experiment_id if parent else self._experiment(uri)
        return self._client.create_run(experiment, tags=tags, run_name=name)

    def _experiment(self, uri: str) -> str:
        name = experiment_name()
        if existing := self._client.get_experiment_by_name(name):
            return existing.experiment_id
        # Beside the database, where MLflow would choose the current folder.
        database = database_file(uri)
        artifacts = str(database.parent / "mlruns") if database else None
        return self._client.create_experiment(name, artifacts, TRAINING_VIEW)
