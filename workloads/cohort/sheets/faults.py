"""All that is wrong with one sheet, told in one message that is safe to leave in a job's log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from workloads.errors import InputError

MOST_FAULTS = 20
MOST_ROWS = 10
# Ids, dates, UIDs, paths and file names. One reaches a label's column when a row slips or a heading is wrong.
IDENTIFYING = re.compile(r"\w.*\d|[\\^@]|\.[^\W\d]|/.*/|.{41}", re.DOTALL)
HARMLESS = re.compile(r"-?\d([.,]\d\d?)?|#[A-Z/0]+[!?]?")  # a small number, or a failed formula


@dataclass
class Faults:
    """Gathers rows under each cause, so that one run shows everything there is to mend."""

    title: str  # names the centre and the file
    unit: str = "row"
    rows_by_cause: dict[str, list[int]] = field(default_factory=dict)
    identifiers: set[str] = field(default_factory=set)  # the sheet's own image names and patient ids

    def quoted(self, word: str) -> str:
        """A cell's text for a message, unless it might identify someone."""
        if HARMLESS.fullmatch(word) or not (word in self.identifiers or IDENTIFYING.search(word)):
            return repr(word)
        return "a value (not shown, since it may identify someone)"

    def add(self, cause: str, rows: Iterable[int] = ()) -> None:
        self.rows_by_cause.setdefault(cause, []).extend(rows)

    def error(self, cause: str) -> InputError:
        """For a fault that leaves nothing more to check."""
        return InputError(f"{self.title}: {cause}")

    def raise_any(self) -> None:
        lines = [self._place(rows) + cause for cause, rows in self.rows_by_cause.items()]
        if len(lines) > MOST_FAULTS:
            lines[MOST_FAULTS:] = [f"and {len(lines) - MOST_FAULTS:,} more faults."]
        if lines:
            raise InputError("\n  ".join([f"{self.title}:", *lines]))

    def _place(self, rows: list[int]) -> str:
        if not (rows := sorted(set(rows))):
            return ""
        more = f" and {len(rows) - MOST_ROWS:,} more" if len(rows) > MOST_ROWS else ""
        return f"{self.unit}{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:MOST_ROWS]))}{more}: "
