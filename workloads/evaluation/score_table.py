"""Another system's scores, read from a sheet and matched to a cohort's images."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from workloads.cohort.case import Case
from workloads.cohort.centre import TableFile
from workloads.cohort.sheets import SourceImage
from workloads.cohort.sheets.combine import IMAGE_HEADINGS
from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.matching import ImageIndex
from workloads.cohort.sheets.table import Table, each, listed, read_file
from workloads.cohort.sheets.words import EMPTY, fold, plain
from workloads.cohort.store import Cohort
from workloads.evaluation.metrics import logit, sigmoid
from workloads.evaluation.operating import OperatingPoint, OperatingPoints, fit_operating_points
from workloads.evaluation.scores import Scores
from workloads.evaluation.settings import ABNORMAL, EvaluationSettings
from workloads.storage import Location

CENTRE_HEADINGS = ("centre", "center", "hospital", "site")
NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d{1,3})?)\s*(%?)")
LARGEST_LOGIT = 30  # beyond it, probabilities would be rounded to 1


@dataclass(frozen=True, eq=False)
class ScoreTable:
    findings: tuple[str, ...]  # those of the study that it has a column for
    scale: str  # what its numbers were taken for
    logits: np.ndarray  # rows x findings; NaN where blank
    table: Table

    def scores(
        self, cases: Sequence[Case], files: Mapping[str, Sequence[SourceImage]], folders: Mapping[str, str]
    ) -> Scores:
        """Of every test image, and of the validation images that it has. `files` and `folders` are by centre."""
        faults, row_of = self.table.faults.fresh(), dict[str, int]()
        complete = ~np.isnan(self.logits).any(axis=1)
        for row, image_ids in enumerate(self._images(cases, files, folders, faults)):
            for image_id in image_ids if complete[row] else ():
                if not np.array_equal(self.logits[first := row_of.setdefault(image_id, row)], self.logits[row]):
                    numbers = self.table.numbers[first], self.table.numbers[row]
                    faults.add(
                        "one picture has different scores. Keep one row for it, or give each its `centre`.", numbers
                    )
        faults.raise_any()
        tested = [case for case in cases if case.split == "test"]
        for centre, count in Counter(case.centre for case in tested if case.image_id not in row_of).items():
            faults.add(
                f"{count:,} of the {sum(case.centre == centre for case in tested):,} test images of {centre} have no "
                "row, or a blank score. Leaving them out could flatter the system, so add them. `cxr ingest` lists "
                "each image's split in files.csv."
            )
        faults.raise_any()
        scored = [case.image_id for case in cases if case.split != "train" and case.image_id in row_of]
        return Scores.from_logits(scored, self.logits[[row_of[image_id] for image_id in scored]])

    def operating_points(
        self, cohort: Cohort, scores: Scores, settings: EvaluationSettings, all_tested: bool
    ) -> OperatingPoints:
        """As for a model, but a fixed threshold is the system's own, and applies to its scores as they were given."""

        def as_given(name: str, point: OperatingPoint) -> OperatingPoint:
            if not (fixed := settings.rule(name).fixed):
                return point
            # Less a rounding error, so that a score equal to the threshold is positive.
            threshold = float(sigmoid(point.calibrated(logit(np.array(fixed)) - 1e-9)))
            return replace(point, threshold=threshold, rule=f"fixed at {fixed:g} of the table's own scores")

        def converted(points: OperatingPoints) -> OperatingPoints:
            centres = {name: converted(own) for name, own in points.centres.items()}
            return replace(points, points=tuple(map(as_given, self.findings, points.points)), centres=centres)

        by_id, columns = {case.image_id: case for case in cohort.cases}, list(map(cohort.findings.index, self.findings))
        cases = [
            replace(case, labels=tuple(case.labels[i] for i in columns), split="test" if all_tested else case.split)
            for case in map(by_id.__getitem__, scores.image_ids.tolist())
        ]
        rules = {name: rule for name, rule in settings.thresholds.items() if name in (*self.findings, ABNORMAL)}
        known = settings.model_copy(update={"thresholds": rules})
        return converted(fit_operating_points(self.findings, cases, scores.logits, known))

    def warnings(self, cohort: Cohort, points: OperatingPoints, settings: EvaluationSettings) -> Iterator[str]:
        yield "The scores are another system's. Whether it learnt from these test patients cannot be checked."
        if lacking := [name for name in cohort.findings if name not in self.findings]:
            yield f"The table has no column for {', '.join(lacking)}, so macro AUC and abnormal cover only the rest."
        unfitted = [name for name, point in points.by_outcome.items() if not (point.positives and point.negatives)]
        if names := [name for name in unfitted if name != ABNORMAL and not settings.rule(name).fixed]:
            yield (
                f"No threshold could be fitted for {', '.join(names)}, so it is 0.5. Add the validation images' "
                "scores, or give the system's own threshold, as in evaluation.threshold=0.3."
            )

    def _images(
        self,
        cases: Sequence[Case],
        files: Mapping[str, Sequence[SourceImage]],
        folders: Mapping[str, str],
        faults: Faults,
    ) -> list[set[str]]:
        """The ids of the pictures that each row means."""
        cells, known = self.table.cells("image"), {case.image_id for case in cases}
        for cell, rows in self.table.by_cell("centre").items():
            if cell and fold(cell) not in map(fold, files):
                faults.add(f"{self.table.name('centre')} names no centre of the study: {', '.join(files)}.", rows)
        by_folder = each([re.sub(r"[^/\\]*$", "", cell) for cell in cells], lambda path: _centre_of(path, folders))
        named = [fold(given or found) for given, found in zip(self.table.cells("centre"), by_folder, strict=True)]
        found = {}
        for centre, own in files.items():
            wanted = [name in ("", fold(centre)) and cell not in known for cell, name in zip(cells, named, strict=True)]
            found[fold(centre)] = ImageIndex(own).resolve(self.table.only(wanted).by_cell("image"), None, faults)
        meant = []
        for cell, name, number in zip(cells, named, self.table.numbers, strict=True):
            fits = (own.get(cell, ()) for centre, own in found.items() if name in ("", centre))
            pictures = {frozenset(image.picture for image in images if image.picture) for images in fits} - {
                frozenset()
            }
            if len(pictures) > 1:
                faults.add("several centres have an image of this name. Add a column `centre`.", [number])
            meant.append({cell} if cell in known else set().union(*pictures))
        return meant


def read_score_table(file: Location, findings: Sequence[str]) -> ScoreTable:
    faults, anchors = Faults("", "scores", f"The table of scores {file}"), list(map(fold, IMAGE_HEADINGS.split()))
    table = read_file(TableFile(file=file), anchors, {*map(fold, findings), *CENTRE_HEADINGS}, faults)
    folded = list(map(fold, table.headings))
    if not set(anchors) & set(folded):
        raise faults.error(f"it has no column `image`. {listed(table.headings)}")
    if not (own := tuple(name for name in findings if fold(name) in folded)):
        raise faults.error(f"it has no column for {', '.join(findings)}. {listed(table.headings)} Rename them.")
    for name in own:
        if folded.count(fold(name)) > 1:
            raise faults.error(f"it has two columns for {name}. Delete one.")
    places = [table.anchor, *(folded.index(heading) for heading in CENTRE_HEADINGS if heading in folded)]
    table = replace(table, places=dict(zip(("image", "centre"), places, strict=False)))
    table.filled("image")
    values = np.column_stack([_numbers(table, folded.index(fold(name))) for name in own])
    faults.raise_any()
    if np.isnan(values).all():
        raise faults.error("it holds no score. It needs a row for each test image.")
    return ScoreTable(own, *_as_logits(values, faults), table)


def _numbers(table: Table, place: int) -> np.ndarray:
    def read(cell: str) -> float:
        if number := NUMBER.fullmatch(plain(cell)):
            return float(number[1].replace(",", ".")) / (100 if number[2] else 1)
        return np.nan if fold(cell) in EMPTY else np.inf

    values = np.array(each(table.column(place), read), float)
    if wrong := [number for number, value in zip(table.numbers, values, strict=True) if np.isinf(value)]:
        table.faults.add(f"{table.name_at(place)} holds no number. Write a score such as 0.83.", wrong)
    return values


def _as_logits(values: np.ndarray, faults: Faults) -> tuple[str, np.ndarray]:
    """Each reading keeps the order of the scores, and so the AUC."""
    least, most = np.nanmin(values), np.nanmax(values)
    if least < 0:
        return "logits", values / max(-least / LARGEST_LOGIT, most / LARGEST_LOGIT, 1)
    if most > 100:
        raise faults.error(f"its scores run up to {most:g}. Give probabilities, percentages or logits.")
    logits = logit(shares := values / 100 if most > 1 else values)
    # A rounded 0 or 1 goes just beyond the other scores. At infinity, it would bend the calibration.
    reach = np.abs(logits[(shares > 0) & (shares < 1)]).max(initial=4) + 1
    return "percentages" if most > 1 else "probabilities", logits.clip(-reach, reach)


def _centre_of(path: str, folders: Mapping[str, str]) -> str:
    """The centre that has more of its last folders in this path than any other has."""
    path, depths = "/" + path.replace("\\", "/"), {}
    for centre, folder in folders.items():
        parts = folder.strip("/").split("/")
        depths[centre] = sum(f"/{'/'.join(parts[start:])}/" in path for start in range(len(parts)))
    best = [centre for centre, depth in depths.items() if depth and depth == max(depths.values())]
    return best[0] if len(best) == 1 else ""
