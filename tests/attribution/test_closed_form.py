import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose

import scdm_dist as sd
from scdm_dist.attribution import MaskedGlobalLinear, train_surrogate_model
from tests.attribution.systems import B_EDGES, CHAIN, chain_data, system_b


def curved_data(rows, seed):
    x = np.random.default_rng(seed).normal(size=(rows, 3)) * [1, 0.2, 0.2]
    x[:, 1] += x[:, 0] ** 2
    x[:, 2] += np.tanh(x[:, 1] - 1)
    return x


def slopes(surrogate):
    """By (source, target, lag), at the mean."""
    edges = zip(surrogate.source.tolist(), surrogate.target.tolist(), surrogate.delay.tolist(), strict=True)
    return dict(zip(edges, surrogate.edge_derivatives(surrogate.basis.mean[None])[0].tolist(), strict=True))


def test_linear_mechanisms_stay_linear_far_outside_the_data():
    surrogate = sd.fit_surrogate(chain_data(), CHAIN)
    assert_allclose(
        surrogate.edge_derivatives(np.full((3, 3), [[-1e3], [0], [1e3]])), [[2, 3]] * 3, atol=0.06
    )
    assert_allclose(surrogate.r2, [np.nan, 0.8, 45 / 46], atol=0.03)


def test_curves_are_found_and_continue_straight():
    data = curved_data(3000, 0)
    surrogate = sd.fit_surrogate(data, CHAIN)
    at = np.array([-1.5, 0, 1, data[:, 0].max(), 50, 5000])
    found = surrogate.edge_derivatives(at[:, None].repeat(3, 1))[:, 0]
    assert_allclose(found[:3], 2 * at[:3], atol=0.15)
    assert_allclose(found[4:], found[3], rtol=1e-9)


def test_held_out_error_is_no_worse_than_gradient_descent():
    train, test = curved_data(1000, 0), torch.tensor(curved_data(2000, 1))
    descended = train_surrogate_model(MaskedGlobalLinear(CHAIN, X_train=train), train, lr=1e-2, device="cpu")
    errors = [(s(test) - test)[:, 1:].square().mean() for s in (sd.fit_surrogate(train, CHAIN), descended)]
    assert errors[0] <= errors[1]
    assert errors[0] < 1.1 * 0.2**2


def test_units_do_not_matter():
    data, scale = curved_data(500, 0), np.array([1e9, 1e-6, 1.0])
    moved = data * scale + [0, 0, 1e9]
    plain = sd.attribute(lambda x: x[:, 2], data[:3], sd.fit_surrogate(data, CHAIN), baselines=data[3])
    scaled = sd.attribute(lambda x: x[:, 2], moved[:3], sd.fit_surrogate(moved, CHAIN), baselines=moved[3])
    assert_allclose(scaled.total, plain.total, atol=1e-4)


def test_constant_binary_duplicate_and_empty_columns():
    flag = np.random.default_rng(0).integers(2, size=300)
    data = np.column_stack([np.full(300, 0.1), flag, flag, np.full(300, np.nan), 4.0 * flag])
    graph = np.zeros((5, 5))
    graph[:4, 4] = graph[1, 0] = graph[1, 3] = 1
    effects = sd.attribute(lambda x: x[:, 4], [[0.1, 1, 1, 0, 4]], sd.fit_surrogate(data, graph), 0)
    assert_allclose(effects.total, [[0, 2, 2, 0, 0]], atol=1e-3)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_lagged_coefficients(missing):
    data = system_b(4000)
    found = slopes(
        sd.fit_surrogate(data.mask(np.random.default_rng(1).random(data.shape) < missing), B_EDGES)
    )
    true = {(0, 1, 1): 0.6, (1, 2, 2): -0.5} | {(i, i, 1): 0.5 for i in range(5)}
    assert_allclose(list(found.values()), [true.get(edge, 0) for edge in found], atol=0.08)


def test_no_lag_bridges_sequences_or_gaps():
    rows = np.random.default_rng(0).normal(size=(200, 2, 2))
    rows[:, 1, 1] = 2 * rows[:, 0, 0]
    stamps = pd.date_range("2024", periods=600, freq="h")[np.arange(600) % 3 < 2]
    edges = pd.DataFrame({"source": [0], "target": [1]})
    for data in (rows, pd.DataFrame(rows.reshape(-1, 2), stamps, ["x0", "x1"])):
        assert slopes(sd.fit_surrogate(data, edges))[0, 1, 1] == pytest.approx(2, abs=0.02)


def test_names_that_differ_are_listed():
    data = system_b(100).rename(columns={"x2": "flow"})
    with pytest.raises(sd.InputError, match=r"x2.*flow"):
        sd.fit_surrogate(data, B_EDGES)
    names = [f"x{i}" for i in range(5)]
    with pytest.raises(sd.InputError, match=r"x2.*flow"):
        sd.fit_surrogate(data, pd.DataFrame(np.eye(5, k=1), names, names))


def test_saved_file_is_versioned(tmp_path):
    data, path = system_b(200), tmp_path / "surrogate.safetensors"
    surrogate = sd.fit_surrogate(data, B_EDGES, out=path)
    loaded, windows = sd.load_surrogate(path), torch.randn(2, 4, 5)
    assert loaded(windows).equal(surrogate(windows))
    pd.testing.assert_series_equal(loaded.r2, surrogate.r2)
    with pytest.raises(sd.InputError, match="already exists"):
        sd.fit_surrogate(data, B_EDGES, out=path)

    safetensors.torch.save_file({"x": torch.zeros(1)}, "new", {"scdm_surrogate": json.dumps({"version": 99})})
    torch.save(surrogate.state_dict(), "pickled")
    for name, message in (("new", "format 99"), ("pickled", "not a saved surrogate")):
        with pytest.raises(sd.InputError, match=message):
            sd.load_surrogate(name)


def test_every_form_of_a_graph():
    data = system_b(300).rename(columns={"x0": "007"})
    edges = B_EDGES.replace("x0", "007")
    edges.to_csv("edges.csv", index=False)
    expected = sd.fit_surrogate(data, edges).weight
    for graph in (
        "edges.csv",
        [("007", "x1", 1), ("x1", "x2", 2)],
        edges.assign(source=[0, 1], target=[1, 2]),
    ):
        assert sd.fit_surrogate(data, graph).weight.equal(expected)
    unlagged = slopes(sd.fit_surrogate(data, edges[["source", "target"]], lag=3))
    assert unlagged[1, 2, 2] == pytest.approx(-0.5, abs=0.1)
    assert sd.fit_surrogate(data, edges[:0]).lag == 1

    samples = chain_data(100)
    np.save("graph.npy", CHAIN)
    for graph in (CHAIN.tolist(), torch.tensor(CHAIN) > 0, pd.DataFrame(CHAIN), "graph.npy"):
        assert sd.fit_surrogate(samples, graph).weight.equal(sd.fit_surrogate(samples, CHAIN).weight)
    with pytest.raises(sd.InputError, match="whole number"):
        sd.fit_surrogate(data, edges.assign(lag=-1))


def test_many_parents_and_few_rows_do_not_overfit():
    data, graph = np.random.default_rng(0).normal(size=(200, 120)), np.zeros((120, 120))
    data[:, 0] += 2 * data[:, 1]
    graph[1:, 0] = 1
    assert sd.fit_surrogate(data, graph).r2[0] > 0.65  # 0.8 at best
