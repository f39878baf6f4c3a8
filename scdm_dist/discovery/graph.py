"""From the last round's evidence to the list of pairs, with their probabilities and directions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery import ranking, remnants
from scdm_dist.discovery.calibration import DecoyEvidence, false_share, traits
from scdm_dist.discovery.orientation import Orientation
from scdm_dist.discovery.prior import EdgePrior, Evidence
from scdm_dist.discovery.rounds import Round, by_target
from scdm_dist.errors import RunError
from scdm_dist.files import Arrays
from scdm_dist.model import terms as codes
from scdm_dist.model.posterior import KNOWN_DIRECTION, GraphPosterior, by_false_discovery_rate


class Odds(NamedTuple):
    """Posterior log-odds under the model."""

    real: np.ndarray
    """[target, slot]"""
    chance: np.ndarray
    """[target, slot]: how often decoys are as convincing, relative to real pairs."""
    strength: np.ndarray
    """[target, slot]: what pairs are ranked by."""
    decoy_share: float
    """How often decoys win, relative to real pairs."""
    misfit: bool


def posterior_odds(
    dataset: Dataset, prior: EdgePrior, last: Round, evidence: np.ndarray, trials: DecoyEvidence, misfit: bool
) -> Odds:
    """`evidence` is the `last` round's, weighed by the `prior`."""
    decoys, real, sources = trials.evidence, last.evidence, last.evidence.sources
    of_decoys = prior.weigh(decoys)
    log_odds = evidence + ranking.prior_log_odds(sources, evidence, prior.log_odds, dataset.pairs)
    # The children of a series carry its unread past, and so would pass for its parents.
    unread, back = last.state.unread, ranking.reversed_pairs(sources, log_odds)
    assert unread is not None
    echoes = unread[:, None] & (back > np.where(unread[sources], log_odds.clip(min=0), 0))
    log_odds = np.where(echoes, np.minimum(log_odds, prior.log_odds), log_odds)
    strength, weight = ranking.strength(log_odds, last), len(dataset.sources) / len(decoys.sources)
    real_traits = traits(real, last.facts["discount"], log_odds)
    decoy_traits = traits(decoys, trials.discount, of_decoys + prior.log_odds)
    chance = false_share(real_traits, decoy_traits, weight)
    if misfit:
        log_odds = remnants.tempered(log_odds, last, evidence, prior)
    if any(np.isnan(each).any() for each in (log_odds, strength, decoy_traits)):
        raise RunError("Some evidence came out as NaN. This is a fault in scdm-dist: please report it.")
    wins, decoy_wins = (int((each[..., 0] > 0).sum()) for each in (real_traits, decoy_traits))
    return Odds(log_odds, chance, strength, min(1, weight * decoy_wins / max(wins, 1)), misfit)


@dataclass
class Pairs:
    """Flat lists. Each pair is the way round that the model has it."""

    sources: np.ndarray
    targets: np.ndarray
    lead: np.ndarray
    """Its best term."""
    rises: np.ndarray
    """The sign of that term's slope."""
    evidence: np.ndarray
    """Its `ranking.strength`."""
    probability: np.ndarray
    """That the two are linked."""
    direction: np.ndarray
    """That the link runs this way."""
    selected: np.ndarray

    @classmethod
    def of(
        cls, dataset: Dataset, evidence: Evidence, odds: Odds, orientation: Orientation | None, fdr: float
    ) -> "Pairs":
        targets, slots = at = np.nonzero(evidence.sources >= 0)
        sources, lead, log_odds = evidence.sources[at], evidence.terms[targets, slots, 0], odds.real[at]
        probability = np.minimum(expit(log_odds), 1 - odds.chance[at])
        keys = sources * dataset.variables + targets
        required = np.isin(keys, dataset.required @ [dataset.variables, 1])
        direction, strength = np.ones(len(keys)), odds.strength[at]
        if orientation is not None:
            free = codes.is_same_step(lead) & ~required & dataset.permits(targets, sources)
            direction[free] = orientation.direction(sources[free], targets[free], log_odds[free], odds.misfit)
        probability[required], strength[required] = 1, strength.max(initial=0) + strength[required]
        # A link of unknown direction adds nothing to a surer edge that runs the other way.
        back = ranking.find(keys, targets * dataset.variables + sources)
        repeats = (
            (direction < KNOWN_DIRECTION)
            & (back >= 0)
            & (probability[back] > 0.5)
            & (strength[back] > strength)
        )
        probability[repeats], strength[repeats] = 0, 0
        selected = np.zeros(len(keys), bool)
        selected[by_false_discovery_rate(probability * ~required, fdr)] = True
        rises = np.sign(evidence.alone[targets, slots, 0]) * codes.is_straight(lead)
        return cls(sources, targets, lead, rises, strength, probability, direction, selected | required)

    def chosen_terms(self, chosen: np.ndarray) -> np.ndarray:
        """`chosen` [variable, term] with only the selected sources, each with its best term."""
        variables = len(chosen)
        leads = by_target(self.lead[self.selected], self.targets[self.selected], variables, codes.EMPTY)
        factors = np.concatenate((chosen, codes.second(chosen)), 1)
        has_term = (codes.variable_of(factors)[:, None] == codes.variable_of(leads)[..., None]).any(2)
        terms, targets = np.hstack((chosen, leads * ~has_term)), np.arange(variables)[:, None]
        edges, kept = (self.sources * variables + self.targets)[self.selected], terms != codes.EMPTY
        for sources in (codes.variable_of(terms), codes.variable_of(codes.second(terms))):
            kept &= (sources < 0) | (sources == targets) | np.isin(sources * variables + targets, edges)
        return by_target(terms[kept], np.nonzero(kept)[0], variables, codes.EMPTY)

    def posterior(self, fitted: Arrays, wanted: np.ndarray) -> GraphPosterior:
        """`fitted` describes the selected edges [target, parent]. Only edges into `wanted` variables stay."""
        variables = len(wanted)
        keys = self.sources * variables + self.targets
        parents = fitted["sources"]
        place = ranking.find(
            np.where(parents >= 0, parents * variables + np.arange(variables)[:, None], -1).ravel(), keys
        )
        other_lag = codes.lag_of(
            np.where(codes.variable_of(self.lead) == self.sources, self.lead, codes.second(self.lead))
        )
        rough = {"lag": other_lag, "sign": self.rises, "effect": 0, "stability": 0, "source_isolated": 0}
        columns = {name: np.where(place >= 0, fitted[name].ravel()[place], rough[name]) for name in rough}
        directed = self.direction >= KNOWN_DIRECTION
        columns |= {"directed": directed, "selected": self.selected, "mirror": np.zeros(len(keys), bool)}
        columns["lag"] = columns["lag"] * directed

        # A link that may run the other way is ranked that way too, in place of any weaker pair there.
        forward = np.where(np.abs(self.direction - 0.5) > 0.2, self.direction, 0.5)
        turned = np.flatnonzero(forward < 1)
        columns = {name: np.concatenate((column, column[turned])) for name, column in columns.items()}
        for name in ("effect", "stability", "source_isolated"):
            columns[name][len(keys) :] *= ~directed[turned]
        columns["selected"][len(keys) :], columns["mirror"][len(keys) :] = False, ~directed[turned]
        share, both = np.append(forward, 1 - forward[turned]), np.append(np.arange(len(keys)), turned)
        columns["probability"] = self.probability[both] * np.where(directed[both], share, 1)
        columns["linked"] = self.probability[both] * (np.arange(len(both)) < len(keys))
        columns["risk_gap"] = np.log1p(self.evidence[both] * share)
        sources, targets = (
            np.append(self.sources, self.targets[turned]),
            np.append(self.targets, self.sources[turned]),
        )
        # A link into a wanted variable is listed even if the model has it the other way round.
        listed = columns["mirror"] & ~wanted[sources]
        columns["selected"], columns["mirror"] = (
            columns["selected"] | (listed & self.selected[both]),
            columns["mirror"] & ~listed,
        )
        columns["linked"][listed] = self.probability[both][listed]
        order = np.lexsort((-columns["risk_gap"], ~columns["selected"]))
        kept = order[np.unique((sources * variables + targets)[order], return_index=True)[1]]
        kept = kept[wanted[targets[kept]]]

        def table(column: np.ndarray, kind: type, padding: float = 0) -> np.ndarray:
            return by_target(column[kept].astype(kind), targets[kept], variables, padding)

        kinds: dict[str, type] = dict.fromkeys(("probability", "linked", "effect", "stability"), np.float32)
        kinds |= {"lag": np.int16, "sign": np.int8} | dict.fromkeys(("directed", "mirror", "selected"), bool)
        facts = {name: table(columns[name], kind) for name, kind in kinds.items()}
        scores = {name: table(columns[name], np.float32) for name in ("risk_gap", "source_isolated")}
        return GraphPosterior(table(sources, np.int32, -1), scores | {"structural": facts["effect"]}, facts)
