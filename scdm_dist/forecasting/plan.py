"""How long the shared predictor trains, and on what."""

import math

import numpy as np

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.training.plan import Plan

TASKS_PER_SHARE, SHARES = 256, 8
INNER_STEPS, CASES_PER_INNER_STEP = 25, 1024
PASSES, FEWEST_STEPS, MOST_STEPS = 11, 8, 140
"""Training sees each value about `PASSES` times, within these bounds."""
FEWEST_VISITS = 16
"""To each target, where a step takes only some."""
UNASKED_SHARE = 0.25
"""Of the steps of one share: all that a fit without `horizon` may spend."""
VALIDATIONS = 8
MOMENTUM = 0.5


def training_plan(dataset: Dataset, config: Config) -> Plan:
    targets, asked = len(dataset.targets), bool(config.horizon or config.steps)
    wanted = targets if config.tasks_per_step == "all" else config.tasks_per_step
    tasks = min(wanted or TASKS_PER_SHARE * (SHARES if asked else 1), targets)
    cases = math.ceil(tasks / TASKS_PER_SHARE) * INNER_STEPS * CASES_PER_INNER_STEP
    steps = min(max(PASSES * dataset.rows * targets // cases, FEWEST_STEPS), MOST_STEPS)
    if not asked:
        steps = max(round(UNASKED_SHARE * steps), FEWEST_STEPS)
    elif tasks < targets:
        steps = max(steps, FEWEST_VISITS * targets // max(tasks, TASKS_PER_SHARE))
    steps = config.steps or steps
    return Plan(
        dataset.targets,
        config.seed,
        steps,
        tasks,
        "least_visited",
        rate=1.0,
        gate_rate=tasks,  # the server takes the mean over tasks, and each target is to keep its whole move
        weight_decay=0,
        clip_norm=np.inf,
        validate_every=math.ceil(steps / VALIDATIONS),
        patience=None,
        validation_targets=TASKS_PER_SHARE,
        episodes_per_step=config.episodes_per_step,
        tasks_per_share=TASKS_PER_SHARE,
        momentum=MOMENTUM,
    )


def episode_shape(plan: Plan, config: Config) -> tuple[int, int]:
    """The inner steps, and each task's rows in each of them."""
    steps = INNER_STEPS if config.inner_steps is None else max(config.inner_steps, 1)
    cases = CASES_PER_INNER_STEP * math.ceil(plan.tasks_per_step / TASKS_PER_SHARE)
    return steps, math.ceil(config.query / steps) if config.query else cases // plan.tasks_per_step
