"""What a prediction job leaves in its output folder.

Guarantee: a row is reused only for the same file, unchanged, and the same model read in the same way. Each model
writes in a subfolder named by its fingerprint, so none replaces or inherits another's pictures.
"""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property

from workloads.cohort.private import write_table
from workloads.cohort.radiograph import READER_VERSION, ReadOptions
from workloads.cohort.radiograph.content import is_accepted
from workloads.cohort.sources import Source
from workloads.fingerprint import fingerprint
from workloads.learning.model import SavedModel
from workloads.prediction.reading import Wanted
from workloads.prediction.table import REASON, Cells, columns
from workloads.storage import Location

TABLE = "predictions.csv"
OUTPUTS = "outputs"
MODELS_FOLDER = re.compile(r"/model-[0-9a-f]{16}/")


@dataclass(frozen=True)
class Row:
    source: Source
    cells: Cells = field(default_factory=dict)
    reason: str = ""  # why it was not scored
    files: Sequence[str] = ()  # in the image's own folder


@dataclass(frozen=True)
class OutFolder:
    root: Location
    model: str  # its fingerprint
    options: ReadOptions
    wanted: Wanted
    accept: Sequence[str] = ()  # the files for which the picture check is overruled

    @staticmethod
    def of(
        root: Location, model: SavedModel, options: ReadOptions, wanted: Wanted, accept: Sequence[str] = ()
    ) -> "OutFolder":
        return OutFolder(root, model.fingerprint(), options, wanted, accept)

    def options_for(self, source: Source) -> ReadOptions:
        return replace(self.options, accept=is_accepted(source.path, self.accept))

    @cached_property
    def own(self) -> Location:
        return self.root / f"model-{fingerprint(self.model, astuple(self.options), READER_VERSION)}"

    @property
    def table(self) -> Location:
        return self.root / TABLE

    def is_result(self, source: Source) -> bool:
        """Whether this or another job wrote the file, as happens when an output folder is inside an input folder."""
        return source.location.name == TABLE or MODELS_FOLDER.search(source.location.uri) is not None

    def remember(self, rows: Iterable[Row]) -> None:
        """Only scored rows: a reason is quick to find again, and its cause may have been fixed."""
        if part := {self._state(row.source): (row.cells, row.files) for row in rows if not row.reason}:
            (self._parts / f"{uuid.uuid4().hex}.json").write_bytes(json.dumps(part).encode())

    def recall(self, sources: Sequence[Source]) -> Iterator[Row]:
        """The rows of those files that have not changed, and whose outputs are still there."""
        present = {entry.path for entry in self.own.files()}
        parts = [self._parts / entry.path for entry in self._parts.files() if entry.path.endswith(".json")]
        with ThreadPoolExecutor(16) as pool:
            known = {state: row for part in pool.map(Location.read_json, parts) for state, row in part.items()}
        for source in sources:
            cells, files = known.get(self._state(source), (None, ()))
            if cells and all(f"{source.own_name}/{name}" in present for name in files):
                yield Row(source, cells, "", files)

    def write_table(self, findings: Sequence[str], rows: Iterable[Row]) -> None:
        names = columns(findings)
        last = [OUTPUTS] if any(astuple(self.wanted)) else []

        def line(row: Row) -> list[str]:
            folder = f"{self.own.name}/{row.source.own_name}" if row.files else ""
            return [row.source.path, *(_text(row.cells.get(name)) for name in names), row.reason, *[folder] * len(last)]

        write_table(self.table, ["path", *names, REASON, *last], map(line, rows))

    @property
    def _parts(self) -> Location:
        return self.own / ".scored" / fingerprint(astuple(self.wanted))

    def _state(self, source: Source) -> str:
        return fingerprint(source.location.uri, source.size, source.modified_ns, self.options_for(source).accept)


def _text(value: float | None) -> str:
    """Calls are 1 and 0, as in a label sheet."""
    return "" if value is None else f"{value:.8g}"
