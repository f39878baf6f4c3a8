"""A graph in the formats that other tools read."""

import json
import math
import os
import re
from typing import TYPE_CHECKING, Any

import pandas as pd

from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path, local_path
from scdm_dist.results.tables import SUFFIXES, table_format, write_table

if TYPE_CHECKING:
    import networkx

    from scdm_dist.results.run import Run

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_edges(run: "Run", edges: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV, TSV, Parquet, GraphML or GeoJSON, by the path's suffix."""
    path = local_path(path)
    suffix = table_format(path, (*SUFFIXES, ".graphml", ".geojson"))
    if suffix == ".graphml":
        import networkx

        graph = networkx.relabel_nodes(to_networkx(run, edges), _xml_names(run.names))
        with atomic_path(path) as scratch:
            networkx.write_graphml(graph, scratch)
    elif suffix == ".geojson":
        text = json.dumps(to_geojson(run, edges), ensure_ascii=False, allow_nan=False)
        with atomic_path(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
    else:
        write_table(edges, path)


def _xml_names(names: list[str]) -> dict[str, str]:
    """XML has no way to hold most control characters, so they are spelled out, as in \\x1b."""
    taken, spelled = set(names), dict[str, str]()
    for name in filter(_NOT_IN_XML.search, names):
        text = _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], name)
        while text in taken:
            text += "_"
        taken.add(spelled.setdefault(name, text))
    return spelled


def to_networkx(run: "Run", edges: pd.DataFrame) -> "networkx.DiGraph":
    """Every variable as a node, with its coordinates if known, and each edge from cause to effect."""
    import networkx

    graph = networkx.DiGraph()
    graph.add_nodes_from(run.names)
    if (coordinates := run.preparation.coordinates) is not None:
        graph.add_nodes_from(zip(coordinates.index, _records(coordinates), strict=True))
    graph.add_edges_from((edge.pop("source"), edge.pop("target"), edge) for edge in _records(edges))
    return graph


def to_geojson(run: "Run", edges: pd.DataFrame) -> dict[str, Any]:
    """A point per variable and a line per edge. One with no known place has no geometry."""
    coordinates = run.preparation.coordinates
    if coordinates is None or "latitude" not in coordinates:
        raise InputError("GeoJSON needs coordinates. Fit with a table of names, latitude and longitude.")
    known = coordinates[["longitude", "latitude"]].dropna()
    places = dict(zip(known.index, known.to_numpy().tolist(), strict=True))

    def feature(properties: dict[str, Any], *ends: str) -> dict[str, Any]:
        points = [places.get(end) for end in ends]
        kind, where = ("LineString", points) if ends[1:] else ("Point", points[0])
        geometry = {"type": kind, "coordinates": where} if all(points) else None
        return {"type": "Feature", "geometry": geometry, "properties": properties}

    features = [feature({"name": name}, name) for name in run.names]
    features += [feature(edge, edge["source"], edge["target"]) for edge in _records(edges)]
    return {"type": "FeatureCollection", "features": features}


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows in the plain types that both GraphML and JSON have, which leaves out NaN and infinity."""
    return [
        {
            name: str(value) if isinstance(value, pd.Timedelta) else value
            for name, value in row.items()
            if pd.notna(value) and value not in (math.inf, -math.inf)
        }
        for row in frame.to_dict("records")
    ]
