"""Covariates that were recorded in files of their own, such as head motion beside brain regions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scdm_dist.data.disk.lazy import concatenate
from scdm_dist.data.series import Series
from scdm_dist.data.wording import count, listing
from scdm_dist.errors import InputError


def beside(series: Series, files: Sequence[tuple[str, Series]], names: Sequence[str]) -> Series:
    """Add the columns `names` of each sequence's file. They name the columns of a file without a header."""
    lengths = np.diff(series.bounds)
    if len(files) != len(lengths):
        raise InputError(
            f"covariate_files names {count(len(files), 'file')} for {count(len(lengths), 'sequence')}. "
            "Give one for each, in the same order."
        )
    columns = []
    for number, ((file, table), length) in enumerate(zip(files, lengths, strict=True), 1):
        table = table.like(names, {})
        if not table.named and len(table.names) != len(names):
            raise InputError(
                f"{file} has no header. Set covariates to a name for each of its {len(table.names)} columns."
            )
        if table.named and (not names or not set(names) <= set(table.names)):
            raise InputError(
                f"Set covariates to the columns to take from {file}, which has {listing(table.names, 40)}"
                + "".join(f", and no {name}" for name in names if name not in table.names)
                + "."
            )
        if len(table.values) != length:
            raise InputError(
                f"{file} has {count(len(table.values), 'row')}, and sequence {number} has {length:,}. Give "
                "the files in the same order, and keep a removed time step as a row of missing values."
            )
        columns.append(table.select(names) if table.named else table.values)
    values = concatenate([series.values, concatenate(columns)], 1)
    note = f"Read covariates from {count(len(files), 'file')}, matched in order and row by row."
    return replace(series, names=(*series.names, *names), values=values).noting(note)
