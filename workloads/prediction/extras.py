"""The optional parts of an installation."""

from importlib.util import find_spec

from workloads.errors import InputError

MODULES = {"dicom": ("highdicom",), "onnx": ("onnx", "onnxscript", "onnxruntime")}


def require_extra(name: str) -> None:
    if missing := [module for module in MODULES[name] if find_spec(module) is None]:
        raise InputError(
            f"This needs {', '.join(missing)}. Install the `{name}` extra: in the project's folder, "
            f"run pip install '.[{name}]'"
        )
