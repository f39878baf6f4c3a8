"""A run's files. `run.json` is written last, so a folder that has it is whole."""

import os
from pathlib import Path

from safetensors import SafetensorError

from scdm_dist import __version__
from scdm_dist.config import Config
from scdm_dist.data.preparation import Preparation
from scdm_dist.discovery.findings import Findings
from scdm_dist.errors import InputError
from scdm_dist.files import Arrays, atomic_path, load_arrays, local_path, save_arrays
from scdm_dist.results.folder import CHECKPOINTS, MANIFEST, claim, read_record, write_record
from scdm_dist.results.migrations import upgraded_model
from scdm_dist.results.run import Run

FINDINGS, EDGES, SUMMARY = "findings.safetensors", "edges.parquet", "summary.txt"
GROUPS = ("scores", "edge_facts", "target_facts", "model", "history", "latents")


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
    findings = run.findings
    arrays = {
        f"{group}/{name}": array for group in GROUPS for name, array in getattr(findings, group).items()
    }
    save_arrays(
        folder / FINDINGS, arrays if findings.sources is None else arrays | {"sources": findings.sources}
    )
    run.preparation.save(folder)
    with atomic_path(folder / EDGES) as scratch:
        run.edges().to_parquet(scratch, index=False)
    with atomic_path(folder / SUMMARY) as scratch:
        scratch.write_text(f"{run.summary}\n", encoding="utf-8")
    record = {
        "version": __version__,
        "settings": run.config.model_dump(mode="json"),
        "digests": digests or {"data": run.preparation.digest},
        "lag": int(findings.lag),
        "readout": findings.readout,
        "notes": findings.notes,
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
        sources = arrays.pop("sources", None)
        groups: dict[str, Arrays] = {group: {} for group in GROUPS}
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            groups[group][name] = array
        config, preparation = Config(**record["settings"]), Preparation.load(folder)
        groups["model"] = upgraded_model(groups["model"], config.preset, record["format"])
        findings = Findings(record["lag"], record["readout"], sources, notes=record["notes"], **groups)
        return Run(config, preparation, findings, record["timings"], record["peak_memory"], folder)
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise InputError(
            f"The run in {path} is damaged ({error}). Copy it again, or repeat the fit."
        ) from error
