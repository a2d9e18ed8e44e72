"""A model folder as an MLflow pyfunc model: the same files, and beside them the code that reads them."""

import platform
import shutil
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import url2pathname

import yaml
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc import add_to_model
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

import workloads
from orchestrator.tracking.experiment import Entry
from orchestrator.tracking.upload import upload
from workloads.cohort import burned_in
from workloads.copies import link_or_copy
from workloads.learning.model import FILES, SEEN, WEIGHTS, SavedModel
from workloads.prediction.table import REASON, columns
from workloads.storage import Location

ARTIFACT = "model"
LOADER = "workloads.prediction.served"
# All that the loader imports. This project is not among them, since its code travels with the model.
REQUIREMENTS = (
    *("imagecodecs", "mlflow", "numpy", "opencv-python-headless", "pandas", "pillow", "pyarrow"),
    *("pydantic", "pydicom", "safetensors", "scipy", "timm", "torch", "torchvision", "xxhash"),
)
TYPES = {float: "double", bool: "boolean", int: "long"}


def log_model(entry: Entry, model: Location) -> None:
    """Log the model folder as `runs:/<id>/model`. A repeat overwrites the same files.

    The list of training images lies beside it, so that it is not copied to wherever the model is served.
    """
    saved = SavedModel.open(model)
    # Not `save_model`, which would also upload any uv.lock and pyproject.toml of the working folder.
    described = Model(ARTIFACT, entry.id, signature=_signature(saved))
    add_to_model(described, LOADER, code="code", conda_env="conda.yaml", python_env="python_env.yaml")
    with TemporaryDirectory() as folder:
        for name in FILES:
            if name == WEIGHTS and (artifacts := entry.run.info.artifact_uri).startswith("file:///"):
                here = Location.of(url2pathname(artifacts.removeprefix("file://")))
                link_or_copy(model / name, here / ARTIFACT / name)  # MLflow would store them a second time
            else:
                Path(folder, name).write_bytes((model / name).read_bytes())
        # Compiled files hold this machine's paths.
        code, compiled = Path(workloads.__file__).parent, shutil.ignore_patterns("__pycache__")
        shutil.copytree(code, Path(folder, "code", code.name), ignore=compiled)
        _write_environment(Path(folder), [*REQUIREMENTS, *[burned_in.PACKAGE] * saved.network.mask_text])
        described.save(str(Path(folder, "MLmodel")))
        upload(entry.client, entry.id, folder, ARTIFACT)
    entry.log_files(model, [SEEN])


def _signature(model: SavedModel) -> ModelSignature:
    results = [ColSpec(TYPES[kind], name, required=False) for name, kind in columns(model.findings).items()]
    return ModelSignature(
        Schema([ColSpec("binary", "image")]),
        Schema([*results, ColSpec("string", REASON)]),
        ParamSchema(
            [
                ParamSpec("centre", "string", ""),
                ParamSpec("polarity", "string", ""),
                ParamSpec("negative", "boolean", False),
                ParamSpec("turned", "long", 0),
                ParamSpec("accept", "boolean", False),
            ]
        ),
    )


def _write_environment(folder: Path, packages: list[str]) -> None:
    # A local version, such as torch's +cpu, is on no package index.
    pinned = [f"{name}=={version(name).partition('+')[0]}" for name in packages]
    python = platform.python_version()
    virtualenv = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    conda = {"name": "cxr", "channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": pinned}]}
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in pinned))
    (folder / "python_env.yaml").write_text(yaml.safe_dump(virtualenv))
    (folder / "conda.yaml").write_text(yaml.safe_dump(conda))
