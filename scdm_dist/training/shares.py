"""What a worker does with its share of a step or of a validation."""

from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from scdm_dist.execution.memory import in_halves
from scdm_dist.execution.parcel import Parcel
from scdm_dist.execution.pool import Worker
from scdm_dist.training.plan import Plan
from scdm_dist.training.predictor import Parameters, Predictor
from scdm_dist.training.store import Share


def split(plan: Plan, step: int, rows: np.ndarray, parts: int) -> list[Share]:
    pieces = np.array_split(rows, min(parts, len(rows)))
    return [Share(step, part, len(pieces), piece, plan.targets[piece]) for part, piece in enumerate(pieces)]


def train_share(name: str, episodes: int, worker: Worker, share: Share) -> bool:
    """Pull, compute and push. Returns whether the share had to be halved to fit in memory."""
    assert worker.server is not None
    pulled = worker.server.call("pull", share.step, share.rows)
    if pulled is None:  # a retry of work whose push did arrive
        return False
    shared, gates = pulled.open(worker.device)
    predictor: Predictor = worker.built(name)

    def sums(part: slice) -> tuple[Tensor, ...]:
        episode = partial(predictor.episode_gradient, Parameters(shared, gates[part]), share.targets[part])
        results = map(episode, range(share.step * episodes, (share.step + 1) * episodes))
        terms = ([loss.detach(), *gradient] for loss, gradient in results)
        totals = reduce(lambda totals, more: list(map(torch.add, totals, more)), terms)
        return tuple(total / episodes if episodes > 1 else total for total in totals)

    total, halved = in_halves(
        sums, len(gates), lambda a, b: (a[0] + b[0], a[1] + b[1], torch.cat([a[2], b[2]]))
    )
    worker.server.call("push", share, Parcel(*total))
    return halved


def validate_share(name: str, worker: Worker, share: Share) -> tuple[np.ndarray, bool]:
    assert worker.server is not None
    shared, gates = worker.server.call("pull", share.step, share.rows).open(worker.device)
    predictor: Predictor = worker.built(name)

    def losses(part: slice) -> np.ndarray:
        loss = predictor.validation_loss(Parameters(shared, gates[part]), share.targets[part])
        return loss.numpy(force=True)

    return in_halves(losses, len(gates), np.append)
