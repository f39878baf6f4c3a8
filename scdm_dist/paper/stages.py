"""A fit of preset `paper`: split, train, describe and read out."""

from dataclasses import replace
from functools import partial

import numpy as np

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.data.limits import check_memory
from scdm_dist.errors import InputError
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.model.posterior import GraphPosterior
from scdm_dist.model.result import FitResult
from scdm_dist.paper.episodes import Split, evenly
from scdm_dist.paper.facts import adapt_to, describe, infer_latents
from scdm_dist.paper.forecaster import PaperForecaster
from scdm_dist.paper.model import Model
from scdm_dist.paper.network import HIDDEN
from scdm_dist.paper.predictor import PaperPredictor
from scdm_dist.paper.recipe import LARGE, split_in_time, starting_point, training_plan
from scdm_dist.training.loop import meta_train

PREDICTOR = "paper"
# ReLU and L1 amplify float32's rounding into visibly different gates, so small systems train in float64.
# Larger ones fix the order of their sums instead: a step is cut into shares of a fixed size, whatever the
# number of workers. Smaller shares would gain little, as each repeats the episode's first-layer products.
MOST_INPUTS_IN_FLOAT64, TASKS_PER_SHARE = 128, 128


def check(dataset: Dataset, config: Config) -> None:
    """Refuse what cannot be fitted, before any worker starts."""
    train, *_ = split_in_time(dataset, config, config.lag or 1)
    factors = 4 * dataset.variables * config.gates_per_edge * train.length * (HIDDEN + train.support)
    check_memory(factors, f"An episode of {train.length:,} rows", "Lower support and query.")
    if config.held_out_targets >= len(dataset.targets):
        raise InputError(f"held_out_targets must be below the number of targets, {len(dataset.targets)}.")


def discover(dataset: Dataset, config: Config, workspace: Workspace) -> FitResult:
    lag, notes = config.lag, []
    if lag is None:
        from scdm_dist.discovery.stages import choose_lag

        lag = choose_lag(dataset, config, workspace)
        notes.append(f"Chose lag {lag} from the data.")
    train, validation, test = split_in_time(dataset, config, lag)
    most_episodes = 2 if dataset.variables >= LARGE else 8
    untrained = Model(
        *starting_point(dataset, config, lag), dataset.targets, validation.spread(most_episodes)
    )
    held_out = (
        np.random.default_rng([config.seed, 4]).permutation(len(dataset.targets)) < config.held_out_targets
    )
    model, history = _train(untrained, held_out, train, config, workspace)
    best = int(np.nanargmin(history["validation_loss"]))
    notes.append(f"Trained for {history['step'][-1]} steps and kept step {best}, the best on validation.")

    # Each test row costs as much as the whole of W, so large systems are judged on fewer rows.
    affordable = 10**8 // (len(model.targets) * model.problem.network.inputs)
    work = partial(describe, evenly(train.rows, 2048), evenly(test.rows, max(32, min(2048, affordable))))
    target_facts = model.by_target(workspace, "describe", work, model.targets)
    edge_facts = {name: target_facts.pop(name) for name in ("lag", "sign", "effect")}
    if held_out.any():
        newcomers, work = (
            replace(untrained, shared=model.shared),
            partial(adapt_to, test.spread(most_episodes)),
        )
        target_facts |= newcomers.by_target(workspace, "adapt", work, dataset.targets[held_out])

    scores = {"structural": model.readout("structural", workspace)}
    scores["structural"][~dataset.permitted(np.arange(dataset.variables))] = np.nan
    chosen = config.readout or ("structural" if config.learn_gates else "source_isolated")
    result = FitResult(
        lag,
        chosen,
        GraphPosterior(None, scores, edge_facts),
        target_facts,
        model.to_arrays(),
        history,
        notes=notes,
    )
    if chosen not in scores:
        scores[chosen] = readout(result, chosen, workspace)
    if config.latents:
        result.latents = infer_latents(dataset, model, workspace)
    return result


def readout(result: FitResult, name: str, workspace: Workspace) -> np.ndarray:
    """A readout that costs too much to be taken in every fit."""
    scores = Model.from_arrays(result.model).readout(name, workspace)
    scores[np.isnan(result.posterior.scores["structural"])] = np.nan
    return scores


def forecaster(model: Arrays) -> PaperForecaster:
    stored = Model.from_arrays(model)
    return PaperForecaster(stored.problem.network, stored.shared, stored.gates, stored.targets)


def _train(
    model: Model, held_out: np.ndarray, rows: Split, config: Config, workspace: Workspace
) -> tuple[Model, Arrays]:
    """The best model of the targets that are not `held_out`, and the losses on the way."""
    small = model.problem.network.inputs <= MOST_INPUTS_IN_FLOAT64
    precision, tasks_per_share = (np.float64, None) if small else (np.float32, TASKS_PER_SHARE)
    plan = training_plan(config, model.targets[~held_out], tasks_per_share)
    gates = model.gates[~held_out] if held_out.any() else model.gates  # W is too large to copy needlessly
    initial = model.shared.astype(precision, copy=False), gates.astype(precision, copy=False)
    pooled = config.objective == "pooled"
    workspace.pool.share(
        PREDICTOR, PaperPredictor(model.problem, rows, model.validation, config.seed, pooled)
    )
    trained = meta_train(workspace, PREDICTOR, initial, plan)
    workspace.pool.share(PREDICTOR, None)
    shared, gates = (array.astype(np.float32, copy=False) for array in (trained.shared, trained.gates))
    return replace(model, shared=shared, gates=gates, targets=plan.targets), trained.history
