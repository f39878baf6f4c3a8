"""What a worker does with its share of a step or of a validation."""

import numpy as np

from scdm_dist.discovery.predictor import Parameters
from scdm_dist.execution.parcel import Parcel
from scdm_dist.execution.pool import Worker
from scdm_dist.training.plan import Plan
from scdm_dist.training.store import Share


def split(plan: Plan, step: int, rows: np.ndarray, parts: int) -> list[Share]:
    pieces = np.array_split(rows, min(parts, len(rows)))
    return [Share(step, part, len(pieces), piece, plan.targets[piece]) for part, piece in enumerate(pieces)]


def train_share(predictor: str, worker: Worker, share: Share) -> None:
    assert worker.server is not None
    pulled = worker.server.call("pull", share.step, share.rows)
    if pulled is None:  # a retry of work whose push did arrive
        return
    parameters = Parameters(*pulled.open(worker.device))
    loss, gradient = worker.built(predictor).episode_gradient(parameters, share.targets, share.step)
    worker.server.call("push", share, Parcel(loss.detach(), *gradient))


def validate_share(predictor: str, worker: Worker, share: Share) -> np.ndarray:
    assert worker.server is not None
    parameters = Parameters(*worker.server.call("pull", share.step, share.rows).open(worker.device))
    return worker.built(predictor).validation_loss(parameters, share.targets).detach().cpu().numpy()
