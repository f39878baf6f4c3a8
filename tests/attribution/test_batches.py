"""Streaming, resuming, workers and tracking."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

import scdm_dist as sd
from scdm_dist.attribution.effects import summarise
from scdm_dist.execution.events import StageAdvanced
from tests.attribution.systems import B_EDGES, CHAIN, chain_data, chain_scm, mlp, system_b


def interrupt_after_two_blocks(event):
    if isinstance(event, StageAdvanced) and event.done == 2:
        raise KeyboardInterrupt


def test_interrupted_batch_resumes_without_repeating_finished_blocks():
    network, seen = mlp(3), []
    network.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    request = {"model": network, "inputs": chain_data(600), "surrogate": chain_scm(), "steps": 4}
    whole, cost = sd.attribute(**request), sum(seen)
    request["out"] = "effects.parquet"
    with pytest.raises(KeyboardInterrupt):
        sd.attribute(**request, listeners=[interrupt_after_two_blocks])
    assert not Path("effects.parquet").exists()
    with pytest.raises(sd.InputError, match="unfinished"):
        sd.attribute(**request)
    for change in (
        {"steps": 5},
        {"model": mlp(3, seed=1)},
        {"inputs": chain_data(600, 1)},
        {"surrogate": None},
    ):
        with pytest.raises(sd.InputError, match="another model, data or settings"):
            sd.attribute(**request | change, resume=True)

    seen.clear()
    resumed = sd.attribute(**request, resume=True)
    assert sum(seen) < cost / 4
    assert_allclose(resumed.total, whole.total)
    pd.testing.assert_frame_equal(pd.read_parquet("effects.parquet"), whole.table())
    pd.testing.assert_frame_equal(summarise("effects.parquet"), whole.summary())
    assert [path.name for path in Path().iterdir()] == ["effects.parquet"]
    with pytest.raises(sd.InputError, match="already exists"):
        sd.attribute(**request)


def test_interrupted_fit_resumes():
    data, graph = np.random.default_rng(0).normal(size=(60, 200)).cumsum(1), np.eye(200, k=1)
    with pytest.raises(KeyboardInterrupt):
        sd.fit_surrogate(data, graph, out="s", listeners=[interrupt_after_two_blocks])
    with pytest.raises(sd.InputError, match="another model, data or settings"):
        sd.fit_surrogate(data + 1, graph, out="s", resume=True)
    assert sd.fit_surrogate(data, graph, out="s", resume=True).weight.equal(
        sd.fit_surrogate(data, graph).weight
    )


@pytest.mark.parametrize("version", ["", "2:"])
@pytest.mark.parametrize("same_digest", [True, False])
def test_blocks_of_earlier_formats_are_kept_if_they_are_known_to_fit_and_else_redone(same_digest, version):
    request = {"model": mlp(3), "inputs": chain_data(600), "surrogate": chain_scm(), "steps": 4}
    with pytest.raises(KeyboardInterrupt):
        sd.attribute(**request, out="effects.parquet", listeners=[interrupt_after_two_blocks])
    (stamp,) = Path().rglob("identity")
    stamp.write_text(version + (stamp.read_text().partition(":")[2] if same_digest else "0" * 64))
    kept = []
    resumed = sd.attribute(
        **request,
        out="effects.parquet",
        resume=True,
        listeners=[lambda _: kept.append(any(Path().rglob("0.*")))],
    )
    assert kept[0] == same_digest
    assert_allclose(resumed.total, sd.attribute(**request).total)


def test_little_work_inside_a_ray_job_starts_no_workers(monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    monkeypatch.setitem(sys.modules, "scdm_dist.cluster.connect", None)
    data = chain_data(100)
    assert len(sd.attribute(mlp(3), data, sd.fit_surrogate(data, CHAIN))) == 100
    assert len(sd.attribute(mlp(3), chain_data(600))) == 600  # several blocks


def test_output_is_not_a_url():
    with pytest.raises(sd.InputError, match="not a URL"):
        sd.attribute(mlp(3), chain_data(5), out="s3://bucket/effects.parquet")


@pytest.mark.ray
def test_workers_give_the_same_answer():
    data = system_b(600)
    here, there = (sd.fit_surrogate(data, B_EDGES, workers=workers) for workers in (0, 2))
    assert_allclose(there.weight, here.weight, atol=1e-9)
    windows, network = np.stack([data[:-1], data[1:]], 1), mlp(10).train()
    options = {"baselines": windows[:3], "method": "ceg", "estimator": "sample"}
    local, remote = (sd.attribute(lambda x: network(x), windows, here, workers=n, **options) for n in (0, 2))
    assert_allclose(remote.total, local.total, atol=1e-12)
    trees = DecisionTreeRegressor(max_depth=5).fit(windows.reshape(-1, 10), windows[:, 1, 2])
    local, remote = (sd.attribute(trees, windows, here, workers=n) for n in (0, 2))
    pd.testing.assert_frame_equal(remote.table(), local.table(), atol=1e-12)


@pytest.mark.gpu
def test_gpu_gives_the_same_answer():
    data = chain_data(300)
    on_cpu, on_gpu = (
        sd.attribute(mlp(3), data, sd.fit_surrogate(data, CHAIN, device=device), device=device)
        for device in ("cpu", "cuda")
    )
    assert_allclose(on_gpu.total, on_cpu.total, atol=1e-6)


@pytest.mark.gpu
@pytest.mark.ray
def test_model_on_the_last_gpu_reaches_a_worker_without_one():
    data, model = chain_data(20), mlp(3).to(f"cuda:{torch.cuda.device_count() - 1}")
    remote = sd.attribute(model, data, workers=1, device="cpu")
    assert_allclose(remote.total, sd.attribute(model, data).total, atol=1e-9)
