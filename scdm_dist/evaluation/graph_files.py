"""Graphs and scores from files."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from scdm_dist.errors import InputError


def read_graph_file(path: Path) -> pd.DataFrame | np.ndarray:
    """An edge table or a matrix, from CSV, TSV, Parquet, npy, or an npz with `A` and `variable_names`."""
    try:
        match path.suffix.lower():
            case ".npy":
                return np.load(path)
            case ".npz":
                with np.load(path) as arrays:
                    names = arrays["variable_names"].astype(str) if "variable_names" in arrays else None
                    return pd.DataFrame(arrays["A"], index=names, columns=names)
            case ".parquet":
                return pd.read_parquet(path)
            case suffix:
                return _read_text(path, "\t" if suffix == ".tsv" else ",")
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise InputError(f"Cannot read a graph from {path}: {error}") from error


def _read_text(path: Path, separator: str) -> pd.DataFrame:
    # As text, so that names such as 007 and NA survive.
    cells = pd.read_csv(path, sep=separator, header=None, dtype=str, keep_default_na=False)
    header, body = list(cells.iloc[0]), cells.iloc[1:]
    if {"source", "target"} <= set(header):
        table = body.set_axis(header, axis=1).replace("", np.nan)
        return (
            table.assign(hidden=table["hidden"].str.lower().isin(["true", "1"]))
            if "hidden" in table
            else table
        )
    cells = cells.replace("", np.nan)
    if not _is_number(header[0]) and set(header[1:]) <= set(body[0]):  # rows and columns both have names
        return pd.DataFrame(cells.iloc[1:, 1:].to_numpy(float), index=list(body[0]), columns=header[1:])
    if len(body) == len(header):  # only the columns do
        return pd.DataFrame(cells.iloc[1:].to_numpy(float), index=header, columns=header)
    return pd.DataFrame(cells.to_numpy(float))


def _is_number(text: str) -> bool:
    return bool(pd.notna(pd.to_numeric(text, errors="coerce")))
