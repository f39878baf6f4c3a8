"""One round for a block of targets: scan, score the nominees exactly, and search among them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.design import Decoys, Design
from scdm_dist.discovery.nomination import Breadth, nominate
from scdm_dist.discovery.prior import Evidence
from scdm_dist.discovery.sandwich import Unevenness, source_discounts
from scdm_dist.discovery.search import Candidates, marginal_ratios, source_evidence, stepwise, strongest_first
from scdm_dist.discovery.sharding import Sharding, Tensors
from scdm_dist.discovery.state import Equations, State
from scdm_dist.files import Arrays
from scdm_dist.model import terms as codes
from scdm_dist.model.moments import Moments, Regression
from scdm_dist.tensors import on_device


class Round(NamedTuple):
    state: State
    """With the new choice, and the prior that the round used."""
    evidence: Evidence
    facts: Arrays
    """By target: its `score` (log likelihood plus log prior), its `rows`, and the scan's `same_step`.

    By slot: the `discount` of its evidence, and with a sandwich its `marginal` log likelihood ratio.
    """


def run_round(
    sharding: Sharding,
    state: State,
    breadth: Breadth,
    targets: np.ndarray | None = None,
    *,
    all_rows: bool = False,
    robust: bool = False,
    stage: str = "screen",
) -> Round:
    """Only `targets` choose. With `robust`, the chosen sources' evidence gets a sandwich."""
    if targets is None and len(sharding.dataset.sources) < sharding.dataset.variables:
        targets = sharding.dataset.sources  # no edge may end anywhere else
    result = sharding.map(
        stage,
        _Choice(breadth, robust),
        state,
        targets,
        item_bytes=round_bytes(sharding, state, breadth),
        all_rows=all_rows,
        all_curves=breadth.curves or breadth.products > 0,
    )
    if targets is not None:
        result = {
            name: _for_all(rows, targets, sharding.dataset.variables, name) for name, rows in result.items()
        }
    equations = Equations(*(result.pop(f"equation_{name}") for name in Equations._fields))
    evidence = discounted(result)
    return Round(replace(state, chosen=result.pop("chosen"), equations=equations), evidence, result)


def discounted(result: Arrays) -> Evidence:
    evidence, discount = (
        Evidence(*(result.pop(name) for name in Evidence._fields)),
        result["discount"].clip(min=1),
    )
    return evidence._replace(
        alone=evidence.alone / discount[..., None], in_turn=evidence.in_turn / discount[..., None]
    )


def round_bytes(sharding: Sharding, state: State, breadth: Breadth) -> int:
    """For each target: a few Gram matrices, and which sources it may have."""
    assert state.equations is not None
    size = state.equations.terms.shape[1] + breadth.terms + breadth.products
    return max(3 * sharding.dataset.variables, 40 * size**2)


def _for_all(rows: np.ndarray, targets: np.ndarray, variables: int, name: str) -> np.ndarray:
    whole = np.full((variables, *rows.shape[1:]), -(name == "sources"), rows.dtype)
    whole[targets] = rows
    return whole


@dataclass(frozen=True)
class _Choice:
    breadth: Breadth
    robust: bool

    def __call__(self, design: Design, targets: Tensor) -> Tensors:
        return choose(design, targets, self.breadth, self.robust)


def choose(
    design: Design, targets: Tensor, breadth: Breadth, robust: bool, decoys: Decoys | None = None
) -> Tensors:
    """With `decoys`, the chosen terms are held, and sources that are moved in time compete to join them."""
    fixed, before = design.fixed(targets), design.rows_of(design.state.chosen, targets)
    required = (
        required_sources(design, targets) if decoys is None else targets.new_full((len(targets), 1), -1)
    )
    nominees = nominate(design, targets, breadth, required, decoys)
    if decoys is not None:
        fixed, before = torch.cat((fixed, before), 1), before[:, :0]
        decoys = decoys._replace(held=fixed.shape[1])
    elif design.state.order is not None and not breadth.any_order:
        order = on_device(design.state.order, design.device)
        before = before * ~(
            codes.is_same_step(before) & (order[codes.variable_of(before)] > order[targets, None])
        )
    terms = torch.cat((before, nominees.terms), 1).sort(dim=1).values
    terms = terms * (terms.diff(dim=1, prepend=terms[:, :1] * 0) != 0)
    held = (terms[..., None] == before[:, None]).any(2) & (terms != codes.EMPTY)

    moments, candidates = scored(design, targets, fixed, terms, required, decoys)
    always = moments.gram.diagonal(dim1=1, dim2=2)[:, : fixed.shape[1]] > 0
    fit = stepwise(moments.fit(torch.cat((always, held), 1)), candidates)
    evidence = source_evidence(fit, candidates)

    index = strongest_first(fit, terms)
    chosen = terms.gather(1, index.clamp_min(0)) * (index >= 0)
    kept = torch.arange(fixed.shape[1], device=design.device).expand_as(fixed)
    model = fit.restricted(torch.cat((kept, (index + fixed.shape[1]).where(index >= 0, -1)), 1))
    equation = torch.cat((fixed, chosen), 1)
    if robust:
        discounts = source_discounts(design, targets, equation, fixed.shape[1], model, evidence, decoys)
        evidence["discount"] = evidence["discount"].maximum(discounts)
        if (
            design.state.heavy_tails
        ):  # several terms can single out one row, and only chosen ones get a sandwich
            evidence["in_turn"][..., 1:] *= (discounts > 0)[..., None]
        evidence["marginal"] = marginal_ratios(
            moments.fit(torch.cat((always, torch.zeros_like(held)), 1)), candidates
        )
    return (
        evidence
        | equation_of(equation, model)
        | {
            "chosen": chosen,
            "rows": moments.rows,
            "score": log_likelihood(fit, moments) - candidates.cost(fit.chosen[:, fixed.shape[1] :]),
            "same_step": nominees.same_step,
        }
    )


def scored(
    design: Design,
    targets: Tensor,
    fixed: Tensor,
    terms: Tensor,
    required: Tensor,
    decoys: Decoys | None = None,
) -> tuple[Moments, Candidates]:
    """The moments of the `fixed` terms and the candidate `terms`, and what each of those must pay."""
    state, columns = design.state, torch.cat((fixed, terms), 1)
    unevenness = Unevenness(design, targets, columns, terms.shape[1]) if state.heavy_tails else None
    moments = design.moments(targets, columns, decoys, visit=unevenness)
    lengths = moments.gram.diagonal(dim1=1, dim2=2)[:, fixed.shape[1] : -1]
    discounts = unevenness.discounts if unevenness else torch.ones_like(lengths)
    return moments, Candidates.of(
        targets, terms, lengths, discounts, state.prior, design.basis.unit_root, required
    )


def log_likelihood(fit: Regression, moments: Moments) -> Tensor:
    return -moments.rows / 2 * (fit.squared_error / moments.rows.clamp_min(1)).log()


def equation_of(terms: Tensor, fit: Regression) -> Tensors:
    parts = terms, fit.coefficients.float(), fit.variance.float()
    return {f"equation_{name}": part for name, part in zip(Equations._fields, parts, strict=True)}


def regress(design: Design, targets: Tensor) -> Tensors:
    """Fit the chosen terms as they are. `score` is the log likelihood."""
    terms = torch.cat((design.fixed(targets), design.rows_of(design.state.chosen, targets)), 1)
    moments = design.moments(targets, terms)
    fit = moments.fit()
    return equation_of(terms, fit) | {"score": log_likelihood(fit, moments), "rows": moments.rows}


def refitted(state: State, result: Arrays) -> State:
    return replace(state, equations=Equations(*(result[f"equation_{name}"] for name in Equations._fields)))


def required_sources(design: Design, targets: Tensor) -> Tensor:
    """[target, source], padded with -1."""
    sources, children = design.dataset.required.T
    return design.rows_of(by_target(sources, children, design.dataset.variables), targets)


def by_target(values: np.ndarray, targets: np.ndarray, variables: int, padding: float = -1) -> np.ndarray:
    """[variable, slot]: each target's `values`, in their order."""
    order = np.argsort(targets, kind="stable")
    slots = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    table = np.full((variables, slots.max(initial=0) + 1), padding, values.dtype)
    table[targets[order], slots] = values[order]
    return table
