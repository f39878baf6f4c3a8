"""How unusual each variable was in an incident. Sizes are in standard deviations."""

from dataclasses import dataclass

import numpy as np

from scdm_dist.model.forecaster import Forecaster
from scdm_dist.queries.root_causes.incident import UNUSUAL, USUAL_RANGE, Incident, median, nearer
from scdm_dist.queries.root_causes.peers import departures
from scdm_dist.queries.root_causes.recording import Recording, over_tails
from scdm_dist.queries.root_causes.replay import Replay

EXTRAPOLATION_ERROR = 0.15
"""Assumed error of an expectation, as a share of how far it lies outside the usual range."""
LEAST_NOISE = 0.02
"""A mechanism that was exact in normal data is not taken to stay so."""
MOST_SEEN = 1000
"""Rows follow each other, so more than this many say no more about a variable's extremes."""
REPLAYED = 30
"""How many of the most surprising variables are traced to the target."""
LENGTHS = 16
"""How many lengths of a stretch are tried."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """Arrays are [variable]."""

    during: np.ndarray
    """Its distance from normal or from its mechanism, whichever is larger, while the target was disturbed."""
    moved: np.ndarray
    """Its distance from normal then, or half its largest before."""
    surprise: np.ndarray
    """The largest sum of its innovations over a stretch of rows, in standard errors of that sum."""
    onset: np.ndarray
    """The row at which that stretch, or its excursion, began."""
    share: np.ndarray
    """The share of `deviation` that the model traces to its innovations. NaN if it was not replayed."""
    deviation: float
    """Of the target from what it would have been without innovations, in its units."""


def gather(recording: Recording, model: Forecaster, incident: Incident, stand_in: int) -> Evidence:
    """`stand_in` is the target, or the variable that it copies.

    Every move is measured from normal or from the rows before the incident, whichever is nearer, so a
    variable that has drifted since the fit is no suspect for that.
    """
    target, start, onset, at, stop, weights, before = incident
    first, modelled = min(before.start, start), recording.inputs.shape[1]
    history = max(recording.sequence(at).start, first - model.window)
    fitted = np.isfinite(recording.noise[:modelled])
    replay = Replay(model, fitted, recording.inputs[history:first], recording.inputs[first:stop])
    innovations = _innovations(recording, replay, slice(first, stop), opens=history == first)
    earlier = median(innovations[before.start - first : before.stop - first])
    innovations = nearer(innovations[start - first :], earlier)
    innovations = np.where(recording.varied, innovations, np.abs(innovations))
    parted = departures(recording.sizes[recording.sequence(at).start : start], recording.sizes[start:stop])
    innovations = np.where(np.abs(parted) > np.fmax(np.abs(innovations), UNUSUAL), parted, innovations)
    sizes = np.abs(nearer(recording.sizes[start:stop], median(recording.sizes[before])))

    during = _typical(np.fmax(sizes, np.abs(innovations))[onset - start :], weights)
    peak = np.nan_to_num(np.fmax.reduce(sizes[: at + 1 - start]))
    moved = np.maximum(_typical(sizes[onset - start :], weights), peak / 2)
    surprise, began = _scan(np.nan_to_num(innovations), at - start)
    if (explained := surprise < np.maximum(UNUSUAL, during)).any():
        began[explained] = _scan(np.fmax(sizes[:, explained] - USUAL_RANGE, 0), at - start)[1]
    seen = np.minimum(recording.seen, MOST_SEEN)
    during, moved, surprise = (_as_gaussian(each, seen) for each in (during, moved, surprise))

    share = np.full(len(surprise), np.nan)
    deviation = float(recording.raw[at, target] - recording.usual[at, target])
    if np.isfinite(recording.noise[stand_in]):
        ranked = np.argsort(-np.where(recording.varied, surprise, -1)[:modelled], kind="stable")
        causes = np.union1d(ranked[:REPLAYED], stand_in)
        causes = causes[recording.varied[causes]]
        rows = slice(start - first, at + 1 - first)
        added, total = replay.without(causes, stand_in, rows, np.maximum(peak, surprise))
        share[causes] = added / (total or np.inf)
        deviation *= total / (float(recording.inputs[at, stand_in]) or np.inf)
    return Evidence(during, moved, surprise, start + began, share, deviation)


def _innovations(recording: Recording, replay: Replay, rows: slice, opens: bool) -> np.ndarray:
    """[row, variable], in standard errors. Without a mechanism, a variable's whole deviation is its own."""
    innovations, columns = recording.sizes[rows].copy(), slice(replay.expected.shape[1])
    beyond = np.maximum(np.abs(replay.expected) - USUAL_RANGE, 0) * ~recording.persistent[columns]
    error = np.hypot(np.maximum(recording.noise[columns], LEAST_NOISE), EXTRAPOLATION_ERROR * beyond)
    if opens:  # the first row of a sequence has no past to be expected from
        error[0] = np.maximum(error[0], 1)
    residuals = over_tails(recording.inputs[rows] - replay.expected, recording.tails[:, columns])
    np.copyto(innovations[:, columns], residuals / error, where=np.isfinite(recording.noise[columns]))
    return innovations


def _typical(sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A weighted mean of each column. It is geometric, so a peak in one row counts for little."""
    logs = np.log1p(sizes)
    return np.expm1(weights @ np.nan_to_num(logs) / np.maximum(weights @ np.isfinite(logs), 0.5))


def _scan(cells: np.ndarray, latest: int) -> tuple[np.ndarray, np.ndarray]:
    """By column, the largest |sum| / sqrt(length) of a stretch that begins by row `latest`, and its start.

    This is the likelihood ratio test for a shift of unknown onset and length, a spike being the shortest.
    """
    sums, columns = np.pad(cells, ((1, 0), (0, 0))).cumsum(0), np.arange(cells.shape[1])
    best, level, began = np.zeros(len(columns)), np.zeros(len(columns)), np.full(len(columns), latest)
    for length in np.unique(np.geomspace(1, len(cells), LENGTHS).round().astype(int)):
        stretches = np.abs(sums[length:] - sums[:-length])[: latest + 1] / np.sqrt(length)
        starts = stretches.argmax(0)
        better = (largest := stretches[starts, columns]) > best
        best[better], began[better] = largest[better], starts[better]
        level[better] = largest[better] / np.sqrt(length)
    # Only some lengths were tried. So the start moves past calm rows, and back over unusual ones.
    rows, sizes = np.arange(len(cells))[:, None], np.abs(cells)
    began = np.minimum(((rows >= began) & (sizes >= level / 2)).argmax(0), latest)
    return best, np.where((rows < began) & (sizes < UNUSUAL), rows + 1, 0).max(0)


def _as_gaussian(sizes: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """z = sqrt(n log(1 + t^2 / n)): a size is Student's t where its unit rests on n values."""
    return np.sqrt(seen * np.log1p(sizes**2 / seen))
