"""Sections for graph checks, attributions and root causes, from their results or from their files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow.parquet as pq

from scdm_dist.attribution.effects import BEFORE, Effects, summarise
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError
from scdm_dist.evaluation.checks import GraphChecks
from scdm_dist.report.figures import bar_chart
from scdm_dist.report.incident import RootCauses, root_cause_section
from scdm_dist.report.sections import Section, defined_table, number, spaced, span

Attributions: TypeAlias = Effects | pd.DataFrame | Path | str
"""A result of `attribute`, its table, or the Parquet file of that table."""
BARS = 10

ATTRIBUTION_COLUMNS = {
    "variable": "An input of the model, or all that happened before its window",
    "direct": "The mean size of its own effect on the output, in the output's units",
    "indirect": "The mean size of its effect through the variables that it causes",
    "total": "The mean size of the two together. It is less than their sum where they oppose each other",
}
CHECK_COLUMNS = {
    "graph": "The discovered graph, or a control: no edges, or as many drawn at random",
    "edges": "How many edges it has",
    "mae": "Mean absolute error one step ahead, in the unit that the notes give",
    "rmse": "The same for the root mean squared error",
}


def given_sections(attributions: Attributions | None, root_causes: RootCauses | None) -> list[Section]:
    sections = [] if root_causes is None else [root_cause_section(root_causes)]
    return sections if attributions is None else [*sections, attribution_section(attributions)]


def sections_from_files(folder: Path, known_kinds: set[str]) -> list[Section]:
    """For tables that were put in a run's folder without a section, by Python or by version 0.2."""
    builders: dict[str, Callable[[Path], Section]] = {
        "root-causes": root_cause_section,
        "attributions": attribution_section,
    }
    files = {kind: folder / f"{kind.replace('-', '_')}.parquet" for kind in builders}
    return [builders[kind](file) for kind, file in files.items() if kind not in known_kinds and file.exists()]


def attribution_section(
    source: Attributions, data: str = "", sizes: pd.DataFrame | None = None, notes: Sequence[str] = ()
) -> Section:
    """`sizes` is the summary of `source`, where the caller has it already."""
    try:
        if isinstance(source, Effects):
            return _credit_section(source.summary(), source.outputs, data, "", source.notes)
        ends = source if isinstance(source, pd.DataFrame) else _first_and_last_inputs(source)
        outputs, inputs = ends["output"].unique(), pd.Index(ends["input"])
        time = f"{'inputs' if inputs.dtype.kind == 'i' else 'windows that end'} {span(inputs)}"
        return _credit_section(
            summarise(source) if sizes is None else sizes, list(outputs), data, time, notes
        )
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"The attributions are not a table from `scdm attribute`: {error}") from error


def _first_and_last_inputs(path: Path | str) -> pd.DataFrame:
    file = pq.ParquetFile(path)
    return file.read_row_groups([0, file.num_row_groups - 1], ["input", "output"]).to_pandas()


def _credit_section(
    sizes: pd.DataFrame, outputs: Sequence[str], data: str, time: str, notes: Sequence[str]
) -> Section:
    target = listing(outputs, most=3)
    credited = sizes[sizes.any(axis="columns")]
    conclusion = f"No variable in the window moves the model's output for {target}."
    own = credited[(credited.index != BEFORE) & (credited["total"] > 0)]
    if len(own):
        first, share = own.iloc[0], own["total"].iloc[0] / credited["total"].sum()
        route = "directly" if first["direct"] >= first["indirect"] else "through the variables that it causes"
        conclusion = (
            f"{first.name} moves the model's output for {target} most: by {number(first['total'])} on "
            f"average, which is {share:.0%} of all credit, and mainly {route}."
        )
    if BEFORE in credited.index[:1]:
        share = credited["total"].iloc[0] / credited["total"].sum()
        conclusion += (
            f" More, {share:.0%}, goes to what happened before the window. A longer window divides that up."
        )
    figure = bar_chart("Mean size of the effect", credited[["direct", "indirect"]].head(BARS))
    return Section(
        "attributions",
        f"Attributions for {target}",
        conclusion,
        data,
        target,
        time,
        [figure] if len(credited) else [],
        defined_table(credited.reset_index(), ATTRIBUTION_COLUMNS),
        list(notes),
    )


def check_sections(checks: GraphChecks) -> list[Section]:
    errors = checks.forecast.rename(index=spaced)
    conclusion = checks.verdict or f"The lowest error is that of the graph: {errors['mae'].idxmin()}."
    sections = [
        Section(
            "forecast-check",
            "Does the graph help to forecast?",
            conclusion,
            checks.data,
            time="the later rows of each sequence",
            figures=[bar_chart("Mean absolute error", errors[["mae"]])],
            table=defined_table(errors.reset_index(names="graph"), CHECK_COLUMNS),
            notes=checks.notes,
        )
    ]
    return sections if checks.distance is None else [*sections, _distance_section(checks.distance)]


def _distance_section(distance: pd.DataFrame) -> Section:
    unit = " km" if "median_km" in distance else ""
    spans = distance.rename(index=spaced, columns=lambda name: name.removesuffix("_km"))
    top, random = spans["median"]
    conclusion = (
        f"{'Yes' if top < random / 2 else 'Somewhat' if top < random else 'No'}. The median top edge spans "
        f"{number(top)}{unit}, and the median random pair {number(random)}{unit}."
    )
    meanings = {
        "pairs": "The strongest edges, or pairs drawn at random",
        "count": "How many were measured",
        "lower_quartile": f"A quarter are shorter than this many{unit or ' units'}",
        "median": f"Half are shorter than this many{unit or ' units'}",
        "upper_quartile": f"Three quarters are shorter than this many{unit or ' units'}",
    }
    table = defined_table(spans.reset_index(), meanings)
    notes = ["Where influence travels through space, top edges should be shorter than random pairs."]
    return Section("distance-check", "Are strong edges local?", conclusion, table=table, notes=notes)
