"""Vehicle counts on a grid of freeways, with daily and weekly cycles and sensor outages."""

import math

import numpy as np
import pandas as pd

from scdm_dist.errors import InputError
from scdm_dist.simulators.network import Links, distinct, evolve, unit_shocks
from scdm_dist.simulators.system import System

STEP = "15min"
START = "2019-01-01"
SPACING_KM = 1.0
KM_PER_DEGREE = 111.2
ORIGIN = (33.8, -118.4)
FIRST_ID = 700_000
OUTAGE_STEPS = 12


def traffic(
    rng: np.random.Generator,
    variables: int = 200,
    length: int = 2688,
    sequences: int = 1,
    *,
    outages: float = 0.01,
) -> System:
    """Surges travel downstream and over ramps, and queues spill back upstream.

    The two carriageways of a freeway lie side by side and are not linked, so nearness alone does not give
    the graph. `outages` is the share of readings lost, which are stored as 0.
    """
    if outages >= 1:
        raise InputError("outages is a share of the readings, so it must be below 1.")
    metadata, upstream, downstream = _roads(rng, variables)
    own = rng.uniform(0.25, 0.45, (1, variables))
    # Inflows share one budget per sensor, which keeps the network stable.
    weights = rng.uniform(0.3, 0.5, len(upstream)) / np.bincount(downstream)[downstream]
    flow = Links(variables, upstream, downstream, rng.choice([1, 1, 2], len(upstream)), weights)
    jams = rng.random(len(upstream)) < 0.3
    queue = Links(
        variables,
        downstream[jams],
        upstream[jams],
        np.full(jams.sum(), 2),
        -rng.uniform(0.4, 0.8, jams.sum()),
    )

    def drive(states: np.ndarray, t: int) -> np.ndarray:
        return flow.drive(states, t) + queue.deliver(np.clip(queue.read(states, t), 0, 3))

    surges = evolve(own, drive, unit_shocks(rng, length, variables, sequences), lag=2)
    times = pd.date_range(START, periods=length, freq=STEP)
    usual = _usual_counts(rng, times, variables)[:, :, None]
    # Counts vary more when the road is busy, as Poisson counts do.
    values = np.maximum(np.rint(usual + 1.2 * np.sqrt(usual) * surges), 1)
    for start, sensor, sequence in rng.integers(
        values.shape, size=(int(outages * values.size / OUTAGE_STEPS), 3)
    ):
        values[
            start : start + rng.integers(OUTAGE_STEPS // 2, OUTAGE_STEPS * 3 // 2 + 1), sensor, sequence
        ] = 0
    links = flow + queue
    return System(values, links.sources, links.targets, 0, list(metadata["ID"].astype(str)), times, metadata)


def _roads(rng: np.random.Generator, sensors: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The sensors in LargeST's columns, and which (upstream, downstream) pairs a road or a ramp joins."""
    freeways = max(2, round(math.sqrt(sensors) / 3))
    per_carriageway = max(2, math.ceil(sensors / (2 * freeways)))
    side = per_carriageway * SPACING_KM
    carriageway, place = np.divmod(np.arange(sensors), per_carriageway)
    freeway, backwards = np.divmod(carriageway, 2)
    along = (place + rng.uniform(0.2, 0.8, sensors)) * SPACING_KM
    along = np.where(backwards, side - along, along)
    offsets = (np.arange(freeways) + rng.random(freeways)) * side / freeways
    across = offsets[freeway] + 0.03 * backwards
    eastward = freeway % 2 == 0
    north, east = np.where(eastward, across, along), np.where(eastward, along, across)
    metadata = pd.DataFrame({
        "ID": FIRST_ID + np.arange(sensors),
        "Lat": (ORIGIN[0] + north / KM_PER_DEGREE).round(6),
        "Lng": (ORIGIN[1] + east / KM_PER_DEGREE / math.cos(math.radians(ORIGIN[0]))).round(6),
        "Fwy": [f"F{number + 1}" for number in freeway],
        "Direction": np.array(list("NSEW"))[2 * eastward + backwards],
    })  # fmt: skip

    # Where two carriageways cross, half have a ramp from the sensor before it to the one after it.
    leaving, joining = np.nonzero(rng.random((2 * freeways, 2 * freeways)) < 0.5)

    def sensor_at(way: np.ndarray, crossing: np.ndarray) -> np.ndarray:
        travelled = np.where(way % 2, side - offsets[crossing // 2], offsets[crossing // 2])
        return way * per_carriageway + (travelled / SPACING_KM).astype(int)

    off, on = sensor_at(leaving, joining), sensor_at(joining, leaving)
    ramp = (leaving // 2 % 2 != joining // 2 % 2) & (np.maximum(off, on) < sensors)
    following = np.flatnonzero(place > 0)
    return metadata, *distinct(np.r_[following - 1, off[ramp]], np.r_[following, on[ramp]])


def _usual_counts(rng: np.random.Generator, times: pd.DatetimeIndex, sensors: int) -> np.ndarray:
    """[time, sensor]: a daytime plateau, and on weekdays two rush hours."""
    hours = (times.hour + times.minute / 60).to_numpy(np.float32)[:, None]
    weekday = (times.day_of_week < 5)[:, None]

    def bump(hour: float, width: float) -> np.ndarray:
        shifted = rng.normal(hour, 0.4, sensors).astype(np.float32)
        return np.exp((np.cos((hours - shifted) * (math.pi / 12)) - 1) * (12 / math.pi / width) ** 2)

    lanes, inbound = rng.uniform(150, 450, sensors).astype(np.float32), rng.random(sensors, np.float32)
    rush = inbound * bump(8, 1.2) + (1 - inbound) * bump(17, 1.5)
    return lanes * (0.08 + 0.8 * bump(13.5, 3.5) + 0.6 * weekday.astype(np.float32) * rush)
