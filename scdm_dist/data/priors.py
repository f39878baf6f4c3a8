"""What the user knows beforehand: targets, covariates, edges, and where things are."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.formats.locations import HDF5, NUMPY, PARQUET, blaming, locate
from scdm_dist.data.formats.side_tables import SideTable
from scdm_dist.data.graphs import edge_positions
from scdm_dist.data.layout.numerals import to_numbers
from scdm_dist.data.names import spelled_as
from scdm_dist.data.read import open_content
from scdm_dist.data.series import Series, require_distinct
from scdm_dist.data.wording import count, listing
from scdm_dist.errors import InputError

_AXES = (
    {"latitude": ("lat", "latitude"), "longitude": ("lng", "lon", "long", "longitude")},
    {"x": ("x",), "y": ("y",), "z": ("z",)},
    {"x": ("x", "easting"), "y": ("y", "northing")},
)


def read_coordinates(table: Any, names: Iterable[str], by_position: bool = False) -> pd.DataFrame:
    """A row per name: latitude and longitude, or x, y and perhaps z. NaN where the table has none."""
    frame = pd.DataFrame(table) if isinstance(table, dict | pd.DataFrame) else _coordinates_file(table)
    index = pd.Index(list(names), name="name")
    if not (axes := _axes(frame.columns)):
        raise InputError(
            f"coordinates needs latitude and longitude, or x and y. It has {listing(frame.columns)}."
        )
    places = pd.DataFrame({axis: _numbers_in(frame[column]) for axis, column in axes.items()})
    labels = [frame[column] for column in frame.columns if column not in axes.values()]
    keys = [pd.Index(spelled_as(each, index)) for each in (*labels, frame.index)]
    key = max(keys, key=lambda each: index.isin(each).sum())
    if index.isin(key).any():
        places = places.set_axis(key)[~key.duplicated()].reindex(index)
    elif by_position and len(frame) == len(index):
        places = places.set_axis(index)
    else:
        raise InputError(f"No column of coordinates holds the names of the variables: {listing(index)}.")
    if "latitude" in places and (places["latitude"].abs() > 90).any():
        raise InputError(
            "coordinates has latitudes beyond 90 degrees. Swap the columns, or name them x and y."
        )
    return places


def _coordinates_file(path: str | os.PathLike[str]) -> pd.DataFrame:
    location = locate(path)[0]
    with blaming(location.name):
        if location.is_folder or location.suffix in (*PARQUET, *HDF5, *NUMPY):
            content = open_content(location, DataSettings())[0]
            return content.to_frame() if isinstance(content, Series) else content
        table = SideTable(location)
        header = table.find_row(_axes) or 0
        names = [name or f"column {i + 1}" for i, name in enumerate(table.row(header))]
        require_distinct(names)
        axes = _axes(names).values()
        labels = [position for position, name in enumerate(names) if name not in axes]
        return table.frame(table.cells[header + 1 :], names, text=labels)


def _axes(columns: Iterable[Any]) -> dict[str, Any]:
    """The column of each axis, or nothing."""
    spelled = {str(column).strip().lower(): column for column in columns}
    for axes in _AXES:
        found = {axis: spelled[word] for axis, words in axes.items() for word in words if word in spelled}
        if len(found) == len(axes):
            return found
    return {}


def _numbers_in(column: pd.Series) -> np.ndarray:
    parsed = to_numbers(column, None)
    return parsed[0] if parsed else np.full(len(column), np.nan)


def as_points(coordinates: pd.DataFrame) -> np.ndarray:
    """[variable, axis], in a space where the nearest by straight line is the nearest on the ground."""
    if "latitude" not in coordinates:
        return coordinates.to_numpy(np.float64)
    north, east = np.radians(coordinates[["latitude", "longitude"]].to_numpy(np.float64)).T
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=1)


class Priors:
    """Read before any heavy work, so that a misspelt name is refused at once."""

    def __init__(self, series: Series, settings: DataSettings) -> None:
        self._names = names = pd.Index(series.names)
        self._levels = None if series.levels is None else series.levels.reindex(names).fillna("")
        self._nearest = settings.nearest
        self.covariates = self._find(settings.covariates, "covariates")
        self.targets = None if settings.targets is None else self._find(settings.targets, "targets")
        if self.targets is not None and len(both := np.intersect1d(self.targets, self.covariates)):
            raise InputError(f"{listing(names[both])} cannot be in both targets and covariates.")
        self._allowed = None if settings.allowed is None else self._edges(settings.allowed)
        self._forbidden = self._edges(settings.forbidden)
        self._required = self._checked_required(settings.required)
        edges = {"allowed": self._allowed, "forbidden": self._forbidden, "required": self._required}
        self.edges = {setting: each for setting, each in edges.items() if each is not None}
        targets = () if self.targets is None else self.targets
        self.chosen = np.unique(np.array([*self.covariates, *self._required.flat, *targets], np.int64))
        """The variables that the user gave a role."""
        self.coordinates = None
        if settings.coordinates is not None:
            self.coordinates = read_coordinates(settings.coordinates, names, by_position=not series.named)
        elif settings.nearest:
            raise InputError("nearest needs coordinates: a table of names with latitude and longitude.")

    def _find(self, given: tuple[str, ...], setting: str) -> np.ndarray:
        wanted = spelled_as(given, self._names)
        if unknown := [name for name in wanted if name not in self._names]:
            raise InputError(
                f"{setting} names {listing(unknown)}, but the variables are {listing(self._names)}."
            )
        return np.unique(self._names.get_indexer(wanted)).astype(np.int64)

    def _edges(self, graph: Any) -> np.ndarray:
        if graph is None:
            return np.empty((0, 2), np.int64)
        return edge_positions(graph, list(self._names), self._levels)

    def _checked_required(self, graph: Any) -> np.ndarray:
        edges = np.unique(self._edges(graph), axis=0)
        edges = edges[edges[:, 0] != edges[:, 1]]  # every variable has its own past anyway
        if (clash := self._among(edges, self._forbidden)).any():
            raise InputError(f"{self._arrows(edges[clash])} cannot be both required and forbidden.")
        if (undrawn := np.isin(edges, self.covariates).any(axis=1)).any():
            raise InputError(f"required has {self._arrows(edges[undrawn])}, but covariates have no edges.")
        return edges

    def _codes(self, edges: np.ndarray) -> np.ndarray:
        """target * variables + source."""
        return edges @ [1, len(self._names)]

    def _among(self, edges: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.isin(self._codes(edges), self._codes(others))

    def _arrows(self, edges: np.ndarray) -> str:
        return listing(f"{self._names[source]} -> {self._names[target]}" for source, target in edges)

    def _kept_required(
        self, original: np.ndarray, sources: np.ndarray, targets: np.ndarray, notes: list[str]
    ) -> np.ndarray:
        edges = original[self._required]
        possible = np.isin(edges, sources).all(axis=1) & (edges[:, 0] != edges[:, 1])
        kept = np.unique(edges[possible & np.isin(edges[:, 1], targets)], axis=0).astype(np.int64)
        if len(kept):
            notes.append(f"Taken as known: {count(len(kept), 'required edge')}.")
        if not possible.all():
            lost = self._arrows(self._required[~possible])
            notes.append(f"Required, but left out, as an end has no variation of its own: {lost}.")
        return kept

    def roles(
        self, live: np.ndarray, original: np.ndarray, totals: list[int], notes: list[str]
    ) -> dict[str, Any]:
        """The `Dataset` fields that say which edges are sought. A copy passes its role to its original.

        `totals` are computed from other columns, and are no sources.
        """
        usable = np.flatnonzero(live & (original == np.arange(len(live))))
        covariates = np.intersect1d(original[self.covariates], usable)
        sources = np.setdiff1d(usable, covariates)
        targets = sources if self.targets is None else np.intersect1d(original[self.targets], sources)
        if len(sources) < 2 or not len(targets):
            raise InputError(
                f"A graph needs a target and another variable that vary, and only "
                f"{count(len(sources), 'variable')} and {count(len(targets), 'target')} remain. "
                + " ".join(notes)
            )
        required = self._kept_required(original, sources, targets, notes)
        sources = np.setdiff1d(sources, np.array(totals, np.int64))
        forbidden = original[self._forbidden]
        forbidden = forbidden[~self._among(forbidden, required)]  # a copy's edge may be the required one
        edges = None if self._allowed is None else np.unique(self._codes(original[self._allowed]))
        if self._nearest:
            near = self._codes(self._near(sources, targets, self._nearest))
            edges = np.unique(near) if edges is None else np.intersect1d(edges, near)
            notes.append(f"Each target's causes are sought among its {self._nearest} nearest variables.")
        if self._allowed is not None:
            notes.append(f"Edges are sought among the {len(self._allowed):,} allowed.")
        if len(forbidden):
            notes.append(f"Ruled out: {count(len(forbidden), 'forbidden edge')}.")
        if len(covariates):
            notes.append(f"Conditioned on, and not drawn: {listing(self._names[covariates])}.")
        if self.targets is not None:
            notes.append(f"Causes are sought only for {listing(self._names[targets])}.")
        if self.coordinates is not None and (lost := self.coordinates.isna().any(axis=1)).any():
            notes.append(f"Without coordinates: {listing(self._names[lost])}.")
        allowed = None
        if edges is not None:
            allowed = _by_target(np.union1d(edges, self._codes(required)), sources, len(live))
        return {
            "targets": targets,
            "sources": sources,
            "covariates": covariates,
            "allowed": allowed,
            "forbidden": forbidden,
            "required": required,
        }

    def _near(self, sources: np.ndarray, targets: np.ndarray, nearest: int) -> np.ndarray:
        from scipy.spatial import KDTree

        points = as_points(self.coordinates)
        placed = np.union1d(sources, targets)
        if len(lost := placed[np.isnan(points[placed]).any(axis=1)]):
            raise InputError(
                f"nearest needs coordinates for {listing(self._names[lost])}. Add them, or set ignore."
            )
        found = sources[KDTree(points[sources]).query(points[targets], min(nearest + 1, len(sources)))[1]]
        others = found != targets[:, None]
        row, slot = np.nonzero(others & (np.cumsum(others, axis=1) <= nearest))
        return np.stack([found[row, slot], targets[row]], axis=1)


def _by_target(edges: np.ndarray, sources: np.ndarray, variables: int) -> np.ndarray:
    """From ascending codes target * variables + source to [target, slot], padded with -1."""
    target, source = np.divmod(edges, variables)
    possible = (source != target) & np.isin(source, sources)
    target, source = target[possible], source[possible]
    slot = np.arange(len(target)) - np.searchsorted(target, target)
    allowed = np.full((variables, slot.max(initial=0) + 1), -1)
    allowed[target, slot] = source
    return allowed
