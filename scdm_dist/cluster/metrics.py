"""A run's progress as Prometheus metrics, exported by Ray. `dashboards/` charts them."""

from typing import TypeVar

import ray
from ray.util.metrics import Counter, Gauge

from scdm_dist.cluster.actors import Usage
from scdm_dist.execution.events import Event, Measured, Recovered, StageAdvanced, StageFinished, StageStarted

Metric = TypeVar("Metric", Counter, Gauge)


class Metrics:
    """A listener. Ray puts `ray_` before each name, and `_total` after a counter's."""

    def __init__(self) -> None:
        run = ray.get_runtime_context().get_job_id()

        def declare(kind: type[Metric], name: str, description: str, *labels: str) -> Metric:
            metric = kind(f"scdm_{name}", description, tag_keys=("run", *labels))
            metric.set_default_tags({"run": run})
            return metric

        self._progress = declare(Gauge, "progress", "Finished share of a stage", "stage")
        self._loss = declare(Gauge, "loss", "Latest loss", "kind")
        self._tasks = declare(Counter, "tasks", "Tasks trained on")
        self._recoveries = declare(Counter, "recoveries", "Losses that the run survived", "cause")
        self._busy = declare(Counter, "worker_busy_seconds", "Time spent computing", "worker")
        self._gpu = declare(Gauge, "gpu_memory_bytes", "GPU memory that PyTorch holds", "worker")
        self._waited = declare(Counter, "server_wait_seconds", "Time that workers waited for the server")
        self._calls = declare(Counter, "server_calls", "Calls from workers to the server")
        self._totals: dict[str, int] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case StageStarted(stage, total):
                self._totals[stage] = max(total, 1)
                self._progress.set(0, {"stage": stage})
            case StageAdvanced(stage, done):
                self._progress.set(done / self._totals.get(stage, 1), {"stage": stage})
            case StageFinished(stage):
                self._progress.set(1, {"stage": stage})
            case Measured(_, values):
                _add(self._tasks, values.get("tasks", 0))
                for name, value in values.items():
                    if name.endswith("_loss"):
                        self._loss.set(float(value), {"kind": name.removesuffix("_loss")})
            case Recovered(cause):
                _add(self._recoveries, 1, cause=cause)

    def record(self, worker: int, usage: Usage) -> None:
        _add(self._busy, usage.seconds - usage.server_seconds, worker=str(worker))
        _add(self._waited, usage.server_seconds)
        _add(self._calls, usage.server_calls)
        self._gpu.set(usage.gpu_bytes, {"worker": str(worker)})


def _add(counter: Counter, amount: float, **labels: str) -> None:
    if amount > 0:  # Ray refuses zero.
        counter.inc(float(amount), labels)
