"""What a run records about the software and the machine."""

import platform
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from scdm_dist import __version__

MODEL_LIBRARIES = (
    *("filelock", "h5py", "mlflow", "numpy", "pandas", "psutil", "pyarrow"),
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
    peaks = {"driver": float(_peak_resident_bytes())}
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        peaks["gpu"] = float(torch.cuda.max_memory_allocated())
    return peaks


def _peak_resident_bytes() -> int:
    try:
        import resource
    except ImportError:  # Windows
        import psutil

        memory = psutil.Process().memory_info()
        return getattr(memory, "peak_wset", memory.rss)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
