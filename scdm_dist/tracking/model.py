"""A saved run as an MLflow model: its files, a small loader and this package's source. No pickle."""

import shutil
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import mlflow.pyfunc

from scdm_dist.tracking.machine import MODEL_LIBRARIES, library_versions

PACKAGE = Path(__file__).parents[1]
LOADER = Path(__file__).with_name("scdm_model_loader.py")


def save_model(run_files: list[Path], scratch: Path) -> Path:
    """Write the model inside the empty folder `scratch`, and return where it is."""
    run, source, model = scratch / "run", scratch / "scdm_dist.zip", scratch / "model"
    run.mkdir()
    for path in run_files:
        shutil.copyfile(path, run / path.name)
    # The source travels with the model, so that serving it never asks a package index for this package.
    with ZipFile(source, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for file in PACKAGE.rglob("*.py"):
            archive.write(file, file.relative_to(PACKAGE.parent))
    versions = library_versions(MODEL_LIBRARIES)
    mlflow.pyfunc.save_model(
        str(model),
        loader_module=LOADER.stem,
        data_path=str(run),
        code_paths=[str(LOADER), str(source)],
        pip_requirements=[f"{name}=={version.partition('+')[0]}" for name, version in versions.items()],
    )
    return model
