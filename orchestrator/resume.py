"""Which run a launch belongs to.

Guarantee: an unfinished run keeps its cohort, whatever happens to the image files. It is left only because its
sheets were edited or the user asked, and never without saying how to continue it.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, replace

from orchestrator import migration
from orchestrator.activity import working
from orchestrator.ingest.run import take_inventory
from orchestrator.lease import is_held
from orchestrator.planning import public_settings
from orchestrator.references import find_run
from orchestrator.runs import Run
from orchestrator.study import Study
from workloads.checksums import checksum
from workloads.cohort.centre import Centre
from workloads.cohort.ledger import STATUSES
from workloads.cohort.store import Cohort
from workloads.errors import CxrError, Damaged, InputError
from workloads.fingerprint import fingerprint
from workloads.learning.stage import ONLY_HOW
from workloads.storage import Location

log = logging.getLogger(__name__)

AUTO, LATEST, NEVER = "auto", "latest", "never"


@dataclass(frozen=True)
class Launch:
    study: Study
    sheets: dict[str, str]  # by centre, a checksum of its sheets as they are now; empty if one cannot be read
    unfinished: Run | None  # the last run with these settings, or the one that was asked for
    its_cohort: Cohort | None  # None if that is gone
    continues: bool

    @staticmethod
    def of(study: Study, resume: str = AUTO) -> "Launch":
        """`resume` is `auto`, `latest` (even if its sheets were edited), `never`, or a run's key."""
        sheets = _checksums(study)
        run = _latest_run(study, sheets) if resume in (AUTO, LATEST, NEVER) else _named_run(study, resume)
        cohort = _stored_cohort(study.storage / run.cohort) if run else None
        launch = Launch(study, sheets, run, cohort, continues=False)
        possible = bool(cohort and cohort.has_pictures and set(cohort.centres) == set(study.centres))
        if resume not in (AUTO, LATEST, NEVER) and not possible:
            raise InputError(f"--resume: the cohort of run {resume} was deleted or has other centres. Leave it out.")
        return replace(launch, continues=possible and resume != NEVER and not (resume == AUTO and launch.edited))

    @property
    def kept_cohort(self) -> Cohort | None:
        return self.its_cohort if self.continues else None

    @property
    def edited(self) -> list[str]:
        """The centres whose sheets differ from those that the unfinished run began with."""
        return _edited(self.unfinished.sheets if self.unfinished else {}, self.sheets)

    def begin(self, run: Run) -> Run:
        """The planned run as the storage knows it. The caller holds its lease."""
        earlier = self.unfinished if self._is_same_run(run) else None
        run = replace(run, sheets=earlier.sheets, token=earlier.token) if earlier else replace(run, sheets=self.sheets)
        run = run.begin()
        _pointer(self.study).write_json(run.folder.name)
        if earlier and earlier.folder != run.folder and earlier.token == run.token:
            earlier.folder.delete()
        return run

    def _is_same_run(self, run: Run) -> bool:
        """A new release may give an unfinished run another key."""
        if not (self.continues and (earlier := self.unfinished)):
            return False
        same_training = earlier.stages == run.stages or migration.was_begun_by_release_0_1(earlier)
        return earlier.folder == run.folder or (same_training and not earlier.is_finished)

    def end(self, run: Run) -> None:
        if _pointer(self.study).read_json() == run.folder.name:
            _pointer(self.study).write_json(None)

    def warnings(self) -> list[str]:
        """What the cohort that is kept does not reflect."""
        if not (cohort := self.kept_cohort):
            return []
        changes = [f"the sheets of {name} were edited" for name in self.edited]
        changes += [f"the sheets of {name} cannot be read" for name, now in self.sheets.items() if not now]
        changes += filter(None, (_file_changes(self.study, cohort, name) for name in cohort.centres))
        if not changes:
            return []
        return [
            f"This run keeps the cohort that it began with. Since then {'; '.join(changes)}. "
            "Once it has finished, the same command starts a run on the present files."
        ]

    def left_behind(self, run: Run, cohort: Cohort, command: str) -> tuple[Run, str] | None:
        """The unfinished run that `run` takes the place of, and what to say of it."""
        if not (left := self.unfinished) or left.is_finished or left.folder == run.folder or self._is_same_run(run):
            return None
        said = f"This is a new run. It leaves run {left.folder.name} ({left.title}) unfinished"
        if self.continues:
            return left, f"{said}, because the starting weights or this release's training differ from that run's."
        if self.edited:
            said += f", because the sheets of {', '.join(self.edited)} were edited"
        said += f": {_cohort_changes(self.its_cohort, cohort)}." if self.its_cohort else "."
        if left.stages == run.stages:
            said += " Training does not depend on what changed, so it goes on from that run's checkpoint."
        if not (self.its_cohort and self.its_cohort.has_pictures):
            return left, f"{said} That run cannot be continued, since its cohort has been deleted."
        return left, f"{said} To continue that run: {command} --resume {left.folder.name}"


@contextmanager
def kept_cohorts(studies: Sequence[Study], job: str, ingest: Callable[[Study], Cohort]) -> Iterator[list[Cohort]]:
    """A cohort for each study of a search or comparison. One that was interrupted gets those that it began with."""
    with working(studies[0].storage), _kept_cohorts(studies, job, ingest) as cohorts:
        yield cohorts


@contextmanager
def _kept_cohorts(studies: Sequence[Study], job: str, ingest: Callable[[Study], Cohort]) -> Iterator[list[Cohort]]:
    storage, sheets = studies[0].storage, list(map(_checksums, studies))
    pointer = storage / "launches" / f"{job}-{fingerprint([_pointer(study).name for study in studies])}.json"
    cohorts = []
    with suppress(FileNotFoundError, Damaged):
        began = pointer.read_json()
        stored = [_stored_cohort(Location(place)) for place in began["cohorts"]]
        if any(map(_edited, began["sheets"], sheets)) or not all(each and each.has_pictures for each in stored):
            log.warning("The unfinished %s's sheets were edited or its cohort was deleted, so it starts anew.", job)
        else:
            cohorts, sheets = list(filter(None, stored)), began["sheets"]
            changes = (_file_changes(studies[0], cohorts[0], name) for name in studies[0].centres)
            if said := "; ".join(filter(None, changes)):
                log.warning("Warning: This %s keeps the cohort that it began with. Since then %s.", job, said)
    cohorts = cohorts or list(map(ingest, studies))
    pointer.write_json({"sheets": sheets, "cohorts": [cohort.location.uri for cohort in cohorts]})
    try:
        yield cohorts
    except InputError:
        pointer.delete()  # it could not work, and the files may be what the user corrects
        raise
    pointer.delete()


def is_running(run: Run) -> bool:
    return is_held(run.folder)


def _pointer(study: Study) -> Location:
    """Names the last run that was launched with these settings, until MLflow has all of it."""
    places = {name: centre.model_dump(mode="json") for name, centre in study.centres.items()}
    key = fingerprint(_method(public_settings(study)), study.model.weights, places)
    return study.storage / "launches" / f"{key}.json"


def _method(settings: dict[str, str]) -> dict[str, str]:
    passed_over = ("cohort", *(f"train.{name}" for name in ONLY_HOW))
    return {key: value for key, value in settings.items() if key not in passed_over and not key.startswith("version.")}


def _differing(study: Study, run: Run) -> list[str]:
    now, then = _method(public_settings(study)), _method(run.settings)
    keys = then.keys() | {key for key in now if key.startswith(("model.", "train.", "loss."))}
    return sorted(key for key in keys if now.get(key) != then.get(key))


def _latest_run(study: Study, sheets: dict[str, str]) -> Run | None:
    with suppress(FileNotFoundError, CxrError):
        return Run.open(study.storage / "runs" / key) if (key := _pointer(study).read_json()) else None
    same = [(began, run) for run, began in migration.unfinished_runs(study.storage) if not _differing(study, run)]
    if not same:
        return None
    began, run = max(same, key=lambda pair: pair[0])
    # It noted no checksums, so a sheet counts as edited if it is newer than the run.
    newer = (name for name, centre in study.centres.items() if _modified(centre.sheet_files) > began)
    return replace(run, sheets=sheets | dict.fromkeys(newer, "edited"))


def _named_run(study: Study, key: str) -> Run:
    run = find_run(key.rstrip("/").rpartition("/")[2], study.storage)
    if differing := _differing(study, run):
        raise InputError(f"--resume: run {key} has other values of {', '.join(differing)}. Give the same ones.")
    return run


def _stored_cohort(location: Location) -> Cohort | None:
    with suppress(CxrError):
        return Cohort.open(location)
    return None


def _edited(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name, sheets in now.items() if sheets and then.get(name, sheets) != sheets]


def _checksums(study: Study) -> dict[str, str]:
    return {name: _checksum(centre) for name, centre in study.centres.items()}


def _checksum(centre: Centre) -> str:
    """A folder of drawings counts by its listing, unless they lie among the images, whose changes are no edit."""
    try:
        places = (place for place in centre.sheet_files if not (centre.images / "").uri.startswith((place / "").uri))
        return fingerprint([list(map(astuple, each.files())) or checksum(each.read_bytes()) for each in places])
    except OSError:
        return ""


def _modified(files: Sequence[Location]) -> int:
    return max((file.filesystem.get_file_info(file.path).mtime_ns or 0 for file in files), default=0)


def _file_changes(study: Study, cohort: Cohort, centre: str) -> str:
    try:
        inventory = take_inventory(study, centre)
    except (CxrError, OSError):
        return f"the images of {centre} cannot be listed"
    stored = {record.picture.image_id for record in inventory.records() if record.picture}
    own = cohort.cases if inventory.kept_before else ()  # the ledger is empty once a release reads files anew
    gone = sum(case.centre == centre and case.image_id not in stored for case in own)
    new = len(inventory.files) - sum(cohort.summary["centres"][centre][status] for status in STATUSES) + gone
    counts = {"of the cohort's images are gone or changed": gone, "files are new or changed": new}
    return " and ".join(f"{count:,} {what} at {centre}" for what, count in counts.items() if count > 0)


def _cohort_changes(before: Cohort, after: Cohort) -> str:
    then, now = ({case.image_id: case for case in each.cases} for each in (before, after))
    counts = {"images added": len(now.keys() - then.keys()), "images removed": len(then.keys() - now.keys())}
    both = [(then[image_id], now[image_id]) for image_id in then.keys() & now.keys()]
    for field in "labels", "lesions", "split", "patient", "age", "sex", "view":
        counts[f"images with changed {field}"] = sum(getattr(a, field) != getattr(b, field) for a, b in both)
    return ", ".join(f"{what} {count:,}" for what, count in counts.items() if count) or "the cohort is the same"
