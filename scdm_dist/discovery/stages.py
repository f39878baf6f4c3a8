"""The order of the stages."""

from dataclasses import replace

import numpy as np

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery import driver_search, remnants, schedule
from scdm_dist.discovery.calibration import decoy_evidence, trial_count
from scdm_dist.discovery.collect import collect
from scdm_dist.discovery.competition import Competition
from scdm_dist.discovery.components.drivers import Drivers, refine
from scdm_dist.discovery.graph import Pairs, posterior_odds
from scdm_dist.discovery.lag import pilot_lag
from scdm_dist.discovery.rounds import run_round
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.discovery.start import first_state, own_history_only
from scdm_dist.errors import InputError
from scdm_dist.execution.workspace import Workspace
from scdm_dist.model.result import FitResult
from scdm_dist.model.terms import LONGEST_LAG


def check(dataset: Dataset, config: Config) -> None:
    if config.lag is not None and config.lag > LONGEST_LAG:
        raise InputError(
            f"Preset screened takes a lag of at most {LONGEST_LAG}, not {config.lag}. "
            "Use resample to average into longer steps."
        )


def choose_lag(dataset: Dataset, config: Config, workspace: Workspace) -> int:
    sharding = Sharding(dataset, workspace)
    lag = pilot_lag(sharding, first_state(sharding, 1, config.robust), config.seed)
    sharding.release()
    return lag


def discover(dataset: Dataset, config: Config, workspace: Workspace) -> FitResult:
    sharding = Sharding(dataset, workspace)
    start = first_state(sharding, config.lag or 1, config.robust)
    if config.lag is None:
        start = own_history_only(sharding, start, pilot_lag(sharding, start, config.seed))

    # The structure is sought in a sample of the rows.
    competition = Competition(sharding, config)
    first = competition.round(start, curves=False, products=False)
    found = plain = competition.complete(first)
    if config.instruments:
        found = competition.with_instruments(found)
    if config.hidden_drivers:
        found = competition.with_drivers(start, first, plain, found)
    state = found.round.state
    if sharding.sampled and state.find(Drivers):
        state = refine(sharding, state, 1, all_rows=True)

    # The evidence comes from all rows.
    breadth = schedule.breadth(sharding, state, True, config.interactions, last=True)
    last = run_round(sharding, state, breadth, all_rows=True, robust=True)
    rows = max(2.0, float(np.median(last.facts["rows"][dataset.sources])))
    prior = state.prior._replace(rows=rows).learned(last.evidence, dataset.pairs, competition.sources)
    state = replace(last.state, prior=prior)
    evidence = prior.weigh(last.evidence)
    misfit = found.inexact or remnants.likely(dataset, last, evidence, prior.log_odds)
    trials = trial_count(dataset, int((evidence + prior.log_odds > 0).sum()), misfit or state.heavy_tails)
    decoys = decoy_evidence(sharding, state, breadth, trials, config.seed)
    odds = posterior_odds(dataset, prior, last, evidence, decoys, misfit)
    pairs = Pairs.of(dataset, last.evidence, odds, found.orientation, config.fdr)

    result = collect(sharding, config, state, pairs, odds)
    if config.latents:
        result.latents = driver_search.latents(sharding, first, state, config.latents)
    sharding.release()
    return result
