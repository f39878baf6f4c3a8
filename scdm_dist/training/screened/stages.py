"""The order of the stages."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from scdm_dist.config import Config
from scdm_dist.data.panel import Panel
from scdm_dist.discovery.findings import Findings
from scdm_dist.discovery.screened.drivers import fit_drivers, separate
from scdm_dist.discovery.screened.ranking import by_source, rank
from scdm_dist.discovery.screened.screen import Slots
from scdm_dist.discovery.screened.tasks import task_terms
from scdm_dist.errors import InputError
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.training.screened import work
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


def check(panel: Panel, config: Config) -> None:
    """The search among a source's lags grows with their cube."""
    if config.lag is not None and config.lag > LONGEST_LAG:
        raise InputError(
            f"Preset screened takes a lag of at most {LONGEST_LAG}, not {config.lag}. "
            "Use resample to average into longer steps."
        )


def choose_lag(panel: Panel, config: Config, workspace: Workspace) -> int:
    lag = pilot_lag(panel, config, workspace, _condition(panel, config, workspace))
    _release(workspace)
    return lag


def discover(panel: Panel, config: Config, workspace: Workspace) -> Findings:
    conditioning = _condition(panel, config, workspace)
    lag = config.lag or pilot_lag(panel, config, workspace, conditioning)
    screening = Screening(panel, config, workspace, conditioning, lag, "round", panel.targets)
    _screen(screening, config)
    count, prior = screening.breadth.sources, screening.model.prior
    sources = screening.scored["sources"][:, 1 : count + 1]
    ranked = partial(
        rank,
        sources,
        same_step=_same_step(screening) / prior.inflation,
        log_odds=screening.edge_log_odds(),
        pairs=screening.pairs,
        rows=float(screening.scored["rows"][panel.targets].mean()),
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
    latents = _latents(screening, config.latents) if config.latents else {}
    _release(workspace)

    rough = _rough_facts(screening, best)
    facts = {name: np.where(read["in_model"], read[name], rough[name]) for name in rough}
    return Findings(
        lag,
        config.readout or "risk_gap",
        sources.int().numpy(),
        scores={
            "risk_gap": ranking.score.numpy(),
            "structural": facts["effect"],
            "source_isolated": np.nan_to_num(read["source_isolated"]),
        },
        edge_facts={
            "probability": (ranking.log_odds.sigmoid() * (sources >= 0)).numpy(),
            "lag": facts["lag"].astype(np.int16),
            "sign": facts["sign"].astype(np.int8),
            "effect": facts["effect"],
            "stability": read["stability"],
        },
        target_facts={name: read[name] for name in ("noise", "gain")},
        model=_forecaster_arrays(screening, fitted, read),
        history=history,
        latents=latents,
        notes=_notes(screening, config, history, int(read["predictor_helps"].sum())),
    )


def _condition(panel: Panel, config: Config, workspace: Workspace) -> Arrays:
    workspace.pool.share(work.PANEL, panel)
    everyone = np.arange(panel.variables)
    return work.over_targets(
        workspace, "condition", partial(work.condition, config.robust), everyone, panel.variables
    )


def _release(workspace: Workspace) -> None:
    for name in (work.FITTED, work.MODEL, work.SCREEN, work.PANEL):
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
        return torch.zeros(screening.panel.variables, count)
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


def _final_terms(screening: Screening, log_odds: Tensor, best: Tensor) -> np.ndarray:
    slots = Slots(*(screening.scored[name].clone() for name in Slots._fields))
    additive = slice(1, log_odds.shape[1] + 1)
    held = slots.pattern[:, additive]
    plausible = (log_odds > PLAUSIBLE_LOG_ODDS) & (slots.sources[:, additive] >= 0)
    slots.pattern[:, additive] = held.where(held >= 0, best[:, additive].where(plausible, -1))
    return task_terms(screening.taps, slots.terms(screening.taps, screening.patterns)).numpy()


def _rough_facts(screening: Screening, best: Tensor) -> Arrays:
    """Lag, sign and effect from the screen alone, for the candidates that stayed out of the model."""
    additive, patterns = slice(1, screening.breadth.sources + 1), screening.patterns
    best = best[:, additive]
    explained = screening.scored["explained"][:, additive].gather(2, best[..., None])[..., 0]
    return {
        "lag": (patterns.first_lag[best] + 1).numpy(),
        "sign": (explained.sign() * (patterns.sizes[best] == 1)).numpy(),
        "effect": np.zeros(best.shape, np.float32),
    }


def _latents(screening: Screening, count: int) -> Arrays:
    with screening.workspace.stage("latents"):
        scores, states = separate(fit_drivers(screening.residuals("unexplained"), count, None, 60))
    return {"scores": scores, "states": states}


def _forecaster_arrays(screening: Screening, fitted: Arrays, read: Arrays) -> Arrays:
    panel, helped = screening.panel, np.flatnonzero(read["predictor_helps"])
    arrays = screening.conditioning | {
        "lag": np.array(screening.taps.lag),
        "own_lags": np.array(screening.taps.own_lags),
        "terms": fitted["terms"],
        "covariates": panel.covariates,
        "fitted": np.isin(np.arange(panel.variables), panel.targets),
        "helped": helped,
    }
    arrays |= {
        name: np.nan_to_num(read[name])
        for name in ("own_coefficients", "term_coefficients", "correction_weight")
    }
    return arrays | ({"heads": fitted["heads"], "gates": fitted["gates"][helped]} if len(helped) else {})


def _notes(screening: Screening, config: Config, history: Arrays, helped: int) -> list[str]:
    model, targets = screening.model, screening.panel.targets
    ranked, walks = (int(screening.conditioning[name][targets].sum()) for name in ("ranked", "unit_root"))
    drivers = model.drivers.loadings.shape[2] if model.drivers else 0
    discount = model.prior.inflation
    sentences = {
        f"Chose lag {screening.taps.lag} from the data.": config.lag is None,
        f"Rank-normalised {ranked} series with heavy tails.": ranked,
        f"Modelled {walks} series with a unit root by their differences.": walks,
        "Weighted the rows by the volatility that the series share.": model.row_weights is not None,
        f"Found hidden common drivers, and conditioned on {drivers} inferred states.": drivers,
        f"Found {screening.products_found()} product interactions.": screening.products_found(),
        f"Discounted all evidence {discount:.1f} times: the typical pair showed too much.": discount >= 1.25,
        f"The shared predictor improved on the screen for {helped} of {len(targets)} targets.": history,
    }
    return [sentence for sentence, holds in sentences.items() if holds]
