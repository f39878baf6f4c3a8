"""A run as a notebook shows it."""

from html import escape

import pandas as pd

EDGES_SHOWN = 10


def as_html(title: str, verdict: str, summary: str, edges: pd.DataFrame) -> str:
    """The verdict, the surest edges and the summary. The classes keep names with `$` from being typeset."""
    shown = edges.head(EDGES_SHOWN).dropna(axis="columns", how="all")
    with pd.option_context("display.max_colwidth", None):
        table = shown.to_html(index=False, border=0, float_format="{:.3g}".format) if len(edges) else ""
    if len(edges) > len(shown):
        table += f"<p>The first {len(shown)} of {len(edges):,} rows of <code>edges()</code>.</p>"
    lines = "".join(f"<li>{escape(line)}</li>" for line in summary.removeprefix(verdict).strip().splitlines())
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{escape(title)}</b></p><p>{escape(verdict)}</p>{table}"
        f"<details><summary>What was done to the data</summary><ul>{lines}</ul></details></div>"
    )
