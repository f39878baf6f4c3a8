"""Tables as text that fits the terminal. No name is ever cut."""

import shutil
from collections.abc import Iterator, Sequence

import pandas as pd
from rich.cells import cell_len

from scdm_dist.report.sections import Table, defined_table

GAP = "  "
UNLIMITED = 10**6
"""The width of a pipe or a file, where a row stays on one line."""


def frame_text(frame: pd.DataFrame, most: int) -> str:
    return table_text(defined_table(frame, dict.fromkeys(frame.columns, ""), most), most)


def table_text(table: Table, most: int) -> str:
    """The first `most` rows: in columns if those fit, and else each as a paragraph of labelled cells."""
    width = shutil.get_terminal_size((UNLIMITED, 0)).columns
    columns = [[column.name, *column.cells[:most]] for column in table.columns]
    widths = [max(map(cell_len, cells)) for cells in columns]
    header, *rows = zip(*columns, strict=True)
    if sum(widths) + len(GAP) * (len(widths) - 1) <= width:
        lines = [_aligned(row, widths) for row in (header, *rows)]
    else:
        lines = [line for row in rows for line in _paragraph(header, row, width)]
    if table.total_rows > len(rows):
        lines.append(f"... and {table.total_rows - len(rows):,} more")
    return "\n".join(lines)


def edges_text(edges: pd.DataFrame, most: int) -> str:
    return frame_text(edges, most) if len(edges) else "No edges were selected."


def _aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
    return GAP.join(padded).rstrip()


def _paragraph(header: Sequence[str], row: Sequence[str], width: int) -> Iterator[str]:
    """Lines break between cells only, and all but the first are indented."""
    line = ""
    for item in (f"{name}: {cell}" for name, cell in zip(header, row, strict=True) if cell):
        if line and cell_len(line + GAP + item) > width:
            yield line
            line = 2 * GAP + item
        else:
            line += GAP + item if line else item
    yield line
