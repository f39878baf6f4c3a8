"""Attribution is right or refuses: hidden gradients, mixed rows, units, baselines and a window's start."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.preprocessing import MinMaxScaler, PowerTransformer, StandardScaler
from torch import nn

import scdm_dist as sd
from scdm_dist.attribution import DifferentiableSCM
from scdm_dist.attribution.effects import BEFORE, summarise
from tests.attribution.systems import B_EDGES, CHAIN, chain_data, mlp, system_b, windows_of

SERIES = system_b(2000)
SPEEDS = SERIES * [8, 0.05, 300, 2, 1] + [60, 1, 900, 0, 10]


@pytest.fixture(scope="module")
def surrogate():
    return sd.fit_surrogate(SERIES, B_EDGES)


@pytest.fixture(scope="module")
def in_units():
    return sd.fit_surrogate(SPEEDS, B_EDGES)


def normalised_per_window(x):
    level = x.mean(1, keepdim=True).detach()
    return (x - level)[:, -1, 2] / 10 + level[:, 0, 2]


def with_embedding(x):
    return x[:, -1, 0] / 10 + torch.tensor([0.0, 5.0, -3.0])[(x[:, -1, 1] + 1.5).clamp(0, 2).long()]


@pytest.mark.parametrize("model", [normalised_per_window, with_embedding])
def test_hidden_gradient_is_refused_and_its_remedy_is_complete(model, surrogate):
    windows = windows_of(SERIES, 4)[:20]
    with pytest.raises(sd.InputError, match=r"hides part of its gradient.*gradients=False"):
        sd.attribute(model, windows, surrogate)
    effects = sd.attribute(model, windows, surrogate, gradients=False)
    assert_allclose(effects.total.sum((1, 2)), effects.prediction - effects.reference, atol=1e-6)


def test_too_few_steps_get_a_note():
    def model(x):
        return (20 * x.sum(1)).tanh()

    x = chain_data(10)
    assert "Raise `steps`" in sd.attribute(model, x, steps=3).notes[0]
    assert sd.attribute(model, x, steps=500).notes == ()


def test_effects_that_cancel_get_a_note():
    steep = DifferentiableSCM(CHAIN, [None, lambda p: 30 * p[:, 0], lambda p: 30 * p[:, 0]])
    assert "mostly cancel" in sd.attribute(lambda x: x[:, 2], [[1, 1, 1]], steep).notes[0]
    assert sd.attribute(lambda x: x[:, 2], [[1, 31, 931]], steep).notes == ()


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("gradients", [True, False])
def test_recurrence_over_the_batch_is_refused(layer, gradients):
    torch.manual_seed(0)
    recurrent = layer(5, 4)
    with pytest.raises(sd.InputError, match="batch_first"), torch.set_grad_enabled(gradients):
        sd.attribute(lambda x: recurrent(x)[0][:, -1, 0], windows_of(SERIES, 4)[:3], gradients=gradients)


def test_faint_mixing_beside_a_large_output_is_refused():
    with pytest.raises(sd.InputError, match="rest of the batch"):
        sd.attribute(lambda x: 1e6 + x[:, 0] + x[:, 1].cumsum(0), np.float32(chain_data(3)))


@pytest.mark.parametrize("kind", [StandardScaler, MinMaxScaler])
@pytest.mark.parametrize("gradients", [True, False])
def test_scaled_inputs_need_their_scaler(kind, gradients, in_units):
    scaler, model = kind().fit(SPEEDS), mlp(20)
    raw, scaled = windows_of(SPEEDS, 4)[:8], windows_of(scaler.transform(SPEEDS), 4)[:8]
    with pytest.raises(sd.InputError, match=r"look scaled.*x0"):
        sd.attribute(model, scaled, in_units)
    center = scaler.inverse_transform(np.zeros((1, 5)))[0]
    scale = scaler.inverse_transform(np.ones((1, 5)))[0] - center
    expected = sd.attribute(
        lambda x: model((x - torch.tensor(center)) / torch.tensor(scale)), raw, in_units, gradients=gradients
    )
    shuffled = kind().fit(SPEEDS.iloc[:, ::-1])
    for declared in (scaler, shuffled, (center, scale)):
        effects = sd.attribute(model, scaled, in_units, scaler=declared, gradients=gradients)
        assert_allclose(effects.table()["total"], expected.table()["total"], atol=1e-8)
        assert effects.notes == ()


def test_doubtful_units_get_a_note(surrogate):
    centred = sd.fit_surrogate(SERIES * [100, 3, 10, 30, 10], B_EDGES)
    assert "look standardised" in sd.attribute(mlp(20), windows_of(SERIES, 4)[:8], centred).notes[0]
    assert "standard deviations" in sd.attribute(mlp(20), windows_of(SPEEDS, 4)[:8], surrogate).notes[0]


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from(["normal", "lognormal", "poisson"]), st.integers(1, 40))
def test_the_datas_own_rows_are_never_taken_for_scaled(seed, kind, count):
    random = np.random.default_rng(seed)
    data = getattr(random, kind)(size=(300, 3)) * 10.0 ** random.integers(-2, 3, 3)
    data += random.choice([0, 2, 50], 3)
    effects = sd.attribute(lambda x: x[:, 2], data[:count], sd.fit_surrogate(data, CHAIN), steps=1)
    assert not any("scaler" in note for note in effects.notes)


def test_curved_scaler_is_refused(in_units):
    with pytest.raises(sd.InputError, match="more than shift and scale"):
        sd.attribute(mlp(20), np.ones((1, 4, 5)), in_units, scaler=PowerTransformer().fit(SERIES.abs()))


def test_default_baseline_is_the_usual_value(in_units):
    in_units.save("surrogate.safetensors")
    for each in (in_units, "surrogate.safetensors"):
        effects = sd.attribute(lambda x: x[:, -1, 0], windows_of(SPEEDS, 4)[:2], each)
        assert_allclose(effects.reference, SPEEDS["x0"].mean())
    assert not sd.attribute(lambda x: x[:, -1, 0], windows_of(SPEEDS, 4)[:2]).reference.any()


@pytest.mark.parametrize("hops", [2, "all"])
def test_with_its_history_a_window_gets_the_credit_of_a_longer_one(hops, surrogate):
    long, network = windows_of(SERIES, 5)[:6], mlp(15)
    whole = sd.attribute(lambda x: network(x[:, 2:]), long, surrogate, hops=hops)
    effects = sd.attribute(network, long[:, 2:], surrogate, hops=hops, history=long[:, :2])
    assert_allclose(effects.total - effects.before, whole.total[:, 2:], atol=1e-8)
    table = effects.table()
    earlier = table[table["variable"] == BEFORE]
    assert earlier["lag"].tolist() == [3] * 6
    assert_allclose(earlier["total"], whole.total[:, :2].sum((1, 2)), atol=1e-8)
    assert_allclose(table.groupby("input")["total"].sum(), effects.prediction - effects.reference)
    pd.testing.assert_frame_equal(summarise(table), effects.summary())


def test_without_history_credit_does_not_pile_up_on_the_oldest_step():
    level = np.random.default_rng(0).normal(size=(3000, 2))
    for t in range(1, len(level)):
        level[t] += 0.95 * level[t - 1]
    windows, surrogate = windows_of(level, 9)[::10], sd.fit_surrogate(level, [(0, 1, 1)])
    estimated, known = (
        sd.attribute(lambda x: x[:, -1, 0], windows[:, 1:], surrogate, steps=1, history=history)
        for history in (None, windows[:, :1])
    )
    own = estimated.table().query("variable == 'x0'")
    by_lag = own["total"].abs().groupby(own["lag"]).mean()
    assert by_lag[7] < by_lag[6] < estimated.summary()["total"][BEFORE] / 2
    assert np.corrcoef(estimated.before.sum((1, 2)), known.before.sum((1, 2)))[0, 1] > 0.9
