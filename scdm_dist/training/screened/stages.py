"""The order of the stages."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery.findings import Findings
from scdm_dist.discovery.screened.confounders.drivers import fit_drivers, separate
from scdm_dist.discovery.screened.levels import level_weight, with_levels
from scdm_dist.discovery.screened.ranking import by_source, rank
from scdm_dist.discovery.screened.selection.model import Slots
from scdm_dist.discovery.screened.tasks import task_terms
from scdm_dist.errors import InputError
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.training.screened import work
from scdm_dist.training.screened.findings import collect
from scdm_dist.training.screened.lag import pilot_lag
from scdm_dist.training.screened.predictor import train_predictor
from scdm_dist.training.screened.rounds import Screening

TRAIN_SHARE = 1.0
LONGEST_LAG = 200
MOST_PRODUCT_ROUNDS = 4
RARE_PRODUCTS = 0.01
"""With fewer products per target than this, the last round looks for no more."""
PLAUSIBLE_LOG_ODDS = -0.5
"""Sources this likely enter the fitted model, so that every edge that can be selected is in it."""


def check(dataset: Dataset, config: Config) -> None:
    """The search among a source's lags grows with their cube."""
    if config.lag is not None and config.lag > LONGEST_LAG:
        raise InputError(
            f"Preset screened takes a lag of at most {LONGEST_LAG}, not {config.lag}. "
            "Use resample to average into longer steps."
        )


def choose_lag(dataset: Dataset, config: Config, workspace: Workspace) -> int:
    lag = pilot_lag(dataset, config, workspace, _condition(dataset, config, workspace))
    _release(workspace)
    return lag


def discover(dataset: Dataset, config: Config, workspace: Workspace) -> Findings:
    conditioning = _condition(dataset, config, workspace)
    lag = config.lag or pilot_lag(dataset, config, workspace, conditioning)
    screening = Screening(dataset, config, workspace, conditioning, lag, "round", dataset.targets)
    _screen(screening, config)
    count, prior = screening.breadth.sources, screening.model.prior
    sources = screening.scored["sources"][:, 1 : count + 1]
    ranked = partial(
        rank,
        sources,
        same_step=_same_step(screening) / prior.inflation,
        log_odds=screening.edge_log_odds(),
        pairs=screening.pairs,
        rows=float(screening.scored["rows"][dataset.targets].mean()),
    )
    slot_evidence, best = screening.evidence()
    evidence = _source_evidence(screening, slot_evidence)
    ranking = ranked(evidence)

    fitted = {"sources": sources.numpy(), "terms": _final_terms(screening, ranking.log_odds, best)}
    history = train_predictor(screening, config, fitted)
    workspace.pool.share(work.FITTED, fitted)
    read = screening.over_targets("readout", work.read_out)
    if read["predictor_helps"].any():
        # A held-out gap is noisier than a Bayes factor, so it corrects the evidence rather than replacing it.
        change = torch.from_numpy(read["gap_change"]).nan_to_num(0.0)
        ranking = ranked(evidence.where(evidence < 0, evidence * (change / 2).exp()))
    ranking = ranking._replace(score=_with_levels(screening, ranking.score, sources, read))
    latents = _latents(screening, config.latents) if config.latents else {}
    _release(workspace)
    return replace(collect(screening, ranking, best, fitted, read, history), latents=latents)


def _condition(dataset: Dataset, config: Config, workspace: Workspace) -> Arrays:
    workspace.pool.share(work.DATASET, dataset)
    everyone = np.arange(dataset.variables)
    return work.over_targets(
        workspace, "condition", partial(work.condition, config.robust), everyone, dataset.variables
    )


def _release(workspace: Workspace) -> None:
    for name in (work.FITTED, work.MODEL, work.SCREEN, work.DATASET):
        workspace.pool.share(name, None)


def _screen(screening: Screening, config: Config) -> None:
    screening.round()
    if config.hidden_drivers:
        screening.learn_drivers()
    found, rare = 0, RARE_PRODUCTS * len(screening.targets)
    for _ in range(MOST_PRODUCT_ROUNDS):
        screening.round(products=config.interactions)
        before, found = found, screening.products_found()
        # A product displaces the parents that stood in for it, which uncovers the next.
        if found < max(1.1 * before, len(screening.targets) / 4):
            break
    screening.round(last=True, products=found > rare)


def _same_step(screening: Screening) -> Tensor:
    """[variable, source slot]: chi-square within one step. Under hidden drivers it says nothing of edges."""
    count = screening.breadth.sources
    if screening.model.drivers is not None:
        return torch.zeros(screening.dataset.variables, count)
    screening.refresh()
    result = screening.over_targets("same_step", partial(work.same_step, count))
    return torch.from_numpy(result["chi_square"]).nan_to_num(0.0)


def _source_evidence(screening: Screening, slot_evidence: Tensor) -> Tensor:
    """[variable, source slot]: the log Bayes factor of each source, alone or in a product."""
    scored, count = screening.scored, screening.breadth.sources
    odds = slot_evidence + scored["log_odds"]
    odds[:, : count + 1] = slot_evidence[:, : count + 1] + screening.model.prior.log_odds
    members = torch.cat((scored["sources"], screening.taps.variable(scored["partners"])), 1)
    parts = zip(
        *(part.split(256) for part in (scored["sources"][:, 1 : count + 1], members, odds.repeat(1, 2))),
        strict=True,
    )
    return torch.cat([by_source(*part) for part in parts]) - screening.edge_log_odds()


def _with_levels(screening: Screening, score: Tensor, sources: Tensor, read: Arrays) -> Tensor:
    gains, unit_root = read["gain"][read["in_model"].any(1)], screening.conditioning["unit_root"]
    weight = level_weight(torch.from_numpy(gains), torch.from_numpy(unit_root[screening.targets]))
    if not weight:
        return score
    relations = screening.over_targets("levels", work.level_relations)
    linked, pull = (torch.from_numpy(relations[name]).nan_to_num(0.0) for name in ("linked", "pull"))
    return with_levels(score, sources, linked, pull, weight)


def _final_terms(screening: Screening, log_odds: Tensor, best: Tensor) -> np.ndarray:
    slots = Slots(*(screening.scored[name].clone() for name in Slots._fields))
    additive = slice(1, log_odds.shape[1] + 1)
    held = slots.pattern[:, additive]
    plausible = (log_odds > PLAUSIBLE_LOG_ODDS) & (slots.sources[:, additive] >= 0)
    slots.pattern[:, additive] = held.where(held >= 0, best[:, additive].where(plausible, -1))
    unit_root = torch.from_numpy(screening.conditioning["unit_root"])
    return task_terms(screening.taps, slots.terms(screening.taps, screening.patterns), unit_root).numpy()


def _latents(screening: Screening, count: int) -> Arrays:
    with screening.workspace.stage("latents"):
        scores, states = separate(fit_drivers(screening.residuals("unexplained"), count, None, 60))
    return {"scores": scores, "states": states}
