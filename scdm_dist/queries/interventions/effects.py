"""The response of every target to a source, and the paths that carry it."""

from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from scdm_dist.errors import InputError
from scdm_dist.model import terms as codes
from scdm_dist.queries.interventions import directions
from scdm_dist.queries.interventions.coefficients import by_lag
from scdm_dist.queries.interventions.mechanisms import Mechanisms, check_count, check_level, interval
from scdm_dist.queries.interventions.responses import Impulse

ARROW, OTHER_PATHS = " -> ", "other paths and feedback"
STRONGEST_LINK = 0.99
"""Shortest paths need a positive cost for every link."""
FAR_MOVE = 4.0
"""In standard deviations: beyond this, the data says little about a curve."""
TRIED_PER_PATH = 8


def effects(
    mechanisms: Mechanisms, source: Any, horizon: int, level: float, size: float, seed: int
) -> pd.DataFrame:
    check_level(level)
    impulse = Impulse(mechanisms, mechanisms.position(source, "source"), size, horizon, seed)
    ways = np.array(
        [
            [(mean, *interval(draws, level)) for mean, draws in impulse.responses(direction)]
            for direction in impulse.directions
        ]
    )
    ways = mechanisms.for_all(ways.transpose(2, 0, 1, 3))  # [mean or end, direction, step, variable]
    columns = {"effect": ways[0, 0], "low": ways.min((0, 1)), "high": ways.max((0, 1))}
    for name in columns:  # without the rounding of the simulation
        columns[name][0, impulse.source] = size
    columns["path"] = _strongest_paths(mechanisms, impulse)[:, mechanisms.preparation.columns.original]
    names = mechanisms.names[mechanisms.answered]
    table = pd.DataFrame(
        {"target": names.repeat(horizon + 1), "step": np.tile(np.arange(horizon + 1), len(names))}
        | {name: values[:, mechanisms.answered].T.ravel() for name, values in columns.items()}
    )
    spreads = dict(zip(names, mechanisms.preparation.scale[mechanisms.answered], strict=True))
    # The target that moves most, for its spread, comes first.
    reach = (table.effect.abs() / table.target.map(spreads)).groupby(table.target).transform("sum")
    return _finished(table.iloc[np.argsort(-reach.to_numpy(), kind="stable")], impulse, size, level)


def paths(
    mechanisms: Mechanisms,
    source: Any,
    target: Any,
    horizon: int,
    top: int,
    level: float,
    size: float,
    seed: int,
) -> pd.DataFrame:
    """A path's effect is the response when the move spreads only along it and its variables' own past."""
    check_level(level)
    check_count("top", top, 1)
    start, end = mechanisms.position(source, "source"), mechanisms.position(target, "target")
    if start == end:
        raise InputError("A path needs a target other than its source.")
    impulse = Impulse(mechanisms, start, size, horizon, seed)
    parents = codes.variable_of(np.stack((mechanisms.terms, codes.second(mechanisms.terms))))
    scale = mechanisms.preparation.scale[end]

    def summed(along: np.ndarray | None) -> tuple[float, float, float]:
        steps = [
            (mean[end], draws[end].copy()) for mean, draws in impulse.responses(impulse.directions[0], along)
        ]
        mean, draws = (np.sum(each, 0, dtype=float) * scale for each in zip(*steps, strict=True))
        low, high = interval(draws, level)
        return float(mean), low, high

    rows: list[tuple[Any, ...]] = []
    for path, delay in _candidates(mechanisms, impulse, end, top):
        links = [
            (mechanisms.targets == child) & (parents == parent).any(0) for parent, child in pairwise(path)
        ]
        own = np.isin(mechanisms.targets, path) & (parents == mechanisms.targets).any(0)
        effect, low, high = summed(own | np.any(links, 0))
        doubts = [(link & mechanisms.undirected).any() for link in links]
        low, high = (min(low, 0), max(high, 0)) if doubts[0] else (low, high)
        rows.append((ARROW.join(mechanisms.names[path]), delay, effect, low, high, not any(doubts)))
    rows.sort(key=lambda row: -abs(row[2]))
    total = summed(None)[0]
    if abs(rest := total - sum(row[2] for row in rows)) > 1e-4 * abs(total):
        rows.append((OTHER_PATHS, None, rest, np.nan, np.nan, None))
    table = pd.DataFrame(rows, columns=["path", "delay", "effect", "low", "high", "directed"])
    table = table.astype(
        {"delay": "Int64", "directed": "boolean"} | dict.fromkeys(("effect", "low", "high"), float)
    )
    table.insert(5, "share", table.effect / total)
    table.attrs["target"] = mechanisms.names[end]
    return _finished(table, impulse, size, level)


def _finished(table: pd.DataFrame, impulse: Impulse, size: float, level: float) -> pd.DataFrame:
    mechanisms, name = impulse.mechanisms, impulse.mechanisms.names[impulse.source]
    notes = [*mechanisms.notes, *directions.describe(mechanisms, [impulse.source])]
    if impulse.curved and abs(impulse.move) > FAR_MOVE:
        notes.append(
            f"A move of {size:g} is {abs(impulse.move):.3g} standard deviations of {name}, which is "
            "beyond what the fitted curves have seen. Give a smaller size."
        )
    table = table.reset_index(drop=True)
    if not mechanisms.has_errors:
        table[["low", "high"]] = np.nan
    table.attrs |= {
        "source": name,
        "size": float(size),
        "level": float(level),
        "horizon": int(impulse.horizon),
        "notes": notes,
    }
    return table


def _links(mechanisms: Mechanisms, impulse: Impulse) -> pd.DataFrame:
    """`source`, `target`, `lag` and `strength` of what the move reaches, with each variable's own past."""
    keys, weights, offsets = by_lag(mechanisms)
    straight = keys.assign(strength=weights @ mechanisms.coefficients + offsets)
    straight = straight[(abs(weights) @ impulse.reached > 0) | (offsets > 0)]
    bent = np.tile(impulse.reached & ~codes.is_straight(mechanisms.terms), 2)
    factors = np.append(mechanisms.terms, codes.second(mechanisms.terms))
    columns = (
        codes.variable_of(factors),
        np.tile(mechanisms.targets, 2),
        codes.lag_of(factors),
        np.tile(mechanisms.coefficients, 2),
    )
    links = pd.concat([straight, pd.DataFrame(dict(zip(straight, columns, strict=True)))[bent]])
    links = links.assign(strength=links.strength.abs()).query("source >= 0 and strength > 0")
    return links.groupby(["source", "target", "lag"], as_index=False).sum()


def _strongest_paths(mechanisms: Mechanisms, impulse: Impulse) -> np.ndarray:
    """[step, variable]: the way there whose coefficients have the largest product, or "" if there is none."""
    count, steps, links = len(mechanisms.names), impulse.horizon + 1, _links(mechanisms, impulse)
    step, link = np.nonzero(np.arange(steps)[:, None] + links.lag.to_numpy() < steps)
    source, target, lag, strength = (links[name].to_numpy()[link] for name in links)
    ends = (step * count + source).astype(np.int32), ((step + lag) * count + target).astype(np.int32)
    graph = sparse.csr_array((-np.log(strength.clip(max=STRONGEST_LINK)), ends), shape=(steps * count,) * 2)
    costs, before = dijkstra(graph, indices=impulse.source, return_predecessors=True)
    texts = [""] * (steps * count)
    texts[impulse.source] = mechanisms.names[impulse.source]
    nodes = np.argsort(costs, kind="stable")[1 : np.isfinite(costs).sum()]
    for node, earlier in zip(nodes.tolist(), before[nodes].tolist(), strict=True):
        own = node % count == earlier % count
        texts[node] = texts[earlier] if own else texts[earlier] + ARROW + mechanisms.names[node % count]
    return np.array(texts, object).reshape(steps, count)


def _candidates(mechanisms: Mechanisms, impulse: Impulse, end: int, top: int) -> list[tuple[list[int], int]]:
    """The strongest paths without a loop that arrive in time, each with its least delay."""
    import networkx

    links = _links(mechanisms, impulse).query("source != target")
    edges = links.groupby(["source", "target"], as_index=False).agg({"strength": "sum", "lag": "min"})
    edges["cost"] = -np.log(edges.strength.clip(upper=STRONGEST_LINK))
    graph = networkx.from_pandas_edgelist(edges, edge_attr=True, create_using=networkx.DiGraph)
    if not (impulse.source in graph and end in graph and networkx.has_path(graph, impulse.source, end)):
        return []
    found = islice(networkx.shortest_simple_paths(graph, impulse.source, end, "cost"), TRIED_PER_PATH * top)
    delays = ((path, int(networkx.path_weight(graph, path, "lag"))) for path in found)
    return list(islice((each for each in delays if each[1] <= impulse.horizon), top))
