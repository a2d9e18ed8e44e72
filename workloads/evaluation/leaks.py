"""Whether a model has met the patients whom it is to be tested on."""

from collections.abc import Sequence, Set

from workloads.cohort.case import Case, Split


def leaked_patients(seen: Set[str], cases: Sequence[Case], tested: Sequence[Split] = ("test",)) -> set[str]:
    """`seen` holds the image ids and pseudonyms that the model learnt from.

    Pseudonyms differ between storages, but any image that both hold links a patient.
    """
    met = {case.patient for case in cases if case.image_id in seen or case.patient in seen}
    return met & {case.patient for case in cases if case.split in tested}
