import pickle
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from scdm_dist.execution.events import Recovered, StageAdvanced
from scdm_dist.execution.parcel import Parcel
from scdm_dist.execution.pool import LocalPool, ServerLostError
from scdm_dist.execution.workspace import Workspace
from scdm_dist.training.loop import meta_train
from scdm_dist.training.plan import Plan
from scdm_dist.training.predictor import Parameters
from scdm_dist.training.sampling import sample_rows
from scdm_dist.training.shares import split
from scdm_dist.training.store import ParameterStore

CPU, META = torch.device("cpu"), torch.device("meta")
PLAN = Plan(np.arange(1, 8), 0, 30, 3, "uniform", 0.05, 0.02, 0.01, 1.0, validate_every=5, patience=None)
INITIAL = np.zeros(2), np.zeros((7, 2))


class Bowl:
    """Target i wants `shared + gates` to equal i."""

    def build(self, worker):
        return self

    def error(self, parameters, targets):
        return parameters.shared + parameters.gates - torch.tensor(targets)[:, None]

    def episode_gradient(self, parameters, targets, step):
        error = self.error(parameters, targets)
        return error.square().sum(), Parameters(2 * error.sum(0), 2 * error)

    def validation_loss(self, parameters, targets):
        return self.error(parameters, targets).square().sum(1)


class RepeatingPool(LocalPool):
    """Three shares per step, run backwards and twice each."""

    size = 3

    def map(self, work, blocks):
        return iter([[work(self._worker, block) for _ in range(2)][1] for block in blocks[::-1]][::-1])


def train(plan=PLAN, pool=None, predictor=None, **workspace):
    pool = pool or LocalPool(CPU)
    pool.share("bowl", predictor or Bowl())
    return meta_train(Workspace(pool, **workspace), "bowl", INITIAL, plan)


def assert_same(first, second, tolerance=0.0):
    for one, other in zip(first[:2], second[:2], strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance)
    for name, values in first.history.items():
        np.testing.assert_allclose(values, second.history[name], rtol=tolerance)


def fail_at(step, error):
    pending = [error]

    def listener(event):
        if event == StageAdvanced("train", step) and pending:
            raise pending.pop()

    return listener


@pytest.mark.parametrize("dense", [True, False])
def test_the_loop_equals_torch_adam_with_clipping_and_cosine_decay(dense):
    plan = replace(PLAN, dense_gates=dense, cosine_decay=True)
    shared, *gates = (torch.zeros(2, dtype=torch.float64, requires_grad=True) for _ in range(8))
    groups = [{"params": [shared], "lr": plan.rate}, {"params": gates, "lr": plan.gate_rate}]
    adam = torch.optim.Adam(groups, weight_decay=plan.weight_decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, plan.steps)
    for rows in islice(sample_rows(plan), plan.steps):
        for row in gates:
            row.grad = torch.zeros_like(row) if dense else None
        shared.grad = None
        (sum((shared + gates[row] - plan.targets[row]).square().sum() for row in rows) / 3).backward()
        torch.nn.utils.clip_grad_norm_([shared, *gates], plan.clip_norm)
        adam.step()
        schedule.step()
    trained = train(plan)
    np.testing.assert_allclose(trained.shared, shared.detach(), atol=1e-10)
    np.testing.assert_allclose(trained.gates, torch.stack(gates).detach(), atol=1e-10)


def test_split_reordered_and_repeated_work_changes_nothing():
    assert_same(train(pool=RepeatingPool(CPU)), train(), 1e-12)


def test_parameters_and_gradients_survive_serialisation():
    class Remote(LocalPool):
        def serve(self, build):
            server = super().serve(build)
            call = server.call
            server.call = lambda *args: pickle.loads(pickle.dumps(call(*pickle.loads(pickle.dumps(args)))))
            return server

    assert_same(train(pool=Remote(CPU)), train())


def test_the_start_is_kept_and_training_ends_early_when_nothing_beats_it():
    class Misleading(Bowl):
        def validation_loss(self, parameters, targets):
            return -super().validation_loss(parameters, targets)

    trained = train(replace(PLAN, patience=2), predictor=Misleading())
    assert trained.history["step"][-1] == 10
    assert not trained.shared.any() and not trained.gates.any()


def test_an_overflowed_episode_spoils_nothing():
    class Overflowing(Bowl):
        def episode_gradient(self, parameters, targets, step):
            loss, (shared, gates) = super().episode_gradient(parameters, targets, step)
            return loss, Parameters(shared * (torch.inf if step == 3 else 1), gates)

    losses = train(predictor=Overflowing()).history["validation_loss"]
    assert losses[-1] < losses[5] < losses[0]


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("saving", [True, False])
def test_a_lost_server_gives_the_undisturbed_result(tmp_path, dense, saving):
    plan, events = replace(PLAN, dense_gates=dense, sampler="least_visited"), []
    listeners = [fail_at(16, ServerLostError()), events.append]
    trained = train(plan, listeners=listeners, checkpoints=tmp_path if saving else None, checkpoint_seconds=0)
    assert Recovered("server") in events
    assert_same(trained, train(plan))


def test_resuming_redoes_no_saved_step(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(listeners=[fail_at(13, KeyboardInterrupt())], checkpoints=tmp_path, checkpoint_seconds=0)
    for expected in (list(range(13, 31)), []):
        events = []
        assert_same(train(listeners=[events.append], checkpoints=tmp_path), train())
        assert [event.done for event in events if isinstance(event, StageAdvanced)] == expected


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 20), st.integers(1, 25), st.integers(0, 99))
def test_least_visited_sampling_keeps_visits_within_one(total, tasks, seed):
    plan = replace(PLAN, targets=np.arange(total), tasks_per_step=tasks, seed=seed, sampler="least_visited")
    visits = np.zeros(total)
    for rows in islice(sample_rows(plan), 25):
        assert len(set(rows)) == len(rows) == min(tasks, total)
        visits[rows] += 1
        assert np.ptp(visits) <= 1


def test_shares_that_do_not_fit_in_memory_are_halved():
    class Cramped(Bowl):
        def error(self, parameters, targets):
            if len(targets) > 1:
                raise torch.OutOfMemoryError
            return super().error(parameters, targets)

    events = []
    assert_same(train(predictor=Cramped(), listeners=[events.append]), train(), 1e-12)
    assert Recovered("memory") in events


def test_several_episodes_in_a_step_are_distinct_and_averaged():
    seen = []

    class Counting(Bowl):
        def episode_gradient(self, parameters, targets, step):
            seen.append(step)
            return super().episode_gradient(parameters, targets, step)

    assert_same(train(replace(PLAN, episodes_per_step=3), predictor=Counting()), train(), 1e-12)
    assert seen == list(range(90))


@pytest.mark.parametrize("dense", [True, False])
def test_a_commit_stays_on_the_device_and_never_reads_from_it(dense):
    store = ParameterStore(
        replace(PLAN, dense_gates=dense), {"shared": INITIAL[0], "gates": INITIAL[1]}, META
    )
    (share,) = split(PLAN, 0, np.array([1, 4]), 1)
    shared, gates = store.pull(0, share.rows).open(META)
    store.push(share, Parcel(shared.sum(), shared, gates))
    assert store.step == 1 and store.gates.values.is_meta
