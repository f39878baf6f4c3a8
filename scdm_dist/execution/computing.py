"""The settings that all arithmetic runs under: in the caller's process, in a worker and in the server."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock = threading.Lock()
_process_settings = ExitStack()
_blocks = 0


@contextmanager
def computing() -> Iterator[None]:
    """Full float32 precision, and threads that do not spin. The caller's settings come back afterwards.

    Also a decorator, `@computing()`. Blocks may nest, and overlap in several threads.
    """
    import torch  # here, so that a module with a decorated function is still quick to import

    with ExitStack() as stack:
        _enter()
        stack.callback(_leave)
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


def _enter() -> None:
    from scdm_dist.execution.precision import full_precision
    from scdm_dist.execution.threads import without_spinning

    global _blocks
    with _lock:
        if not _blocks:
            _process_settings.enter_context(full_precision())
            _process_settings.enter_context(without_spinning())
        _blocks += 1


def _leave() -> None:
    global _blocks
    with _lock:
        _blocks -= 1
        if not _blocks:
            _process_settings.close()
