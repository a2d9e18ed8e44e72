"""Which run a launch belongs to.

Guarantee: an unfinished run keeps its cohort, whatever happens to the image files. It is left only because its
sheets were edited or the user asked, and never without saying how to continue it.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

from orchestrator import migration
from orchestrator.ingest.run import take_inventory
from orchestrator.lease import try_lease
from orchestrator.planning import public_settings
from orchestrator.runs import Run
from orchestrator.study import Study
from workloads.checksums import checksum
from workloads.cohort.centre import Centre
from workloads.cohort.ledger import STATUSES
from workloads.cohort.store import Cohort
from workloads.errors import CxrError, InputError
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
        sheets = {name: _checksum(centre) for name, centre in study.centres.items()}
        run = _latest_run(study, sheets) if resume in (AUTO, LATEST, NEVER) else _named_run(study, resume)
        launch = Launch(study, sheets, run, _stored_cohort(run) if run else None, continues=False)
        wanted = resume != NEVER and not (resume == AUTO and launch.edited)
        if resume not in (AUTO, LATEST, NEVER) and not (launch.its_cohort and launch.its_cohort.has_pictures):
            raise InputError(f"--resume: the cohort of run {resume} has been deleted. Leave the option out.")
        return replace(launch, continues=wanted and bool(launch.its_cohort and launch.its_cohort.has_pictures))

    @property
    def kept_cohort(self) -> Cohort | None:
        return self.its_cohort if self.continues else None

    @property
    def edited(self) -> list[str]:
        """The centres whose sheets differ from those that the unfinished run began with."""
        then = self.unfinished.sheets if self.unfinished else {}
        return [name for name, now in self.sheets.items() if now and then.get(name, now) != now]

    def begin(self, run: Run) -> Run:
        """The planned run as the storage knows it. The caller holds its lease."""
        earlier = self.unfinished if self.continues else None
        # A new release may give the same run another key.
        run = replace(run, sheets=earlier.sheets, token=earlier.token) if earlier else replace(run, sheets=self.sheets)
        run = run.begin()
        _pointer(self.study).write_json(run.folder.name)
        if earlier and earlier.folder != run.folder and earlier.token == run.token:
            earlier.folder.delete()
        return run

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
        if self.continues or not (left := self.unfinished) or left.folder == run.folder:
            return None
        said = f"This is a new run. It leaves run {left.folder.name} ({left.title}) unfinished"
        if self.edited:
            said += f", because the sheets of {', '.join(self.edited)} were edited"
        said += f": {_cohort_changes(self.its_cohort, cohort)}." if self.its_cohort else "."
        if left.stages == run.stages:
            said += " Training does not depend on what changed, so it goes on from that run's checkpoint."
        if not (self.its_cohort and self.its_cohort.has_pictures):
            return left, f"{said} That run cannot be continued, since its cohort has been deleted."
        return left, f"{said} To continue that run: {command} --resume {left.folder.name}"


def is_running(run: Run) -> bool:
    with try_lease(run.folder) as held:
        return not held


def _pointer(study: Study) -> Location:
    """Names the last run that was launched with these settings, until MLflow has all of it."""
    places = {name: centre.model_dump(mode="json") for name, centre in study.centres.items()}
    key = fingerprint(_method(public_settings(study)), study.model.weights, places)
    return study.storage / "launches" / f"{key}.json"


def _method(settings: dict[str, str]) -> dict[str, str]:
    passed_over = ("cohort", *(f"train.{name}" for name in ONLY_HOW))
    return {key: value for key, value in settings.items() if key not in passed_over and not key.startswith("version.")}


def _differing(study: Study, run: Run) -> list[str]:
    now = _method(public_settings(study))
    return [key for key, then in _method(run.settings).items() if now.get(key) != then]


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
    run = Run.open(study.storage / "runs" / key.rstrip("/").rpartition("/")[2])
    if differing := _differing(study, run):
        raise InputError(f"--resume: run {key} has other values of {', '.join(differing)}. Give the same ones.")
    return run


def _stored_cohort(run: Run) -> Cohort | None:
    with suppress(CxrError):
        return Cohort.open(run.storage / run.cohort)
    return None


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
    gone = sum(case.centre == centre and case.image_id not in stored for case in cohort.cases)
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
