"""Place patients in splits: as the sheet says, else as before, else by a draw.

Patients who share a picture are taken to be one person, and no person is ever in two splits.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from workloads.cohort.case import SPLITS, Split
from workloads.cohort.split import Candidate, SplitSettings, draw


@dataclass(frozen=True, slots=True)
class Patient:
    pseudonym: str
    centre: str
    image_ids: frozenset[str]
    findings: frozenset[int]  # present in any image
    declared: Split | None = None  # by the sheet


@dataclass(frozen=True)
class Placement:
    splits: dict[str, Split]  # by pseudonym; lacks those who would have put a person in two splits
    persons: dict[str, str]  # by pseudonym, the one pseudonym that stands for all of a person's
    memory: dict[str, Split]  # the next call's `earlier`


def place(patients: Sequence[Patient], earlier: Mapping[str, Split], settings: SplitSettings) -> Placement:
    """`patients` come in an order that does not depend on their pseudonyms."""
    validating = {patient.centre for patient in patients if patient.declared == "validation"}
    allowed = {p.pseudonym: _allowed(p, earlier, p.centre in validating) for p in patients}
    persons = {}
    candidates = []
    for linked in _linked(patients):
        members, splits = _agreeing(linked, allowed)
        pictures = sorted(image_id for member in members for image_id in member.image_ids)
        if splits == SPLITS:  # a new name for a known picture, as when a centre is renamed
            splits = next(((earlier[known],) for known in pictures if known in earlier), SPLITS)
        findings = frozenset(finding for member in members for finding in member.findings)
        candidates.append(Candidate(pictures[0], members[0].centre, findings, splits))
        persons[pictures[0]] = members

    placement = Placement({}, {}, dict(earlier))
    for name, split in draw(candidates, settings).items():
        for member in persons[name]:
            placement.splits[member.pseudonym] = split
            placement.persons[member.pseudonym] = persons[name][0].pseudonym
            # A sheet's own split is not remembered, so that it ends with the sheet.
            if not member.declared:
                placement.memory.update(dict.fromkeys([member.pseudonym, *member.image_ids], split))
            elif member.declared == "train" and member.centre not in validating:
                placement.memory[_among_training(member)] = split
    return placement


def _allowed(patient: Patient, earlier: Mapping[str, Split], sheet_has_validation: bool) -> tuple[Split, ...]:
    if patient.declared == "train" and not sheet_has_validation:
        before = earlier.get(_among_training(patient))
        return (before,) if before else ("train", "validation")
    # When a sheet's codes are renumbered, the pictures still tell who was where.
    seen = [split for split in SPLITS if any(earlier.get(image_id) == split for image_id in patient.image_ids)]
    named = earlier.get(patient.pseudonym)
    settled = patient.declared or (seen[0] if seen and named and named not in seen else named)
    return (settled,) if settled else SPLITS


def _among_training(patient: Patient) -> str:
    """The memory's key for a draw between training and validation alone."""
    return f"{patient.pseudonym}/train"


def _agreeing(
    linked: list[Patient], allowed: Mapping[str, tuple[Split, ...]]
) -> tuple[list[Patient], tuple[Split, ...]]:
    """Those who can share a split, and which. Training wins a dispute: a model may have seen the person."""
    bound = [splits for member in linked if (splits := allowed[member.pseudonym]) != SPLITS]
    if not _common(bound):
        winner = next(split for split in SPLITS if any(split in splits for splits in bound))
        linked = [member for member in linked if winner in allowed[member.pseudonym]]
    return linked, _common([allowed[member.pseudonym] for member in linked])


def _common(choices: Sequence[tuple[Split, ...]]) -> tuple[Split, ...]:
    return tuple(split for split in SPLITS if all(split in splits for splits in choices))


def _linked(patients: Sequence[Patient]) -> Iterator[list[Patient]]:
    """The groups that shared pictures connect."""
    owners = defaultdict(list)
    for patient in patients:
        for image_id in patient.image_ids:
            owners[image_id].append(patient)
    seen = set()
    for first in patients:
        if first.pseudonym in seen:
            continue
        seen.add(first.pseudonym)
        group = [first]
        for member in group:  # grows while it is walked
            for other in (other for image_id in member.image_ids for other in owners.pop(image_id, ())):
                if other.pseudonym not in seen:
                    seen.add(other.pseudonym)
                    group.append(other)
        yield group
