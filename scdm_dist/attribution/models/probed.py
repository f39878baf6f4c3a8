"""Calling a user's model or surrogate without changing it."""

import copy
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from scdm_dist.attribution.models.exported import ExportedModel
from scdm_dist.errors import InputError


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
    """A callable, with what one trial call tells: its precision, outputs, memory and the modules it uses."""

    def __init__(self, function: Callable[..., Any], sample: Tensor, dtype: torch.dtype, what: str) -> None:
        """`sample` is two inputs; `dtype` is tried unless the function's own weights say otherwise."""
        if not callable(function):
            raise InputError(
                f"The {what} must be a torch module or a function; got {type(function).__name__}."
            )
        self.function, self.what, self.on_gpu = function, what, sample.is_cuda
        self._modules = set(function.modules()) if isinstance(function, nn.Module) else set()
        self._was_training: list[nn.Module] = []
        weight = first_weight(function)
        preferred = getattr(function, "input_dtype", dtype if weight is None else weight.dtype)
        failures = []
        for candidate in dict.fromkeys([preferred, torch.float32, torch.float64]):
            try:
                self.output, self.point_bytes = self._try(sample.to(candidate))
                self.dtype: torch.dtype = candidate
                return
            except (RuntimeError, TypeError, IndexError, ValueError, AssertionError) as error:
                failures.append(error)
        if isinstance(failures[0], InputError):
            raise failures[0]
        raise InputError(
            f"The {what} failed on a torch tensor shaped {list(sample.shape)}: {failures[0]}"
        ) from failures[0]

    def __call__(self, x: Tensor) -> Tensor:
        """[batch, output]. Several returned tensors are laid side by side."""
        result = self.function(x.clone())  # it may work in place
        parts = list(result.values()) if isinstance(result, dict) else result
        parts = parts if isinstance(parts, tuple | list) else [parts]
        if not parts or not all(isinstance(part, Tensor) for part in parts):
            raise InputError(f"The {self.what} must return a torch tensor; got {type(result).__name__}.")
        if len(x) > 1 and any(part.shape[:1] != x.shape[:1] for part in parts):
            raise InputError(f"The {self.what} must return one row per input, with the batch axis first.")
        self.shape = tuple(parts[0].shape[1:]) if len(parts) == 1 else None
        rows = [part.reshape(len(x), -1) for part in parts]
        return rows[0] if len(rows) == 1 else torch.cat(rows, 1)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode for the block, then each module's own mode again."""
        self._was_training = []
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            if self.on_gpu and any(isinstance(module, nn.RNNBase) for module in self._modules):
                # cuDNN has no backward pass for recurrent layers in eval mode.
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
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

    def _try(self, sample: Tensor) -> tuple[Tensor, int]:
        thread, kept = threading.get_ident(), {}

        def meet(module: nn.Module, _: Any) -> None:
            # A plain function may close over modules, and only a call shows which.
            if threading.get_ident() == thread and module not in self._modules:
                for part in module.modules():
                    self._modules.add(part)
                    self._switch(part)

        def keep(tensor: Tensor) -> Tensor:
            if tensor.requires_grad and not isinstance(
                tensor if tensor._base is None else tensor._base, nn.Parameter
            ):
                kept[tensor.data_ptr()] = tensor.nbytes
            return tensor.detach()

        with self.evaluating(), nn.modules.module.register_module_forward_pre_hook(meet):
            with torch.enable_grad():
                twice = self(sample[[0, 0]].requires_grad_()).detach()
            with torch.enable_grad(), saved_tensors_hooks(keep, lambda tensor: tensor):
                output = self(sample.clone().requires_grad_())
        self.differentiable = output.requires_grad
        output = output.detach()
        slack = 100 * torch.finfo(sample.dtype).eps * output.nan_to_num().abs().max()
        if ((twice[0] - output[0]).abs() > max(float(slack), 1e-5)).any():
            raise InputError(
                f"The {self.what}'s output for one input is random or depends on the rest of the batch. "
                "Switch off dropout and batch statistics (export it in eval mode)."
            )
        # The backward pass needs about as much again as the forward pass keeps.
        return output, (2 * sum(kept.values()) + output.nbytes) // len(sample)
