"""Logging a piece of work to MLflow. Nothing here waits for the store until the work is over."""

import math
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from scdm_dist.credentials import without_credentials
from scdm_dist.execution.events import Event, Measured, Recovered, StageFinished
from scdm_dist.tracking.address import store_name, tracking_uri
from scdm_dist.tracking.channel import Channel
from scdm_dist.tracking.machine import peak_memory
from scdm_dist.tracking.writer import BATCH

if TYPE_CHECKING:
    from scdm_dist.results.run import Run

RUN_ID_FILE, STORE_FILE = "mlflow_run_id", "mlflow_store"
LONGEST_PARAM = 6000
CURVES = ("train_loss", "validation_loss")

_waiting: list[Channel] = []
"""Channels that `head_start` opened and no `track` has taken yet."""


class TrackingWarning(UserWarning):
    """MLflow did not get everything. The work itself is unharmed."""


class Tracker:
    """A `Listener` for one MLflow run. Files given to it must exist until its `track` block ends."""

    def __init__(self, channel: Channel, cleanup: ExitStack) -> None:
        self._channel = channel
        self._cleanup = cleanup
        self._totals: dict[str, float] = {}
        self._peaks: Mapping[str, float] | None = None
        self._artifacts: set[Path] = set()
        self.run_folder: Path | None = None

    @property
    def run_id(self) -> str | None:
        """Waits for the store to name the run. None if it cannot be reached."""
        return self._channel.wait_for_run_id()

    @property
    def problem(self) -> str | None:
        """Why something was not logged."""
        return self._channel.problem

    def __call__(self, event: Event) -> None:
        match event:
            case Measured(step, values):
                self.log_metrics({name: value for name, value in values.items() if name != "tasks"}, step)
            case StageFinished(stage, seconds):
                self._totals[f"seconds/{stage}"] = seconds
            case Recovered(cause):
                self._totals[f"recoveries/{cause}"] = self._totals.get(f"recoveries/{cause}", 0) + 1

    def log_params(self, params: Mapping[str, Any]) -> None:
        """A parameter keeps its first value. None is left out, so that it can be filled in once chosen."""
        values = {
            name: without_credentials(str(value))[:LONGEST_PARAM]
            for name, value in params.items()
            if value is not None
        }
        self._channel.send("params", values=values)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if step is None:
            values = {name: float(value) for name, value in metrics.items()}
            self._channel.send("totals", values=values, time=_now())
        else:
            rows = [(name, float(value), int(step), _now()) for name, value in metrics.items()]
            self._channel.send("metrics", rows=rows)

    def log_artifact(self, path: str | Path) -> None:
        """Log a file or a folder, once."""
        path = Path(path).absolute()
        if path not in self._artifacts:
            self._artifacts.add(path)
            self._channel.send("artifacts", paths=[path])

    def log_run(self, run: "Run") -> None:
        """Log all that a fit has left: settings, data digest, curves, timings, files and the model."""
        from scdm_dist.results import storage  # here, to keep this module quick to import
        from scdm_dist.results.folder import MANIFEST, REPORT

        self.run_folder = folder = run.path
        if folder is None:
            folder = Path(self._cleanup.enter_context(TemporaryDirectory()))
            storage.write(run, folder)
        digest = run.preparation.digest
        self.log_params({**run.config.model_dump(mode="json"), "lag": run.lag, "data_digest": digest})
        self._channel.send("dataset", digest=digest, profile={"variables": len(run.names)})
        self._log_curves(run.result.history)
        self._totals.update({f"seconds/{stage}": seconds for stage, seconds in run.timings.items()})
        self._totals |= _quality(run) | {"variables": len(run.names)}
        self._peaks = run.peak_memory
        self._channel.send("text", text="".join(f"{name}\n" for name in run.names), file="variables.txt")
        for name in (storage.EDGES, storage.SUMMARY, REPORT, "checks.json"):
            if (folder / name).exists():
                self.log_artifact(folder / name)
        whole_run = [folder / MANIFEST, folder / storage.FINDINGS, *folder.glob("preparation.*")]
        self._channel.send("model", paths=[path.absolute() for path in whole_run])

    def end(self, status: str) -> None:
        peaks = self._peaks or peak_memory()
        self.log_metrics(self._totals | {f"peak_memory_bytes/{name}": peak for name, peak in peaks.items()})
        self._channel.send("end", status=status)
        self._channel.close()

    def _log_curves(self, history: Mapping[str, Any]) -> None:
        """The whole history, since a resumed fit reported only part of it. The store skips what it has."""
        steps = history["step"].tolist() if history else []
        for name in CURVES if history else ():
            points = zip(steps, history[name].tolist(), strict=True)
            rows = [(name, value, step, _now()) for step, value in points if not math.isnan(value)]
            for start in range(0, len(rows), BATCH):
                self._channel.send("metrics", rows=rows[start : start + BATCH])


def _quality(run: "Run") -> dict[str, float]:
    """Figures to rank runs by. The gain is a mean over all targets, so a missed edge lowers it."""
    measures = {"edges": len(run.edges()), **run.result.measures}
    if len(gains := run.gains().get("gain", ())):
        measures["mean_held_out_gain"] = float(gains.mean())
    return {name: value for name, value in measures.items() if math.isfinite(value)}


def _now() -> int:
    return time.time_ns() // 1_000_000


@contextmanager
def head_start(uri: str | None) -> Iterator[None]:
    """Start loading MLflow in the background, for the first `track` in the block. It stores nothing."""
    channel = Channel()
    channel.send("prepare", uri=tracking_uri(uri))
    _waiting.append(channel)
    try:
        yield
    finally:
        if channel in _waiting:
            _waiting.remove(channel)
            channel.abandon()


@contextmanager
def track(
    uri: str | None,
    name: str,
    params: Mapping[str, Any],
    run_id_file: Path | None = None,
    parent: str | None = None,
) -> Iterator[Tracker]:
    """Log the block as an MLflow run called `name`, nested under the run `parent` if given.

    The run's id is kept in `run_id_file`, and a later block with that file continues the same run.
    A store that fails gives a `TrackingWarning`, never an error.
    """
    uri = tracking_uri(uri)
    with ExitStack() as cleanup:
        channel = _waiting.pop() if _waiting else Channel()
        id_file = run_id_file and run_id_file.absolute()
        channel.send("open", uri=uri, name=without_credentials(name), run_id_file=id_file, parent=parent)
        tracker = Tracker(channel, cleanup)
        status = "FAILED"
        try:
            tracker.log_params(params)
            yield tracker
            status = "FINISHED"
        except (KeyboardInterrupt, SystemExit):
            status = "KILLED"
            raise
        finally:
            tracker.end(status)
    if run_id_file and tracker.run_folder and channel.run_id:
        from scdm_dist.files import atomic_path  # here, as it loads numpy

        with suppress(OSError), atomic_path(run_id_file.with_name(STORE_FILE)) as scratch:
            scratch.write_text(f"{store_name(uri)}\n", encoding="utf-8")
    if tracker.problem:
        remedy = f" Log it later with: scdm log {tracker.run_folder}" if tracker.run_folder else ""
        message = f"MLflow at {without_credentials(uri)} did not get this run in full ({tracker.problem})."
        warnings.warn(message + remedy, TrackingWarning, stacklevel=3)
