"""A caller's tensors, tables and lists as arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from scdm_dist.attribution.names import match_names
from scdm_dist.errors import InputError


def as_array(values: Any, what: str) -> np.ndarray:
    """A tensor, table or nested list as float32 or float64, copied only if it is neither."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values if values.dtype in (torch.float32, torch.float64) else values.double()
    try:
        array = np.asarray(values)
        return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from error


def as_tensor(values: Any, device: torch.device) -> torch.Tensor:
    """A tensor of floats stays as it is, with its gradient."""
    if isinstance(values, torch.Tensor) and values.is_floating_point():
        return values
    return torch.tensor(as_array(values, "The input"), device=device)


def in_graph_order(values: Any, what: str, names: Sequence[str] | None) -> np.ndarray:
    """As an array, with a labelled table's columns (or one labelled row) in the order of `names`."""
    array = as_array(values, what)
    labels = values.axes[-1] if isinstance(values, pd.DataFrame | pd.Series) else None
    if names is None or labels is None or isinstance(labels, pd.RangeIndex):
        return array
    return array[..., match_names(names, list(map(str, labels)))]


def feature_rows(values: Any, what: str, variables: int | None, names: Sequence[str] | None) -> np.ndarray:
    rows = in_graph_order(values, what, names)
    if rows.ndim != 2 or variables not in (None, rows.shape[1]):
        raise InputError(f"{what} must be [sample, {variables or 'feature'}]; got {list(rows.shape)}.")
    return rows
