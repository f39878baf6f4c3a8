"""The published constants, as the splits, starting point and plan of one fit."""

import numpy as np

from scdm_dist.config import Config
from scdm_dist.config.paper import TRAIN_SHARE, VALIDATION_END
from scdm_dist.data.dataset import Dataset
from scdm_dist.paper.episodes import Split
from scdm_dist.paper.network import INNER_GATE_RATE, Network
from scdm_dist.paper.predictor import Problem
from scdm_dist.training.plan import Plan

STEPS, TASKS, INNER_STEPS = 1500, 32, 3
LARGE = 1000
"""From this many variables, episodes are shorter and the penalty is lower."""


def split_in_time(dataset: Dataset, config: Config, lag: int) -> list[Split]:
    rows = 32 if dataset.variables >= LARGE else 64
    parts = (0.0, TRAIN_SHARE), (TRAIN_SHARE, VALIDATION_END), (VALIDATION_END, 1.0)
    return [Split(dataset, lag, part, config.support or rows, config.query or rows) for part in parts]


def starting_point(dataset: Dataset, config: Config, lag: int) -> tuple[Problem, np.ndarray, np.ndarray]:
    """The problem, with its initial shared parameters and gates."""
    inner_steps = INNER_STEPS if config.inner_steps is None else config.inner_steps
    penalty = (0.03 if dataset.variables >= LARGE else 0.05) if config.penalty is None else config.penalty
    network = Network(
        dataset.variables,
        lag,
        config.gates_per_edge,
        config.latents,
        rows=len(dataset.values),
        inner_steps=0 if config.objective == "pooled" else inner_steps,
        penalty=penalty,
        gate_rate=INNER_GATE_RATE if config.learn_gates else 0.0,
    )
    permitted = dataset.permitted(np.arange(dataset.variables))
    permitted[:, dataset.covariates] = True
    random = np.random.default_rng([config.seed, 0])
    shared, gates = network.initial_shared(random), network.initial_gates(permitted[dataset.targets], random)
    problem = Problem(network, dataset.values, np.packbits(permitted, axis=1))
    return problem, shared, gates if config.learn_gates else np.sign(gates)


def training_plan(config: Config, targets: np.ndarray, tasks_per_share: int | None) -> Plan:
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
