"""The data of an incident, measured against the normal data that a run was fitted on."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.preparation.new_data import NewData
from scdm_dist.data.read import read
from scdm_dist.data.series import Series
from scdm_dist.discovery.scales import KNOT_REACH, KNOTS
from scdm_dist.model.forecaster import Forecaster
from scdm_dist.model.structural import StructuralModel

TAIL = 2.7
"""The normal score at which a heavy tail is measured. Further out, the values may be one past incident."""
PERSISTENT = 0.9
"""The autocorrelation from which a variable may wander."""
CLEAR = 7.0
"""The size from which a move is no matter of chance. Any move of a constant is at least that."""
SMALLEST_MOVE = 0.01
"""The unit of a variable that has no spread, as a share of its level."""
ANY_MOVE = 30.0
"""The size of a move that has no unit at all: that of a variable which was always 0."""


@dataclass(frozen=True, eq=False)
class Recording:
    """Arrays are [row, variable] or [variable]. Variables that the run has never seen come last."""

    names: tuple[str, ...]
    levels: pd.DataFrame | None
    """Indexed by name: the parts that names were joined from."""
    index: pd.Index
    bounds: np.ndarray
    raw: np.ndarray
    """In the data's units, with NaN where missing."""
    usual: np.ndarray
    sizes: np.ndarray
    """raw - usual, over `tails` and a unit: the standard deviation, where there is one."""
    tails: np.ndarray
    """[below or above, variable]: how much wider than a Gaussian's each tail is."""
    varied: np.ndarray
    """Whether it varied in the normal data."""
    ranked: np.ndarray
    """Whether the model reads it as normal scores or as its logarithm."""
    persistent: np.ndarray
    """Whether its last value may be what predicts it so well, rather than its parents."""
    seen: np.ndarray
    """The number of values that its unit rests on."""
    inputs: np.ndarray
    """What the model reads: the run's variables alone, in `Dataset` units."""
    noise: np.ndarray
    """The standard deviation of its innovations in those units. NaN if it has no mechanism."""

    @classmethod
    def of(
        cls, preparation: Preparation, model: Forecaster, noise: np.ndarray, data: Any, settings: DataSettings
    ) -> "Recording":
        new = NewData(preparation, read(data, **preparation.reading), incomplete=True)
        aligned, others, columns = new.aligned(as_recorded=True), new.others(settings), preparation.columns
        untimed = new.out_of_phase()
        offset, scale = (
            np.where(untimed, columns.center, aligned.offset),
            np.where(untimed, columns.spread, aligned.scale),
        )
        raw = np.hstack([aligned.raw(), others.values])

        def widened(known: np.ndarray, fill: float) -> np.ndarray:
            return np.pad(known, [(0, 0)] * (known.ndim - 1) + [(0, len(others.names))], constant_values=fill)

        absent, varied = widened(columns.empty, True), widened(~columns.constant | columns.explained, False)
        usual, unit = (widened(np.atleast_2d(each), 0) for each in (offset, scale))
        seen = widened((preparation.rows or np.inf) - columns.unknown.astype(float), 0)
        unit = np.where(varied, unit, SMALLEST_MOVE * np.abs(usual))
        usual[:, absent], unit[:, absent], seen[absent] = _own_normal(raw[:, absent])
        moves = raw - usual
        moves[(np.abs(moves) <= 1e-7 * np.abs(usual)) & ~varied] = 0  # float32 rounding
        sizes = np.divide(moves, unit, out=np.sign(moves) * ANY_MOVE, where=unit > 0)
        steady = ~varied & ~absent
        sizes[:, steady] = np.sign(sizes[:, steady]) * np.hypot(sizes[:, steady], CLEAR)
        tails = widened(_tails(model, len(preparation.names)), 1)
        ranked, persistent = np.zeros_like(columns.empty), np.ones_like(columns.empty)
        if isinstance(model, StructuralModel):
            ranked, persistent = model.basis.ranked.numpy(), model.basis.persistence.numpy() > PERSISTENT
        return cls(
            names=(*preparation.names, *others.names),
            levels=_levels(preparation, others),
            index=aligned.index,
            bounds=aligned.bounds,
            raw=raw,
            usual=np.broadcast_to(usual, raw.shape),
            sizes=over_tails(sizes, tails),
            tails=tails,
            varied=varied,
            ranked=widened(ranked, False),
            persistent=widened(persistent, False),
            seen=np.maximum(seen, 2),
            inputs=np.where(columns.constant | untimed, np.float32(0), aligned.values),
            noise=np.where(widened(untimed, True), np.nan, widened(noise, np.nan)),
        )

    def alike(self, variable: int) -> np.ndarray:
        """bool [variable]: whose names differ from its name only in the first level, or the first word."""
        name = self.names[variable]
        first = re.split(r"[\W_]", name)[0] if self.levels is None else self.levels.iloc[variable, 0]
        rest = name.removeprefix(first)
        return np.array([bool(rest) and other.endswith(rest) for other in self.names])

    def sequence(self, row: int) -> range:
        """The rows of the sequence that holds `row`."""
        after = int(self.bounds.searchsorted(row, "right"))
        return range(int(self.bounds[after - 1]), int(self.bounds[after]))


def over_tails(moves: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """Everyday peaks of a heavy-tailed variable become ordinary. Unlike normal scores, this caps no spike."""
    return moves / np.where(moves < 0, *tails)


def _levels(preparation: Preparation, others: Series) -> pd.DataFrame | None:
    if (levels := preparation.levels) is None:
        return None
    if others.levels is not None and others.levels.shape[1] == levels.shape[1]:
        levels = pd.concat([levels, others.levels.set_axis(levels.columns, axis=1).reindex(others.names)])
    return levels.reindex([*preparation.names, *others.names]).fillna("")


def _tails(model: Forecaster, variables: int) -> np.ndarray:
    tails = np.ones((2, variables))
    if isinstance(model, StructuralModel):
        basis = model.basis
        for column in basis.ranked.nonzero()[:, 0].tolist():
            edges = np.interp(
                [-TAIL, TAIL], np.linspace(-KNOT_REACH, KNOT_REACH, KNOTS), basis.knots[column].numpy()
            )
            tails[:, column] = np.maximum(np.abs(edges) / TAIL, 1)
    return tails


def _own_normal(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The usual value, unit and count of variables without normal data, from the recording itself.

    One that is also absent at first, as an error counter often is, counts as 0 until it appears.
    """
    frame = pd.DataFrame(raw)
    first = frame.iloc[0].fillna(0).to_numpy()
    noise = 1.05 * frame.diff().abs().median().fillna(0).to_numpy()  # that of a Gaussian, to 1%
    counts = np.where(np.isnan(raw[0]), np.isfinite(raw).argmax(0), np.isfinite(raw).sum(0))
    return first, np.hypot(noise, SMALLEST_MOVE * first), counts
