"""How many workers there are and what each reserves. Ray waits for ever for what it cannot get."""

import math
import os
import time
from dataclasses import dataclass

import ray
import torch
from ray._private.utils import get_num_cpus

from scdm_dist.cluster.autoscaler import is_coming, is_granted, latest_report, request
from scdm_dist.errors import InputError, RunError
from scdm_dist.execution.events import Listener, Noted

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
    embedded: bool = False
    growing: bool = False
    """Whether some workers wait for nodes that the cluster is adding."""
    patience: float = START_SECONDS
    """Seconds to wait for a worker to start."""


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
    return Placement(workers, share, threads, needs_cuda=device == "cuda", embedded=True)


def on_cluster(workers: int | None, device: str | None, notify: Listener = lambda _: None) -> Placement:
    """One worker per GPU, or else per CPU. A cluster that has too few of both is asked for GPUs first."""
    present = ray.cluster_resources()
    if device or present.get("GPU"):
        choices = ["CPU" if device == "cpu" else "GPU"]
    else:
        choices = ["CPU"] if present.get("CPU", 0) >= (workers or 1) else ["GPU", "CPU"]
    not_before = time.monotonic() + RELEASE_SECONDS
    for resource in choices:
        count, growing = workers or _default_workers(resource), False
        needs = dict.fromkeys((resource, "CPU"), 1.0)
        if _shortage(needs, count):
            with request([needs] * count) as group:
                if not is_coming(group, resource, not_before):
                    continue
                if growing := not is_granted(group):
                    notify(Noted(f"Waiting for the cluster to add nodes with {resource}s."))
                if not workers and not is_granted(group, GROWTH_SECONDS):
                    raise RunError(f"No node came within {GROWTH_SECONDS} s. `ray status` shows why.")
            count = workers or _default_workers(resource)
        patience = GROWTH_SECONDS if growing or latest_report() else START_SECONDS
        return Placement(
            count, needs.get("GPU", 0), needs_cuda=device == "cuda", growing=growing, patience=patience
        )
    raise InputError(_shortage(needs, count) or f"No node has a free CPU beside each of {count} free GPUs.")


def _default_workers(resource: str) -> int:
    present = max(1, int(ray.cluster_resources().get(resource, 0)))
    return present if resource == "GPU" else min(present, MOST_DEFAULT_CPU_WORKERS)


def _shortage(needs: dict[str, float], workers: int) -> str | None:
    """Why the workers do not fit just now."""
    present, free = ray.cluster_resources(), ray.available_resources()
    for name in needs:
        asked = f"{workers} workers need one {name} each, and"
        if workers > (most := int(present.get(name, 0))):
            remedy = "Ask for fewer workers" + (", or for device cpu." if name == "GPU" else ".")
            return f"{asked} the cluster has {most} and cannot add enough. {remedy}"
        if workers > free.get(name, 0):
            return (
                f"{asked} other work leaves {free.get(name, 0):g} free on the cluster. "
                "Ask for fewer workers, or wait for that work to end."
            )
    return None


def _allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
