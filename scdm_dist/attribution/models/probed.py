"""Calling a user's model or surrogate without changing it."""

import copy
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from scdm_dist.attribution.integral.gradients import unrelated_weights
from scdm_dist.attribution.models.estimators import Estimator
from scdm_dist.attribution.models.exported import ExportedModel
from scdm_dist.errors import InputError

Argument = Literal["traced", "torch tensor", "NumPy array", "DataFrame"]
"""What a function is given: `traced` is a tensor that records gradients."""
BACKWARD_COPIES = 2
"""The backward pass needs about as much again as the forward pass keeps."""


def first_weight(function: Any) -> Tensor | None:
    """A tensor that tells a module's precision and device."""
    if not isinstance(function, nn.Module):
        return None
    tensors = itertools.chain(function.parameters(), function.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), None)


def moved_to(function: Any, device: torch.device) -> Any:
    """The function itself, or a moved copy if it is a module that lives elsewhere."""
    weight = first_weight(function)
    if weight is None or weight.device == torch.empty(0, device=device).device:
        return function
    if isinstance(function, ExportedModel):
        return ExportedModel(function.archive, device)
    return copy.deepcopy(function).to(device)


class Probed:
    """A callable, with what trial calls tell: its argument, precision, outputs, memory and modules."""

    def __init__(
        self,
        function: Callable[..., Any],
        sample: Tensor,
        dtype: torch.dtype,
        what: str,
        columns: Sequence[str] | None = None,
    ) -> None:
        """`sample` is two inputs; `dtype` is tried unless the function's own weights say otherwise."""
        if not callable(function):
            raise InputError(
                f"The {what} must be a torch module, a function or an object with `predict`; "
                f"got {type(function).__name__}."
            )
        self.function, self.what, self.on_gpu = function, what, sample.is_cuda
        self.columns = columns
        self._modules = set(function.modules()) if isinstance(function, nn.Module) else set()
        self._was_training: list[nn.Module] = []
        weight = first_weight(function)
        preferred = getattr(function, "input_dtype", dtype if weight is None else weight.dtype)
        arguments: list[Argument] = ["traced", "NumPy array", "torch tensor"]
        if isinstance(function, nn.Module | Estimator):
            arguments = ["NumPy array"] if isinstance(function, Estimator) else ["traced", "torch tensor"]
        elif columns:
            arguments.append("DataFrame")
        failures: dict[str, Exception] = {}
        for self.argument, self.dtype in itertools.product(
            arguments, dict.fromkeys([preferred, torch.float32, torch.float64])
        ):
            try:
                self._try(sample.to(self.dtype))
                return
            except InputError:
                raise
            except Exception as error:  # a user's code may raise anything
                failures.setdefault(self.argument.replace("traced", "torch tensor"), error)
        reasons = " ".join(f"On a {kind}: {str(error).rstrip('.')}." for kind, error in failures.items())
        raise InputError(f"The {what} failed on a batch shaped {list(sample.shape)}. {reasons}") from next(
            iter(failures.values())
        )

    def __call__(self, x: Tensor) -> Tensor:
        """[batch, output]. Several returned tensors are laid side by side."""
        given: Any = x.clone()  # it may work in place
        if self.argument in ("NumPy array", "DataFrame"):
            given = given.cpu().numpy()
        result = self.function(
            pd.DataFrame(given, columns=self.columns) if self.argument == "DataFrame" else given
        )
        parts = list(result.values()) if isinstance(result, dict) else result
        if not isinstance(parts, tuple | list) or all(np.isscalar(part) for part in parts):
            parts = [parts]
        parts = [part if isinstance(part, Tensor) else self._numbers(part).to(x.device) for part in parts]
        if len(x) > 1 and any(part.shape[:1] != x.shape[:1] for part in parts):
            raise InputError(f"The {self.what} must return one row per input, with the batch axis first.")
        self.shape = tuple(parts[0].shape[1:]) if len(parts) == 1 else None
        rows = [part.reshape(len(x), -1) for part in parts]
        joined = rows[0] if len(rows) == 1 else torch.cat(rows, 1)
        return joined if joined.is_floating_point() else joined.double()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode for the block, then each module's own mode again."""
        self._was_training = []
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            if self.on_gpu and any(map(is_recurrent, self._modules)):
                stack.enter_context(_without_cudnn())
            try:
                for module in self._modules:
                    self._switch(module)
                yield
            finally:
                for module in self._was_training:
                    module.training = True

    def _switch(self, module: nn.Module) -> None:
        if module.training:
            self._was_training.append(module)
            module.training = False

    def _numbers(self, result: Any) -> Tensor:
        array = np.asarray(result)
        if array.dtype.kind not in "biuf":
            raise InputError(
                f"The {self.what} must return numbers; got {type(result).__name__} of {array.dtype}. "
                "For a classifier, explain its probabilities."
            )
        return torch.tensor(np.ascontiguousarray(array))

    def _try(self, sample: Tensor) -> None:
        thread, traced = threading.get_ident(), self.argument == "traced"

        def meet(module: nn.Module, _: Any) -> None:
            # A plain function may close over modules, and only a call shows which.
            if threading.get_ident() == thread and module not in self._modules:
                for part in module.modules():
                    self._modules.add(part)
                    self._switch(part)

        with self.evaluating(), nn.modules.module.register_module_forward_pre_hook(meet), torch.no_grad():
            self(sample.clone())
        pair, batch = (sample[rows].requires_grad_(traced) for rows in ([0, 1], [1, 0, 0, 1]))
        with self.evaluating(), torch.set_grad_enabled(traced):
            (output, pair_bytes), (again, batch_bytes) = self._measured(pair), self._measured(batch)
            slopes = _gradient(again[1], batch)
        self.differentiable, self.output = slopes is not None, output.detach()
        self._check_rows_apart(again.detach(), slopes)
        self.point_bytes = (BACKWARD_COPIES * max(batch_bytes - pair_bytes, 0) + output.nbytes) // 2

    def _measured(self, x: Tensor) -> tuple[Tensor, int]:
        """The output, and the bytes kept for its backward pass, a kernel's own workspace included."""
        kept = {}

        def keep(tensor: Tensor) -> Tensor:
            if tensor.layout == torch.strided:
                kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with saved_tensors_hooks(keep, lambda tensor: tensor):
            return self(x), sum(kept.values())

    def _check_rows_apart(self, again: Tensor, slopes: Tensor | None) -> None:
        """`again` is the output for the rows [1, 0, 0, 1], and `slopes` the gradient of its second row."""
        rounding = 100 * max(torch.finfo(kind).eps for kind in (self.dtype, again.dtype, torch.float32))
        slack = max(rounding * float(self.output.nan_to_num().abs().max()), 1e-5)
        moved = ((again - self.output[[1, 0, 0, 1]]).abs() > slack).any()
        if moved or (slopes is not None and slopes[[0, 2, 3]].abs().max() > 1e-3 * slopes[1].abs().max()):
            raise InputError(
                f"The {self.what}'s output for one input is random or depends on the rest of the batch. "
                "Give recurrent and attention layers batch_first=True, and switch off dropout and batch "
                "statistics (export it in eval mode)."
            )


def is_recurrent(module: nn.Module) -> bool:
    return isinstance(module, nn.RNNBase) or (isinstance(module, ExportedModel) and module.recurrent)


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """It has no backward pass for recurrent layers in eval mode. `cudnn.flags` would also reset TF32."""
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


def _gradient(outputs: Tensor, inputs: Tensor) -> Tensor | None:
    """None if no gradient leads from `outputs` [output] back to `inputs`."""
    if not (outputs.requires_grad and inputs.requires_grad):
        return None
    total = (outputs * unrelated_weights(outputs)).sum()
    return torch.autograd.grad(total, inputs, allow_unused=True)[0]
