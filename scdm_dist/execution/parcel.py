"""Tensors on their way between a worker and the server."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from scdm_dist.tensors import on_device


class Parcel:
    """Holds tensors as they are within a process, and turns them into numpy only to leave it."""

    def __init__(self, *contents: Tensor | np.ndarray) -> None:
        self._contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, tuple(
            part.cpu().numpy() if isinstance(part, Tensor) else part for part in self._contents
        )

    def open(self, device: torch.device) -> list[Tensor]:
        return [on_device(part, device) for part in self._contents]
