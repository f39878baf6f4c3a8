"""How many workers there are and what each reserves. Ray waits for ever for what it lacks, so ask first."""

import math
import os
import time
from dataclasses import dataclass

import ray
import torch
from ray._private.state import state
from ray._private.utils import get_num_cpus

from scdm_dist.errors import InputError

MOST_WORKERS_PER_CORE = 4
MOST_DEFAULT_CPU_WORKERS = 16
RELEASE_SECONDS = 8
"""How long resources that are in use get to come free: those of a run that just ended take a moment."""
START_SECONDS = 300
GROWTH_SECONDS = 1800


@dataclass(frozen=True)
class Placement:
    workers: int
    gpus: float
    """Reserved by each worker, beside one CPU."""
    threads: int = 1
    needs_cuda: bool = False
    elastic: bool = False
    """Whether the cluster adds nodes on demand."""

    @property
    def patience(self) -> float:
        """Seconds to wait for a worker to start."""
        return GROWTH_SECONDS if self.elastic else START_SECONDS


def on_this_machine(workers: int | None, device: str | None) -> Placement:
    """Workers divide the cores, and share GPUs only when they outnumber them."""
    cores = min(int(get_num_cpus(override_docker_cpu_warning=True)), _allowed_cores()) or 1
    gpus = 0 if device == "cpu" else torch.cuda.device_count()
    if device == "cuda" and not gpus:
        raise InputError("device is cuda, but PyTorch finds no GPU on this machine. Leave device out.")
    workers = workers or gpus or 1
    most = max(MOST_WORKERS_PER_CORE * cores, gpus)
    if workers > most:
        raise InputError(
            f"{workers} workers are too many for this machine's {cores} cores. "
            f"Ask for at most {most}, or give the address of a cluster."
        )
    threads = max(1, cores // workers)
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        threads = max(1, min(threads, int(limit)))
    # Ray counts in ten-thousandths, and a share that was rounded up would not fit.
    share = math.floor(1e4 / math.ceil(workers / gpus)) / 1e4 if gpus else 0
    return Placement(workers, share, threads, needs_cuda=device == "cuda")


def on_cluster(workers: int | None, device: str | None) -> Placement:
    """One worker per GPU if the cluster has or can get GPUs, else one per CPU."""
    present = ray.cluster_resources()
    ceiling = _autoscaling_ceiling()
    most = {name: int(max(present.get(name, 0), ceiling.get(name, 0))) for name in ("CPU", "GPU")}
    resource = "GPU" if device == "cuda" or (device is None and most["GPU"]) else "CPU"
    if workers is None:
        workers = max(1, int(present.get(resource, 0)))
        workers = workers if resource == "GPU" else min(workers, MOST_DEFAULT_CPU_WORKERS)
    elastic = ceiling.get(resource, 0) > present.get(resource, 0)
    for name in dict.fromkeys((resource, "CPU")):
        if workers > most[name]:
            remedy = "Ask for fewer workers" + (", or for device cpu." if name == "GPU" else ".")
            raise InputError(
                f"{workers} workers need one {name} each, and the cluster has {most[name]}. {remedy}"
            )
        if not elastic:
            _require_free(name, workers)
    return Placement(workers, float(resource == "GPU"), needs_cuda=device == "cuda", elastic=elastic)


def _autoscaling_ceiling() -> dict[str, int]:
    """The most of each resource that the autoscaler may provide. A Ray Client connection cannot tell."""
    return {} if ray.util.client.ray.is_connected() else state.get_max_resources_from_cluster_config() or {}


def _require_free(resource: str, count: int) -> None:
    deadline = time.monotonic() + RELEASE_SECONDS
    while (free := ray.available_resources().get(resource, 0)) < count:
        if time.monotonic() > deadline:
            raise InputError(
                f"{count} workers need one {resource} each, and other work leaves {free:g} free on the "
                "cluster. Ask for fewer workers, or wait for that work to end."
            )
        time.sleep(0.1)


def _allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
