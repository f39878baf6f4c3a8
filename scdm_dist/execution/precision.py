"""Float32 arithmetic at its full precision, whatever the caller or the machine's image has chosen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_BACKENDS: Any = torch.backends
_SWITCHES = (
    _BACKENDS,
    *(_BACKENDS.cudnn, _BACKENDS.cuda.matmul, _BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn),
    *(_BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.rnn),
)
"""Each has an `fp32_precision`. One that is not set shows that of one before it."""


@contextmanager
def full_precision() -> Iterator[None]:
    """TF32 and bfloat16 keep 3 digits or fewer, which makes sums of products indefinite.

    PyTorch has an older and a newer set of switches, and raises where they disagree, so both are set.
    """
    before = [switch.fp32_precision for switch in _SWITCHES]
    try:
        cudnn_tf32 = torch.backends.cudnn.allow_tf32
    except RuntimeError:  # the caller uses the newer switches, so this one has its default
        cudnn_tf32 = True
    for switch in _SWITCHES:
        if switch.fp32_precision not in ("none", "ieee"):
            switch.fp32_precision = "ieee"
    matmul = torch.get_float32_matmul_precision()
    if matmul != "highest":
        torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = cudnn_tf32
        if matmul != "highest":
            torch.set_float32_matmul_precision(matmul)
        for switch, precision in zip(_SWITCHES, before, strict=True):
            if switch.fp32_precision != precision:
                switch.fp32_precision = precision
