"""Meta-training of the shared predictor on the screen's candidates."""

import numpy as np

from scdm_dist.config import Config
from scdm_dist.discovery.screened.network import initial_head
from scdm_dist.files import Arrays
from scdm_dist.training.loop import meta_train
from scdm_dist.training.plan import Plan
from scdm_dist.training.screened import work
from scdm_dist.training.screened.rounds import Screening

SUPPORT, QUERY, INNER_STEPS = 32, 64, 0
FEWEST_TASKS, MOST_TASKS = 32, 128
EPOCHS, FEWEST_STEPS, MOST_STEPS = 20, 100, 200
LEAST_IMPROVEMENT = 0.005
"""Share of the held-out error that the predictor must remove to be read out at all."""


def train_predictor(screening: Screening, config: Config, fitted: Arrays) -> Arrays:
    """Returns the losses, and adds the predictor to `fitted` if it beats the screen on held-out rows."""
    workspace, targets = screening.workspace, screening.targets
    plan = _plan(config, targets, len(screening.dataset.values))
    if not plan.steps:
        return {}
    workspace.pool.share(work.FITTED, dict(fitted))
    tasks = screening.over_targets("tasks", work.prepare_tasks, save=False)
    gates = tasks.pop("gates")
    episodes = {
        "seed": config.seed,
        "support": config.support or SUPPORT,
        "query": config.query or QUERY,
        "inner_steps": INNER_STEPS if config.inner_steps is None else config.inner_steps,
    }
    workspace.pool.share(work.TASKS, work.PredictorRecipe({"terms": fitted["terms"], **tasks, **episodes}))
    start = initial_head(np.random.default_rng([config.seed, 5])), gates[targets]
    trained = meta_train(workspace, work.TASKS, start, plan)
    workspace.pool.share(work.TASKS, None)
    losses = trained.history["validation_loss"]
    if np.nanmin(losses) < (1 - LEAST_IMPROVEMENT) * losses[0]:
        gates[targets] = trained.gates
        fitted |= {"heads": trained.shared, "gates": gates}
    return trained.history


def _plan(config: Config, targets: np.ndarray, rows: int) -> Plan:
    wanted = config.tasks_per_step or int(np.clip(len(targets) // 16, FEWEST_TASKS, MOST_TASKS))
    steps = int(np.clip(EPOCHS * len(targets) * rows / (FEWEST_TASKS * QUERY), FEWEST_STEPS, MOST_STEPS))
    if len(targets) // 16 >= MOST_TASKS:  # few large steps, since each costs a round trip to the server
        steps = FEWEST_STEPS
    return Plan(
        targets,
        config.seed,
        steps=steps if config.steps is None else config.steps,
        tasks_per_step=len(targets) if wanted == "all" else min(len(targets), wanted),
        sampler="least_visited",
        rate=1e-2,
        gate_rate=5e-4,  # the gates start from the screen's fit, and faster ones overfit their one target
        weight_decay=0.0,
        clip_norm=1.0,
        validate_every=25,
        patience=3,
        dense_gates=False,
        cosine_decay=True,
        validation_targets=128,
        episodes_per_step=config.episodes_per_step,
    )
