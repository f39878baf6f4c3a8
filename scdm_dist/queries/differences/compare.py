"""The edges that differ between groups, and each subject's own coefficients."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from scdm_dist.data.wording import count
from scdm_dist.queries.differences.groups import CellFits, GroupTests
from scdm_dist.queries.differences.probability import probabilities, selected
from scdm_dist.queries.differences.survey import Survey

MOST_UNITS = 128
"""More subjects are merged with their neighbours, which costs a test almost nothing."""
FEWEST_PAIRED = 4
"""Fewer sequences that each hold several groups are taken for parts of one record."""
STRETCHES, FEWEST_STRETCH_ROWS = 32, 10
"""Without subjects, the units are about this many stretches of the groups' rows."""
FACTS = ["probability", "error", "lag", "term", "directed"]


class Labels(NamedTuple):
    groups: np.ndarray
    """[row], from 0 up, or -1 for a row that is only history."""
    names: pd.Index
    subjects: np.ndarray
    subject_names: pd.Index


def nominate(survey: Survey, labels: Labels) -> None:
    survey.nominate(labels.groups, np.eye(len(labels.names))[: 1 if len(labels.names) == 2 else None])


def differences(survey: Survey, labels: Labels) -> pd.DataFrame:
    units, note = _units(labels)
    cells, (groups, owners) = _cells(labels.groups, units)
    work = GroupTests(survey.in_record(cells), groups, owners, survey.unplaced)
    result, tests = survey.map(work, survey.gram_bytes(len(groups))), survey.terms()
    tests = tests.assign(
        **{name: result[name][tests.row, tests.slot] for name in ("wald", "contrasts", "ratio", "freedom")}
    )
    tests = tests[tests.contrasts > 0].assign(claim=lambda each: each.edge)
    found = selected(probabilities(tests, survey.dataset), survey.config.fdr)

    effects, variances = (result[name][found.row, found.slot] for name in ("coefficients", "variances"))
    ends = np.stack([pick(effects, axis=1) for pick in (np.nanargmin, np.nanargmax)], 1)
    found = found.assign(
        error=np.sqrt(np.take_along_axis(variances, ends, 1).sum(1) * found.ratio.clip(lower=1)) * found.unit
    )
    table = survey.named(found[["source", "target", *FACTS]])
    columns = [f"group {name}" if name in table else name for name in labels.names]
    effects = pd.DataFrame(effects * found.unit.to_numpy()[:, None], columns=columns)
    table = pd.concat([table[["source", "target"]], effects, table[FACTS]], axis=1)
    table.attrs = {"notes": [note], "fdr": survey.config.fdr, "edges": int(tests.edge[tests.known].nunique())}
    return table


def subject_effects(survey: Survey, labels: Labels, level: float, extra: pd.DataFrame | None) -> pd.DataFrame:
    """Of the graph's edges, and of the `extra` ones, which have a `source` and a `target`."""
    cells, (groups, subjects) = _cells(labels.groups, labels.subjects)
    result, terms = (
        survey.map(CellFits(survey.in_record(cells)), survey.gram_bytes(len(groups))),
        survey.named(survey.terms()),
    )
    ends = ["source", "target"]
    listed = extra is not None and pd.MultiIndex.from_frame(terms[ends]).isin(
        pd.MultiIndex.from_frame(extra[ends])
    )
    terms = terms[~terms.new | listed]
    effects, variances = (result[name][terms.row, terms.slot] for name in ("coefficients", "variances"))
    margins = stdtrit(result["freedom"][terms.row].clip(min=1), (1 + level) / 2) * np.sqrt(variances)
    table = (
        terms[[*ends, "lag", "term"]].iloc[np.arange(len(terms)).repeat(len(groups))].reset_index(drop=True)
    )
    table.insert(0, "subject", labels.subject_names[np.tile(subjects, len(terms))])
    if extra is not None:
        table.insert(1, "group", labels.names[np.tile(groups, len(terms))])
    for name, values in {"effect": effects, "low": effects - margins, "high": effects + margins}.items():
        table[name] = (values * terms.unit.to_numpy()[:, None]).ravel()
    return table


def _cells(groups: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Each row's cell or -1, and each cell's group and unit."""
    cells, labelled, width = np.full(len(groups), -1), groups >= 0, units.max() + 1
    keys, cells[labelled] = np.unique((groups * width + units)[labelled], return_inverse=True)
    return cells, np.divmod(keys, width)


def _units(labels: Labels) -> tuple[np.ndarray, str]:
    """Each row's unit, and a sentence that says what the units are."""
    _, (_, subjects) = _cells(labels.groups, labels.subjects)
    present = np.unique(subjects)
    paired = len(subjects) > len(present)
    if len(present) >= FEWEST_PAIRED if paired else len(present) > len(labels.names):
        units = np.searchsorted(present, labels.subjects) * min(len(present), MOST_UNITS) // len(present)
        return (
            units,
            f"A difference must stand out from the scatter between the {count(len(present), 'sequence')}.",
        )
    units, most = np.zeros(len(labels.groups), np.int64), max(4, STRETCHES // len(labels.names))
    for group in range(len(labels.names)):
        rows = np.flatnonzero(labels.groups == group)
        stretches = int(np.clip(len(rows) // FEWEST_STRETCH_ROWS, 1, most))
        units[rows] = group * most + np.arange(len(rows)) * stretches // len(rows)
    note = "A difference must stand out from the scatter between stretches of time within a group."
    if not paired:
        note += " Each group is one sequence, so the difference may be that subject's own."
    return units, note
