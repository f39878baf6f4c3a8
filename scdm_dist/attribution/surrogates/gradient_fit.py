"""Training any static surrogate by gradient descent."""

import copy
import logging
import math
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from scdm_dist.attribution.arrays import feature_rows
from scdm_dist.attribution.surrogates.additive import moments
from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path, local_path

Trained = TypeVar("Trained", bound=nn.Module)


def train_surrogate_model(
    surrogate: Trained,
    X: Any,
    epochs: int = 100,
    batch_size: int = 256,
    lr: float = 1e-3,
    weight_decay: float = 1e-5,
    train_frac: float = 0.8,
    val_frac: float = 0.1,
    seed: int = 42,
    device: str | torch.device | None = None,
    grad_clip_norm: float | None = 1.0,
    num_workers: int = 0,
    logger: logging.Logger | None = None,
    save_dir: str | Path | None = None,
) -> Trained:
    """Minimise the squared error of `surrogate(x)` against x on `surrogate.predictable_children`.

    AdamW, with the rate annealed per step to `lr / 100`. Batches whose loss or gradient is not finite are
    skipped. Returns the surrogate with its best validation weights, in eval mode, on `device` (CUDA if
    there is one). Rows beyond `train_frac` and `val_frac` give the test loss and `r2`. `bias` and `knots` do
    not decay. `logger` gets the losses per epoch, and `save_dir` receives `best_masked_weight.npy`.
    """
    logger = logger or logging.getLogger(__name__)
    if not hasattr(surrogate, "predictable_children"):
        raise InputError("The surrogate must have `predictable_children`, the features with a parent.")
    if save_dir is not None and not hasattr(surrogate, "weight"):
        raise InputError("save_dir needs a surrogate with a `weight` attribute.")
    if min(epochs, batch_size) < 1:
        raise InputError("epochs and batch_size must be at least 1.")
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    surrogate.to(device)
    children = torch.as_tensor(surrogate.predictable_children, device=device)
    rows = feature_rows(X, "X", getattr(surrogate, "variables", None), getattr(surrogate, "names", None))
    generator = torch.Generator().manual_seed(seed)
    train, validation, test = _split(torch.tensor(rows, dtype=torch.float32), train_frac, val_frac, generator)

    optimiser = _adamw(surrogate, lr, weight_decay)
    steps = epochs * math.ceil(len(train) / batch_size)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps, eta_min=lr / 100)
    best_loss, best_state = math.inf, None
    for epoch in range(1, epochs + 1):
        surrogate.train()
        losses = []
        order = [
            batch.tolist() for batch in torch.randperm(len(train), generator=generator).split(batch_size)
        ]
        loader = DataLoader(
            TensorDataset(train), batch_size=None, sampler=order, num_workers=num_workers, generator=generator
        )
        for (batch,) in loader:
            batch = batch.to(device)
            optimiser.zero_grad()
            loss = (surrogate(batch) - batch)[:, children].square().mean()
            loss.backward()
            norm = nn.utils.clip_grad_norm_(surrogate.parameters(), grad_clip_norm or math.inf)
            if loss.isfinite() and norm.isfinite():
                optimiser.step()
                schedule.step()
                losses.append(loss.item())
        if not losses:
            logger.warning("Epoch %d: skipped, as no batch had a finite loss and gradient", epoch)
            continue
        train_loss = float(np.mean(losses))
        held_out = float(_errors(surrogate, validation, children, batch_size).nanmean())
        logger.info("Epoch %d: train loss %.6g, validation loss %.6g", epoch, train_loss, held_out)
        criterion = train_loss if math.isnan(held_out) else held_out
        if criterion < best_loss:
            best_loss, best_state = criterion, copy.deepcopy(surrogate.state_dict())
    if best_state is None:
        raise InputError("No batch had a finite loss. Remove missing values, or use fit_surrogate.")

    surrogate.load_state_dict(best_state)
    errors = _errors(surrogate, test, children, batch_size)
    logger.info("Test loss %.6g", float(errors.nanmean()))
    if isinstance(surrogate, Surrogate):
        surrogate.usual, surrogate.spread = moments(rows)
        actual = test[:, children.cpu()]
        variance = (actual - actual.nanmean(0)).square().nanmean(0)
        surrogate.held_out_r2[children.cpu().numpy()] = (1 - errors / variance).numpy()
    if save_dir is not None:
        with atomic_path(local_path(save_dir) / "best_masked_weight.npy") as scratch:
            np.save(scratch, torch.as_tensor(surrogate.weight).detach().cpu().numpy())
    return surrogate


def _split(rows: Tensor, train_frac: float, val_frac: float, generator: torch.Generator) -> list[Tensor]:
    train, validation = int(train_frac * len(rows)), int(val_frac * len(rows))
    if train < 1 or val_frac < 0 or train_frac + val_frac > 1 + 1e-9:
        raise InputError("train_frac must leave a row to train on, and sum with val_frac to at most 1.")
    shuffled = rows[torch.randperm(len(rows), generator=generator)]
    return list(shuffled.tensor_split([train, train + validation]))


def _adamw(surrogate: nn.Module, lr: float, weight_decay: float) -> "torch.optim.AdamW":
    decayed: list[Tensor] = []
    exempt: list[Tensor] = []
    for name, parameter in surrogate.named_parameters():
        (exempt if name.rpartition(".")[2] in ("bias", "knots") else decayed).append(parameter)
    groups = [{"params": decayed, "weight_decay": weight_decay}, {"params": exempt, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, lr=lr)


@torch.no_grad()
def _errors(surrogate: nn.Module, rows: Tensor, children: Tensor, batch_size: int) -> Tensor:
    """Each child's mean squared error over the rows where it is finite. Leaves eval mode on."""
    surrogate.eval()
    if not len(rows):
        return torch.full((len(children),), math.nan)
    batches = (batch.to(children.device) for batch in rows.split(batch_size))
    squares = torch.cat([(surrogate(batch) - batch)[:, children].square().cpu() for batch in batches])
    return squares.where(squares.isfinite(), math.nan).nanmean(0)
