import logging

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import scdm_dist as sd
from scdm_dist.attribution import (
    DifferentiableSCM,
    MaskedGlobalLinear,
    create_autoencoder_from_scm,
    train_surrogate_model,
)
from tests.attribution.systems import CHAIN, chain_data, chain_scm, random_surrogate

OPTIONS = [
    {},
    {"use_basis_expansion": False},
    {"predict_only_children": False},
    {"knot_power": 1, "learnable_knots": False},
    {"knot_power": 3, "polynomial_degree": 4, "fourier_features": 2},
    {"n_knots": 0, "polynomial_degree": 0, "fourier_features": 1},
    {"X_train": np.random.default_rng(0).normal(3, 0.5, (40, 5))},
]


@pytest.mark.parametrize("options", OPTIONS)
def test_closed_form_jacobian_is_autograds(options):
    surrogate = random_surrogate(5, 0, **options)
    x = torch.randn(6, 5, dtype=torch.float64) * torch.tensor([[1], [1], [1], [3], [9], [20]])
    expected = torch.autograd.functional.jacobian(lambda p: surrogate(p).sum(0), x).permute(1, 2, 0)
    assert_allclose(surrogate.compute_input_jacobian(x), expected, atol=1e-9)


@pytest.mark.parametrize("options", OPTIONS)
def test_saves_and_loads(options):
    surrogate, x = random_surrogate(5, 0, **options), torch.randn(4, 5, dtype=torch.float64)
    surrogate.save("surrogate.safetensors")
    assert sd.load_surrogate("surrogate.safetensors")(x).equal(surrogate(x))


def test_basis_size_clipping_and_roots():
    surrogate = MaskedGlobalLinear(torch.tensor(CHAIN), fourier_features=2)
    x = torch.tensor([[8.0, 1, 1], [50, 1, 1]])
    assert surrogate.weight.shape == (2, 3 + 5 + 4)
    assert surrogate.basis.knots.tolist() == [-2, -1, 0, 1, 2]
    assert surrogate.predictable_children.tolist() == [1, 2]
    assert surrogate.basis(x)[0].equal(surrogate.basis(x)[1])
    assert not surrogate.basis.derivative(x)[1, 0].any()
    assert not surrogate(x)[:, 0].any()
    assert MaskedGlobalLinear(CHAIN, predict_only_children=False)(x)[:, 0].equal(x[:, 0])
    with pytest.raises(sd.InputError, match="at least one edge"):
        MaskedGlobalLinear(np.zeros((3, 3)))


def test_training_finds_the_coefficients_despite_bad_rows(caplog):
    data = chain_data(1000)
    data[[3, 500], 1] = np.nan, np.inf
    with caplog.at_level(logging.INFO):
        surrogate = train_surrogate_model(
            MaskedGlobalLinear(CHAIN, use_basis_expansion=False),
            data,
            epochs=12,
            lr=0.2,
            batch_size=64,
            save_dir="kept",
        )
    assert_allclose(surrogate.weight.detach().cpu(), [[2], [3]], atol=0.15)
    assert_allclose(np.load("kept/best_masked_weight.npy"), surrogate.weight.detach().cpu())
    assert not surrogate.training
    assert surrogate.r2[2] > 0.95
    assert "Test loss" in caplog.text


def test_training_moves_knots_and_keeps_the_best_epoch(caplog):
    data = chain_data(300)

    def trained(**options):
        return train_surrogate_model(MaskedGlobalLinear(CHAIN, X_train=data), data, device="cpu", **options)

    assert not trained(epochs=3).basis.knots.equal(torch.linspace(-2, 2, 5))
    with caplog.at_level(logging.INFO):
        surrogate = trained(epochs=4, lr=30.0, train_frac=0.5, val_frac=0.5)
    losses = [record.args[2] for record in caplog.records if record.msg.startswith("Epoch")]
    held_out = torch.tensor(data).float()[
        torch.randperm(300, generator=torch.Generator().manual_seed(42))[150:]
    ]
    assert (surrogate(held_out) - held_out)[:, 1:].square().mean().item() == pytest.approx(
        min(losses), rel=1e-4
    )


def test_scm_is_structural_and_intervenes():
    scm, x = chain_scm(), torch.tensor([[1, 2.5, 7.7]])
    assert_allclose(create_autoencoder_from_scm(scm)(x), [[0, 2, 7.5]])
    assert_allclose(scm.forward_do(x, {}), [[1, 2, 6]])
    assert_allclose(scm.forward_do(x, {1: 10.0}), [[1, 10, 30]])
    assert_allclose(scm.forward_do(x, {0: 2.0}, keep_noise=True), [[2, 4.5, 13.7]], rtol=1e-6)
    with pytest.raises(sd.InputError, match="structural"):
        create_autoencoder_from_scm(scm, structural=False)
    with pytest.raises(sd.InputError, match="parents before children"):
        DifferentiableSCM(CHAIN, scm.assignments, [2, 1, 0])
