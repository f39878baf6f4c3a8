"""A run's files. `run.json` is written last, so a folder that has it is whole."""

import os
import zlib
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from scdm_dist import __version__
from scdm_dist.config import Config
from scdm_dist.data.preparation import Preparation
from scdm_dist.errors import InputError
from scdm_dist.files import Arrays, atomic_path, load_arrays, local_path, save_arrays
from scdm_dist.model.posterior import GraphPosterior
from scdm_dist.model.result import FitResult
from scdm_dist.results.folder import CHECKPOINTS, MANIFEST, claim, read_record, write_record
from scdm_dist.results.migrations import upgrade
from scdm_dist.results.run import Run

FINDINGS, EDGES, SUMMARY = "findings.safetensors", "edges.parquet", "summary.txt"
GROUPS = ("target_facts", "model", "history", "latents", "treatments")


def save(run: Run, path: str | os.PathLike[str]) -> Path:
    with claim(local_path(path)) as folder:
        try:
            write(run, folder)
        except BaseException:  # the folder was empty, and a second try should find it so
            for part in folder.glob("[!.]*"):
                part.unlink()
            raise
    return folder


def write(run: Run, folder: Path, digests: dict[str, str] | None = None) -> None:
    """Into a folder that the caller has claimed."""
    result, posterior = run.result, run.result.posterior
    groups = {"scores": posterior.scores, "edge_facts": posterior.facts}
    groups |= {group: getattr(result, group) for group in GROUPS}
    arrays = {f"{group}/{name}": array for group, named in groups.items() for name, array in named.items()}
    if posterior.sources is not None:
        arrays["sources"] = posterior.sources
    save_arrays(folder / FINDINGS, arrays)
    run.preparation.save(folder)
    with atomic_path(folder / EDGES) as scratch:
        run.edges().to_parquet(scratch, index=False)
    with atomic_path(folder / SUMMARY) as scratch:
        scratch.write_text(f"{run.summary}\n", encoding="utf-8")
    record = {
        "version": __version__,
        "settings": run.config.model_dump(mode="json"),
        "digests": digests or {"data": run.preparation.digest},
        "data": run.data,
        "lag": int(result.lag),
        "readout": result.readout,
        "notes": result.notes,
        "measures": result.measures,
        "checksum": _checksum(arrays),
        "timings": run.timings,
        "peak_memory": run.peak_memory,
    }
    write_record(folder / MANIFEST, record)


def load(path: str | os.PathLike[str]) -> Run:
    """Open a run folder."""
    folder = local_path(path)
    if not (folder / MANIFEST).is_file():
        if (folder / CHECKPOINTS).is_dir():
            raise InputError(
                f"The run in {path} is not finished. Repeat its fit with --resume (resume=True)."
            )
        raise InputError(f"{path} is not a run folder. Give the --out of a fit.")
    record = read_record(folder / MANIFEST)
    try:
        arrays = load_arrays(folder / FINDINGS)
        if "checksum" in record and record["checksum"] != _checksum(arrays):
            raise ValueError(f"{FINDINGS} is not as it was written")
        sources = arrays.pop("sources", None)
        groups: dict[str, Arrays] = {group: {} for group in ("scores", "edge_facts", *GROUPS)}
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            groups[group][name] = array
        config, preparation = Config(**record["settings"]), Preparation.load(folder)
        posterior = GraphPosterior(sources, groups.pop("scores"), groups.pop("edge_facts"))
        result = FitResult(
            record["lag"],
            record["readout"],
            posterior,
            notes=record["notes"],
            measures=record.get("measures", {}),
            **groups,
        )
        upgrade(result, config, record["format"])
        return Run(
            config,
            preparation,
            result,
            record["timings"],
            record["peak_memory"],
            folder,
            record.get("data", ""),
        )
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise InputError(
            f"The run in {path} is damaged ({error}). Copy it again, or repeat the fit."
        ) from error


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum
