"""An additive surrogate as one safetensors file."""

import json
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from scdm_dist.attribution.surrogates.additive import AdditiveSurrogate
from scdm_dist.attribution.surrogates.basis import Basis, PowerBasis, SplineBasis
from scdm_dist.attribution.surrogates.graph import Edges
from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path

FORMAT_VERSION = 1
HEADER = "scdm_surrogate"


def save_surrogate(surrogate: AdditiveSurrogate, path: Path) -> None:
    header = {
        "version": FORMAT_VERSION,
        "names": surrogate.names,
        "predict_only_children": surrogate.predict_only_children,
        "basis": type(surrogate.basis).__name__,
        "basis_options": surrogate.basis.options,
    }
    tensors = {name: tensor.cpu().contiguous() for name, tensor in surrogate.state_dict().items()}
    tensors["r2"] = torch.tensor(surrogate.held_out_r2)
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {HEADER: json.dumps(header)}))


def load_surrogate(path: Path) -> AdditiveSurrogate:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[HEADER])
        tensors = safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError, KeyError) as error:
        raise InputError(f"{path} is not a saved surrogate ({error}).") from error
    if header["version"] != FORMAT_VERSION:
        raise InputError(
            f"{path} has surrogate format {header['version']}, and this release reads {FORMAT_VERSION}. "
            "Upgrade scdm-dist or fit the surrogate again."
        )
    kind = {kind.__name__: kind for kind in (Basis, PowerBasis, SplineBasis)}[header["basis"]]
    options = {"knots": tensors["basis.knots"]} if kind is SplineBasis else header["basis_options"]
    basis = kind(tensors["basis.mean"], tensors["basis.scale"], **options)
    edges = Edges(*(tensors[name].numpy() for name in ("source", "target", "delay")))
    surrogate = AdditiveSurrogate(edges, basis, header["names"], header["predict_only_children"])
    surrogate.held_out_r2 = tensors.pop("r2").numpy()
    surrogate.load_state_dict(tensors, assign=True)
    return surrogate.requires_grad_(False).eval()
