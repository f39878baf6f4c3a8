"""Finding a preset by name."""

from importlib import import_module
from types import ModuleType


def load_preset(name: str) -> ModuleType:
    """The module `training.<name>`, imported only now because it needs torch.

    It has `TRAIN_SHARE`, `discover(dataset, config, workspace) -> Findings` and `forecaster(model)`.
    It may have `check(dataset, config)`, to refuse a fit before workers start, and it needs
    `readout(findings, name, workspace)` if its findings leave a readout to be taken on demand.
    """
    return import_module(f"{__package__}.{name}")
