"""Which of a centre's images show the same person, by every identifier that the sheet and the files hold."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from workloads.cohort.sheets.words import person

ANONYMOUS = re.compile(r"anon\D*|unknown|none|null|n/?a|removed|de-?identified|patient|no.?id|[0\W_x]+", re.IGNORECASE)
# An id is an anonymiser's placeholder if it is on more than this share of the images, and this many patients have it.
CROWDS = ((0.5, 4), (0.05, 21))


class Identifiers(NamedTuple):
    """What names the patient of one image. Any may be blank."""

    in_sheet: str
    in_path: str
    in_file: str  # PatientID
    study: str  # StudyInstanceUID
    alone: str  # a name of the image's own, where the user says that it is another person
    second: str = ""  # from a second column of the sheet, such as MRN beside Subject


def name_patients(images: Sequence[Identifiers]) -> tuple[list[str], int]:
    """One name for all of a person's images, blank where there is none; and how many other names were joined to it."""
    given = [image.in_sheet or image.in_path for image in images]
    # Where the sheet names the patient of only some images, the files' own ids carry that name to the rest.
    carried = _sharing([image.in_file for image in images], given)
    uses = Counter(image.in_file for image in images)
    spellings: dict[str, str] = {}
    names = []
    for name, image in zip(given, images, strict=True):
        names_nobody = image.alone and _is_placeholder(image.in_file, uses[image.in_file] / len(images), 1)
        name = name or carried.get(person(image.in_file), ["" if names_nobody else image.in_file])[0]
        names.append(spellings.setdefault(person(name), name) or image.alone)

    order = {name: place for place, name in enumerate(dict.fromkeys(names))}
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while name in leaders:
            name = leaders[name]
        return name

    for kind in "second", "in_path", "in_file", "study":
        for group in _sharing([getattr(image, kind) for image in images], names).values():
            first, *others = sorted(set(map(leader, group)), key=order.__getitem__)
            leaders.update(dict.fromkeys(others, first))
    return [leader(name) for name in names], len(leaders)


def _sharing(ids: Sequence[str], names: Sequence[str]) -> dict[str, list[str]]:
    """The names that go with each id. Placeholders are left out."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    counts = Counter[str]()
    for each, name in zip(ids, names, strict=True):
        if each:
            counts[key := person(each)] += 1
            if name:
                groups[key].setdefault(person(name), name)
    return {
        key: list(group.values())
        for key, group in groups.items()
        if len(group) == 1 or not _is_placeholder(key, counts[key] / len(ids), len(group))
    }


def _is_placeholder(identifier: str, share: float, patients: int) -> bool:
    crowded = any(share > most and patients >= least for most, least in CROWDS)
    return share == 1 or crowded or bool(ANONYMOUS.fullmatch(identifier))
