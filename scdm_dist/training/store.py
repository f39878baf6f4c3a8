"""The parameter server's state: parameters, optimiser, best checkpoint and losses."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.execution.parcel import Parcel
from scdm_dist.execution.pool import ServerLostError
from scdm_dist.files import Arrays
from scdm_dist.tensors import on_device
from scdm_dist.training.adam import Adam, DenseRowAdam, Nesterov, SparseRowAdam
from scdm_dist.training.plan import Plan


class Share(NamedTuple):
    """Part `part` of the `parts` into which a step's targets are split."""

    step: int
    part: int
    parts: int
    rows: np.ndarray
    """Rows of the gates."""
    targets: np.ndarray


def _optimisers(
    plan: Plan, shared: Tensor, gates: Tensor
) -> tuple[Adam, DenseRowAdam | SparseRowAdam | Nesterov]:
    if plan.momentum is not None:
        return Nesterov(shared, plan.momentum), Nesterov(gates, 0)
    by_row = DenseRowAdam if plan.dense_gates else SparseRowAdam
    return Adam(shared, plan.weight_decay), by_row(gates, plan.weight_decay)


class ParameterStore:
    """Only a commit advances `step`, and every call names its step, so a repeated call changes nothing."""

    def __init__(self, plan: Plan, state: Arrays, device: torch.device) -> None:
        """`state` is a `checkpoint()`, or just the initial `shared` and `gates`."""
        self.plan, self.device = plan, device
        shared, gates = (torch.tensor(state[name], device=device) for name in ("shared", "gates"))
        self.shared, self.gates = _optimisers(plan, shared, gates)
        self.best_shared, self.best_gates = shared.clone(), gates.clone()
        self.step = int(state.get("step", 0))
        # Entry s is the loss after s steps; for training, that of the step which led there.
        self.train_loss = shared.new_full((plan.steps + 1,), math.nan)
        self.validation_loss = np.array(state.get("validation_loss", np.full(plan.steps + 1, np.nan)))
        self._pushed: dict[int, tuple[np.ndarray, Parcel]] = {}
        self._shared_gradient = torch.empty_like(shared)
        if "step" in state:
            for name, tensor in self._tensors().items():
                tensor.copy_(on_device(state[name], device))

    def pull(self, step: int, rows: np.ndarray) -> Parcel | None:
        """The shared parameters and those rows of the gates, or None if `step` is already committed."""
        if self._is_past(step):
            return None
        return Parcel(self.shared.values, self.gates.values.index_select(0, on_device(rows, self.device)))

    def push(self, share: Share, sums: Parcel) -> None:
        """Take a share's summed loss and gradients. The last share to arrive commits the step."""
        if self._is_past(share.step):
            return
        self._pushed[share.part] = share.rows, sums
        if len(self._pushed) == share.parts:
            self._commit()

    def train_losses(self, start: int, stop: int) -> list[float]:
        return self.train_loss[start:stop].tolist()

    def record_validation(self, step: int, loss: float) -> bool:
        """Keep the parameters if `loss` is the lowest so far. Returns whether training should end."""
        if not self._is_past(step):
            self.validation_loss[step] = loss if math.isfinite(loss) else math.inf
        best = int(np.nanargmin(self.validation_loss))
        if best == self.step:
            self.best_shared.copy_(self.shared.values)
            self.best_gates.copy_(self.gates.values)
        since_best = np.count_nonzero(~np.isnan(self.validation_loss[best + 1 :]))
        return self.step == self.plan.steps or bool(since_best >= (self.plan.patience or math.inf))

    def checkpoint(self) -> Arrays:
        """Views of the live state: save them before the next step."""
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._tensors().items()}
        return arrays | {"step": np.array(self.step), "validation_loss": self.validation_loss}

    def result(self) -> Arrays:
        reached = self.step + 1
        return {
            "shared": self.best_shared.cpu().numpy(),
            "gates": self.best_gates.cpu().numpy(),
            "step": np.arange(reached),
            "train_loss": self.train_loss[:reached].cpu().numpy().astype(np.float64),
            "validation_loss": self.validation_loss[:reached],
        }

    def _is_past(self, step: int) -> bool:
        if step > self.step:
            raise ServerLostError(f"The parameter server is at step {self.step}, but training is at {step}.")
        return step < self.step

    def _commit(self) -> None:
        """One step on the clipped mean gradient. Nothing here waits for the device."""
        plan = self.plan
        pushed = [self._pushed.pop(part) for part in range(len(self._pushed))]
        rows = np.concatenate([rows for rows, _ in pushed])
        losses, shared_sums, gate_sums = zip(*(sums.open(self.device) for _, sums in pushed), strict=True)
        shared, gates = reduce(torch.add, shared_sums), torch.cat(gate_sums)
        # Unlike `dot` and `sum`, `norm` adds up in the same order on any number of threads.
        norm = torch.hypot(shared.norm(), gates.norm()) / len(rows)
        scale = (plan.clip_norm / (norm + 1e-6)).clamp_(max=1) / len(rows)
        # An overflowed episode counts as a zero gradient instead of spoiling every parameter.
        torch.mul(shared, scale, out=self._shared_gradient).nan_to_num_(0, 0, 0)
        gates.mul_(scale).nan_to_num_(0, 0, 0)

        decay = (1 + math.cos(math.pi * self.step / plan.steps)) / 2 if plan.cosine_decay else 1.0
        self.shared.step(self._shared_gradient, plan.rate * decay)
        self.gates.step_rows(on_device(rows, self.device), gates, plan.gate_rate * decay)
        self.step += 1
        self.train_loss[self.step] = reduce(torch.add, losses) / len(rows)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {
            "best_shared": self.best_shared,
            "best_gates": self.best_gates,
            "train_loss": self.train_loss,
        }
        for name, adam in (("shared", self.shared), ("gates", self.gates)):
            tensors[name] = adam.values
            tensors |= {f"{name}_mean": adam.mean, f"{name}_square": adam.square, f"{name}_count": adam.count}
        return tensors
