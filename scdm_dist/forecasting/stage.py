"""The stage after discovery: measure the model's forecasts, train the shared predictor, and blend the two."""

from dataclasses import replace

import numpy as np
import torch

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.data.wording import count
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.forecasting import calibration, network, pages
from scdm_dist.forecasting.episodes import DATASET, Recipe, source_priors
from scdm_dist.forecasting.forecaster import PREFIX
from scdm_dist.forecasting.plan import episode_shape, training_plan
from scdm_dist.forecasting.scoring import Scorer, lowest_values, score
from scdm_dist.forecasting.seasons import find_seasons
from scdm_dist.forecasting.sources import Sources, choose_sources
from scdm_dist.forecasting.trust import JUDGED_STEPS, losses, trust
from scdm_dist.model.result import FitResult
from scdm_dist.training.loop import meta_train

PREDICTOR = "forecaster"
MODEL_FORECASTS, HELD_OUT_FORECASTS = 2**17, 2**22
"""Budgets, in origins x steps x variables. Every fit pays the first."""
FEWEST_ORIGINS, MOST_ORIGINS = 64, 1024
VALIDATION_ORIGINS = 192
FEWEST_ROWS = 64
UNASKED_GAIN, UNASKED_VALUES = 0.01, 50_000
"""A fit without `horizon` trains only if `shared_gain` is above the first, and it has that many values."""


def add_forecasts(dataset: Dataset, config: Config, workspace: Workspace, result: FitResult) -> FitResult:
    workspace.pool.share(DATASET, dataset)
    arrays = {"lowest": lowest_values(dataset, workspace)}
    errors = _model_errors(dataset, config, workspace, result, arrays)
    arrays["trust"] = _trust_table(dataset, errors)
    doubt = 1 - arrays["trust"][:, dataset.targets]
    errors["model"] += doubt * np.nan_to_num(errors["last value"] - errors["model"])
    optimism = _optimism(result, arrays["trust"])[:, dataset.targets]
    arrays["errors"] = _error_table(dataset, errors["model"], optimism)
    unit = calibration.mean_size(errors["last value"])[0]
    arrays["relative_errors"] = calibration.relative_errors(errors["model"], errors["last value"], unit)[:1]
    notes, history = [], result.history
    if config.steps != 0 and (config.horizon or config.steps or _worth_training(dataset, errors)):
        horizon = config.horizon or 1
        if len(pages.all_origins(dataset, horizon)) < FEWEST_ROWS:
            notes.append(f"Too few rows to train for horizon {horizon}: forecasts are structural.")
        else:
            held_out = pages.held_out_rows(dataset, horizon, config.seed)
            sources = _sources(dataset, result, errors["model"][:, 0])
            trained, history = _train(dataset, config, workspace, result, sources, held_out, horizon)
            scores = _held_out_errors(
                dataset, config, workspace, Scorer(result.model, arrays | trained, horizon), held_out
            )
            scores["model"] *= optimism[np.minimum(np.arange(horizon), len(optimism) - 1)]
            blend = _blend(scores, unit)
            arrays |= trained | blend
            helped = np.count_nonzero(blend["weights"].any(0))
            notes.append(
                f"Trained the shared predictor {count(horizon, 'step')} ahead. It improves held-out "
                f"forecasts of {helped:,} of {count(len(dataset.targets), 'target')}."
            )
    workspace.pool.share(DATASET, None)
    relative = arrays["relative_errors"]
    steps = [step for step in (1, len(relative)) if np.isfinite(relative[step - 1])]
    measures = {f"relative_forecast_error/step_{step}": float(relative[step - 1]) for step in steps}
    return replace(
        result,
        model=result.model | {PREFIX + name: array for name, array in arrays.items()},
        history=history,
        notes=[*result.notes, *notes],
        measures=result.measures | measures,
    )


def _model_errors(
    dataset: Dataset, config: Config, workspace: Workspace, result: FitResult, arrays: Arrays
) -> Arrays:
    budget = MODEL_FORECASTS // dataset.variables
    longest = int(np.diff(dataset.bounds).max())
    steps = int(np.clip(min(budget // (2 * FEWEST_ORIGINS), (longest - result.lag) // 4), 1, JUDGED_STEPS))
    origins = pages.all_origins(dataset, result.lag)
    origins = pages.spread_out(
        origins, int(np.clip(budget // steps, FEWEST_ORIGINS, MOST_ORIGINS)), config.seed
    )
    return score(dataset, workspace, Scorer(result.model, arrays, steps), origins)


def _trust_table(dataset: Dataset, scores: Arrays) -> np.ndarray:
    """[step, variable]"""
    table = np.ones((scores["model"].shape[1], dataset.variables), np.float32)
    summed = losses(scores["model"], scores["last value"]).sum(1)
    table[:, dataset.targets] = trust(summed, np.arange(1, len(table) + 1)[:, None])
    return table


def _optimism(result: FitResult, trusted: np.ndarray) -> np.ndarray:
    """[step, variable]: the model was fitted on all rows, and errs this much more on held-out folds."""
    ratio = result.target_facts["noise"] / np.maximum(result.model["noise"], 1e-9)
    return (1 + trusted * ~result.model["ranked"] * (np.nan_to_num(ratio).clip(1, 1.5) - 1)).astype(
        np.float32
    )


def _error_table(dataset: Dataset, errors: np.ndarray, optimism: np.ndarray) -> np.ndarray:
    quantiles = calibration.error_quantiles(errors, calibration.mean_size(errors))
    table = np.zeros((*quantiles.shape[:2], dataset.variables), np.float32)
    table[..., dataset.targets] = quantiles * optimism[:, None]
    return table


def _worth_training(dataset: Dataset, scores: Arrays) -> bool:
    if dataset.rows * len(dataset.targets) < UNASKED_VALUES:
        return False
    errors, change = scores["model"][:, 0], (scores["last value"] - scores["model"])[:, 0]
    return calibration.shared_gain(errors, change, scores["last change"], scores["level"]) > UNASKED_GAIN


def _sources(dataset: Dataset, result: FitResult, errors: np.ndarray) -> Sources:
    """`errors` are [origin, target]. A series that may be no source is no peer either."""
    by_variable, usable = (
        np.full((len(errors), dataset.variables), np.nan),
        np.isin(dataset.targets, dataset.sources),
    )
    by_variable[:, dataset.targets[usable]] = errors[:, usable]
    return choose_sources(result.posterior, by_variable)


def _train(
    dataset: Dataset,
    config: Config,
    workspace: Workspace,
    result: FitResult,
    sources: Sources,
    held_out: np.ndarray,
    horizon: int,
) -> tuple[Arrays, Arrays]:
    """The arrays of a `SharedPredictor`, and the losses on the way."""
    plan, targets = training_plan(dataset, config), dataset.targets
    parts = pages.pages(pages.all_origins(dataset), dataset.variables)
    wiring = sources.variables, _change_scales(dataset, parts[0], horizon), ~result.model["unit_root"]
    seasons = find_seasons(dataset)
    recipe = Recipe(
        wiring,
        *source_priors(sources),
        seasons["periods"],
        parts,
        _held_out_origins(dataset, held_out, horizon, VALIDATION_ORIGINS, config.seed),
        held_out,
        config.seed,
        plan.steps,
        plan.episodes_per_step,
        *episode_shape(plan, config),
    )
    workspace.pool.share(PREDICTOR, recipe)
    initial = (
        network.first_shared(horizon, config.seed),
        network.first_gates(sources.strengths[targets], config.seed),
    )
    shared, gates, history = meta_train(workspace, PREDICTOR, initial, plan)
    workspace.pool.share(PREDICTOR, None)
    gates = network.scaled_gates(gates, recipe.volumes[targets])
    trained = {"shared": shared, "gates": gates, "targets": targets, **seasons}
    return trained | dict(zip(network.Wiring._fields, wiring, strict=True)), history


def _change_scales(dataset: Dataset, origins: np.ndarray, horizon: int) -> np.ndarray:
    values = pages.Page(dataset, origins, 1, horizon, torch.device("cpu")).values.numpy()
    squares = [
        calibration.mean_size(np.square(values[:, step:] - values[:, :-step]).T)
        for step in range(1, horizon + 1)
    ]
    return np.maximum.accumulate(np.sqrt(squares)).T.clip(1e-4).astype(np.float32, order="C")


def _held_out_origins(
    dataset: Dataset, held_out: np.ndarray, horizon: int, most: int, seed: int
) -> np.ndarray:
    origins = pages.all_origins(dataset)
    return pages.spread_out(origins[np.any(pages.ahead(held_out, horizon)[origins], axis=1)], most, seed)


def _held_out_errors(
    dataset: Dataset, config: Config, workspace: Workspace, scorer: Scorer, held_out: np.ndarray
) -> Arrays:
    most = max(FEWEST_ORIGINS, HELD_OUT_FORECASTS // (scorer.steps * dataset.variables))
    origins = _held_out_origins(dataset, held_out, scorer.steps, most, config.seed)
    scores, seen = score(dataset, workspace, scorer, origins), ~pages.ahead(held_out, scorer.steps)[origins]
    scores["model"][seen] = scores["network"][seen] = np.nan
    return scores


def _blend(scores: Arrays, unit: np.ndarray) -> Arrays:
    weights = calibration.best_weights(scores["model"], scores["network"])
    errors = scores["model"] + weights * (scores["network"] - scores["model"])
    ratios = errors / np.where(errors > 0, scores["above"], scores["below"])
    return {
        "weights": weights,
        "ratios": calibration.error_quantiles(ratios, np.ones_like(weights)),
        "relative_errors": calibration.relative_errors(errors, scores["last value"], unit),
        "model_relative_errors": calibration.relative_errors(scores["model"], scores["last value"], unit),
    }
