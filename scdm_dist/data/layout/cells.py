"""The text columns of a table that hold values."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.layout.numerals import to_numbers
from scdm_dist.data.layout.quantities import Quantities, to_quantities
from scdm_dist.data.layout.roles import NARROW_TABLE, find_keys, is_label_name, is_value_name, text_columns
from scdm_dist.data.names import SEPARATOR
from scdm_dist.data.timeline.stamps import holds_dates
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError


def with_numbers(
    frame: pd.DataFrame, decimal: str | None, settings: DataSettings, notes: list[str]
) -> pd.DataFrame:
    """Convert the text columns that hold numbers. A stray word among them is a missing value."""
    converted, strays = {}, []
    for name in text_columns(frame):
        column = frame[name]
        if column.dtype.kind == "c":
            raise InputError(f"{name} holds complex numbers. Give its real and imaginary parts as variables.")
        if column.dtype.kind in "Mm" or str(name) in (settings.subject, settings.name_column):
            continue
        if holds_dates(column) or (parsed := to_numbers(column, decimal)) is None:
            continue
        if is_label_name(str(name)) and _labels_variables(column, frame.shape[1]):
            continue
        converted[name], words = parsed
        strays += [f"{word!r} in {name}" for word in words]
    return _replaced(frame, converted, strays, notes)


def with_quantities(
    frame: pd.DataFrame, times: pd.Index | None, settings: DataSettings, notes: list[str]
) -> tuple[pd.DataFrame, dict[Hashable, Quantities]]:
    """Convert the text columns that hold states or have units, unless they say whose value a row has."""
    found = {}
    for name in text_columns(frame):
        if frame[name].dtype.kind in "Mm" or str(name) in (settings.subject, settings.name_column):
            continue
        several_kinds = is_value_name(name) or str(name) == settings.value_column
        if quantities := to_quantities(frame[name], settings.decimal, several_kinds):
            found[name] = quantities
    if found:
        keys = find_keys(frame, times, settings)
        repeated = times is not None and times.has_duplicates
        labels = [*keys.subject, *(name for name in keys.variable if repeated or is_label_name(str(name)))]
        found = {name: each for name, each in found.items() if name not in labels}
    if states := [name for name, each in found.items() if not each.units.any()]:
        notes.append(f"Read states such as on and off as 1 and 0, in {listing(states)}.")
    strays = [f"{word!r} in {name}" for name, each in found.items() for word in each.strays]
    return _replaced(frame, {name: each.values for name, each in found.items()}, strays, notes), found


def units_by_name(
    quantities: dict[Hashable, Quantities],
    variable: np.ndarray,
    names: list[str] | None,
    measures: list[Hashable],
) -> dict[str, str]:
    """`variable` [row] points into the `names` of a long table. A wide one has none."""
    units = {}
    for measure in filter(quantities.__contains__, measures):
        written = pd.Series(quantities[measure].units, variable)[variable >= 0].dropna()
        for code, kinds in written.groupby(level=0).unique().items():
            parts = [names[code]] if names else []
            name = SEPARATOR.join([*parts, str(measure)] if len(measures) > 1 or not names else parts)
            if len(kinds) > 1:
                raise InputError(f"{name} has values in {listing(kinds)}. Convert them to one unit.")
            units[name] = kinds[0]
    return units


def _replaced(
    frame: pd.DataFrame, converted: dict[Hashable, np.ndarray], strays: list[str], notes: list[str]
) -> pd.DataFrame:
    if strays:
        notes.append(f"Not numbers, so missing: {listing(strays, 4)}.")
    frame = frame.copy(deep=False)
    for name, numbers in converted.items():
        frame[name] = numbers
    return frame


def _labels_variables(column: pd.Series, width: int) -> bool:
    """IDs come round equally often in a long table, which a measurement named "signal" does not."""
    counts = column.value_counts()
    return width <= NARROW_TABLE and len(counts) > 0 and counts.median() >= max(2, counts.max() / 2)
