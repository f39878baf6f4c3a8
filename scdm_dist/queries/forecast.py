"""Forecasts of a table in its own units, a bounded number of rows at a time."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from scdm_dist.data.preparation import Preparation
from scdm_dist.execution.computing import computing
from scdm_dist.forecasting.forecaster import PathForecaster
from scdm_dist.forecasting.seasons import phases_of
from scdm_dist.forecasting.trust import JUDGED_STEPS, RECENT_ROWS, TAILS, losses, trust, widening
from scdm_dist.queries.forecast_rows import Request

MOST_MEMORY = 2**28
"""Larger pieces are no faster."""
PIECE_BYTES, BATCH_BYTES = 256, 16
"""Of the memory, for each value in a piece of the table, and in a batch of the forecaster."""
VALUES_PER_VARIABLE = 128
"""Roughly what a forecaster holds for each variable of each origin, besides its window and its path."""
ROUNDING = 1e-5
"""Of a float32 value in `Dataset` units."""


class Forecasts:
    """The requested rows, with the `fitted` variables, their copies and the constants."""

    def __init__(
        self,
        paths: PathForecaster,
        preparation: Preparation,
        request: Request,
        fitted: np.ndarray,
        device: torch.device,
        memory: int | None,
    ) -> None:
        self.paths, self.request, self._device = paths.to(device), request, device
        self._memory, self.names = min(memory or MOST_MEMORY, MOST_MEMORY), pd.Index(preparation.names)
        columns = request.columns
        self._known = fitted | columns.constant | (columns.copied & fitted[columns.original])
        self.phases = np.zeros((len(request.position), 0))
        if paths.network:
            self.phases = phases_of(
                request.index, request.bounds, request.readings, preparation, paths.arrays
            )
        self._first_negative = request.first_negative * _never_negative(
            preparation, paths.arrays.get("lowest")
        )

    def pieces(self, quantile: float | None = None) -> Iterator[pd.DataFrame]:
        rows, origins = self.request.rows, self.request.origins
        # A row that does not follow on from the one before it brings its own recent rows.
        follows = (np.diff(rows, prepend=-2) == 1) & (np.diff(origins, prepend=-2) == 1)
        follows |= rows - origins > JUDGED_STEPS
        costs = np.cumsum(np.where(follows, 1, np.minimum(self.request.position[origins], RECENT_ROWS) + 1))
        size = max(self._memory // (PIECE_BYTES * len(self.names)), 2 * RECENT_ROWS)
        for part in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(costs // size)) + 1):
            yield self.tables(rows[part], origins[part], [quantile])[0]

    def tables(
        self, rows: np.ndarray, origins: np.ndarray, quantiles: Sequence[float | None]
    ) -> list[pd.DataFrame]:
        """One for each of `quantiles`, where None is the forecast itself."""
        shares = [each for each in quantiles if each is not None]
        mirrored = [1 - each for each in shares]
        levels = list(dict.fromkeys([None, *([*TAILS, 0.5, *shares, *mirrored] if shares else [])]))
        found, trusted, wider = self.proposals(rows, origins, levels)
        proposed = dict(zip(levels, found, strict=True))
        centre = self.request.restore(rows, origins, proposed[None])
        centre += np.nan_to_num((1 - trusted) * (self.request.latest[origins] - centre))
        falling = self.request.columns.copied & (self.request.columns.slope < 0)
        tables = []
        for level in quantiles:
            values = centre
            if level is not None:
                # The median's bias belongs to the proposal, and goes with it.
                tail = np.where(falling, proposed[1 - level], proposed[level]) - proposed[0.5]
                spread = wider * tail + trusted * (proposed[0.5] - proposed[None])
                values = centre + spread * self.request.scale[origins + 1]
            values = np.where((values < 0) & (origins[:, None] < self._first_negative), 0.0, values)
            tables.append(self.table(rows, values))
        return tables

    def table(self, rows: np.ndarray, values: np.ndarray) -> pd.DataFrame:
        known = np.where(self.request.columns.empty, np.nan, values)[:, self._known]
        return pd.DataFrame(known, self.request.labels[rows], self.names[self._known], copy=False)

    def proposals(
        self, rows: np.ndarray, origins: np.ndarray, levels: Sequence[float | None]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[level, row, variable] in `Dataset` units, then `trust` and `widening` [row, variable].

        `levels` are None alone, or begin with None and the `TAILS`.
        A row `step` ahead is judged by the forecasts of that step for the `RECENT_ROWS` up to its origin.
        Preset `paper` and runs of version 0.2.0 are not judged.
        """
        request, judged = self.request, np.minimum(rows - origins, JUDGED_STEPS)
        recent = {step: self._recent(origins[judged == step], step) for step in np.unique(judged)}
        recent = recent if self.paths.arrays else {}
        all_rows = np.concatenate((rows, *recent.values()))
        all_origins = np.concatenate((origins, *(some - step for step, some in recent.items())))
        found = self._paths_at(all_rows, all_origins, levels)
        ends = np.cumsum([len(rows), *map(len, recent.values())])
        trusted, wider = np.ones((2, len(rows), len(self.names)))
        for (step, past), values in zip(recent.items(), np.split(found[:3], ends, 1)[1:], strict=False):
            actual, own = request.readings(past), judged == step
            errors, *tails = request.restore(past, past - step, values) - actual
            facts = [*losses(errors, request.latest[past - step] - actual)]
            if tails:  # both errors have one sign where the reading is outside
                facts += [tails[0] * tails[1] > 0, np.isfinite(actual)]
            sums = np.pad(facts, ((0, 0), (1, 0), (0, 0))).cumsum(1)
            first, last = (np.searchsorted(past, end) for end in self._span(origins[own], step))
            sums = sums[:, last] - sums[:, first]
            trusted[own] = trust(sums[:3], step)
            if tails:
                wider[own] = widening(*sums[3:])
        return found[:, : len(rows)], trusted, wider

    def _span(self, origins: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The start and the stop of each origin's recent rows."""
        usable = self.request.position[origins] + 1 - (self.request.lag + step - 1)
        return origins + 1 - usable.clip(0, RECENT_ROWS), origins + 1

    def _recent(self, origins: np.ndarray, step: int) -> np.ndarray:
        starts, stops = self._span(origins, step)
        rows = stops[:, None] - np.arange(1, RECENT_ROWS + 1)
        return np.unique(rows[rows >= starts[:, None]])

    @computing()
    @torch.no_grad()
    def _paths_at(self, rows: np.ndarray, origins: np.ndarray, levels: Sequence[float | None]) -> np.ndarray:
        """[level, row, variable]. Rows with one origin share a path, and paths of like length a batch."""
        paths, request, variables = self.paths, self.request, len(self.names)
        starts, path_of = np.unique(origins, return_inverse=True)
        steps, lengths = rows - origins, np.zeros(len(starts), int)
        np.maximum.at(lengths, path_of, steps)
        back, result = (
            np.arange(paths.window)[::-1],
            np.empty((len(levels), len(rows), variables), np.float32),
        )
        kinds = np.log2(lengths / lengths.min()).round()
        for kind in np.unique(kinds):
            alike = np.flatnonzero(kinds == kind)
            size = VALUES_PER_VARIABLE + 8 * paths.window + (3 + len(levels)) * lengths[alike].max()
            for part in _parts(len(alike), self._memory // (BATCH_BYTES * variables * size)):
                some, served = starts[alike[part]], np.isin(path_of, alike[part])
                needed, places = np.unique(np.maximum(some[:, None] - back, 0), return_inverse=True)
                windows = request.values[needed][places.reshape(len(some), -1)]
                windows[back > request.position[some, None]] = np.nan
                history, at = (
                    torch.from_numpy(each).to(self._device) for each in (windows, self.phases[some])
                )
                found = paths.at_levels(history, int(steps[served].max()), levels, at).cpu().numpy()
                result[:, served] = found[:, np.searchsorted(some, origins[served]), steps[served] - 1]
        copied = self.request.columns.copied
        result[..., copied] = (
            result[..., self.request.columns.original[copied]] * self.request.columns.slope[copied]
        )
        return result


def _parts(length: int, size: int) -> list[slice]:
    """Equal parts of at most `size`."""
    ends = np.linspace(0, length, -(-length // max(size, 1)) + 1).round().astype(int)
    return [slice(start, stop) for start, stop in pairwise(ends)]


def _never_negative(preparation: Preparation, lowest: np.ndarray | None) -> np.ndarray:
    """bool [variable]: nothing in the fitted record shows that it can be negative.

    `lowest` is in `Dataset` units, so it says nothing of a series whose cycles or trend were removed.
    """
    columns = preparation.columns
    if lowest is None:
        return np.zeros(len(columns.center), bool)
    tolerance = ROUNDING * columns.spread * (1 + np.abs(np.nan_to_num(lowest)))
    steady = (np.abs(columns.spread_left - 1) < ROUNDING) & ~columns.copied
    return (columns.center > 0) & ~(steady & (lowest * preparation.scale + columns.center < -tolerance))
