"""Threads that sleep while they wait, so that other programs can share the cores."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import torch
from threadpoolctl import ThreadpoolController

PARALLEL_SIZE = 2**16
"""Elements enough for torch to share an operation among its threads."""


@contextmanager
def without_spinning() -> Iterator[None]:
    """A waiting thread that spins holds the core which the thread it waits for needs.

    torch keeps its number of threads, so results do not depend on the load. The BLAS pools of numpy and
    scipy spin too, and compete with torch's, so they get one thread.
    """
    pools = _thread_pools(len(sys.modules))
    with pools.select(threading_layer="pthreads").limit(limits=1), _idle_team(pools.select(prefix="libgomp")):
        yield


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """The search takes milliseconds, and only an import can add to what it finds."""
    return ThreadpoolController()


@contextmanager
def _idle_team(openmp: ThreadpoolController) -> Iterator[None]:
    """GNU OpenMP spins 300,000 times, or 100 while it has more threads than there are cores.

    GOMP_SPINCOUNT is read only as torch loads, which may be long past. So a second team of threads is
    started, and sleeps until the block ends.
    """
    if torch.get_num_threads() == 1 or not openmp.lib_controllers:
        yield
        return
    started, over = threading.Event(), threading.Event()

    def lead() -> None:
        try:
            torch.get_num_threads()  # a thread's first call resets its count
            with openmp.limit(limits=(os.cpu_count() or 1) + 1):  # for this thread alone
                torch.ones(PARALLEL_SIZE, device="cpu")
        finally:
            started.set()
        over.wait()

    leader = threading.Thread(target=lead, name="scdm-idle-team", daemon=True)
    leader.start()
    try:
        started.wait()
        yield
    finally:
        over.set()
        leader.join()
