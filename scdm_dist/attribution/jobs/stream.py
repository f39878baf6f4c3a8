"""Running a job block by block on a workspace, and streaming its effects to Parquet."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from scdm_dist.attribution.effects import Effects, Labels
from scdm_dist.attribution.jobs.job import Job, explain_block
from scdm_dist.attribution.jobs.windows import Windows
from scdm_dist.execution.events import Noted
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import atomic_path

TABLE_VERSION = {"scdm_attribution_version": "2"}


def explain(job: Job, labels: Labels, workspace: Workspace, out: Path | None) -> Iterator[Effects]:
    """The effects of each block in turn. `out` grows among the checkpoints, and appears after the last."""
    for note in labels.notes:
        workspace.emit(Noted(note))
    blocks = job.blocks()
    workspace.pool.share("attribution", job)
    scratch = workspace.checkpoints and workspace.checkpoints / "effects.parquet"
    with ExitStack() as stack:
        writer = None
        for index, arrays in enumerate(workspace.map_blocks("attribute", explain_block, blocks)):
            effects = Effects(
                arrays, replace(labels, inputs=labels.inputs[blocks[index].start : blocks[index].stop])
            )
            if scratch:
                table = pa.Table.from_pandas(effects.table(), preserve_index=False)
                table = table.replace_schema_metadata(TABLE_VERSION)
                writer = writer or stack.enter_context(pq.ParquetWriter(scratch, table.schema))
                writer.write_table(table, row_group_size=len(table))  # keeps each input in one group
            yield effects
    workspace.pool.share("attribution", None)
    if out and scratch:
        with atomic_path(out) as whole:
            scratch.replace(whole)


def identity(job: Job) -> Iterator[Any]:
    """All that decides the job's result."""
    yield job.settings.model_dump(exclude={"memory"}), job.outputs
    yield from (job.history, *(job.scaler or ()))
    for rows in (job.inputs, job.baselines):
        yield from (rows.values, rows.ends, rows.length) if isinstance(rows, Windows) else (rows,)
    for function in (job.model, job.surrogate):
        if isinstance(function, torch.nn.Module):
            yield from (tensor.cpu().double().numpy() for tensor in function.state_dict().values())
    # A plain function has no state to read, so its output stands in, rounded to survive a change of machine.
    for probed in job.on(job.home).probed:
        mantissa, exponent = np.frexp(probed.output[:, :8].cpu().double().numpy())
        yield from (mantissa.round(3), exponent)
