import numpy as np
import pytest
import torch

import scdm_dist as sd


@pytest.fixture(scope="module")
def fitted():
    """x0 -> x1 -> x2 within the step, x2 -> x3 two steps later through a curve, and x4 alone."""
    x = np.random.default_rng(0).laplace(size=(1500, 5))
    for t in range(2, len(x)):
        x[t] += 0.5 * x[t - 1]
        x[t, 1] += 0.6 * x[t, 0]
        x[t, 2] -= 0.6 * x[t, 1]
        x[t, 3] += 2 * np.tanh(x[t - 2, 2])
    run = sd.fit(x, 2, progress=False)
    return run.model(), torch.tensor(run.preparation.apply(x).values).float().view(30, 50, 5)


def test_a_rollout_with_the_innovations_gives_the_rows_back(fitted):
    model, series = fitted
    again = model.rollout(series[:, :40], 10, noise=model.innovations(series)[:, 40:])
    np.testing.assert_allclose(again, series[:, 40:], atol=1e-4)


def test_an_intervention_reaches_descendants_within_the_step_and_nothing_else(fitted):
    model, series = fitted
    plain, do = model.step(series), torch.full((30, 5), torch.nan)
    do[:, 1] = plain[:, 1] + 1
    change = (model.step(series, do=do) - plain).mean(0)
    assert change[2] < -0.3 and change[[0, 3, 4]].abs().max() == 0


def test_the_ancestors_of_a_target_are_enough_to_forecast_it(fitted):
    model, series = fitted
    part, kept = model.subset(model.ancestors(torch.tensor([2])))
    assert kept.tolist() == [0, 1, 2]
    np.testing.assert_allclose(part(series[..., kept])[:, 2], model(series)[:, 2], atol=1e-5)
