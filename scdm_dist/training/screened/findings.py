"""From the stages' results to what a run stores."""

import numpy as np
import torch
from torch import Tensor

from scdm_dist.data.wording import count
from scdm_dist.discovery.findings import Findings
from scdm_dist.discovery.screened.ranking import Ranking
from scdm_dist.files import Arrays
from scdm_dist.training.screened.rounds import Screening


def collect(
    screening: Screening, ranking: Ranking, best: Tensor, fitted: Arrays, read: Arrays, history: Arrays
) -> Findings:
    """`best` is each slot's best pattern, and `read` the readout's result."""
    sources = torch.from_numpy(fitted["sources"])
    rough = _rough_facts(screening, best)
    facts = {name: np.where(read["in_model"], read[name], rough[name]) for name in rough}
    return Findings(
        screening.taps.lag,
        screening.config.readout or "risk_gap",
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
        notes=_notes(screening, history, int(read["predictor_helps"].sum())),
    )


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


def _forecaster_arrays(screening: Screening, fitted: Arrays, read: Arrays) -> Arrays:
    dataset, helped = screening.dataset, np.flatnonzero(read["predictor_helps"])
    arrays = screening.conditioning | {
        "lag": np.array(screening.taps.lag),
        "own_lags": np.array(screening.taps.own_lags),
        "terms": fitted["terms"],
        "covariates": dataset.covariates,
        "fitted": np.isin(np.arange(dataset.variables), dataset.targets),
        "helped": helped,
    }
    arrays |= {
        name: np.nan_to_num(read[name])
        for name in ("own_coefficients", "term_coefficients", "correction_weight")
    }
    return arrays | ({"heads": fitted["heads"], "gates": fitted["gates"][helped]} if len(helped) else {})


def _notes(screening: Screening, history: Arrays, helped: int) -> list[str]:
    model, targets = screening.model, screening.dataset.targets
    ranked, walks = (int(screening.conditioning[name][targets].sum()) for name in ("ranked", "unit_root"))
    shifts = 0 if model.shifts is None else len(model.shifts)
    drivers = model.drivers.loadings.shape[2] if model.drivers else 0
    discount, products = model.prior.inflation, screening.products_found()
    sentences = {
        f"Chose lag {screening.taps.lag} from the data.": screening.config.lag is None,
        f"Rank-normalised {ranked} series with heavy tails.": ranked,
        f"Modelled {walks} series with a unit root by their differences.": walks,
        f"Allowed for {count(shifts, 'shared shift')} of level.": shifts,
        "Weighted the rows by the volatility that the series share.": screening.volatile,
        f"Found hidden common drivers, and conditioned on {drivers} inferred states.": drivers,
        f"Found {count(products, 'product interaction')}.": products,
        f"Discounted all evidence {discount:.1f} times: the typical pair showed too much.": discount >= 1.25,
        f"The shared predictor improved on the screen for {helped} of {len(targets)} targets.": history,
    }
    return [sentence for sentence, holds in sentences.items() if holds]
