"""What `attribute` accepts as a model and as inputs, and what it leaves alone."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import scdm_dist as sd
from tests.attribution.systems import B_EDGES, CHAIN, chain_data, chain_scm, mlp, system_b


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 6, 2, batch_first=True, dropout=0.5)
        self.head = nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(0.5), nn.Linear(6, 3))

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


@pytest.mark.parametrize("wrapped", [False, True])
def test_model_in_train_mode_is_explained_in_eval_mode_and_left_as_it_was(wrapped):
    torch.manual_seed(0)
    data, network = system_b(300), Recurrent().train()
    network.head[2].eval()
    modes, state = [part.training for part in network.modules()], copy.deepcopy(network.state_dict())
    model = (lambda x: network(x) * 1) if wrapped else network
    surrogate, windows = sd.fit_surrogate(data, B_EDGES), data.to_numpy()[:24].reshape(6, 4, 5)

    together = sd.attribute(model, windows, surrogate, target=1, steps=10)
    alone = sd.attribute(model, windows[3:4], surrogate, target=1, steps=10)

    assert_allclose(alone.total[0], together.total[3], atol=1e-6)
    assert_allclose(together.gap, 0, atol=1e-5)
    assert [part.training for part in network.modules()] == modes
    assert all(value.equal(state[name]) for name, value in network.state_dict().items())
    assert all(parameter.grad is None and parameter.requires_grad for parameter in network.parameters())


def test_several_outputs_lead_the_arrays():
    model, x = mlp(3, 4), chain_data(5)
    some, every = (sd.attribute(model, x, chain_scm(), target=target) for target in ([3, 1], None))
    assert (some.total.shape, some.gap.shape, every.total.shape) == ((2, 5, 3), (2, 5), (4, 5, 3))
    assert_allclose(some.total[0], sd.attribute(model, x, chain_scm(), target=-1).total)
    assert_allclose(some.total, every.total[[3, 1]])
    assert_allclose(
        sd.attribute(lambda p: model(p).view(-1, 2, 2), x, chain_scm(), target=(1, 1)).total, some.total[0]
    )
    assert_allclose(sd.attribute(lambda p: model(p).unbind(1), x, chain_scm(), target=3).total, some.total[0])


@pytest.mark.parametrize("model_dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("given", [np.float32, np.float64, torch.tensor, np.ndarray.tolist])
def test_any_precision_and_container(model_dtype, given):
    x, weights = chain_data(4), torch.tensor([1.0, 2.0, 3.0], dtype=model_dtype)
    with torch.no_grad():
        effects = sd.attribute(
            lambda p: p @ weights, given(x), sd.fit_surrogate(chain_data(), CHAIN), baselines=0.5
        )
    assert isinstance(effects.total, np.ndarray)
    assert_allclose(effects.total.sum(1), (x - 0.5) @ [1, 2, 3], atol=1e-4)


def test_one_input_without_a_batch_axis():
    with torch.inference_mode():
        effects = sd.attribute(lambda x: x[:, 2].squeeze(), [1, 2.5, 7.7], chain_scm(), steps=1)
    assert_allclose(effects.total, [6, 1.5, 0.2])
    assert effects.gap.shape == ()


def test_tables_carry_names_and_match_columns_by_name():
    names = ["=1+1", "température", "007"]
    data = pd.DataFrame(chain_data(), columns=names)
    surrogate = sd.fit_surrogate(data, pd.DataFrame(CHAIN, names, names).iloc[::-1, ::-1])
    inputs = data.iloc[[7, 9]]
    effects = sd.attribute(lambda x: x, inputs[names[::-1]], surrogate, baselines=data.mean(), target="007")
    table = effects.table()
    assert effects.names == tuple(names)
    assert table[["input", "output", "variable"]].to_numpy().tolist() == [
        [i, "007", n] for i in (7, 9) for n in names
    ]
    assert_allclose(table.groupby("input")["total"].sum(), inputs["007"] - data["007"].mean())
    assert_allclose(effects.summary()["total"][names], np.abs(effects.total).mean(0))
    with pytest.raises(sd.InputError, match=r"Only in the graph: 007\. Only in the table: seven"):
        sd.attribute(lambda x: x, inputs.rename(columns={"007": "seven"}), surrogate, target=0)


def test_window_table_counts_lags_back_from_the_last_step():
    table = sd.attribute(lambda x: x[:, -1, 1], np.ones((1, 3, 2))).table()
    assert table[table["total"] != 0][["variable", "lag"]].to_numpy().tolist() == [["x1", 0]]


def test_poor_fit_is_named():
    data = chain_data()
    data[:, 2] = np.random.default_rng(1).normal(size=len(data))
    (note,) = sd.attribute(mlp(3), data[:1], sd.fit_surrogate(data, CHAIN)).notes
    assert "x2" in note and "x1" not in note and "plain integrated gradients" in note


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": [[1, np.nan, 1]]}, "missing"),
        ({"inputs": np.ones((2, 4))}, "3 variables"),
        ({"inputs": np.ones((0, 3))}, "must be"),
        ({"inputs": [["a", "b", "c"]]}, "numbers"),
        ({"baselines": np.ones((5, 3))}, "ceg"),
        ({"baselines": np.ones(2)}, "do not fit"),
        ({"target": 1}, "no model output"),
        ({"hops": 0}, "hops"),
        ({"steps": 0}, "steps"),
        ({"model": "model.pt"}, "must be a torch module"),
        ({"model": lambda x: ["high"] * len(x)}, "must return numbers"),
        ({"model": lambda x: x[:, 7]}, "On a torch tensor: .* On a NumPy array: "),
        (
            {"model": lambda x: np.asarray(x).sum(1), "method": "ceg", "estimator": "sample"},
            "needs gradients",
        ),
        ({"surrogate": lambda x: np.asarray(x)[:, ::-1]}, "no gradient"),
        ({"scaler": 3}, "a pair"),
        ({"scaler": (0, [1, 2])}, "each of the 3"),
        ({"scaler": (0, [1, 0, 1])}, "no scale may be 0"),
        ({"history": np.ones((2, 3))}, "before each window"),
        ({"model": lambda x: x.sum()}, "one row per input"),
        ({"model": lambda x: x[:, 0] + torch.rand(len(x))}, "random"),
        ({"model": lambda x: (x[:, 0] - 0.5).sqrt(), "hops": 1}, "not finite"),
        ({"surrogate": lambda x: x[:, :2]}, "every feature"),
        ({"surrogate": CHAIN}, "fit_surrogate"),
    ],
)
def test_bad_requests_are_refused(change, message):
    with pytest.raises(sd.InputError, match=message):
        sd.attribute(**{"model": mlp(3), "inputs": np.ones((2, 3)), "surrogate": chain_scm()} | change)


def test_model_that_works_in_place_leaves_the_inputs_alone():
    x = np.ones((2, 3))
    assert_allclose(sd.attribute(lambda p: p.mul_(2).sum(1), x).total, 2 * x)
    assert (x == 1).all()
