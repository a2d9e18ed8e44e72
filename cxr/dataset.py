"""A cohort for a training loop of the user's own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from workloads.cohort.case import SPLITS, label_matrix
from workloads.cohort.store import Cohort
from workloads.errors import InputError, suggestion
from workloads.learning.crops import render


class CohortDataset(Dataset[tuple[Any, Tensor]]):
    """Each item is an image and its labels, both float32.

    The image is 1 x side x side with bone bright, windowed as for our own networks, so that it spans about -2 to 2.
    The labels follow `findings`: 1, 0, or NaN where unknown. `cases` holds each item's id, patient and lesions.
    """

    def __init__(
        self, cohort: Cohort, split: str, centre: str | None, transform: Callable[[Tensor], Any] | None
    ) -> None:
        for kind, given, known in ("split", split, SPLITS), ("centre", centre, cohort.centres):
            if given is not None and given not in known:
                raise InputError(f"The cohort has no {kind} {given!r}. {suggestion(given, known)}")
        self._cohort, self.findings, self.transform = cohort.with_stored_pictures(), cohort.findings, transform
        self.cases = [case for case in cohort.cases if case.split == split and centre in (None, case.centre)]
        self.labels = torch.from_numpy(label_matrix(self.cases))

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> tuple[Any, Tensor]:
        image = render(torch.from_numpy(self._cohort.pixels(self.cases[index]))[None])[0]
        return self.transform(image) if self.transform else image, self.labels[index].clone()
