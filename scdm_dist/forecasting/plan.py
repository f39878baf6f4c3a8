"""How long the shared predictor trains, and on what."""

import math

import numpy as np

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.training.plan import Plan

TASKS_PER_SHARE, SHARES = 256, 8
CASES_PER_INNER_STEP = 1024
INNER_STEPS_PER_SHARE = 25
"""The server's time on a step grows with its shares, so the work between two exchanges grows too."""
PASSES, MOST_INNER_STEPS, FEWEST_STEPS = 11, 3500, 8
"""Training sees each value about `PASSES` times, within these bounds on a share's work."""
FEWEST_VISITS = 4
"""To each target, where a step takes only some."""
UNASKED_SHARE = 0.25
"""Of the work of one share: all that a fit without `horizon` may spend."""
VALIDATIONS = 8
MOMENTUM = 0.5


def training_plan(dataset: Dataset, config: Config) -> Plan:
    targets, asked = len(dataset.targets), bool(config.horizon or config.steps)
    wanted = targets if config.tasks_per_step == "all" else config.tasks_per_step
    tasks = min(wanted or TASKS_PER_SHARE * (SHARES if asked else 1), targets)
    work = min(PASSES * dataset.rows * targets / (_shares(tasks) * CASES_PER_INNER_STEP), MOST_INNER_STEPS)
    steps = max(round(work * (1 if asked else UNASKED_SHARE) / _inner_steps(tasks)), FEWEST_STEPS)
    if asked:
        steps = config.steps or max(steps, FEWEST_VISITS * targets // max(tasks, TASKS_PER_SHARE))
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
    tasks = plan.tasks_per_step
    steps = _inner_steps(tasks) if config.inner_steps is None else max(config.inner_steps, 1)
    cases = CASES_PER_INNER_STEP * _shares(tasks)
    return steps, math.ceil(config.query / steps) if config.query else cases // tasks


def _shares(tasks: int) -> int:
    return math.ceil(tasks / TASKS_PER_SHARE)


def _inner_steps(tasks: int) -> int:
    return INNER_STEPS_PER_SHARE * min(_shares(tasks), SHARES)
