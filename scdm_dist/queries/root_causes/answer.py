"""The answer to a question about an incident: a table, a sentence, and the series along the leading path."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from scdm_dist.attribution.names import position_of
from scdm_dist.data.names import joined_levels, spelled_as
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError
from scdm_dist.queries.root_causes.incident import LONGEST_WINDOW, row_at
from scdm_dist.queries.root_causes.inquiry import Finding, Inquiry
from scdm_dist.queries.root_causes.ranking import Cause
from scdm_dist.queries.root_causes.recording import CLEAR, Recording
from scdm_dist.queries.root_causes.wording import basis, note, path_text, sentence

FORMAT = 2
"""Of `attrs`. Version 0.2 wrote none, and had no `answer`, `basis`, `incident` or `series`."""
SHARPNESS = 2.0
"""Odds grow with this power of a cause's size."""
BEYOND_CHANCE = 5.0
"""The size of a leading cause at which a mild excursion is as likely an incident as not."""
MOST_SERIES = 6


def root_causes(
    inquiry: Inquiry,
    target: str | int | tuple[str, ...] | None = None,
    *,
    at: Any = None,
    window: int | None = None,
    top: int = 10,
    by: str | None = None,
) -> pd.DataFrame:
    """score = P(there is an incident) x softmax(SHARPNESS x support), with the support of `ranking`.

    `target` defaults to the variable that deviates most, `at` to its latest clear excursion, and `window`
    to that excursion and some steps before it. `attrs` of the table holds what was chosen.
    """
    if top < 1 or not (window is None or 1 <= window <= LONGEST_WINDOW):
        raise InputError(f"top must be at least 1, and window from 1 to {LONGEST_WINDOW} steps.")
    recording, deviations = inquiry.recording, inquiry.deviations
    groups = _groups(recording, by)
    row = None if at is None else row_at(recording.index, at)
    column = deviations.most_disturbed(row) if target is None else _position(target, recording.names)
    name = recording.names[column]
    if np.isnan(deviations.sizes[slice(None) if row is None else row, column]).all():
        raise InputError(f"{name} has no value {'in the data' if row is None else f'at {at}'}.")

    finding = inquiry.find(column, row, window, top if by is None else len(groups))
    best_of_group: dict[str, Cause] = {}
    for cause in finding.causes:
        best_of_group.setdefault(groups[cause.variable], cause)
    causes, incident = list(best_of_group.values()), finding.incident
    real = _chance_of_incident(finding)
    scores = real * softmax([SHARPNESS * cause.support for cause in causes]) if causes else np.empty(0)
    finding = finding._replace(causes=causes[:top])
    table = _table(recording, finding, scores[:top], real >= 0.5)
    if by is not None:
        table.insert(0, by, list(best_of_group)[:top])

    clear = [one.row for one in deviations.excursions(column) if one.size >= CLEAR]
    when, *excursions = recording.index[[incident.at, *clear]].tolist()
    table.attrs = {
        "answer": sentence(recording, finding, scores, real >= 0.5),
        "basis": basis(recording, finding) if real >= 0.5 else "",
        "incident": real >= 0.5,
        "target": name,
        "at": when,
        "window": incident.at + 1 - incident.start,
        "deviation": finding.evidence.deviation,
        "excursions": excursions,
        "series": _series(recording, finding) if real >= 0.5 else {},
        "format": FORMAT,
    }
    return table


def _position(target: str | int | tuple[str, ...], names: tuple[str, ...]) -> int:
    if isinstance(target, tuple):
        target = joined_levels(pd.MultiIndex.from_tuples([target])).index[0]
    return position_of(
        spelled_as([target], names)[0] if isinstance(target, str) else target, names, "variable"
    )


def _groups(recording: Recording, by: str | None) -> list[str]:
    if by is None:
        return list(recording.names)
    if recording.levels is None:
        raise InputError("by needs names of several levels, such as a service and a metric. These have one.")
    if by not in recording.levels:
        raise InputError(f"There is no level {by!r}. There are: {listing(recording.levels)}.")
    return [part or name for name, part in zip(recording.names, recording.levels[by], strict=True)]


def _chance_of_incident(finding: Finding) -> float:
    """It is one if the target's excursion is clear, or its leading cause is beyond chance."""
    if not finding.causes:
        return 0.0
    return float(
        expit(max(finding.size**2 - CLEAR**2 * 0.8, finding.causes[0].size ** 2 - BEYOND_CHANCE**2) / 2)
    )


def _table(recording: Recording, finding: Finding, scores: np.ndarray, real: bool) -> pd.DataFrame:
    causes, evidence = finding.causes, finding.evidence
    variables = np.array([cause.variable for cause in causes], int)
    return pd.DataFrame(
        {
            "variable": pd.Series([recording.names[variable] for variable in variables], dtype=str),
            "time": recording.index[evidence.onset[variables]],
            "score": scores,
            "contribution": evidence.share[variables] * evidence.deviation + 0.0,  # no -0
            "share": evidence.share[variables] + 0.0,
            "surprise": np.array([cause.size for cause in causes], float),
            "path": pd.Series([path_text(recording, cause) for cause in causes], dtype=str),
            "note": pd.Series([note(recording, cause, real) for cause in causes], dtype=str),
        }
    )


def _series(recording: Recording, finding: Finding) -> dict[str, Any]:
    """Plain lists, as Parquet keeps `attrs` as JSON. A long path loses its middle."""
    incident, path = finding.incident, finding.causes[0].path
    path = path if len(path) <= MOST_SERIES else [*path[: MOST_SERIES - 1], path[-1]]
    sequence, margin = recording.sequence(incident.at), incident.onset - incident.start
    rows = slice(incident.before.start, min(sequence.stop, incident.stop + margin))
    index, values = recording.index[rows], recording.raw[rows]
    return {
        "times": index.tolist() if pd.api.types.is_numeric_dtype(index) else list(map(str, index)),
        "values": {
            recording.names[variable]: [
                None if np.isnan(each) else each for each in values[:, variable].tolist()
            ]
            for variable in path
        },
        "began": int(finding.evidence.onset[path[0]]) - rows.start,
        "explained": incident.at - rows.start,
    }
