"""All that is wrong with one sheet, told in one message that is safe to leave in a job's log.

A message gives rows and columns, and never a cell's text: a row whose cells slipped can hold a name anywhere.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from workloads.cohort.sheets.records import Problem, Remark
from workloads.errors import InputError

MOST_FAULTS = 20
MOST_ROWS = 10
PART = 10**8  # the rows of the second stacked file are numbered from here, and so on


class SheetError(InputError):
    """A sheet is wrong. `cells` has the text that the message leaves out, for the private folder."""

    def __init__(self, message: str, cells: Sequence[tuple[str, Problem]] = ()) -> None:
        super().__init__(message)
        self.cells = list(cells)  # each with its centre

    @staticmethod
    def of(errors: Sequence["SheetError"]) -> "SheetError":
        return SheetError("\n".join(map(str, errors)), [cell for error in errors for cell in error.cells])


@dataclass
class Faults:
    """Gathers rows under each cause, so that one run shows everything there is to fix."""

    centre: str
    role: str  # labels, lesions, corrections or splits
    title: str  # names the centre and the file
    unit: str = "row"
    stacked: Sequence[str] = ()  # the names of the files after the first
    rows_by_cause: dict[str, list[int]] = field(default_factory=dict)
    cells: list[Remark] = field(default_factory=list)

    def fresh(self) -> "Faults":
        return replace(self, rows_by_cause={}, cells=[])

    def about(self, file: object) -> "Faults":
        """For a further file that goes with this sheet."""
        return Faults(self.centre, self.role, f"{self.centre}'s sheet {file}")

    def add(self, cause: str, rows: Iterable[int] = (), cell: str | None = None) -> None:
        self.rows_by_cause.setdefault(cause, []).extend(rows := list(rows))
        if cell is not None:
            self.cells.append((cause, rows, cell))

    def error(self, cause: str) -> SheetError:
        """For a fault that leaves nothing more to check."""
        return SheetError(f"{self.title}: {cause}")

    def raise_any(self) -> None:
        lines = [self._place(rows) + cause for cause, rows in self.rows_by_cause.items()]
        if len(lines) > MOST_FAULTS:
            lines[MOST_FAULTS:] = [f"and {len(lines) - MOST_FAULTS:,} more faults."]
        if lines:
            cells = [
                (self.centre, Problem(cause, sheet, tuple(numbers), cell))
                for cause, rows, cell in self.cells
                for sheet, numbers in list(self._by_sheet(rows)) or [(self.role, [])]
            ]
            raise SheetError("\n  ".join([f"{self.title}:", *lines]), cells)

    def problems(self, remarks: Iterable[Remark]) -> list[Problem]:
        """One problem for each kind of remark and each file."""
        cells: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
        for kind, rows, cell in remarks:
            for sheet, numbers in self._by_sheet(rows):
                cells[kind, sheet] |= dict.fromkeys(numbers, cell)
        return [
            Problem(kind, sheet, tuple(sorted(by_row)), "\n".join(f"{row}: {by_row[row]}" for row in sorted(by_row)))
            for (kind, sheet), by_row in cells.items()
        ]

    def _by_sheet(self, rows: Iterable[int]) -> Iterator[tuple[str, list[int]]]:
        for part, numbers in groupby(sorted(set(rows)), lambda row: row // PART):
            yield f"{self.role} in {self.stacked[part - 1]}" if part else self.role, [row % PART for row in numbers]

    def _place(self, rows: list[int]) -> str:
        places = []
        for sheet, numbers in self._by_sheet(rows):
            more = f" and {len(numbers) - MOST_ROWS:,} more" if len(numbers) > MOST_ROWS else ""
            listed = ", ".join(map(str, numbers[:MOST_ROWS]))
            places.append(f"{self.unit}{'s' * (len(numbers) > 1)} {listed}{more}{sheet.removeprefix(self.role)}")
        return "; ".join(places) + ": " if places else ""
