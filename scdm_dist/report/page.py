"""The report: one HTML file that holds all its numbers, styles and scripts."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from scdm_dist import __version__
from scdm_dist.credentials import without_credentials
from scdm_dist.evaluation.checks import GraphChecks, load_checks
from scdm_dist.files import atomic_path, local_path
from scdm_dist.report import explanations, forecasts
from scdm_dist.report.conclusions import conclusions
from scdm_dist.report.figures import COLOURS, bar_chart
from scdm_dist.report.overview import MAP_EDGES, NEIGHBOURS, Overview
from scdm_dist.report.sections import DIRECTED, EDGE, Section, load_sections, spaced
from scdm_dist.results.run import Run

MOST_EDGES = 200_000
"""More would make the file slow to open and to search."""
MOST_OF_A_KIND = 20
"""A command that runs every few minutes would otherwise grow the page without end."""
EDGE_COLUMNS = {
    **EDGE,
    **DIRECTED,
    "score": "The weight of evidence for the edge. It ranks edges, and is not their size",
    "probability": "That the edge is not chance and, if directed, runs this way, under the model",
    "lag": "The delay of its strongest part, in time steps. 0 is within the same step",
    "lag_time": "That delay as a duration",
    "sign": "Whether more of the source raises the target (+1), lowers it (-1), or that varies (0)",
    "effect": "How far the source moves the target, in standard deviations of the target",
    "stability": "The share of the stretches of the record that support the edge",
}


def write_report(
    run: Run,
    path: str | Path,
    checks: GraphChecks | None = None,
    attributions: explanations.Attributions | None = None,
    root_causes: explanations.RootCauses | None = None,
    sections: Sequence[Section] = (),
) -> Path:
    """Write the report of `run` to `path`, with what is given here and all that the run's folder holds."""
    given = [*sections, *explanations.given_sections(attributions, root_causes)]
    if run.path:
        given += load_sections(run.path)
        given += explanations.sections_from_files(run.path, {section.kind for section in given})
        checks = checks or load_checks(run.path)
    given += explanations.check_sections(checks) if checks else []
    given += forecasts.error_sections(run)
    overview = Overview(run)
    return _write(
        "report.html",
        path,
        given,
        run=run,
        numbers=_numbers(overview),
        edge_count=len(overview.edges),
        said=conclusions(overview),
        charts=overview.charts,
        timing=bar_chart("Seconds", pd.Series(run.timings, dtype=float).rename(spaced).to_frame()),
        meanings=EDGE_COLUMNS,
        settings=run.config.model_dump(mode="json"),
    )


def write_page(title: str, sections: Sequence[Section], path: str | Path) -> Path:
    """Write answers that belong to no run as a page of their own."""
    return _write("layout.html", path, sections, title=title)


def _write(template: str, path: str | Path, sections: Sequence[Section], **values: Any) -> Path:
    """Of sections with one kind and title, the first is shown."""
    by_kind: dict[str, dict[str, Section]] = {}
    for section in sections:
        by_kind.setdefault(section.kind, {}).setdefault(section.title, section)
    answers = {
        kind if place == 1 else f"{kind}-{place}": section
        for kind, titled in by_kind.items()
        for place, section in enumerate(list(titled.values())[:MOST_OF_A_KIND], 1)
    }
    older = sum(map(len, by_kind.values())) - len(answers)
    page = _templates().get_template(template).render(answers=answers, older=older, **values)
    with atomic_path(local_path(path)) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return Path(path)


def _numbers(overview: Overview) -> dict[str, Any]:
    """The data for the page's scripts."""
    edges, places = overview.edges.head(MOST_EDGES), overview.places
    shades, group = overview.matrix()
    if "lag_time" in edges:
        delays = {lag: overview.delay(lag) for lag in edges["lag"].unique()}
        edges = edges.assign(lag_time=edges["lag"].map(delays))
    return {
        "names": overview.run.names,
        "columns": [name for name in EDGE_COLUMNS if name in edges],
        "edges": {column: _column(edges[column]) for column in edges},
        "first": overview.busiest(),
        "matrix": {"shades": np.ceil(100 * shades).astype(int), "group": group},
        "places": None
        if places is None
        else {"east": _rounded(places[:, 0], 6), "north": _rounded(places[:, 1], 6), "unit": overview.unit},
        "neighbours": NEIGHBOURS,
        "map_edges": MAP_EDGES,
    }


def _column(values: pd.Series) -> np.ndarray:
    return _rounded(values.to_numpy(), 4) if values.dtype.kind == "f" else values.to_numpy()


def _rounded(numbers: np.ndarray, digits: int) -> np.ndarray:
    """To significant digits, which keeps the file small."""
    numbers = numbers.astype(float)
    sizes = np.log10(np.abs(numbers), out=np.zeros_like(numbers), where=np.isfinite(numbers) & (numbers != 0))
    unit = 10.0 ** (digits - 1 - np.floor(sizes)).clip(0, 20)
    return np.round(numbers * unit) / unit


def _plain(value: Any) -> Any:
    """For JSON, which has no NaN."""
    if isinstance(value, np.ndarray):
        return (np.ma.masked_invalid(value) if value.dtype.kind == "f" else value).tolist()
    return asdict(value)


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        count="{:,}".format, spaced=spaced, zip=zip, without_credentials=without_credentials
    )
    templates.globals.update(colours=COLOURS, version=__version__)
    templates.policies["json.dumps_kwargs"] = {
        "default": _plain,
        "ensure_ascii": False,
        "separators": (",", ":"),
    }
    return templates
