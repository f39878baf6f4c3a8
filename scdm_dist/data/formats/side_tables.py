"""Text tables that describe the variables: graphs and coordinates.

Every cell is read as text first, since a name may look like a number or like a missing value.
"""

from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np
import pandas as pd

from scdm_dist.data.formats.delimited import read_cells
from scdm_dist.data.formats.formulas import unguard
from scdm_dist.data.formats.locations import SPREADSHEET, Location
from scdm_dist.data.formats.others import sheet_as_text
from scdm_dist.data.layout.numerals import decimal_mark, to_numbers
from scdm_dist.errors import InputError

_MOST_TITLE_ROWS = 30


class SideTable:
    def __init__(self, location: Location) -> None:
        text = sheet_as_text(location, None)[0] if location.suffix in SPREADSHEET else location
        cells, self._separator = read_cells(text)
        filled = (cells != "").to_numpy()
        self.cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
        """Without empty rows and columns."""
        if self.cells.empty:
            raise InputError("The table has no values.")

    def find_row(self, test: Callable[[list[str]], object]) -> int | None:
        """The first of the opening rows that passes `test`."""
        rows = self.cells.iloc[:_MOST_TITLE_ROWS].to_numpy().tolist()
        return next((number for number, row in enumerate(rows) if test(row)), None)

    def row(self, number: int) -> list[str]:
        return [unguard(cell) for cell in self.cells.iloc[number]]

    def frame(
        self, rows: pd.DataFrame, names: Sequence[Hashable], text: Collection[int] = ()
    ) -> pd.DataFrame:
        """Some rows of `cells`. Columns that hold only numbers are converted, but for those in `text`."""
        body = rows.to_numpy()
        decimal = decimal_mark(np.delete(body[:200], list(text), axis=1).flat, self._separator)
        columns = {}
        for position, cells in enumerate(body.T):
            parsed = None if position in text else to_numbers(cells, decimal)
            if parsed and not parsed[1]:
                columns[position] = _whole_if_possible(parsed[0])
            else:
                columns[position] = pd.Series([unguard(cell) or None for cell in cells], dtype=object)
        return pd.DataFrame(columns).set_axis(list(names), axis=1)


def _whole_if_possible(numbers: np.ndarray) -> np.ndarray:
    whole = (np.abs(numbers) < 2**53).all() and (numbers % 1 == 0).all()
    return numbers.astype(np.int64) if whole else numbers
