"""A run's name says what it changed: from its study's first finished run, or until there is one, from the defaults."""

from collections.abc import Mapping
from contextlib import suppress

from orchestrator.planning import public_settings
from orchestrator.study import Study, parse_study
from workloads.cohort.store import Cohort
from workloads.errors import Damaged
from workloads.fingerprint import fingerprint
from workloads.learning.stage import ONLY_HOW
from workloads.storage import Location

MOST_NAMED = 3
LONGEST = 200
UNSET = "unset"


def name_by_changes(study: Study, cohort: Cohort) -> str | None:
    """None if nothing has changed."""
    now = _settings(study, cohort)
    plain = study.model_dump(include={"name", "findings", "recipe"}) | {"centres": study.centres}
    defaults = _settings(parse_study(plain | {"storage": study.storage}, study.name), cohort)
    first = defaults | {"recipe": "default"}
    with suppress(FileNotFoundError, Damaged):
        first = _first_file(study).read_json()
    changed = changes(first, now)
    if "recipe" in changed:  # which stands for all of its defaults
        changed = {key: value for key, value in changed.items() if key == "recipe" or value != defaults.get(key, UNSET)}
    return spell(changed)


def remember_first(study: Study, cohort: Cohort) -> None:
    if not (file := _first_file(study)).exists():
        file.write_json(_settings(study, cohort))


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    return {key: after.get(key, UNSET) for key in {**after, **before} if before.get(key) != after.get(key)}


def spell(changed: Mapping[str, str]) -> str | None:
    passed_over = ("name", *(f"train.{name}" for name in ONLY_HOW))
    words = [f"{key}={value}" for key, value in changed.items() if key not in passed_over]
    more = f" +{len(words) - MOST_NAMED} more" * (len(words) > MOST_NAMED)
    return " ".join(words[:MOST_NAMED])[:LONGEST] + more or None


def _settings(study: Study, cohort: Cohort) -> dict[str, str]:
    return public_settings(study) | {"cohort": cohort.fingerprint[:6]}


def _first_file(study: Study) -> Location:
    return study.storage / "launches" / f"first-{fingerprint(study.name)}.json"
