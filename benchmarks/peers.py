"""Methods to compare against: from a list of tables [time, variable] and a lag to scores [source, target]."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

PACKAGES = {"pcmci_plus": "tigramite", "var_lingam": "lingam"}
MISSING = {method: package for method, package in PACKAGES.items() if not find_spec(package)}
PENALTIES = np.geomspace(0.3, 0.001, 14)
TUNING_TARGETS = 100
HELD_OUT = 0.2


def pcmci_plus(series: list[pd.DataFrame], lag: int) -> pd.DataFrame:
    """Tigramite's PCMCI+ with partial correlation. An edge scores its strongest lag.

    A pair that it links ranks above every other, and an edge that it orients scores only that way.
    """
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    mode = "multiple" if len(series) > 1 else "single"
    data = DataFrame(dict(enumerate(_standardised(series))), analysis_mode=mode)
    found = PCMCI(data, ParCorr()).run_pcmciplus(tau_min=0, tau_max=lag, pc_alpha=0.01)
    scores = (np.nan_to_num(np.abs(found["val_matrix"])) + (found["graph"] != "")) * (found["graph"] != "<--")
    return _named(scores.max(axis=2), series)


def var_lingam(series: list[pd.DataFrame], lag: int) -> pd.DataFrame:
    """The lingam package's VAR-LiNGAM. It takes one sequence, so several are joined."""
    from lingam import VARLiNGAM

    found = VARLiNGAM(lag, criterion=None, random_state=0).fit(np.concatenate(_standardised(series)))
    return _named(np.abs(found.adjacency_matrices_).max(axis=0).T, series)


def partial_correlation(series: list[pd.DataFrame], lag: int) -> pd.DataFrame:
    """Of the residuals of a VAR. It has no direction."""
    past, now = _lagged(series, lag)
    ridge = 1e-3 * len(past) * np.eye(past.shape[1])
    residuals = now - past @ np.linalg.solve(past.T @ past + ridge, past.T @ now)
    residuals /= residuals.std(axis=0) + 1e-12
    precision = np.linalg.inv(residuals.T @ residuals / len(now) + 1e-3 * np.eye(now.shape[1]))
    return _named(np.abs(precision) / np.sqrt(np.outer(*[precision.diagonal()] * 2)), series)


def group_lasso(series: list[pd.DataFrame], lag: int) -> pd.DataFrame:
    """A VAR with one group per edge and free own lags. Held-out rows choose the penalty."""
    past, now = _lagged(series, lag)
    variables, split = now.shape[1], int((1 - HELD_OUT) * len(now))

    sample = np.arange(0, variables, -(-variables // TUNING_TARGETS))
    trial = GroupLasso(past[:split], now[:split, sample], sample, lag)
    errors: list[float] = []
    for penalty in PENALTIES:
        errors.append(np.mean((past[split:] @ trial.solve(penalty) - now[split:, sample]) ** 2))
        if np.argmin(errors) < len(errors) - 2:
            break
    final = GroupLasso(past, now, np.arange(variables), lag)
    final.solve(PENALTIES[np.argmin(errors)])
    return _named(final.strengths(), series)


class GroupLasso:
    """Minimises mean(error^2) / 2 + penalty * sum of group norms for many targets at once, by ADMM."""

    STEP = 0.2
    RELAXATION = 1.7

    def __init__(self, past: np.ndarray, now: np.ndarray, targets: np.ndarray, lag: int) -> None:
        gram = past.T @ past / len(past)
        gram[np.diag_indices_from(gram)] += self.STEP
        self._inverse = np.linalg.inv(gram)
        self._moments = past.T @ now / len(past)
        self._weights, self._dual = np.zeros_like(self._moments), np.zeros_like(self._moments)
        self._targets, self._lag = targets, lag

    def solve(self, penalty: float, tolerance: float = 1e-3) -> np.ndarray:
        """Weights [source * lag, target], starting from the last solution."""
        for _ in range(500):
            before = self._weights
            dense = self._inverse @ (self._moments + self.STEP * (before - self._dual))
            proposal = self.RELAXATION * dense + (1 - self.RELAXATION) * before + self._dual
            kept = np.maximum(1 - float(penalty) / self.STEP / (self._norms(proposal) + 1e-12), 0)
            kept[self._targets, np.arange(len(self._targets))] = 1
            self._weights = proposal * np.repeat(kept, self._lag, axis=0)
            self._dual = proposal - self._weights
            moved = max(np.linalg.norm(self._weights - before), np.linalg.norm(self._weights - dense))
            if moved <= tolerance * np.linalg.norm(self._weights):
                break
        return self._weights

    def strengths(self) -> np.ndarray:
        """Ranks edges by their norm, and the zero ones by how near they came to entering."""
        return self._norms(self._weights + self._dual)

    def _norms(self, weights: np.ndarray) -> np.ndarray:
        return np.linalg.norm(weights.reshape(-1, self._lag, weights.shape[1]), axis=1)


def _lagged(series: list[pd.DataFrame], lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Centred [row, variable * lag] and [row, variable]."""
    windows = np.concatenate(
        [sliding_window_view(part.astype(np.float32), lag + 1, axis=0) for part in _standardised(series)]
    )
    past, now = windows[:, :, :-1].reshape(len(windows), -1), windows[:, :, -1]
    return past - past.mean(axis=0), now - now.mean(axis=0)


def _standardised(series: list[pd.DataFrame]) -> list[np.ndarray]:
    """No peer is given missing values: they are interpolated."""
    whole = pd.concat(series).astype(float)
    center, scale = whole.mean(), whole.std().replace(0, 1)
    return [((part - center) / scale).interpolate().fillna(0).to_numpy() for part in series]


def _named(scores: np.ndarray, series: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.DataFrame(scores, index=series[0].columns, columns=series[0].columns)
