"""Small systems with known answers, and the slow reference that attribution is checked against."""

import numpy as np
import pandas as pd
import torch

from scdm_dist.attribution import DifferentiableSCM, MaskedGlobalLinear

CHAIN = np.array([[0, 1, 0], [0, 0, 1], [0, 0, 0]])
B_EDGES = pd.DataFrame({"source": ["x0", "x1"], "target": ["x1", "x2"], "lag": [1, 2]})


def chain_scm():
    return DifferentiableSCM(CHAIN, [None, lambda p: 2 * p[:, 0], lambda p: 3 * p[:, 0]], [0, 1, 2])


def chain_data(rows=2000, seed=0):
    x = np.random.default_rng(seed).normal(size=(rows, 3))
    x[:, 1] += 2 * x[:, 0]
    x[:, 2] += 3 * x[:, 1]
    return x


def system_b(rows=1000, seed=0, shocks=None):
    """Five autoregressive series with x0 -> x1 (lag 1, +0.6) and x1 -> x2 (lag 2, -0.5)."""
    x = np.random.default_rng(seed).normal(size=(rows, 5))
    for cell, size in (shocks or {}).items():
        x[cell] += size
    for t in range(2, rows):
        x[t] += 0.5 * x[t - 1] + [0, 0.6 * x[t - 1, 0], -0.5 * x[t - 2, 1], 0, 0]
    return pd.DataFrame(x, columns=[f"x{i}" for i in range(5)])


def random_dag(variables, seed, density=0.5):
    random = np.random.default_rng(seed)
    adjacency = np.triu(random.random((variables, variables)) < density, 1)
    adjacency[0, 1] = True
    order = random.permutation(variables)
    return adjacency[order][:, order].astype(float)


def random_surrogate(variables, seed, **options):
    torch.manual_seed(seed)
    surrogate = MaskedGlobalLinear(random_dag(variables, seed), **options).double()
    torch.nn.init.normal_(surrogate.weight, std=0.1)
    return surrogate


def mlp(features, outputs=1, seed=0):
    torch.manual_seed(seed)
    layers = [torch.nn.Flatten(), torch.nn.Linear(features, 8), torch.nn.Tanh(), torch.nn.Linear(8, outputs)]
    return torch.nn.Sequential(*layers).double()


def dense_reference(model, surrogate, x, baseline, hops, steps):
    """Direct and indirect effects of one input, straight from the definition."""
    x, baseline = torch.tensor(x), torch.tensor(baseline)
    v, size = (x - baseline).flatten(), x.numel()
    direct, indirect = torch.zeros_like(v), torch.zeros_like(v)
    for node, weight in zip(*np.polynomial.legendre.leggauss(steps), strict=True):
        point = (baseline + (node + 1) / 2 * (x - baseline))[None]
        g = torch.autograd.functional.jacobian(lambda p: model(p)[0, 0], point).flatten() * weight / 2
        jacobian = torch.autograd.functional.jacobian(surrogate, point).reshape(size, size).T
        u = v - jacobian.T @ v
        direct += g * u
        if hops == "all":
            indirect += (torch.linalg.solve(torch.eye(size) - jacobian, g) - g) * u
        else:
            for hop in range(1, hops + 1):
                indirect += (torch.linalg.matrix_power(jacobian, hop) @ g) * (v if hop == hops else u)
    return direct.view(x.shape).numpy(), indirect.view(x.shape).numpy()


def windows_of(series, length):
    """[window, time, variable]: every window of a table."""
    return np.lib.stride_tricks.sliding_window_view(np.asarray(series), length, axis=0).transpose(0, 2, 1)


def last_x2(windows):
    return windows[:, -1, 2]
