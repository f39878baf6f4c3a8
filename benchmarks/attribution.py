"""Cost of attribution and of fitting surrogates, beside Captum, dense Jacobians and gradient descent."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from captum.attr import IntegratedGradients
from sklearn.ensemble import HistGradientBoostingRegressor

import scdm_dist as sd
from benchmarks.measure import GB, in_fresh_process, machine, parser, peak_bytes, print_table, timed, verdict
from scdm_dist.attribution import MaskedGlobalLinear, train_surrogate_model
from scdm_dist.attribution.integral.path import quadrature
from scdm_dist.execution.events import StageFinished

STEPS = 50
PARENTS = 3


def static_system(features, rows, seed=0):
    """A random DAG whose links are straight, saturating or oscillating, and samples from it."""
    random = np.random.default_rng(seed)
    adjacency, x = np.zeros((features, features), np.int8), random.normal(size=(features, rows))
    for child in range(1, features):
        for parent in random.choice(child, min(PARENTS, child), replace=False):
            adjacency[parent, child] = 1
            link = (lambda z: z / 2, np.tanh, np.sin)[random.integers(3)]
            x[child] += random.choice([-1, 1]) * random.uniform(0.5, 1) * link(x[parent])
    return adjacency, np.ascontiguousarray(x.T, np.float32)


def network(inputs, width=256):
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)]
    return nn.Sequential(nn.Flatten(), *layers).eval()


def dense_one_hop(model, surrogate, x):
    """One input against a zero baseline, with the closed-form d x d Jacobian at every point."""
    positions, weights = (torch.tensor(column).float() for column in quadrature(STEPS))
    points = (positions[:, None] * x).requires_grad_()
    (gradients,) = torch.autograd.grad(model(points)[:, 0], points, weights)
    total = torch.zeros_like(x)
    for point, gradient in zip(points.detach(), gradients, strict=True):
        jacobian = surrogate.compute_input_jacobian(point[None])[0]
        total += gradient * (x - x @ jacobian) + (jacobian @ gradient) * x
    return total.numpy()


def speed(options):
    features, batch = (100, 4) if options.quick else (3000, 64)
    adjacency, data = static_system(features, 2000)
    surrogate, model, x = sd.fit_surrogate(data, adjacency), network(features), torch.tensor(data[:batch])
    plain = IntegratedGradients(model)
    # Captum gets whichever of its batch sizes suits it best.
    captum = min(
        timed(lambda size=size: plain.attribute(x, target=0, n_steps=STEPS, internal_batch_size=size), 3)[0]
        for size in (None, 4 * batch)
    )
    one, effects = timed(lambda: sd.attribute(model, x, surrogate, 0, hops=1, steps=STEPS), 3)
    every, _ = timed(lambda: sd.attribute(model, x, surrogate, 0, steps=STEPS), 3)
    dense, total = timed(lambda: dense_one_hop(model, surrogate, x[0]))
    np.testing.assert_allclose(effects.total[0], total, atol=1e-4)
    rows = [
        ("one hop / Captum", one, captum, one / captum, 2.5, True),
        ("all hops / Captum", every, captum, every / captum, 5, True),
        ("dense Jacobian / one hop", one, dense * batch, dense * batch / one, 100, False),
    ]
    print_table(
        f"Attribution of {batch} inputs at {features:,} features, {STEPS} steps",
        (
            {"ratio": name, "ours (s)": ours, "other (s)": other, "value": ratio}
            | {"target": f"{'<=' if most else '>='} {target}", "verdict": verdict(ratio, target, most)}
            for name, ours, other, ratio, target, most in rows
        ),
        note=f"MLP with two layers of 256; {PARENTS} parents each. The dense time is one input's, scaled.",
    )


def explain_window(sensors, path):
    window = np.random.default_rng(0).normal(size=(1, 12, sensors)).astype(np.float32)
    effects = sd.attribute(network(window.size, 64), window, sd.load_surrogate(path), steps=STEPS)
    return float(np.abs(effects.gap).max())


def memory(options):
    sensors = 50 if options.quick else 3834
    series, _ = sd.simulate("additive", variables=sensors, length=600, seed=0)
    targets = np.arange(sensors).repeat(8)
    sources = (targets + np.tile(np.arange(1, 9), sensors)) % sensors
    edges = pd.DataFrame({"source": sources, "target": targets, "lag": 1 + np.arange(len(targets)) % 12})
    surrogate = sd.fit_surrogate(series, edges)
    surrogate.weight.data += 1e-3  # the worst case: no weight is zero
    with TemporaryDirectory() as folder:
        surrogate.save(f"{folder}/surrogate")
        measured = in_fresh_process(explain_window, sensors, f"{folder}/surrogate")
    peak = measured.peak_bytes / GB
    row = {
        "peak (GB)": peak,
        "dense Jacobians (GB)": (12 * sensors) ** 2 * STEPS * 4 / GB,
        "gap": measured.result,
    }
    print_table(
        f"One window of 12 x {sensors:,}, {STEPS} steps, all hops",
        [row | {"target": "<= 1", "verdict": verdict(peak, 1, at_most=True)}],
        note="The whole process, imports included. Each sensor has 8 parents and 12 lags of its own.",
    )


def fit(options):
    features, rows = (10, 500) if options.quick else (200, 5000)
    adjacency, data = static_system(features, 2 * rows)
    train, test = data[:rows], torch.tensor(data[rows:])

    def error(surrogate):
        return (surrogate(test) - test)[:, 1:].square().mean().item()

    def descend(epochs):
        fresh = MaskedGlobalLinear(adjacency, X_train=train)
        return train_surrogate_model(fresh, train, epochs=epochs, lr=1e-2, device="cpu")

    descend(1)  # torch imports much on its first optimiser step
    closed, solved = timed(lambda: sd.fit_surrogate(train, adjacency, device="cpu"), 3)
    gradient, trained = timed(lambda: descend(100))
    ratio, errors = gradient / closed, (error(solved), error(trained))
    print_table(
        f"Fitting a surrogate: {features} features, {rows:,} rows",
        [
            {"measure": "seconds", "closed form": closed, "100 epochs": gradient, "ratio": ratio}
            | {"target": ">= 20", "verdict": verdict(ratio, 20)},
            {"measure": "held-out MSE", "closed form": f"{errors[0]:.4f}", "100 epochs": f"{errors[1]:.4f}"}
            | {"ratio": errors[1] / errors[0], "target": ">= 1", "verdict": verdict(errors[1], errors[0])},
        ],
        note="The noise alone has an MSE of 1. Gradient descent uses lr=0.01.",
    )


def workers(options):
    features, batch = (100, 300) if options.quick else (3000, 4480)
    adjacency, data = static_system(features, batch)
    surrogate, model = sd.fit_surrogate(data[:1000], adjacency), network(features)
    os.environ["OMP_NUM_THREADS"] = "1"

    def seconds(count):
        events = []
        sd.attribute(model, data, surrogate, steps=STEPS, workers=count, listeners=[events.append])
        return next(e.seconds for e in events if isinstance(e, StageFinished) and e.stage == "attribute")

    one, two = seconds(1), seconds(2)
    print_table(
        f"One-thread Ray workers: {batch:,} inputs at {features:,} features",
        [
            {
                "1 worker (s)": one,
                "2 workers (s)": two,
                "ratio": one / two,
                "target": ">= 1.7",
                "verdict": verdict(one / two, 1.7),
            }
        ],
        note="Ray's start-up is left out.",
    )


def command(options):
    variables, length = (4, 100) if options.quick else (30, 1000)
    with TemporaryDirectory() as folder:
        series, run = f"{folder}/series.csv", f"{folder}/run"
        sd.simulate("additive", variables=variables, length=length, seed=0)[0].to_csv(series, index=False)

        def seconds(*words):
            line = [sys.executable, "-m", "scdm_dist", *words, "--no-track", "--quiet"]
            return timed(lambda: subprocess.run(line, check=True, capture_output=True))[0]

        fitting, explaining = seconds("fit", series, "--out", run), seconds("attribute", run, series)
        size = Path(run, "attributions.parquet").stat().st_size
    row = {
        "fit (s)": fitting,
        "attribute (s)": explaining,
        "output (MB)": size / 1e6,
        "ratio": explaining / fitting,
    }
    print_table(
        f"`scdm attribute RUN DATA` with no options: {variables} series of {length:,} steps",
        [row | {"target": "<= 3", "verdict": verdict(row["ratio"], 3, at_most=True)}],
    )


def windows_of(series, length):
    return np.lib.stride_tricks.sliding_window_view(np.asarray(series), length, axis=0).transpose(0, 2, 1)


def lagged(options):
    variables, count = (5, 4) if options.quick else (100, 64)
    series, _ = sd.simulate("additive", variables=variables, length=2000, seed=0)
    run, windows = sd.fit(series, 3, progress=False), windows_of(series, 12).astype(np.float32)
    explain = partial(sd.attribute, network(windows[0].size, 64), windows[:count])
    sampled = {"baselines": windows[-32:], "method": "ceg", "estimator": "sample"}
    rows = [
        {"surrogate": name}
        | {
            kind: timed(partial(explain, surrogate, **how), 3)[0]
            for kind, how in (("CIG", {}), ("CEG", sampled))
        }
        for name, surrogate in {"a curved run": run, "splines": sd.fit_surrogate(series, run.edges())}.items()
    ]
    print_table(f"Seconds for {count} windows of 12 x {variables}", rows, "CEG samples 32 baselines.")


def explain_recurrent(count):
    """The bytes by which explaining `count` windows raises the peak of explaining one."""
    series, _ = sd.simulate("var", variables=30, length=700, seed=0)
    surrogate, windows = sd.fit_surrogate(series, [(0, 1, 3)]), windows_of(series, 24)
    recurrent = torch.nn.LSTM(30, 64, batch_first=True)

    def model(x):
        return recurrent(x.float())[0][:, -1, 0]

    sd.attribute(model, windows[:1], surrogate, steps=2)
    before = peak_bytes()
    sd.attribute(model, windows[:count], surrogate, memory="256MiB")
    return peak_bytes() - before


def recurrent(options):
    count = 5 if options.quick else 600
    used = in_fresh_process(explain_recurrent, count).result / 2**20
    print_table(
        f'{count} windows of 24 x 30 through an LSTM of 64 units, with memory="256MiB"',
        [{"used (MiB)": used, "target": "<= 256", "verdict": verdict(used, 256, at_most=True)}],
    )


def accuracy(options):
    features, rows = (5, 300) if options.quick else (20, 5000)
    adjacency, data = static_system(features, rows)
    data = data.astype(np.float64)
    surrogate, inputs = sd.fit_surrogate(data, adjacency), data[: rows // 25]

    def additive(x):
        return (x.sin() + x * x.tanh() / 2).sum(1)

    trees = HistGradientBoostingRegressor(max_iter=rows // 10, max_depth=2, learning_rate=0.3)
    trees.fit(data, additive(torch.tensor(data)))

    def errors(name, smooth, model):
        exact, found = (
            sd.attribute(m, inputs, surrogate, gradients=g) for m, g in ((smooth, True), (model, False))
        )
        return {"model": name} | {
            f"{kind} (%)": 100
            * np.abs(getattr(found, kind) - getattr(exact, kind)).sum()
            / np.abs(getattr(exact, kind)).sum()
            for kind in ("direct", "indirect")
        }

    mlp = network(features).double()
    print_table(
        f"Effects from differences against those from gradients: {features} features",
        [
            errors("additive", additive, additive),
            errors("MLP", mlp, mlp),
            errors("trees fitted to the additive", additive, trees),
        ],
        note="Summed absolute difference over summed absolute effect. The target for the first is 5%.",
    )
    series, _ = sd.simulate("products", variables=features, length=min(rows, 2000), seed=0)
    run = sd.fit(series, progress=False)
    r2 = {
        "the run": 1 - run.gains()["noise"] ** 2,
        "fit_surrogate(data, run)": sd.fit_surrogate(series, run).r2,
        "fit_surrogate(data, run.edges())": sd.fit_surrogate(series, run.edges()).r2,
    }
    print_table(
        "Mean held-out R^2 where parents act in products",
        [{name: float(each.mean()) for name, each in r2.items()}],
    )


SECTIONS = {
    each.__name__: each for each in (speed, lagged, memory, recurrent, command, accuracy, fit, workers)
}

if __name__ == "__main__":
    options = parser(__doc__, SECTIONS).parse_args()
    print(machine(), end="\n\n")
    for name in options.only:
        SECTIONS[name](options)
