"""Cross-validation by patient within the train and validation splits. Nothing here imports PyTorch.

Guarantee: no patient is in two folds, and the test split is in none.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy

from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.evaluation.scores import Scores
from workloads.fingerprint import fingerprint
from workloads.storage import Location


@dataclass(frozen=True)
class Fold:
    number: int  # from 0
    count: int
    seed: int
    centres: tuple[str, ...]  # trained on

    def of(self, cohort: Cohort) -> Cohort:
        """With this fold's patients as the validation split, and the other folds' as the train split."""
        folds = assign([case for case in cohort.cases if self._is_pooled(case)], self.count, self.seed)
        cases = (
            replace(case, split="validation" if folds[case.patient] == self.number else "train")
            if self._is_pooled(case)
            else case
            for case in cohort.cases
        )
        return replace(cohort, cases=tuple(cases))

    def out_of_fold(self, cohort: Cohort) -> list[Case]:
        """The cases, with all that some fold validates on as the validation split."""
        return [replace(case, split="validation") if self._is_pooled(case) else case for case in cohort.cases]

    def _is_pooled(self, case: Case) -> bool:
        return case.split != "test" and case.centre in self.centres


def assign(cases: Sequence[Case], count: int, seed: int) -> dict[str, int]:
    """Each patient's fold. Patients are dealt out in turn, sorted by centre and by their rarest finding."""
    patients = defaultdict(list)
    for case in cases:
        patients[case.patient].append(case)
    present = {
        name: {i for case in own for i, label in enumerate(case.labels) if label} for name, own in patients.items()
    }
    sizes = Counter(finding for each in present.values() for finding in each)

    def turn(name: str) -> tuple[str, tuple[int, int], str]:
        first = min(patients[name], key=lambda case: case.image_id)  # a pseudonym differs between storages
        return (
            first.centre,
            min(((sizes[i], i) for i in present[name]), default=(0, 0)),
            fingerprint(seed, first.image_id),
        )

    return {name: place % count for place, name in enumerate(sorted(patients, key=turn))}


def pooled_scores(folds: Sequence[Scores]) -> Scores:
    """For each image, the mean over the folds that scored it: all for a test image, and otherwise the one."""
    ids, rows = np.unique(np.concatenate([each.image_ids for each in folds]), return_inverse=True)
    parts, counts = np.split(rows, np.cumsum([len(each.image_ids) for each in folds])[:-1]), np.bincount(rows)

    def mean(arrays: Sequence[np.ndarray]) -> np.ndarray:
        total = np.zeros((len(ids), *arrays[0].shape[1:]), np.float32)
        for own, array in zip(parts, arrays, strict=True):
            total[own] += array
        return (total.T / counts.astype(np.float32)).T.astype(arrays[0].dtype, order="C")

    return Scores(ids, *(mean([getattr(each, name) for each in folds]) for name in ("logits", "maps", "embeddings")))


def ensemble_weights(folds: Sequence[Location]) -> bytes:
    members = (safetensors.numpy.load(file.read_bytes()) for file in folds)
    return safetensors.numpy.save({f"members.{i}.{key}": t for i, own in enumerate(members) for key, t in own.items()})
