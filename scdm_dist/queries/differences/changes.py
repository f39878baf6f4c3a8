"""When edges appeared, vanished or changed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from scdm_dist.errors import InputError
from scdm_dist.files import Arrays
from scdm_dist.queries.differences.breaks import BreakTests
from scdm_dist.queries.differences.earlier import Earlier
from scdm_dist.queries.differences.groups import CellFits
from scdm_dist.queries.differences.probability import probabilities, selected
from scdm_dist.queries.differences.steps import SHORTEST
from scdm_dist.queries.differences.survey import Survey
from scdm_dist.queries.interventions.uncertainty import has_estimated_series

MOST_SEGMENTS, FEWEST_SEGMENT_ROWS = 32, 15
SCANNED_PARTS = 6
MOST_TICKS = 20_000
CLEAR = 3.0
"""Standard errors from 0, for an edge to count as there."""
COLUMNS = [
    "time",
    "source",
    "target",
    "before",
    "after",
    "probability",
    "kind",
    "earliest",
    "latest",
    "lag",
    "term",
    "directed",
]


def check_length(times: pd.Index) -> int:
    """The number of segments."""
    count = min(len(times) // FEWEST_SEGMENT_ROWS, times.nunique(), MOST_SEGMENTS)
    if count < 2 * SHORTEST:
        least = 2 * SHORTEST * FEWEST_SEGMENT_ROWS
        raise InputError(f"Finding a change takes at least {least} rows, and there are {len(times)}.")
    return count


def changes(survey: Survey, times: pd.Index, since: bool) -> pd.DataFrame:
    """`times` [row] orders the rows of all sequences. With `since`, the run's data came before them."""
    count = check_length(times)
    ranks, moments = pd.factorize(times, sort=True)
    segments, ticks = (ranks * min(parts, len(moments)) // len(moments) for parts in (count, MOST_TICKS))
    # Earlier parts against later ones, each middle part against the rest, and all against a saved run.
    parts = min(SCANNED_PARTS, count)
    contrasts = np.vstack((np.tri(parts)[: None if since else -1], np.eye(parts)[1:-1]))
    earlier, notes = _earlier(survey) if since else (None, [])
    survey.nominate(segments * parts // count, contrasts)
    work = BreakTests(survey.in_record(segments), survey.in_record(ticks), survey.unplaced, earlier)
    result, terms = survey.map(work, survey.gram_bytes(count)), survey.terms()
    if since and has_estimated_series(survey.mechanisms.result):
        result["wald"] = np.minimum(result["wald"], _wald_without_components(survey, work, result))
    terms = terms.assign(
        contrasts=1, **{name: result[name][terms.row, terms.slot] for name in ("ratio", "freedom")}
    )

    at = np.nonzero(result["found"])
    facts = ("slot", "wald", "before", "after", "before_variance", "after_variance")
    steps = pd.DataFrame({"row": at[0], **{name: result[name][at] for name in facts}})
    steps[["tick", "earliest", "latest"]] = result["times"][at]
    steps = steps.merge(terms, on=["row", "slot"]).sort_values(["edge", "tick"])
    length = (ticks.max() + 1) / count
    if since:  # a term that the run lacks can only have appeared, as its earlier value is a stand-in
        steps = steps[~(steps.new & (steps.tick < length) & (steps.after.abs() < 2 * steps.before.abs()))]
    # Steps of one edge's terms at about one time are one change.
    apart = (steps.edge.diff() != 0) | (steps.tick.diff() > length)
    steps = steps.assign(claim=apart.cumsum(), prior=steps.prior / count)
    claims = probabilities(
        pd.concat([steps, terms.assign(wald=0.0, prior=0.0, claim=0)], ignore_index=True), survey.dataset
    )
    found = selected(claims, survey.config.fdr).sort_values("tick", kind="stable")

    firsts = moments[
        np.searchsorted(np.unique(np.stack((ranks, ticks)), axis=1)[1], np.arange(ticks.max() + 1))
    ]
    sides = {
        side: found[side].abs() > CLEAR * np.sqrt(found[f"{side}_variance"] * found.ratio.clip(lower=1))
        for side in ("before", "after")
    }
    found = found.assign(
        kind=np.select(
            [sides["before"] == sides["after"], sides["after"]], ["changed", "appeared"], "vanished"
        ),
        **{side: found[side] * found.unit for side in sides},
        **{
            name: firsts[found[tick].to_numpy(int)]
            for name, tick in (("time", "tick"), ("earliest", "earliest"), ("latest", "latest"))
        },
    )
    table = survey.named(found[COLUMNS])
    table.attrs = {"notes": notes, "fdr": survey.config.fdr, "edges": int(terms.edge[terms.known].nunique())}
    table.attrs["span"] = [str(moments[0]), str(moments[-1])]  # as text, which Parquet can keep
    return table


def _wald_without_components(survey: Survey, work: BreakTests, found: Arrays) -> np.ndarray:
    """[target, step]: the evidence for a step in the same term, if neither side has any component.

    Drivers and instruments come out differently in new data, and move the coefficients with them. Without
    them, both sides are the very same regression, but one change spills over to other edges. So a change in
    one of the run's terms must show both ways.
    """
    state, targets = survey.state, survey.dataset.targets
    known = np.arange(state.chosen.shape[1]) < survey.known[:, None]
    plain = replace(survey, state=replace(state, components=(), chosen=state.chosen * known))
    earlier = Earlier.of(survey.mechanisms.result, adjusted=False)
    earlier.rows[targets] = found["earlier_rows"]
    other = plain.map(replace(work, earlier=earlier), survey.gram_bytes(MOST_SEGMENTS))
    same = (found["slot"][..., None] == other["slot"][:, None]) & other["found"][:, None]
    apart = np.abs(found["times"][..., :1] - other["times"][:, None, :, 0])
    apart = np.where(same & found["found"][..., None], apart, np.inf)
    same &= apart == apart.min(1, keepdims=True)  # each step confirms only the nearest
    ratios = np.take_along_axis(found["ratio"].clip(min=1) / other["ratio"].clip(min=1), found["slot"], 1)
    wald = (same * other["wald"][:, None]).max(2) * ratios
    return np.where(found["slot"] < survey.known[targets, None], wald, np.inf)


def _earlier(survey: Survey) -> tuple[Earlier, list[str]]:
    """Where the run's model is not exact, its coefficients err by more than its variances say."""
    result, targets = survey.mechanisms.result, survey.dataset.targets
    earlier = Earlier.of(result)
    if not (result.measures.get("misfit") or has_estimated_series(result)):
        return earlier, []
    fits = survey.map(CellFits(np.zeros(survey.dataset.rows, np.int32)), survey.gram_bytes(1))
    wanted = Earlier(*(each[targets] for each in earlier))
    factor = wanted.inflation(
        survey.state.chosen[targets], fits["coefficients"][..., 0], fits["variances"][..., 0]
    )
    note = (
        f"The run's model is not exact, so its errors were widened {factor**0.5:.2g} times, until most "
        "edges agree with the new data. For a surer test, give the old and the new data together."
    )
    return earlier._replace(variances=earlier.variances * factor), [note] * (factor > 1)
