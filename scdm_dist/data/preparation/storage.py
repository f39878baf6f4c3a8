"""The two files that hold a `Preparation`."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.timeline.clock import Clock
from scdm_dist.data.treatments.baseline import Baseline, Timing
from scdm_dist.data.treatments.cycles import Cycle
from scdm_dist.errors import InputError
from scdm_dist.files import Arrays, atomic_path, load_arrays, save_arrays

FORMAT = 2
_RECORD, _ARRAYS = "preparation.json", "preparation.safetensors"
_PLAIN = ("names", "summary", "digest", "reading", "subjects", "fingerprints", "units", "totals")


def write(parts: dict[str, Any], folder: Path) -> None:
    """`parts` are the fields of a `Preparation`."""
    timing, coordinates, levels = parts["timing"], parts["coordinates"], parts["levels"]
    arrays = (
        vars(parts["columns"]) | vars(parts["baseline"]) | {"shifts": timing.shifts, "spans": timing.spans}
    )
    arrays |= {f"edges/{setting}": edges.astype(np.int32) for setting, edges in parts["known_edges"].items()}
    record = {name: parts[name] for name in _PLAIN} | {
        "format": FORMAT,
        "rows": parts["rows"],
        "clock": asdict(parts["clock"]),
        "cycles": [asdict(cycle) for cycle in timing.cycles],
        "levels": None if levels is None else levels.to_dict("split", index=False),
    }
    if coordinates is not None:
        arrays["coordinates"], record["axes"] = coordinates.to_numpy(np.float64), list(coordinates)
    save_arrays(folder / _ARRAYS, arrays)
    with atomic_path(folder / _RECORD) as scratch:
        scratch.write_text(json.dumps(record, indent=1), encoding="utf-8")


def read(folder: Path) -> dict[str, Any]:
    record = json.loads((folder / _RECORD).read_text(encoding="utf-8"))
    if record.get("format") not in range(1, FORMAT + 1):
        raise InputError(
            f"{folder} was saved by another version of scdm-dist. Use that version, or fit again."
        )
    arrays = load_arrays(folder / _ARRAYS)
    if record["format"] == 1:
        record, arrays = record | {"units": {}, "totals": {}, "levels": None}, _from_format_1(arrays)
    names = pd.Index(record["names"], name="name")
    cycles = tuple(Cycle(**cycle | {"harmonics": tuple(cycle["harmonics"])}) for cycle in record["cycles"])
    return {name: record[name] for name in _PLAIN} | {
        "names": tuple(record["names"]),
        "rows": record.get("rows"),
        "subjects": record["subjects"] and tuple(record["subjects"]),
        "totals": {int(total): parts for total, parts in record["totals"].items()},
        "levels": record["levels"] and pd.DataFrame(**record["levels"], index=names),
        "coordinates": pd.DataFrame(arrays["coordinates"], names, record["axes"])
        if "axes" in record
        else None,
        "clock": Clock(**record["clock"]),
        "columns": Columns(*(arrays[each.name] for each in fields(Columns))),
        "baseline": Baseline(*(arrays[each.name] for each in fields(Baseline))),
        "timing": Timing(cycles, arrays["shifts"], arrays["spans"]),
        "known_edges": {
            key.removeprefix("edges/"): arrays[key] for key in arrays if key.startswith("edges/")
        },
    }


def _from_format_1(arrays: Arrays) -> Arrays:
    """It had one code per column, and knew no held values or calendar columns."""
    blank = Columns.blank(len(arrays["fill"]))
    blank.codes[:, 0] = arrays["fill"]
    return vars(blank) | arrays | {"coded": arrays["filled"]}
