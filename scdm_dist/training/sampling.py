"""Which rows of the gates each step trains and each validation scores."""

from collections.abc import Iterator

import numpy as np

from scdm_dist.training.plan import Plan


def sample_rows(plan: Plan) -> Iterator[np.ndarray]:
    """Distinct, ascending rows for step 0, 1 and so on. The sequence depends on the plan alone."""
    total = len(plan.targets)
    tasks = min(plan.tasks_per_step, total)
    random = np.random.default_rng([plan.seed, 1])
    waiting = np.empty(0, np.int64)
    while True:
        if plan.sampler == "uniform":
            rows = random.choice(total, tasks, replace=False)
        elif len(waiting) >= tasks:
            rows, waiting = waiting[:tasks], waiting[tasks:]
        else:  # finish this round of visits, and fill up from the next
            order = random.permutation(total)
            extra = order[~np.isin(order, waiting)][: tasks - len(waiting)]
            rows, waiting = np.concatenate([waiting, extra]), order[~np.isin(order, extra)]
        yield np.sort(rows)


def validation_rows(plan: Plan) -> np.ndarray:
    order = np.random.default_rng([plan.seed, 2]).permutation(len(plan.targets))
    return np.sort(order[: plan.validation_targets])
