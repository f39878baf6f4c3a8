"""The device of in-process work."""

import torch

from scdm_dist.errors import InputError


def choose_device(name: str | torch.device | None) -> torch.device:
    """`name`, checked. None is the GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, colon, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise InputError(f"device is cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Use device cpu."
        )
    return torch.device(name if kind == "cuda" else kind)
