"""Moving arrays to a device, and multiplying them there."""

import math
import platform
import warnings

import numpy as np
import torch
from torch import Tensor

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_LEAST_ONEDNN_WORK = 2**21
_LOOP_PENALTY = 4
"""A batch goes to oneDNN one product at a time, which pays only if each is this much larger."""
_STRIP = 64
"""oneDNN is fastest on this many columns at a time."""
_TILE_VALUES, _CUDA_TILE_VALUES = 2**20, 2**29
_HUGE_BYTES, _ALIGNMENT = 2**22, 64


def tiles(count: int, values: int, device: torch.device, least: int = 1, most: int = 2**62) -> list[slice]:
    """Cut `count` items of so many `values` each into parts that fit a CPU's cache, or keep a GPU busy."""
    size = (_CUDA_TILE_VALUES if device.type == "cuda" else _TILE_VALUES) // max(values, 1)
    return parts_of(count, min(max(least, size), most))


def parts_of(count: int, size: int) -> list[slice]:
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def empty(shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """numpy asks Linux for huge pages and torch does not, which makes a large array far quicker to fill."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _HUGE_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return torch.from_numpy(memory[-memory.ctypes.data % _ALIGNMENT :][:size]).view(dtype).view(shape)


def count_true(mask: Tensor) -> Tensor:
    """int64, along the last axis. `sum` would first copy the mask into 64 bits."""
    if mask.shape[-1] >= 2**15:
        return sum(map(count_true, mask.split(2**15 - 1, -1)))  # type: ignore[return-value]
    return mask.view(torch.uint8).sum(-1, dtype=torch.int16).long()


def on_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """`values` on `device`, without a copy where possible. The result must not be written to."""
    if isinstance(values, np.ndarray):
        if values.flags.writeable:
            values = torch.from_numpy(values)
        else:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                values = torch.from_numpy(values)
    return values.to(device, non_blocking=device.type == "cuda")


def on_host(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """They are all on one device, which is waited for only once."""
    copies = {name: tensor.to("cpu", non_blocking=True) for name, tensor in tensors.items()}
    next(iter(tensors.values())).new_zeros(1).cpu()  # a device copies in order
    return {name: copy.numpy() for name, copy in copies.items()}


def _suits_onednn(values: Tensor, work: int) -> bool:
    usable = _HAS_ONEDNN and bool(torch.backends.mkldnn.enabled)
    return usable and values.is_cpu and values.dtype == torch.float32 and work >= _LEAST_ONEDNN_WORK


def product(left: Tensor, right: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`left @ right + bias` for matrices, outside autograd.

    On x86, large float32 products go to oneDNN: it uses AVX-512 on any maker's CPU, which MKL does not,
    and it shares torch's threads, which numpy does not. `torch.backends.mkldnn.enabled` turns this off.
    """
    if _suits_onednn(left, len(left) * right.numel()) and (right.is_contiguous() or right.T.is_contiguous()):
        return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "relu" if relu else "none", [], "")
    result = left @ right if bias is None else torch.addmm(bias, left, right)
    return result.relu_() if relu else result


def has_fast_int8(device: torch.device) -> bool:
    """Without these instructions, torch multiplies integers in a plain loop."""
    fast = torch.cpu.get_capabilities().get("avx512_vnni") and torch.backends.mkldnn.enabled
    return device.type == "cpu" and bool(fast)


def int8_product(left: Tensor, right: Tensor) -> Tensor:
    return torch._int_mm(left.contiguous(), right)  # it misreads rows that overlap in memory


def cross_products(left: Tensor, right: Tensor) -> Tensor:
    """[batch, a, row], [batch, b, row] -> [batch, a, b], outside autograd."""
    if _suits_onednn(left, left[:1].numel() * right.shape[1] // _LOOP_PENALTY):
        return torch.stack(
            [product(one.contiguous(), other.T) for one, other in zip(left, right, strict=True)]
        )
    return left @ right.mT


def gram_matrices(columns: Tensor) -> Tensor:
    """`cross_products` of `columns` with themselves. Of large ones, only a triangle is multiplied."""
    size = columns.shape[1]
    if size < 3 * _STRIP // 2 or not _suits_onednn(columns, columns[:1].numel() * size // _LOOP_PENALTY):
        return cross_products(columns, columns)
    grams = columns.new_empty(len(columns), size, size)
    for one, gram in zip(columns.contiguous(), grams, strict=True):
        for strip in parts_of(size, _STRIP):
            below = product(one[strip.start :], one[strip].T)
            gram[strip.start :, strip], gram[strip, strip.start :] = below, below.T
    return grams


def leading(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Positions of the true entries of each row, padded to the longest row, and which of them are real."""
    order = mask.to(torch.uint8).argsort(dim=1, descending=True, stable=True)
    order = order[:, : max(1, int(mask.sum(1).max())) if len(mask) else 1]
    return order, mask.gather(1, order)


def distinct(values: Tensor, padding: int) -> Tensor:
    """The distinct entries of each row in ascending order, then `padding`, which is less than them all."""
    ordered = values.sort(dim=1).values
    index, real = leading(ordered.diff(dim=1, prepend=torch.full_like(ordered[:, :1], padding)) != 0)
    return ordered.gather(1, index).where(real, padding)
