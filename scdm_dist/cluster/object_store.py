"""A dataset on the driver's disk, made readable by workers that share no folder with it."""

from dataclasses import replace

import numpy as np
import ray

from scdm_dist.data.dataset import Dataset
from scdm_dist.data.disk.lazy import Joined, LazyArray, View, crossed, pieces


class StoredRows(LazyArray):
    """Some rows in Ray's object store, which spills them to disk and sends them to the nodes that ask."""

    def __init__(self, values: np.ndarray) -> None:
        self.shape, self.dtype = (len(values), values.shape[1]), values.dtype
        self._turned = ray.put(np.ascontiguousarray(values.T))

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return crossed(ray.get(self._turned), columns, rows)


def in_object_store(dataset: Dataset) -> Dataset:
    """The rows are stored in the order in which discovery reads them, so a chunk is a few objects."""
    record = dataset.record
    return replace(dataset, values=View(stored_rows(View(dataset.values, record)), np.argsort(record)))


def stored_rows(values: LazyArray) -> LazyArray:
    return Joined([StoredRows(values[rows]) for rows in pieces(*values.shape)], 0)
