"""What started an incident: the unusual innovations that explain a target's deviation."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.attribution.names import position_of
from scdm_dist.attribution.root_causes.candidates import explaining
from scdm_dist.attribution.root_causes.constants import departures, first_moves, placed_by_timing
from scdm_dist.attribution.root_causes.incident import (
    CLEAR,
    LONGEST_WINDOW,
    Deviations,
    largest,
    row_at,
)
from scdm_dist.attribution.root_causes.replay import Replay
from scdm_dist.attribution.root_causes.scores import NormalScores
from scdm_dist.data.preparation import Preparation
from scdm_dist.errors import InputError
from scdm_dist.model.forecaster import Forecaster

COLUMNS = ["variable", "time", "score", "contribution", "share", "surprise", "path", "note"]


def rank_root_causes(
    preparation: Preparation,
    forecaster: Forecaster,
    noise: np.ndarray,
    data: Any,
    target: str | int | None = None,
    *,
    at: Any = None,
    window: int | None = None,
    top: int = 10,
) -> pd.DataFrame:
    """score = (share of the target's deviation due to a variable's innovations) x P(they are unusual).

    `target` defaults to the variable that deviates most, `at` to its latest clear excursion, and `window`
    to that excursion and some steps before it. `attrs` of the table holds what was chosen.
    """
    if top < 1 or not (window is None or 1 <= window <= LONGEST_WINDOW):
        raise InputError(f"top must be at least 1, and window from 1 to {LONGEST_WINDOW} steps.")
    inquiry = _Inquiry(preparation, forecaster, noise, data)
    aligned, deviations, names = inquiry.aligned, inquiry.deviations, preparation.names
    row = None if at is None else row_at(aligned.index, at)
    asked = inquiry.most_disturbed(row) if target is None else position_of(target, names, "variable")
    column = int(preparation.columns.original[asked])
    if np.isnan(deviations.sizes[slice(None) if row is None else row, column]).all():
        raise InputError(f"{names[asked]} has no value {'in the data' if row is None else f'at {at}'}.")

    found = deviations.excursions(column)
    clear = [one.row for one in found if one.size >= CLEAR]
    if row is not None or clear:
        answer = inquiry.answer(column, clear[-1] if row is None else row, window, top)
    else:
        tried = [(inquiry.answer(column, one.row, window, top), one.size) for one in largest(found)]
        answer, _ = max(tried, key=lambda pair: pair[0].evidence * pair[1] ** 2)
    causes, row, steps, deviation = answer

    deviation *= float(np.broadcast_to(aligned.scale, aligned.values.shape)[row, asked])
    deviation *= 1.0 if asked == column else float(preparation.columns.slope[asked])
    causes = causes.head(top).reset_index(drop=True)
    causes = causes.assign(
        variable=[names[variable] for variable in causes["variable"]],
        time=aligned.index[causes["time"].to_numpy(int)],
        contribution=causes["share"] * deviation,
    )[COLUMNS]
    when, *excursions = aligned.index[[row, *clear]].tolist()
    causes.attrs = {
        "target": names[asked],
        "at": when,
        "window": steps,
        "deviation": deviation,
        "excursions": excursions,
    }
    return causes


class _Answer(NamedTuple):
    causes: pd.DataFrame
    """Best first."""
    row: int
    window: int
    deviation: float
    """In `Dataset` units."""

    @property
    def evidence(self) -> float:
        """How clearly something unusual is behind it."""
        return float((self.causes["score"] * self.causes["surprise"]).head(1).sum())


class _Inquiry:
    """New data as a run sees it. Its tables hold variables and times as positions."""

    def __init__(
        self, preparation: Preparation, forecaster: Forecaster, noise: np.ndarray, data: Any
    ) -> None:
        self.preparation, self.noise, self.scores = preparation, noise, NormalScores(forecaster)
        self.aligned = preparation.apply(data)
        self.values = self.scores.of(self.aligned.values)
        self.reach = max(10, 2 * forecaster.window)
        """The steps by which a move may lead another and still count as just before it."""
        self.deviations = Deviations.of(self.values, noise, self.aligned.bounds, 2 * self.reach)
        self.deviations.sizes[:, preparation.constant] = CLEAR * departures(self.values, preparation)

    def most_disturbed(self, row: int | None) -> int:
        if row is not None:
            return self.deviations.farthest(row)
        column, excursion = self.deviations.largest_excursion()
        if excursion.size >= CLEAR:
            return column
        moves = first_moves(self.values, self.preparation, slice(0, None))
        return int(moves["variable"].iloc[-1]) if len(moves) else column

    def answer(self, column: int, row: int, window: int | None, top: int) -> _Answer:
        names, forecaster = self.preparation.names, self.scores.forecaster
        first = self.deviations.sequence_start(row)
        start = max(first, row + 1 - (window or self.deviations.window(column, row)))
        history = min(start - first, forecaster.window)
        modelled = ~self.preparation.constant | (np.arange(len(names)) == column)
        before, observed = np.split(np.where(modelled, self.values[start - history : row + 1], 0), [history])
        replay = Replay(forecaster, np.isfinite(self.noise), before, observed)
        causes, expected = explaining(replay, column, self.noise, names, top)
        causes["time"] += start
        if self.preparation.constant[column] and len(causes):
            began = start + int(np.argmax(self.deviations.sizes[start : row + 1, column] > 0))
            causes = self._before_constant(causes, column, began, top)
        else:
            moves = first_moves(self.values, self.preparation, slice(max(first, start - 1), row + 1))
            causes = placed_by_timing(causes, moves, self.reach, names)
        deviation = float(self.aligned.values[row, column]) - self.scores.value(expected, column)
        return _Answer(causes, row, row + 1 - start, deviation)

    def _before_constant(self, own: pd.DataFrame, column: int, began: int, top: int) -> pd.DataFrame:
        """A target that never moved in training gets the causes of what stood out just before it did."""
        name, first = self.preparation.names[column], self.deviations.sequence_start(began)
        note = f"{name} was constant in training, so it has no edges; "
        other, (peak, size) = self.deviations.largest_excursion(max(first, began - self.reach), began + 1)
        if size < CLEAR:
            return own.assign(note=note + "nothing with edges stood out just before it moved")
        causes = self.answer(other, peak, None, top).causes
        causes = causes[causes["variable"] != column]
        return causes.assign(
            share=np.nan,
            path=[path and f"{path} ?> {name}" for path in causes["path"]],
            note=[said or note + "linked on timing alone" for said in causes["note"]],
        )
