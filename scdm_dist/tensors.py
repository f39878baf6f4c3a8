"""Moving arrays to a device."""

import warnings

import numpy as np
import torch
from torch import Tensor


def on_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """`values` on `device`, without a copy where possible. The result must not be written to."""
    if isinstance(values, np.ndarray):
        if values.flags.writeable:
            values = torch.from_numpy(values)
        else:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                values = torch.from_numpy(values)
    return values.to(device, non_blocking=device.type == "cuda")
