"""A label sheet's findings, in any of its three layouts, as labels for each row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from workloads.cohort.centre import LabelSheet
from workloads.cohort.sheets.faults import quoted
from workloads.cohort.sheets.records import Labels
from workloads.cohort.sheets.table import Table
from workloads.cohort.sheets.words import EMPTY, NORMAL, UNCERTAIN, Vocabulary, fold, fold_value, truth_words

DECLARE_BLANK = "Say what that means with `blank: absent` or `blank: unknown` beside `file`."
NORMAL_AND_NOT = "the image is called normal and also has a finding. Keep one of the two."


def any_present(labels: Iterable[bool | None]) -> bool | None:
    """The label of a finding that has several words, such as nodule and mass."""
    seen = set(labels)
    return True if True in seen else None if None in seen else False


def rows_by_cell(cells: Sequence[str], rows: Iterable[int]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for cell, row in zip(cells, rows, strict=True):
        groups[cell].append(row)
    return groups


@dataclass(frozen=True)
class LabelReader:
    table: Table
    sheet: LabelSheet
    vocabulary: Vocabulary

    def read(self) -> list[Labels]:
        """The labels of each row's image. A finding that the centre does not label is unknown."""
        places, declared = self.table.places, self.sheet.columns
        wide = any(self.vocabulary.meanings.get(fold(heading)) for heading in self.table.headings)
        if declared.findings:
            labels = self._lists("findings")
        elif "finding" in places and (declared.finding or not wide):
            labels = self._long_with_values() if "value" in places else self._long()
        elif "findings" in places and not wide:
            labels = self._lists("findings")
        else:
            labels = self._wide()
        skip = self.vocabulary.unlabelled
        masked = {
            row: tuple(None if n in skip else label for n, label in enumerate(row)) for row in set(labels)
        }
        return [masked[row] for row in labels]

    def _wide(self) -> list[Labels]:
        table, vocabulary = self.table, self.vocabulary
        columns = [
            [
                n
                for n, heading in enumerate(table.headings)
                if place in vocabulary.meanings.get(fold(heading), ())
            ]
            if place not in vocabulary.unlabelled
            else []
            for place in range(len(vocabulary.findings))
        ]
        self._check_wide_headings(columns)
        truths = self._truths({n: table.column(n) for group in columns for n in group})
        by_finding = [
            truths[group[0]]
            if len(group) == 1
            else [any_present(row) for row in zip(*(truths[n] for n in group), strict=True)]
            if group
            else [None] * len(table.rows)
            for group in columns
        ]
        return list(zip(*by_finding, strict=True))

    def _check_wide_headings(self, columns: list[list[int]]) -> None:
        table, vocabulary = self.table, self.vocabulary
        found = [n for n, group in enumerate(columns) if group or n in vocabulary.unlabelled]
        if missing := [finding for n, finding in enumerate(vocabulary.findings) if n not in found]:
            table.faults.add(
                f"it has no column for {', '.join(missing)}. {table.listed()} Give this centre's headings under "
                "`names`, or name a column of findings with `columns: {findings: ...}`, or list what this "
                "centre never labelled under `unlabelled`."
            )
            return
        # A misspelt second column, `Mas` beside `Nodule`, would turn its positives into negatives.
        headings = {fold(heading): heading for heading in table.headings}
        unused = [word for word, places in vocabulary.meanings.items() if places and word not in headings]
        for word, heading in headings.items():
            if word not in vocabulary.meanings and get_close_matches(word, unused, n=1, cutoff=0.85):
                table.faults.add(f"the heading {vocabulary.unknown(heading)}")

    def _truths(self, columns: dict[int, list[str]]) -> dict[int, list[bool | None]]:
        """Columns of yes and no. Each distinct value is read once, since a long sheet has few."""
        values = {cell: fold_value(cell) for cells in columns.values() for cell in set(cells)}
        meanings = truth_words(self.sheet, set(values.values()))
        truths = {}
        for place, cells in columns.items():
            name, truth = f"column {self.table.headings[place]!r}", {}
            for cell, rows in rows_by_cell(cells, self.table.numbers).items():
                truth[cell] = meanings.get(values[cell])
                if values[cell] in meanings:
                    continue
                if values[cell] in EMPTY:
                    truth[cell] = self._blank(f"{name} is blank.", rows)
                else:
                    self.table.faults.add(
                        f"{name} holds {quoted(cell)}, which is neither yes nor no. Mend it, or list it under "
                        "`present`, `absent` or `uncertain` beside `file`.",
                        rows,
                    )
            truths[place] = [truth[cell] for cell in cells]
        return truths

    def _blank(self, what: str, rows: Iterable[int]) -> bool | None:
        if self.sheet.blank is None:
            self.table.faults.add(f"{what} {DECLARE_BLANK}", rows)
        return False if self.sheet.blank == "absent" else None

    def _lists(self, role: str) -> list[Labels]:
        cells = self.table.cells(role)
        groups = rows_by_cell(cells, self.table.numbers)
        labels = {cell: self._list(cell, role, rows) for cell, rows in groups.items()}
        return [labels[cell] for cell in cells]

    def _list(self, cell: str, role: str, rows: list[int]) -> Labels:
        """What a list leaves out is absent, and `nodule?` is uncertain."""
        meanings, count = self.vocabulary.meanings, len(self.vocabulary.findings)
        words = [cell] if fold(cell) in meanings else self.vocabulary.words_in(cell)
        if fold(cell) not in meanings:
            if fold(cell) in EMPTY or not (words or cell.startswith("[")):
                return (self._blank(f"{self.table.name(role)} is blank.", rows),) * count
            if fold_value(cell) in UNCERTAIN or fold(cell) in map(fold, self.sheet.uncertain):
                return (None,) * count
        labels: list[bool | None] = [False] * count
        for word in words:
            certain = word.strip("? ")
            if fold(certain) not in meanings and not self._is_normal(word):
                self.table.faults.add(self.vocabulary.unknown(word), rows)
            for place in meanings.get(fold(certain), ()):
                labels[place] = True if word == certain else labels[place] or None
        if True in labels and any(map(self._is_normal, words)):
            self.table.faults.add(NORMAL_AND_NOT, rows)
        return tuple(labels)

    def _is_normal(self, word: str) -> bool:
        folded = fold(word)
        return (
            folded in NORMAL or folded in map(fold, self.sheet.absent)
        ) and not self.vocabulary.meanings.get(folded)

    def _long(self) -> list[Labels]:
        """Each row names a finding that its image has."""
        self._refuse_unread_values()
        table, labels, cells = self.table, self._lists("finding"), self.table.cells("finding")
        normal = set(filter(self._is_normal, set(cells)))
        for group in rows_by_cell(table.cells("image"), range(len(cells))).values():
            if len(group) > 1:
                merged = tuple(map(any_present, zip(*(labels[n] for n in group), strict=True)))
                if True in merged and any(cells[n] in normal for n in group):
                    table.faults.add(NORMAL_AND_NOT, (table.numbers[n] for n in group))
                for n in group:
                    labels[n] = merged
        return labels

    def _refuse_unread_values(self) -> None:
        """Overlooking a column of yes and no would make a positive of every row."""
        table = self.table
        for place, heading in enumerate(table.headings):
            if place in table.places.values() or fold(heading) in self.vocabulary.meanings:
                continue
            values = set(map(fold_value, set(table.column(place)))) - EMPTY
            meanings = truth_words(self.sheet, values)
            if values <= meanings.keys() and {True, False} <= {meanings[value] for value in values}:
                table.faults.add(
                    f"column {quoted(heading)} may say whether each row's finding is present. If so, give it as "
                    "`columns: {value: ...}`; if not, list its heading under `ignore`."
                )

    def _long_with_values(self) -> list[Labels]:
        """Each row says yes or no to one finding, and a finding with no row counts as a blank."""
        table, place = self.table, self.table.places["value"]
        truths, cells = self._truths({place: table.column(place)})[place], table.cells("finding")
        words = {cell: fold(cell) for cell in set(cells)}
        for cell, rows in rows_by_cell(cells, table.numbers).items():
            if words[cell] not in self.vocabulary.meanings and not self._is_normal(cell):
                table.faults.add(self.vocabulary.unknown(cell), rows)
        images, labels = table.cells("image"), {}
        for image, group in rows_by_cell(images, range(len(cells))).items():
            said: dict[str, int] = {}
            for n in group:
                if truths[first := said.setdefault(words[cells[n]], n)] != truths[n]:
                    table.faults.add(
                        "one image has different answers for one finding. Keep the right row.",
                        (table.numbers[first], table.numbers[n]),
                    )
            labels[image] = self._answers(
                {word: truths[n] for word, n in said.items()}, table.numbers[group[0]]
            )
        return [labels[image] for image in images]

    def _answers(self, said: dict[str, bool | None], row: int) -> Labels:
        vocabulary = self.vocabulary
        given: dict[int, bool | None] = {}
        normal = False
        for word, truth in said.items():
            for place in (places := vocabulary.meanings.get(word, ())):
                given[place] = any_present((truth, given[place])) if place in given else truth
            normal |= bool(truth and not places and self._is_normal(word))
        if normal and True in given.values():
            self.table.faults.add(NORMAL_AND_NOT, [row])
        for place, finding in enumerate(vocabulary.findings):
            if place not in given and not normal and place not in vocabulary.unlabelled:
                given[place] = self._blank(f"the image has no row for {finding}.", [row])
        return tuple(given.get(place, False) for place in range(len(vocabulary.findings)))
