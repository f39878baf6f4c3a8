"""A saved run as an MLflow model: its files, a small loader and this package's source. No pickle."""

import platform
import shutil
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import yaml
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc import add_to_model
from mlflow.types import ParamSchema, ParamSpec

from scdm_dist.tracking.machine import MODEL_LIBRARIES, library_versions

PACKAGE = Path(__file__).parents[1]
LOADER = Path(__file__).with_name("scdm_model_loader.py")
OPTIONS = [
    ParamSpec("horizon", "long", 1),
    ParamSpec("quantile", "double", 0.0),
    ParamSpec("future", "long", 0),
]
"""MLflow drops the `params` of `predict` that the signature does not list."""


def save_model(model: Model, run_files: list[Path], folder: Path) -> None:
    """Fill the empty `folder`. `pyfunc.save_model` would first scan every installed package, slowly."""
    for part, files in {"run": run_files, "code": [LOADER]}.items():
        (folder / part).mkdir()
        for file in files:
            shutil.copyfile(file, folder / part / file.name)
    # The source travels with the model, so that serving it never asks a package index for this package.
    with ZipFile(
        folder / "code/scdm_dist.zip", "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for file in PACKAGE.rglob("*.py"):
            archive.write(file, file.relative_to(PACKAGE.parent))
    _write_environment(folder)
    model.signature = ModelSignature(params=ParamSchema(OPTIONS))
    add_to_model(model, LOADER.stem, "run", "code", conda_env="conda.yaml", python_env="python_env.yaml")
    model.save(folder / "MLmodel")


def _write_environment(folder: Path) -> None:
    python = platform.python_version()
    pins = [
        f"{name}=={version.partition('+')[0]}" for name, version in library_versions(MODEL_LIBRARIES).items()
    ]
    virtualenv = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    conda = {
        "name": "scdm",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": pins}],
    }
    (folder / "requirements.txt").write_text("".join(f"{pin}\n" for pin in pins))
    (folder / "python_env.yaml").write_text(yaml.safe_dump(virtualenv))
    (folder / "conda.yaml").write_text(yaml.safe_dump(conda))
