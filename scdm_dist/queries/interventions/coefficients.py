"""Each edge's coefficients and curves, in the data's units."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.special import ndtri

from scdm_dist.errors import InputError
from scdm_dist.model import terms as codes
from scdm_dist.queries.interventions.mechanisms import Mechanisms, check_level

CURVE_POINTS, CURVE_REACH = 41, 2.5
"""A curve is given out to this many standard deviations of its source."""
KEYS = ["source", "target", "lag"]


def by_lag(mechanisms: Mechanisms) -> tuple[pd.DataFrame, sparse.csr_array, np.ndarray]:
    """The straight terms as a vector autoregression: `KEYS`, and its coefficients as weights @ b + offsets.

    A change is a value less the one before it, and every equation starts from its own last value.
    """
    terms, targets, fitted = mechanisms.terms, mechanisms.targets, np.unique(mechanisms.targets)
    straight = np.flatnonzero(codes.is_straight(terms))
    changes = straight[codes.function_of(terms[straight]) == codes.CHANGE]
    read, later = np.append(straight, changes), np.repeat([0, 1], [len(straight), len(changes)])
    factors = codes.factor(codes.variable_of(terms[read]), codes.VALUE, codes.lag_of(terms[read]) + later)
    # Packed as a product is, the pairs of target and factor sort by target.
    packed = (np.append(targets[read], fitted) << 32) + np.append(
        factors, codes.factor(fitted, codes.VALUE, 1)
    )
    keys, rows = np.unique(packed, return_inverse=True)
    weights = sparse.csr_array((1.0 - 2 * later, (rows[: len(read)], read)), shape=(len(keys), len(terms)))
    table = pd.DataFrame(
        dict(zip(KEYS, (codes.variable_of(keys), codes.second(keys), codes.lag_of(keys)), strict=True))
    )
    return table, weights, np.bincount(rows[len(read) :], minlength=len(keys))


def shape_of(terms: np.ndarray) -> np.ndarray:
    return np.select(
        [codes.is_straight(terms), codes.second(terms) == codes.EMPTY], ["straight", "curved"], "product"
    )


def coefficients(mechanisms: Mechanisms, level: float, own: bool) -> pd.DataFrame:
    table, weights, offsets = by_lag(mechanisms)
    units = mechanisms.units[table.target] / mechanisms.units[table.source]
    table["coefficient"] = (weights @ mechanisms.coefficients + offsets) * units
    margin = _margin(mechanisms, weights, level) * units
    table["low"], table["high"] = table.coefficient - margin, table.coefficient + margin

    terms, targets = np.tile(mechanisms.terms, 2), np.tile(mechanisms.targets, 2)
    factors = np.append(mechanisms.terms, codes.second(mechanisms.terms))
    shapes = pd.DataFrame(
        dict(zip(KEYS, (codes.variable_of(factors), targets, codes.lag_of(factors)), strict=True))
    )
    shapes = shapes.assign(shape=shape_of(terms))[np.tile(mechanisms.selected, 2)].query(
        "source >= 0 and shape != 'straight'"
    )
    table = table.merge(shapes.drop_duplicates(KEYS), "outer", KEYS).fillna({"shape": "straight"})
    ranked = mechanisms.result.model["ranked"]
    table.loc[(ranked[table.source] | ranked[table.target]) & (table["shape"] == "straight"), "shape"] = (
        "curved"
    )
    links = pd.MultiIndex.from_arrays(
        [
            codes.variable_of(mechanisms.terms[mechanisms.undirected]),
            mechanisms.targets[mechanisms.undirected],
        ]
    )
    table["directed"] = ~pd.MultiIndex.from_frame(table[KEYS[:2]]).isin(links)

    is_edge = mechanisms.result.model["fitted"][table.source] & (own | (table.source != table.target))
    wanted = ~np.isnan(mechanisms.result.target_facts["noise"])
    table = table[is_edge & (wanted[table.target] | (wanted[table.source] & ~table.directed))]
    table = table.sort_values(["target", "source", "lag"], ignore_index=True)
    table = table.assign(source=mechanisms.names[table.source], target=mechanisms.names[table.target])
    table.attrs = {"level": float(level), "notes": mechanisms.notes}
    return table


def curve(mechanisms: Mechanisms, source: Any, target: Any, level: float) -> pd.DataFrame:
    """By lag: what the source adds to the target, beyond what it adds at its typical value."""
    parent, child = mechanisms.position(source, "source"), mechanisms.position(target, "target")
    terms = mechanisms.terms
    edge = (mechanisms.targets == child) & codes.involves(terms, parent) & (parent != child)
    if not (alone := np.flatnonzero(edge & (codes.second(terms) == codes.EMPTY))).size:
        reason = (
            f"{source} acts on {target} only in a product"
            if edge.any()
            else f"There is no edge {source} -> {target}"
        )
        raise InputError(f"{reason}, so it has no curve. `coefficients` lists the edges and their shapes.")
    functions, lags = codes.function_of(terms[alone]), codes.lag_of(terms[alone])
    basis, preparation = mechanisms.basis[parent : parent + 1], mechanisms.preparation
    scores = torch.linspace(-CURVE_REACH, CURVE_REACH, CURVE_POINTS)[None]
    of_change = bool(basis.unit_root and (functions >= codes.CURVE).any())
    points = basis.change_centre + scores / basis.change_scale if of_change else scores
    # The curves read only one of the value and the change, so both may be given the same points.
    columns = torch.cat((points, points, basis.curves(points, points)[0])).double().numpy()
    columns = (columns - columns[:, [CURVE_POINTS // 2]])[functions].T
    # The other straight terms are rewritten. A change is a value less the one before it. For a curve of the
    # change, the value at that lag moves with the change, and the one before it stands still.
    earlier = (functions == codes.CHANGE) & (not of_change)
    if of_change:
        values = points[0].numpy() * mechanisms.units[parent]
    else:
        values = basis.restore(points)[0].numpy() * preparation.scale[parent] + preparation.center[parent]

    restored, parts = mechanisms.basis[child : child + 1].restore, []
    for lag in np.union1d(lags, lags[earlier] + 1):
        weights = sparse.lil_array((CURVE_POINTS, len(terms)))
        weights[:, alone] = columns * ((lags == lag) * 1.0 - (earlier & (lags + 1 == lag)))
        effect, margin = weights @ mechanisms.coefficients, _margin(mechanisms, weights.tocsr(), level)
        ends = restored(
            torch.tensor(np.stack((0 * effect, effect, effect - margin, effect + margin))).float()[None]
        )[0]
        effect, low, high = (ends[1:] - ends[0]).numpy() * preparation.scale[child]
        parts.append(pd.DataFrame({"lag": lag, "value": values, "effect": effect, "low": low, "high": high}))
    table = pd.concat(parts, ignore_index=True)
    table.insert(1, "of", "change" if of_change else "level")
    names = {"source": mechanisms.names[parent], "target": mechanisms.names[child]}
    table.attrs = names | {"level": float(level), "notes": mechanisms.notes}
    return table


def _margin(mechanisms: Mechanisms, weights: sparse.csr_array, level: float) -> np.ndarray:
    """Half the width of the interval of each sum `weights` @ b."""
    check_level(level)
    errors = np.sqrt((weights @ mechanisms.root).power(2).sum(1))
    return ndtri((1 + level) / 2) * errors * (1 if mechanisms.has_errors else np.nan)
