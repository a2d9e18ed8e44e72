"""The optional parts of an installation."""

from importlib.util import find_spec

from workloads.errors import InputError

MODULES = {"dicom": ("highdicom",), "onnx": ("onnx", "onnxscript", "onnxruntime")}


def require_extra(name: str) -> None:
    if missing := [module for module in MODULES[name] if find_spec(module) is None]:
        # By the packages' own names, which serve however this project was installed.
        raise InputError(f"This needs the `{name}` extra. Add it with: pip install {' '.join(missing)}")
