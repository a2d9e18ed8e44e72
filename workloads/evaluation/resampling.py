"""The patient bootstrap, as one sparse product for all resamples at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from workloads.cohort.case import Case
from workloads.fingerprint import fingerprint


def patient_numbers(cases: Sequence[Case]) -> np.ndarray:
    """Patients numbered in order of appearance, since their pseudonyms differ between storages."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(case.patient, len(numbers)) for case in cases], int)


@dataclass(frozen=True, eq=False)
class Resamples:
    """Some images, and how often each resample holds their patients. Resample 0 is the sample itself."""

    patients: np.ndarray  # for each image, a row of `counts`
    counts: np.ndarray  # patients x (1 + resamples)

    @staticmethod
    def draw(cases: Sequence[Case], resamples: int) -> "Resamples":
        patients = patient_numbers(cases)
        size = patients.max(initial=-1) + 1
        # Seeded by the images, so a result repeats and yet two centres are resampled independently.
        random = np.random.default_rng(int(fingerprint([case.image_id for case in cases]), 16))
        counts = np.ones((1 + resamples, size), np.uint8)
        for resample in counts[1:]:
            resample[:] = np.bincount(random.integers(size, size=size), minlength=size)
        return Resamples(patients, counts.T.astype(np.float32, order="C"))

    def __getitem__(self, images: np.ndarray) -> "Resamples":
        return Resamples(self.patients[images], self.counts)

    def totals(self, groups: np.ndarray, size: int) -> np.ndarray:
        """Groups x resamples: how many images each of `size` groups has. `groups` gives each image's."""
        members = csr_array((np.ones(len(groups), np.float32), (groups, self.patients)), shape=(size, len(self.counts)))
        return members @ self.counts

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of one value an image, in each resample. NaN where a resample has none of the images."""
        sums = [np.bincount(self.patients, weights, len(self.counts)) for weights in (values, None)]
        means = ratio(*(csr_array(np.array(sums, np.float32)) @ self.counts))
        means[0] = values.mean()
        return means

    def support(self) -> tuple[int, float]:
        """How many patients these images have, and Kish's effective number, were a patient's all alike."""
        each = np.bincount(self.patients)
        return int(np.count_nonzero(each)), float(each.sum() ** 2 / max(each @ each, 1))


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """In double precision, and NaN where `whole` is zero."""
    return np.divide(part, whole, out=np.full(len(whole), np.nan), where=whole > 0, dtype=np.float64)
