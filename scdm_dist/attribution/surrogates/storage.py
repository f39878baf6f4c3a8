"""A surrogate as one safetensors file."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path

FORMAT_VERSION = 2
HEADER = "scdm_surrogate"
Restore = Callable[[dict[str, Any], dict[str, Tensor]], Surrogate]
"""From a file's header and the surrogate's `state_dict`."""


def write(surrogate: Surrogate, kind: str, options: dict[str, Any], path: Path) -> None:
    header = {"version": FORMAT_VERSION, "kind": kind, "names": surrogate.names, "notes": surrogate.notes}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in surrogate.state_dict().items()}
    facts = {"r2": surrogate.held_out_r2, "usual": surrogate.usual, "spread": surrogate.spread}
    tensors |= {name: torch.tensor(fact) for name, fact in facts.items() if fact is not None}
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {HEADER: json.dumps(header | options)}))


def read(path: Path, kinds: Mapping[str, Restore]) -> Surrogate:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[HEADER])
        tensors = safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError, KeyError) as error:
        raise InputError(f"{path} is not a saved surrogate ({error}).") from error
    if header["version"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has surrogate format {header['version']}, and this release reads 1 to {FORMAT_VERSION}. "
            "Upgrade scdm-dist or fit the surrogate again."
        )
    if header["version"] == 1:
        header |= {"kind": "additive", "notes": ()}
        if header["basis"] == "SplineBasis":
            tensors |= {"usual": tensors["basis.mean"], "spread": tensors["basis.scale"]}
    facts = {name: tensors.pop(name).numpy() for name in ("r2", "usual", "spread") if name in tensors}
    surrogate = kinds[header["kind"]](header, tensors)
    surrogate.held_out_r2, surrogate.notes = facts["r2"], tuple(header["notes"])
    surrogate.usual, surrogate.spread = facts.get("usual"), facts.get("spread")
    return surrogate.requires_grad_(False).eval()
