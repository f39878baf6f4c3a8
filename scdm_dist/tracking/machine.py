"""What a run records about the software and the machine."""

import platform
import resource
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from scdm_dist import __version__

MODEL_LIBRARIES = (
    *("h5py", "mlflow", "numpy", "pandas", "psutil", "pyarrow"),
    *("pydantic", "pyyaml", "rich", "safetensors", "scipy", "threadpoolctl", "torch"),
)


def library_versions(names: tuple[str, ...]) -> dict[str, str]:
    """The version of each of `names` that is installed, without importing it."""
    found = {}
    for name in names:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def versions() -> dict[str, str]:
    libraries = library_versions(("torch", "numpy", "pandas", "ray", "mlflow"))
    return {"scdm_dist": __version__, "python": platform.python_version(), **libraries}


def peak_memory() -> dict[str, float]:
    """The most that this process has held, in bytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"driver": float(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)}
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        peaks["gpu"] = float(torch.cuda.max_memory_allocated())
    return peaks
