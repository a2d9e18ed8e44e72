"""A user's own function, named as `module:function`. Its source travels with the stage and is part of its key."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import decode_source, find_spec
from pathlib import PurePosixPath
from types import ModuleType
from typing import Any

from workloads.errors import InputError
from workloads.fingerprint import fingerprint
from workloads.settings import Written, locate
from workloads.storage import Location


@dataclass(frozen=True)
class OwnFunction:
    module: str
    name: str
    source: str
    file: Location | None  # None for an installed module, which every node must have

    @staticmethod
    def find(value: object) -> "OwnFunction":
        """A file beside the study comes before an installed module. Finding it runs none of that file."""
        if isinstance(value, OwnFunction):
            return value
        module, _, name = str(value).strip().rpartition(":")
        if not (module and name.isidentifier()):
            raise ValueError(f"should name a function as module:function, such as mine:loss, not {value!r:.60}.")
        path = Written(module if module.endswith(".py") else f"{module.replace('.', '/')}.py")
        path.folder = value.folder if isinstance(value, Written) else Location.of(".")
        if (file := locate(path)).exists():
            return OwnFunction(PurePosixPath(file.name).stem, name, _source(file), file)
        try:
            origin = getattr(find_spec(module), "origin", None) if not module.endswith(".py") else None
        except ImportError:
            origin = None
        if not (origin or "").endswith(".py"):
            raise ValueError(f"there is no file {file}, and no installed module {module}. Correct the name.")
        return OwnFunction(module, name, _source(Location(str(origin))), None)

    def __str__(self) -> str:
        return f"{self.file or self.module}:{self.name}"

    @property
    def public_name(self) -> str:
        return f"{self.module}:{self.name}"

    @property
    def key(self) -> str:
        return fingerprint(self.name, self.source)

    def load(self) -> Callable[..., Any]:
        """What fails inside it is the user's to fix, so it is never retried."""

        def guarded(call: Callable[[], Any]) -> Any:
            try:
                return call()
            except Exception as error:
                if type(error).__name__ == "OutOfMemoryError":
                    raise
                hint = " Its file may import only installed packages." * isinstance(error, ImportError)
                raise InputError(f"{self.public_name} failed with {type(error).__name__}: {error}.{hint}") from error

        function = guarded(lambda: getattr(self._module(), self.name))
        return lambda *arguments: guarded(lambda: function(*arguments))

    def _module(self) -> ModuleType:
        if not self.file:
            return import_module(self.module)
        module = sys.modules[f"cxr_own_{self.key}"] = ModuleType(f"cxr_own_{self.key}")
        exec(compile(self.source, self.file.name, "exec"), vars(module))
        return module


def _source(file: Location) -> str:
    try:
        return decode_source(file.read_bytes())
    except (SyntaxError, UnicodeDecodeError) as error:
        raise ValueError(f"{file} is not Python source ({error}). Save it as UTF-8.") from error
