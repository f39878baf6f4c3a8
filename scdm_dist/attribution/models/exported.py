"""A user's model from a torch.export file, without unpickling, or from an import path."""

import inspect
import io
import json
import pkgutil
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from scdm_dist.errors import InputError

PLAIN_RECORD = re.compile(
    r"archive_format|archive_version|byteorder|\.data/(version|serialization_id)|models/model\.json"
    r"|data/weights/(model_weights_config\.json|weight_\d+)"
    r"|data/constants/(model_constants_config\.json|tensor_\d+)"
)
IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")
RECURRENT = re.compile(r"aten\.(lstm|gru|rnn_tanh|rnn_relu)\.")
SAMPLE_INPUTS = "data/sample_inputs/model.pt"


class ExportedModel(nn.Module):
    """An exported program that takes any batch size, and reaches workers as the bytes it was read from."""

    def __init__(self, archive: bytes, device: torch.device | None = None) -> None:
        from torch.export.passes import move_to_device_pass

        super().__init__()
        self.archive = archive
        program = torch.export.load(io.BytesIO(archive))
        if device:  # `to` would miss the devices that are written into the graph
            program = move_to_device_pass(program, device)
        names = program.graph_signature.user_inputs
        examples = [node.meta["val"] for node in program.graph.nodes if node.name in names]
        if len(names) != 1 or not isinstance(examples[0], Tensor):
            raise InputError("The exported model must take one tensor, [batch, time, variable].")
        self.input_dtype = examples[0].dtype
        self.input_shape = [size if isinstance(size, int) else None for size in examples[0].shape]
        self.window = self.input_shape[1] if len(self.input_shape) == 3 else None
        self.recurrent = any(RECURRENT.match(str(node.target)) for node in program.graph.nodes)
        self.program = program.module()

    def forward(self, x: Tensor) -> Any:
        sizes = zip(self.input_shape[1:], x.shape[1:], strict=False)
        if x.ndim != len(self.input_shape) or any(size not in (None, given) for size, given in sizes):
            raise InputError(
                f"The model was exported for inputs shaped {self.input_shape}; got {list(x.shape)}."
            )
        # An export fixes the batch size unless told otherwise, and even a dynamic one assumes two or more.
        size = self.input_shape[0] or max(len(x), 2)
        padded = torch.cat([x, x[:1].expand(-len(x) % size, *x.shape[1:])])
        pieces = [torch.utils._pytree.tree_leaves(self.program(piece)) for piece in padded.split(size)]
        return [
            torch.cat([part.reshape(size, -1) for part in parts])[: len(x)]
            for parts in zip(*pieces, strict=True)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return ExportedModel, (self.archive,)


def load_model(name: str) -> Any:
    """`name` is a .pt2 file, or `module:attribute`: a model, a function of a batch, or a model's factory."""
    if name.endswith(".pt2"):
        return ExportedModel(_without_pickles(Path(name)))
    if not IMPORT_PATH.fullmatch(name):
        raise InputError(
            f"Cannot load the model {name!r}. Give a .pt2 file from torch.export.save, or module:attribute. "
            "Files from torch.save or joblib are pickles, which are not loaded."
        )
    return _imported(name)


def load_scaler(name: str) -> Any:
    """`name` is `module:attribute`, or a CSV file with a row per variable: its name, `center` and `scale`."""
    if IMPORT_PATH.fullmatch(name):
        return _imported(name)
    try:
        table = pd.read_csv(name, index_col=0, converters={0: str})
        return table["center"], table["scale"]
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot load the scaler {name!r} ({error}). Give module:attribute, or a CSV file with each "
            "variable's name, center and scale. Pickles are not loaded."
        ) from error


def _imported(name: str) -> Any:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import {name}: {error}") from error
    return found() if _is_factory(found) else found


def _is_factory(found: Any) -> bool:
    if isinstance(found, nn.Module):
        return False
    try:
        inspect.signature(found).bind()
    except TypeError:
        return False
    return True


def _without_pickles(path: Path) -> bytes:
    """The archive with only its graph and raw tensors, all placed on the CPU.

    `torch.export.load` unpickles the sample inputs, tensors marked `use_pickle`, script and opaque objects
    and older layouts, and it loads compiled code. The first are blanked, the last left out, the rest refused.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            records = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        payloads = [
            payload
            for kind in ("weights", "constants")
            for payload in json.loads(records[f"data/{kind}/model_{kind}_config.json"])["config"].values()
        ]
    except (OSError, zipfile.BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a current torch.export file ({error}). Export it again.") from error
    if any(p["use_pickle"] or not re.fullmatch(r"(weight|tensor)_\d+", p["path_name"]) for p in payloads):
        raise InputError(
            f"{path} holds pickled objects, which are not loaded. "
            "Export a model whose state is plain tensors, or give an import path."
        )
    plain = {
        name: json.dumps(json.loads(data, object_hook=_on_cpu)).encode() if name.endswith(".json") else data
        for name, data in records.items()
        if PLAIN_RECORD.fullmatch(name)
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in (plain | {SAMPLE_INPUTS: b""}).items():
            archive.writestr(f"model/{name}", data)
    return buffer.getvalue()


def _on_cpu(record: dict[str, Any]) -> dict[str, Any]:
    """An export names the device that it was made on, which this machine may lack."""
    return {"type": "cpu", "index": None} if record.keys() == {"type", "index"} else record
