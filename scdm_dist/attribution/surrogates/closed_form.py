"""Fitting an additive surrogate by penalised least squares, many targets at a time."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from scdm_dist.attribution.surrogates.additive import AdditiveSurrogate, moments
from scdm_dist.attribution.surrogates.basis import SplineBasis
from scdm_dist.attribution.surrogates.spline_design import BENDS, KNOT_QUANTILES, Block, Problem, SplineDesign
from scdm_dist.attribution.surrogates.terms import Terms
from scdm_dist.data.dataset import row_positions
from scdm_dist.data.disk.lazy import Matrix, pieces
from scdm_dist.errors import InputError
from scdm_dist.execution.pool import Worker
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.model.moments import Moments

HELD_OUT_SHARE = 0.2
FEWEST_ROWS = 10
EVIDENCE_ROUNDS = 10
SCEPTICISM = 2.5
"""An optional term survives only if its squared t-statistic is above about this."""


def fit_additive(
    values: Matrix,
    center: np.ndarray | float,
    bounds: np.ndarray,
    terms: Terms,
    names: tuple[str, ...] | None,
    workspace: Workspace,
    seed: int = 0,
) -> AdditiveSurrogate:
    """Fit on `values` + `center`. R^2 comes from a fifth of the rows, which then join the final fit."""
    own_mean, scale, knots = _marginals(values)
    mean = own_mean + center
    basis = SplineBasis(torch.tensor(mean), torch.tensor(scale), torch.tensor(knots))
    surrogate = AdditiveSurrogate(terms.edges, basis, names).double()
    surrogate.usual, surrogate.spread = mean, scale

    weight, bias = surrogate.weight.detach().numpy(), surrogate.bias.detach().numpy()
    blocks = _blocks(terms, len(mean))
    workspace.pool.share(
        "surrogate", Problem(values, own_mean, scale, knots, terms, *split_rows(bounds, surrogate.lag, seed))
    )
    for index, fitted in enumerate(workspace.map_blocks("surrogate", _fit_block, blocks)):
        targets, lines, curves = blocks[index]
        intercept, slopes, curvature = np.split(
            fitted["weights"] * scale[targets, None], [1, 1 + lines.shape[1]], 1
        )
        bias[targets] = mean[targets] + intercept[:, 0]
        weight[lines[lines >= 0], 0] = slopes[lines >= 0]
        weight[curves[curves >= 0], 1:] = curvature.reshape(*curves.shape, BENDS)[curves >= 0]
        surrogate.held_out_r2[targets] = fitted["r2"]
    workspace.pool.share("surrogate", None)
    return surrogate.requires_grad_(False).eval()


def _marginals(values: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each variable's mean, scale and knots, from a few variables at a time."""
    rows, variables = values.shape
    mean, scale, knots = np.empty(variables), np.empty(variables), np.empty((BENDS + 1, variables))
    for some in pieces(variables, 4 * rows):
        columns = values[:, some]
        mean[some], scale[some] = moments(columns)
        knots[:, some] = _knots(np.ascontiguousarray(((columns - mean[some]) / scale[some]).T))
    return mean, scale, knots


def _knots(z: np.ndarray) -> np.ndarray:
    """[knot, variable]: quantiles of the finite values."""
    finite = np.isfinite(z)
    ordered = np.where(finite, z, np.inf)
    ordered.sort(1)
    ranks = np.rint(np.multiply.outer(KNOT_QUANTILES, np.maximum(finite.sum(1) - 1, 0))).astype(np.int64)
    return np.nan_to_num(ordered[np.arange(len(z)), ranks], posinf=0)


def split_rows(bounds: np.ndarray, lag: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows to fit on and to score on. Neighbours in time are alike, so a lagged fit holds out the last."""
    rows = np.flatnonzero(row_positions(bounds) >= lag)
    if len(rows) < FEWEST_ROWS:
        raise InputError(f"Only {len(rows)} rows can be used; a surrogate needs at least {FEWEST_ROWS}.")
    if not lag:
        rows = np.random.default_rng(seed).permutation(rows)
    cut = round(len(rows) * (1 - HELD_OUT_SHARE))
    return np.sort(rows[:cut]), np.sort(rows[cut:])


def _blocks(terms: Terms, variables: int) -> list[Block]:
    """Targets of similar size together, so that little is padding."""
    target = terms.edges.target
    order = np.argsort(target, kind="stable")
    lines = np.split(order, np.searchsorted(target[order], np.arange(1, variables)))
    curves = [own[terms.curved[own]] for own in lines]
    columns = np.array([len(a) + BENDS * len(b) for a, b in zip(lines, curves, strict=True)])
    left = np.argsort(-columns, kind="stable")[: np.count_nonzero(columns)]
    blocks = []
    while len(left):
        widest = columns[left[0]]
        alike = np.count_nonzero(columns[left] * 2 > widest)
        chosen, left = np.split(left, [np.clip(min(alike, 4096 // widest), 1, 64)])
        blocks.append(Block(chosen, *(_padded([edges[j] for j in chosen]) for edges in (lines, curves))))
    return blocks


def _padded(rows: list[np.ndarray]) -> np.ndarray:
    table = np.full((len(rows), max(map(len, rows))), -1)
    for slots, row in zip(table, rows, strict=True):
        slots[: len(row)] = row
    return table


def _fit_block(worker: Worker, block: Block) -> Arrays:
    problem: Problem = worker.shared["surrogate"]
    design = SplineDesign(problem, block, worker.device)
    train, held_out = design.moments()
    penalty = _penalty(train, design.shape_penalty, design.groups)
    residual, gram = pad(train.ridge(penalty)[0], (0, 1), value=-1.0), held_out.gram
    error = torch.einsum("ti,tij,tj->t", residual, gram, residual)
    spread = gram[:, -1, -1] - gram[:, 0, -1] ** 2 / held_out.rows
    r2 = torch.where(spread > 1e-9, 1 - error / spread, torch.nan)
    return {"weights": (train + held_out).ridge(penalty)[0].cpu().numpy(), "r2": r2.cpu().numpy()}


def _penalty(moments: Moments, shape: Tensor, groups: Tensor) -> Tensor:
    """One strength per curve and optional line, by MacKay's evidence updates.

    strength = noise * degrees of freedom / size^2. It runs off to infinity for a term that the data does
    not support, so a straight mechanism comes out straight and extrapolates as such.
    """

    def by_group(columns: Tensor) -> Tensor:
        return torch.zeros_like(columns).index_add_(1, groups, columns)[:, groups]

    gram, rows = moments.gram, moments.rows[:, None]
    # A weak start would let many columns fit few rows exactly, and the noise would seem to be nil.
    strength = (100 * (shape > 0).sum(1, keepdim=True) / (rows + 1)).clamp_min(0.1).expand_as(shape)
    for _ in range(EVIDENCE_ROUNDS):
        penalty = strength * shape
        weights, inverse = moments.ridge(penalty)
        freedom = (inverse * gram[:, :-1, :-1]).sum(2).clamp_min(0)
        error = gram[:, -1, -1:] - (weights * (gram[:, :-1, -1] + penalty * weights)).sum(1, keepdim=True)
        noise = (error / (rows - freedom.sum(1, keepdim=True)).clamp_min(1)).clamp_min(1e-8)
        size = by_group(shape * weights.square()).clamp_min(1e-30)
        strength = (SCEPTICISM * noise * by_group(freedom) / size).clamp(1e-6, 1e12)
    dropped = (by_group(freedom) < 0.1) & (shape > 0)
    return torch.where(dropped, torch.inf, strength * shape)
