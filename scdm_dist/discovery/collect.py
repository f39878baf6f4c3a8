"""The final fit of the selected edges, and all that a run stores."""

from dataclasses import fields, replace

import numpy as np

from scdm_dist.config import Config
from scdm_dist.data.wording import count
from scdm_dist.discovery.components.drivers import Drivers
from scdm_dist.discovery.components.instruments import Instruments
from scdm_dist.discovery.graph import Odds, Pairs
from scdm_dist.discovery.mechanisms import FOLDS, Mechanisms
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.discovery.state import State
from scdm_dist.errors import RunError
from scdm_dist.files import Arrays
from scdm_dist.model import terms as codes
from scdm_dist.model.basis import Basis
from scdm_dist.model.posterior import KNOWN_DIRECTION
from scdm_dist.model.result import FitResult


def collect(sharding: Sharding, config: Config, state: State, pairs: Pairs, odds: Odds) -> FitResult:
    dataset = sharding.dataset
    state = replace(state, chosen=pairs.chosen_terms(state.chosen))
    adjusted = _fitted(sharding, state, current=True)
    plain = state.components or len(dataset.covariates)
    predictive = _fitted(sharding, replace(state, components=()), current=False) if plain else adjusted
    wanted = np.isin(np.arange(dataset.variables), dataset.targets)
    posterior = pairs.posterior(adjusted, wanted)
    if any(np.isnan(each).any() for each in (*posterior.scores.values(), predictive["shrunk"])):
        raise RunError("A score came out as NaN. This is a fault in scdm-dist: please report it.")
    return FitResult(
        state.lag,
        config.readout or "risk_gap",
        posterior,
        target_facts={name: np.where(wanted, predictive[name], np.nan) for name in ("noise", "gain")},
        model=_model(sharding, state, adjusted, predictive),
        treatments=_treatments(sharding.basis, state),
        notes=_notes(sharding, config, state, odds.misfit),
        measures=_measures(state, pairs, odds, adjusted, predictive),
    )


def _fitted(sharding: Sharding, state: State, current: bool) -> Arrays:
    assert state.equations is not None
    size = 100 * FOLDS * (state.equations.terms.shape[1] + 2) ** 2
    return sharding.map(
        "readout", Mechanisms(current), state, item_bytes=size, all_rows=True, all_curves=False
    )


def _model(sharding: Sharding, state: State, adjusted: Arrays, predictive: Arrays) -> Arrays:
    """The arrays of `StructuralModel`. `adjusted` also holds components and current covariates."""
    dataset, terms = sharding.dataset, predictive["terms"]
    fitted = np.isin(np.arange(dataset.variables), np.union1d(dataset.sources, dataset.targets))
    kept = (terms != codes.EMPTY) & fitted[:, None]
    place = (terms[..., None] == adjusted["terms"][:, None]).argmax(2)
    each = np.arange(len(terms))[:, None]
    covariance = adjusted["covariance"][each[..., None], place[..., None], place[:, None]]
    return {each.name: sharding.basis[each.name] for each in fields(Basis)} | {
        "window": np.array(state.history + 1),
        "targets": np.nonzero(kept)[0],
        "terms": terms[kept],
        "coefficients": predictive["shrunk"][kept],
        "adjusted": adjusted["coefficients"][each, place][kept],
        "covariance": covariance[kept[..., None] & kept[:, None]],
        "fitted": fitted,
        "noise": predictive["spread"] * fitted,
        "depth": _depths(state.chosen),
    }


def _depths(chosen: np.ndarray) -> np.ndarray:
    children, slots = np.nonzero(codes.is_same_step(chosen))
    parents, depth = codes.variable_of(chosen[children, slots]), np.zeros(len(chosen), np.int64)
    while (depth[children] <= depth[parents]).any():
        np.maximum.at(depth, children, depth[parents] + 1)
    return depth


def _treatments(basis: Arrays, state: State) -> Arrays:
    treatments = {
        "normal scores": basis["ranked"] & ~basis["logged"],
        "logarithm": basis["logged"],
        "unit root": basis["unit_root"],
        "resets": np.isfinite(basis["change_floor"]),
    }
    if instruments := state.find(Instruments):
        treatments["instrument"] = instruments.shares
    if drivers := state.find(Drivers):
        treatments["hidden drivers"] = np.linalg.norm(drivers.loadings, axis=(1, 2))
    return treatments


def _notes(sharding: Sharding, config: Config, state: State, misfit: bool) -> list[str]:
    basis, sources = sharding.basis, sharding.dataset.sources
    mapped, logged, walks = (int(basis[name][sources].sum()) for name in ("ranked", "logged", "unit_root"))
    resets, products = (
        int(np.isfinite(basis["change_floor"]).sum()),
        int((codes.second(state.chosen) != 0).sum()),
    )
    sentences = {
        f"Chose lag {state.lag} from the data.": config.lag is None,
        f"Rank-normalised {mapped - logged} series with heavy tails.": mapped > logged,
        f"Took the logarithm of {logged} series whose steps depend on their level.": logged,
        f"Modelled {walks} series with a unit root by their differences.": walks,
        f"Took the large drops of {count(resets, 'counter')} for resets.": resets,
        **{component.describe(): True for component in state.components},
        f"Found {count(products, 'product interaction')}.": products,
        "The model does not hold exactly, so faint edges beside strong ones were left out.": misfit,
    }
    return [sentence for sentence, holds in sentences.items() if holds]


def _measures(
    state: State, pairs: Pairs, odds: Odds, adjusted: Arrays, predictive: Arrays
) -> dict[str, float]:
    parents, prior = adjusted["sources"] >= 0, state.prior
    gains = predictive["gain"][parents.any(1)]
    # An edge is found half the time when rows * r² / 2 pays for its coefficient and its prior odds.
    least = np.sqrt((np.log(prior.rows) - 2 * min(prior.log_odds, 0)) / prior.rows)
    measures = {
        "edges": pairs.selected.sum(),
        "decoy_share": odds.decoy_share,
        "misfit": odds.misfit,
        "heavy_tails": state.heavy_tails,
        "components": len(state.components),
        "least_correlation": min(least, 1.0),
    }
    if len(gains):
        measures |= {
            "targets": len(gains),
            "false_discovery_rate": (1 - pairs.probability[pairs.selected]).mean(),
            "held_out_gain": np.median(gains),
            "failing_share": (gains <= 0).mean(),
            "unstable_share": (adjusted["stability"][parents] < 1).mean(),
            "undirected_share": (pairs.direction[pairs.selected] < KNOWN_DIRECTION).mean(),
        }
    return {name: float(value) for name, value in measures.items()}
