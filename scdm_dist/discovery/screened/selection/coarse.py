"""Correlations in the coarsest numbers that the hardware multiplies fast. Scans only rank: two digits do."""

import math

import torch
from torch import Tensor

STEPS_PER_DEVIATION = 16.0
"""In 8 bits, this leaves a noise of 2% and a reach of 8 standard deviations."""


def coarse_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    # Without these instructions, torch multiplies integers in a plain loop.
    fast = torch.cpu.get_capabilities().get("avx512_vnni") and torch.backends.mkldnn.enabled
    return torch.int8 if fast else torch.float32


def coarsened(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """[..., row], each scaled to the same mean square."""
    length = STEPS_PER_DEVIATION * math.sqrt(rows.shape[-1])
    scaled = rows * (length / torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(1e-6))
    return (scaled.round_().clamp_(-127, 127) if dtype == torch.int8 else scaled).to(dtype)


def coarse_products(left: Tensor, right: Tensor) -> Tensor:
    """[a, b], of `coarsened` rows. They are left unscaled, as each further pass costs about as much."""
    return torch._int_mm(left, right.T) if left.dtype == torch.int8 else left @ right.T


def chance_spread(length: int, rows: float) -> float:
    """The standard deviation of such a product between unrelated series, of which `rows` are in use."""
    return STEPS_PER_DEVIATION**2 * length / math.sqrt(rows)
