"""Which patients are trained on, which choose the model, and which judge it."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from workloads.fingerprint import fingerprint
from workloads.settings import Settings

if TYPE_CHECKING:
    from workloads.cohort.case import Split

NO_FINDING = -1


class SplitSettings(Settings):
    """Shares of each centre's patients. The seed is not the study's, so runs over seeds share a test set."""

    train: float = Field(0.7, ge=0, le=1, description="The share of each centre's patients to train on.")
    validation: float = Field(0.1, ge=0, le=1, description="The share that chooses the epoch and the thresholds.")
    test: float = Field(0.2, ge=0, le=1, description="The share that the results are measured on.")
    seed: int = Field(
        0, description="Seeds the split. It is apart from `seed`, so that runs share their test patients."
    )
    folds: int | None = Field(
        None, ge=2, le=20, description="Cross-validate the train and validation patients in so many folds."
    )

    @model_validator(mode="after")
    def _add_up(self) -> Self:
        if not math.isclose(total := self.train + self.validation + self.test, 1, abs_tol=0.011):
            raise ValueError(f"train, validation and test add up to {total:g}. Make them add up to 1.")
        return self


@dataclass(frozen=True, slots=True)
class Candidate:
    """A patient, as the draw sees one."""

    name: str  # the same in any storage
    centre: str
    findings: frozenset[int]  # present in any of the patient's images
    allowed: "tuple[Split, ...]"  # only one for a patient who is already placed


def draw(patients: Sequence[Candidate], settings: SplitSettings) -> "dict[str, Split]":
    """Each patient's split by name, keeping the shares within each centre and finding.

    This is iterative stratification: patients with the rarest finding go first, each to the split that is
    furthest below its share of that finding. Placed patients count, so new ones even out the whole.
    """
    strata = {p.name: [(p.centre, f) for f in sorted(p.findings) or [NO_FINDING]] for p in patients}
    sizes = Counter(stratum for each in strata.values() for stratum in each)
    rarest = {name: min(each, key=sizes.__getitem__) for name, each in strata.items()}
    held: dict[tuple[str, int], Counter[Split]] = defaultdict(Counter)

    def turn(patient: Candidate) -> tuple[int, int, str]:
        return len(patient.allowed), sizes[rarest[patient.name]], fingerprint(settings.seed, patient.name)

    splits = {}
    for patient in sorted(patients, key=turn):
        counts = held[rarest[patient.name]]
        split = min(patient.allowed, key=lambda split: _fullness(counts[split], getattr(settings, split)))
        splits[patient.name] = split
        for stratum in strata[patient.name]:
            held[stratum][split] += 1
    return splits


def _fullness(count: int, share: float) -> float:
    """Sainte-Laguë's quotient, except that empty splits come first: without a positive there is no AUC."""
    if not share:
        return math.inf
    return (count + 0.5) / share if count else -share
