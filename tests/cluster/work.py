"""Pieces of work and a served object for the pool's tests."""

import os
import signal
from pathlib import Path

import ray
import torch


class Tally:
    def __init__(self, device):
        self.seen = set()

    def add(self, block):
        self.seen.add(block)

    def total(self):
        return sum(self.seen)

    def refuse(self):
        raise KeyError("no such row")

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)


def look_up(worker, block):
    return worker.shared["table"][block]


def report(worker, block):
    worker.server.call("add", block)


def whereabouts(worker, block):
    return os.getpid(), ray.get_runtime_context().get_node_id(), ray.get_gpu_ids(), torch.get_num_threads()


def die_once(marker: Path, worker, block):
    if block == 3 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    report(worker, block)
    return look_up(worker, block)
