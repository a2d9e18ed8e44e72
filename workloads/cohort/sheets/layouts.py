"""A label sheet in any of its layouts (a column, a list item or a row for each finding) as labels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches

from workloads.cohort.centre import LabelSheet
from workloads.cohort.sheets.masks import RUNS
from workloads.cohort.sheets.records import Labels
from workloads.cohort.sheets.table import Table, grouped, listed
from workloads.cohort.sheets.words import EMPTY, UNCERTAIN, Vocabulary, fold, truth_words

DECLARE_BLANK = "Say what that means with `blank: absent` or `blank: unknown` beside `file`."
FEW_ROWS = 20  # a shorter sheet easily lacks a finding by chance
MOST_VALUES = 1000  # a column with more holds neither findings nor answers
NORMAL_AND_NOT = "the image is called normal and also has a finding. Keep one of the two."


def labels_by_row(table: Table, sheet: LabelSheet, vocabulary: Vocabulary) -> list[Labels]:
    """The labels of each row's image. A finding that the centre does not label is unknown."""
    reader, places = _Reader(table, sheet, vocabulary), table.places
    role = "finding" if "finding" in places else "findings"
    has_columns = any(vocabulary.meanings.get(fold(heading)) for heading in table.headings)
    if sheet.columns.findings:
        labels = reader.lists("findings")
    elif role not in places or (has_columns and not sheet.columns.finding):
        labels = reader.columns()
    elif places.get("value", places[role]) != places[role]:
        labels = reader.rows_with_values(role)
    else:
        labels = reader.rows() if role == "finding" else reader.lists(role)
    reader.refuse_unmentioned(labels)
    masked = {
        row: tuple(None if n in vocabulary.unlabelled else label for n, label in enumerate(row)) for row in set(labels)
    }
    return [masked[row] for row in labels]


def _any_present(labels: Iterable[bool | None]) -> bool | None:
    """The label of a finding that has several words, such as nodule and mass."""
    seen = set(labels)
    return True if True in seen else None if None in seen else False


@dataclass
class _Reader:
    table: Table
    sheet: LabelSheet
    vocabulary: Vocabulary
    mentioned: set[int] = field(default_factory=set)  # the findings that have a row or a filled cell of their own

    def columns(self) -> list[Labels]:
        table, vocabulary = self.table, self.vocabulary
        groups: list[list[int]] = [[] for _ in vocabulary.findings]
        for column, heading in enumerate(table.headings):
            for place in set(vocabulary.meanings.get(fold(heading), ())) - vocabulary.unlabelled:
                groups[place].append(column)
        self._check_headings(groups)
        truths = self._truths([column for group in groups for column in group])
        filled = {column for column in truths if not set(map(fold, set(table.column(column)))) <= EMPTY}
        self.mentioned.update(place for place, group in enumerate(groups) if filled.intersection(group))
        by_finding = []
        for group in groups:
            answers = list(zip(*(truths[column] for column in group), strict=True)) or [()] * len(table.rows)
            merged = {answer: _any_present(answer) for answer in set(answers)}
            by_finding.append([merged[answer] for answer in answers])
        return list(zip(*by_finding, strict=True))

    def lists(self, role: str) -> list[Labels]:
        self._refuse_unread_findings()
        labels = {cell: self._list(cell, role, rows) for cell, rows in self.table.by_cell(role).items()}
        return [labels[cell] for cell in self.table.cells(role)]

    def rows(self) -> list[Labels]:
        """Each row names a finding that its image has."""
        self._refuse_unread_values()
        table, labels, cells = self.table, self.lists("finding"), self.table.cells("finding")
        normal = {cell for cell in set(cells) if fold(cell) in self.vocabulary.normal}
        for group in grouped(table.readings(), range(len(cells))).values():
            if len(group) > 1:
                merged = tuple(map(_any_present, zip(*(labels[n] for n in group), strict=True)))
                if True in merged and any(cells[n] in normal for n in group):
                    table.faults.add(NORMAL_AND_NOT, (table.numbers[n] for n in group))
                for n in group:
                    labels[n] = merged
        return labels

    def rows_with_values(self, role: str) -> list[Labels]:
        """Each row says yes or no to one finding, and a finding with no row counts as a blank."""
        table, column = self.table, self.table.places["value"]
        truths, cells, images = self._truths([column])[column], table.filled(role), table.readings()
        words, labels = {}, {}
        for cell, rows in table.by_cell(role).items():
            if cell:
                self.mentioned.update(self.vocabulary.places(cell, rows, table.faults, table.name(role)))
            words[cell] = fold(cell)
        for image, group in grouped(images, range(len(cells))).items():
            first: dict[str, int] = {}
            for n in group:
                if truths[earlier := first.setdefault(words[cells[n]], n)] != truths[n]:
                    table.faults.add(
                        "one image has conflicting answers for one finding. Keep one row.",
                        (table.numbers[earlier], table.numbers[n]),
                    )
            answers = {word: truths[n] for word, n in first.items()}
            labels[image] = self._from_answers(answers, table.numbers[group[0]])
        return [labels[image] for image in images]

    def refuse_unmentioned(self, labels: list[Labels]) -> None:
        """A finding that was added to the study would otherwise be absent wherever nobody looked for it."""
        table, vocabulary, distinct = self.table, self.vocabulary, set(labels)
        # Where other words are ignored, a sheet may look all normal only because none of its words is known.
        if len(labels) < FEW_ROWS or not (vocabulary.ignores_others or any(True in row for row in distinct)):
            return
        for place, finding in enumerate(vocabulary.findings):
            declared = place in self.mentioned | vocabulary.named | vocabulary.unlabelled
            if not declared and {row[place] for row in distinct} == {False}:
                table.faults.add(
                    f"no row mentions {finding}. If this centre never labelled it, list it under `unlabelled`. "
                    "If it was looked for and never seen, give this centre's word for it under `names`."
                )

    def _check_headings(self, groups: list[list[int]]) -> None:
        table, vocabulary = self.table, self.vocabulary
        lacking = [n for n, group in enumerate(groups) if not group and n not in vocabulary.unlabelled]
        if lacking:
            table.faults.add(
                f"it has no column for {', '.join(vocabulary.findings[n] for n in lacking)}. "
                f"{listed(table.headings)} Give this centre's headings under `names`, or a column that lists "
                "findings as `columns: {findings: ...}`, or what the centre never labelled as `unlabelled`."
            )
            return
        # A misspelt second column, `Mas` beside `Nodule`, would turn its positives into negatives.
        headings = {fold(heading): heading for heading in table.headings}
        unused = [word for word, places in vocabulary.meanings.items() if places and word not in headings]
        for word, heading in headings.items():
            if vocabulary.checks_spelling and not vocabulary.knows(word):
                for near in get_close_matches(word, unused, n=1, cutoff=0.85):
                    table.faults.add(
                        f"the heading {heading!r} is not a known finding. Did you mean "
                        f"{vocabulary.spellings[near]!r}? Correct it, or list it under `names` or `ignore`."
                    )

    def _truths(self, places: list[int]) -> dict[int, list[bool | None]]:
        """Columns of yes and no. Each distinct value is read once, since a long sheet has few."""
        table = self.table
        columns = {place: table.column(place) for place in places}
        values = {cell: fold(cell) for cells in columns.values() for cell in set(cells)}
        meanings = truth_words(self.sheet, set(values.values()))
        truths = {}
        for place, cells in columns.items():
            name, truth = table.name_at(place), dict[str, bool | None]()
            # A cell of run lengths is a drawn lesion, and beside those -1 means none.
            has_runs = fold(table.headings[place]) == "encodedpixels" or any(
                cell.count(" ") > 2 and RUNS.fullmatch(cell) for cell in set(cells)
            )
            for cell, rows in grouped(cells, table.numbers).items():
                truth[cell] = meanings.get(values[cell])
                if has_runs and (values[cell] == "-1" or RUNS.fullmatch(cell)):
                    truth[cell] = values[cell] != "-1"
                    continue
                if values[cell] in meanings:
                    continue
                if values[cell] in EMPTY:
                    truth[cell] = self._blank(f"{name} is blank.", rows)
                else:
                    table.faults.add(
                        f"{name} holds a value that is neither yes nor no. Correct it, or "
                        "list it under `present`, `absent` or `uncertain` beside `file`.",
                        rows,
                        cell,
                    )
            truths[place] = [truth[cell] for cell in cells]
        return truths

    def _blank(self, what: str, rows: Iterable[int]) -> bool | None:
        if self.sheet.blank is None:
            self.table.faults.add(f"{what} {DECLARE_BLANK}", rows)
        return False if self.sheet.blank == "absent" else None

    def _list(self, cell: str, role: str, rows: list[int]) -> Labels:
        """What a list leaves out is absent, and `nodule?` is uncertain."""
        vocabulary, count = self.vocabulary, len(self.vocabulary.findings)
        words = vocabulary.words_in(cell)
        if fold(cell) not in vocabulary.meanings:
            if fold(cell) in EMPTY or not (words or cell.startswith(("[", "{", "()"))):
                return (self._blank(f"{self.table.name(role)} is blank.", rows),) * count
            if fold(cell) in UNCERTAIN:
                return (None,) * count
        is_complete = vocabulary.unreadable.isdisjoint(map(fold, words))
        labels: list[bool | None] = [False if is_complete else None] * count
        for word in words:
            bare = word.strip("? ")
            for place in vocabulary.places(bare or word, rows, self.table.faults, self.table.name(role)):
                labels[place] = True if word == bare else labels[place] or None
        if True in labels and not vocabulary.ignores_others and not vocabulary.normal.isdisjoint(map(fold, words)):
            self.table.faults.add(NORMAL_AND_NOT, rows)
        return tuple(labels)

    def _unread_columns(self) -> Iterator[tuple[str, set[str]]]:
        """The heading and folded values of each column that has no role and is not ignored."""
        table = self.table
        for place, heading in enumerate(table.headings):
            is_read = not heading or place in table.places.values() or fold(heading) in self.vocabulary.meanings
            if not is_read and len(values := {row[place] for row in table.rows}) <= MOST_VALUES:
                yield heading, set(map(fold, values)) - EMPTY

    def _refuse_unread_findings(self) -> None:
        """Overlooking `finding 2` would turn its positives into negatives."""
        for heading, values in self._unread_columns():
            if 2 * sum(value in self.vocabulary.meanings for value in values) > len(values) and any(
                map(self.vocabulary.meanings.get, values)
            ):
                self.table.faults.add(
                    f"column {heading!r} also names findings. List all of an image's in one cell, as `a|b`, "
                    "or list this heading under `ignore`."
                )

    def _refuse_unread_values(self) -> None:
        """Overlooking a column of yes and no would make a positive of every row."""
        for heading, values in self._unread_columns():
            meanings = truth_words(self.sheet, values)
            known = values & meanings.keys()  # a few other words, such as `possible`, must not hide it
            if len(values - known) <= len(known) and {True, False} <= {meanings[value] for value in known}:
                self.table.faults.add(
                    f"column {heading!r} may say whether each row's finding is present. If so, give it as "
                    "`columns: {value: ...}`; if not, list its heading under `ignore`."
                )

    def _from_answers(self, answers: dict[str, bool | None], row: int) -> Labels:
        vocabulary = self.vocabulary
        given: dict[int, bool | None] = {}
        for word, truth in answers.items():
            for place in vocabulary.meanings.get(word, ()):
                given[place] = _any_present((truth, given[place])) if place in given else truth
        normal = any(truth and word in vocabulary.normal for word, truth in answers.items())
        if normal and True in given.values():
            self.table.faults.add(NORMAL_AND_NOT, [row])
        for place, finding in enumerate(vocabulary.findings):
            if place not in given and not normal and place not in vocabulary.unlabelled:
                given[place] = self._blank(f"the image has no row for {finding}.", [row])
        return tuple(given.get(place, False) for place in range(len(vocabulary.findings)))
