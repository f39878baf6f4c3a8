"""Preset `paper`: the published constants, and the order of the stages."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from scdm_dist.config import Config
from scdm_dist.data.limits import check_memory
from scdm_dist.data.panel import Panel
from scdm_dist.discovery.findings import Findings
from scdm_dist.discovery.paper import facts, readouts
from scdm_dist.discovery.paper.episodes import TRAIN_SHARE, VALIDATION_END, Episode, Split, evenly
from scdm_dist.discovery.paper.forecaster import PaperForecaster
from scdm_dist.discovery.paper.network import HIDDEN, INNER_GATE_RATE, Network
from scdm_dist.discovery.paper.predictor import PaperPredictor, Problem
from scdm_dist.errors import InputError
from scdm_dist.execution.pool import Worker
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.training.loop import meta_train
from scdm_dist.training.paper_model import MODEL, Model
from scdm_dist.training.plan import Plan

__all__ = ["TRAIN_SHARE", "check", "discover", "forecaster", "readout"]

STEPS, TASKS, INNER_STEPS, LARGE = 1500, 32, 3, 1000
MOST_TARGETS_FOR_STATES = 128
# The kinks of ReLU and L1 turn float32's rounding into visibly different gates. Small systems can afford
# float64. Larger ones fix the order of their sums instead, by shares that ignore the number of workers.
# That loses little, since every share repeats the episode's first-layer products.
MOST_INPUTS_IN_FLOAT64, TASKS_PER_SHARE = 128, 128


def check(panel: Panel, config: Config) -> None:
    """Refuse what cannot be fitted, before any worker starts."""
    train, *_ = _splits(panel, config, config.lag or 1)
    factors = 4 * panel.variables * config.gates_per_edge * train.length * (HIDDEN + train.support)
    check_memory(factors, f"An episode of {train.length:,} rows", "Lower support and query.")
    if config.held_out_targets >= len(panel.targets):
        raise InputError(f"held_out_targets must be below the number of targets, {len(panel.targets)}.")


def discover(panel: Panel, config: Config, workspace: Workspace) -> Findings:
    lag, notes = config.lag, []
    if lag is None:
        from scdm_dist.training.screened import choose_lag

        lag = choose_lag(panel, config, workspace)
        notes.append(f"Chose lag {lag} from the data.")
    train, validation, test = _splits(panel, config, lag)
    most_episodes = 2 if panel.variables >= LARGE else 8
    problem, shared, gates = _start(panel, config, lag)
    held_out = np.random.default_rng([config.seed, 4]).permutation(len(gates)) < config.held_out_targets
    model = Model(problem, shared, gates, panel.targets, validation.spread(most_episodes))

    small = problem.network.inputs <= MOST_INPUTS_IN_FLOAT64
    precision, tasks_per_share = (np.float64, None) if small else (np.float32, TASKS_PER_SHARE)
    plan = _plan(config, panel.targets[~held_out], tasks_per_share)
    pooled = config.objective == "pooled"
    workspace.pool.share("paper", PaperPredictor(problem, train, model.validation, config.seed, pooled))
    initial = (
        shared.astype(precision, copy=False),
        (gates[~held_out] if held_out.any() else gates).astype(precision, copy=False),
    )
    trained = meta_train(workspace, "paper", initial, plan)
    workspace.pool.share("paper", None)
    untrained = model
    shared, gates = (array.astype(np.float32, copy=False) for array in trained[:2])
    model = replace(model, shared=shared, gates=gates, targets=plan.targets)
    best = int(np.nanargmin(trained.history["validation_loss"]))
    notes.append(
        f"Trained for {trained.history['step'][-1]} steps and kept step {best}, the best on validation."
    )

    # Each test row costs as much as the whole of W, so large systems are judged on fewer rows.
    test_rows = evenly(test.rows, max(32, min(2048, 10**8 // (len(gates) * problem.network.inputs))))
    work = partial(_describe, evenly(train.rows, 2048), test_rows)
    target_facts = model.by_target(workspace, "describe", work, model.targets)
    edge_facts = {name: target_facts.pop(name) for name in ("lag", "sign", "effect")}
    if held_out.any():
        work = partial(_adapt_to, test.spread(most_episodes))
        target_facts |= replace(untrained, shared=model.shared).by_target(
            workspace, "adapt", work, panel.targets[held_out]
        )

    scores = {"structural": model.readout("structural", workspace)}
    scores["structural"][~panel.permitted(np.arange(panel.variables))] = np.nan
    chosen = config.readout or ("structural" if config.learn_gates else "source_isolated")
    findings = Findings(
        lag, chosen, None, scores, edge_facts, target_facts, model.to_arrays(), trained.history, notes=notes
    )
    if chosen not in scores:
        scores[chosen] = readout(findings, chosen, workspace)
    if config.latents:
        findings.latents = _latents(panel, model, workspace)
    return findings


def readout(findings: Findings, name: str, workspace: Workspace) -> np.ndarray:
    """A readout that costs too much to be taken in every fit."""
    scores = Model.from_arrays(findings.model).readout(name, workspace)
    scores[np.isnan(findings.scores["structural"])] = np.nan
    return scores


def forecaster(model: Arrays) -> PaperForecaster:
    stored = Model.from_arrays(model)
    return PaperForecaster(stored.problem.network, stored.shared, stored.gates, stored.targets)


def _splits(panel: Panel, config: Config, lag: int) -> list[Split]:
    rows = 32 if panel.variables >= LARGE else 64
    parts = (0.0, TRAIN_SHARE), (TRAIN_SHARE, VALIDATION_END), (VALIDATION_END, 1.0)
    return [Split(panel, lag, part, config.support or rows, config.query or rows) for part in parts]


def _start(panel: Panel, config: Config, lag: int) -> tuple[Problem, np.ndarray, np.ndarray]:
    """The problem, with its initial shared parameters and gates."""
    inner_steps = INNER_STEPS if config.inner_steps is None else config.inner_steps
    penalty = (0.03 if panel.variables >= LARGE else 0.05) if config.penalty is None else config.penalty
    network = Network(
        panel.variables,
        lag,
        config.gates_per_edge,
        config.latents,
        rows=len(panel.values),
        inner_steps=0 if config.objective == "pooled" else inner_steps,
        penalty=penalty,
        gate_rate=INNER_GATE_RATE if config.learn_gates else 0.0,
    )
    permitted = panel.permitted(np.arange(panel.variables))
    permitted[:, panel.covariates] = True
    random = np.random.default_rng([config.seed, 0])
    shared, gates = network.initial_shared(random), network.initial_gates(permitted[panel.targets], random)
    problem = Problem(network, panel.values, np.packbits(permitted, axis=1))
    return problem, shared, gates if config.learn_gates else np.sign(gates)


def _plan(config: Config, targets: np.ndarray, tasks_per_share: int | None) -> Plan:
    return Plan(
        targets,
        config.seed,
        steps=STEPS if config.steps is None else config.steps,
        tasks_per_step=len(targets) if config.tasks_per_step == "all" else config.tasks_per_step or TASKS,
        sampler=config.sampler,
        rate=1e-3,
        gate_rate=1e-3 if config.learn_gates else 0.0,
        weight_decay=1e-5,
        clip_norm=1.0,
        validate_every=50,
        patience=config.patience,
        validation_targets=128,
        episodes_per_step=config.episodes_per_step,
        tasks_per_share=tasks_per_share,
    )


def _describe(train_rows: np.ndarray, test_rows: np.ndarray, worker: Worker, targets: np.ndarray) -> Arrays:
    model: Model = worker.built(MODEL)
    network = model.problem.network
    residuals, slopes = facts.respond(model.problem, model.parameters(targets), targets, test_rows)
    slopes = slopes[:, : network.variables]
    strongest = slopes.abs().argmax(2, keepdim=True)
    effect, error = slopes.gather(2, strongest)[:, :, 0], residuals.square().nanmean(1)
    described = {
        "lag": (network.lag - strongest[:, :, 0]).to(torch.int16),
        "sign": effect.sign().to(torch.int8),
        "effect": effect.abs(),
        "noise": error.nan_to_num(1.0).sqrt(),  # a target never seen in the test rows keeps its whole spread
        "gain": (1 - error / facts.own_history_error(model.problem, targets, train_rows, test_rows)).float(),
    }
    return {name: tensor.cpu().numpy() for name, tensor in described.items()}


def _adapt_to(episodes: list[Episode], worker: Worker, targets: np.ndarray) -> Arrays:
    """Errors before and after the published adaptation, however the network was trained."""
    model: Model = worker.built(MODEL)
    parameters = model.parameters(targets)
    return {
        name: model.problem.with_inner_steps(steps).query_error(parameters, targets, episodes).cpu().numpy()
        for name, steps in (("unadapted_error", 0), ("adapted_error", INNER_STEPS))
    }


def _latents(panel: Panel, model: Model, workspace: Workspace) -> Arrays:
    network = model.problem.network
    scores = np.zeros((network.latents, network.variables), np.float32)
    scores[:, model.targets] = readouts.structural(model.gates[:, network.inputs :], network.gates_per_edge).T
    driven = model.targets[np.argsort(-scores[:, model.targets].max(0))[:MOST_TARGETS_FOR_STATES]]
    rows = np.flatnonzero(panel.position() >= network.lag)
    workspace.pool.share(MODEL, model)
    (inferred,) = workspace.map_blocks("latents", _infer_states, [(driven, rows)])
    workspace.pool.share(MODEL, None)
    states = np.zeros((len(panel.values), network.latents), np.float32)
    states[rows - 1] = inferred["states"]
    return {"scores": scores, "states": states}


def _infer_states(worker: Worker, block: tuple[np.ndarray, np.ndarray]) -> Arrays:
    model: Model = worker.built(MODEL)
    targets, rows = block
    response = facts.respond(model.problem, model.parameters(targets), targets, rows)
    return {"states": facts.latent_states(response, model.problem.network.latents).cpu().numpy()}
