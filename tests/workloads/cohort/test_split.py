from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from workloads.cohort.case import SPLITS
from workloads.cohort.patients import Patient, place
from workloads.cohort.split import SplitSettings

DEFAULT = SplitSettings()
properties = settings(derandomize=True, deadline=None, max_examples=200)


def patient(number, findings=(), centre="A", declared=None, pictures=None):
    return Patient(f"p{number}", centre, frozenset(map(str, pictures or [number])), frozenset(findings), declared)


def population(count):
    present = np.random.default_rng(0).random((count, 4)) < [0.3, 0.15, 0.05, 0.02]
    return [patient(n, np.flatnonzero(row).tolist(), "AAB"[n % 3]) for n, row in enumerate(present)]


# Few pictures, so that many patients share one.
tangles = st.lists(
    st.tuples(
        st.sets(st.integers(0, 2)),
        st.sampled_from("AB"),
        st.sampled_from([None, None, None, *SPLITS]),
        st.sets(st.integers(0, 30), min_size=1, max_size=2),
    ),
    max_size=25,
).map(lambda rows: [patient(number, *row) for number, row in enumerate(rows)])


@pytest.mark.parametrize("first", [3000, 40])
def test_shares_hold_within_each_centre_and_finding(first):
    patients = population(3000)
    splits = place(patients, place(patients[:first], {}, DEFAULT).memory, DEFAULT).splits
    counts = defaultdict(Counter)
    for each in patients:
        for finding in [*each.findings, "all"]:
            counts[each.centre, finding][splits[each.pseudonym]] += 1
    for count in counts.values():
        for split, share in zip(SPLITS, (0.7, 0.1, 0.2), strict=True):
            assert abs(count[split] - share * count.total()) <= 1 + 0.005 * count.total()


def test_three_positives_reach_all_three_splits():
    splits = place([patient(n, [0] * (n < 3)) for n in range(50)], {}, DEFAULT).splits
    assert {splits[f"p{n}"] for n in range(3)} == set(SPLITS)


def test_a_share_of_zero_gets_nobody():
    splits = place(population(50), {}, SplitSettings(train=0, validation=0, test=1)).splits
    assert set(splits.values()) == {"test"}


def test_shares_must_add_up():
    with pytest.raises(ValidationError, match=r"add up to 1\.1"):
        SplitSettings(test=0.3)


def test_patients_without_a_split_make_up_what_the_sheet_lacks():
    patients = [patient(n, declared="test" if n < 20 else None) for n in range(100)]
    assert Counter(place(patients, {}, DEFAULT).splits.values()) == {"train": 70, "validation": 10, "test": 20}


def test_the_sheets_split_ends_with_the_sheet():
    declared = [patient(n, declared="test" if n % 2 else "train") for n in range(50)]
    plain = [replace(each, declared=None) for each in declared]
    assert place(plain, place(declared, {}, DEFAULT).memory, DEFAULT).splits == place(plain, {}, DEFAULT).splits


@properties
@given(tangles)
def test_no_picture_is_in_two_splits_and_the_sheet_is_obeyed(patients):
    splits = place(patients, {}, DEFAULT).splits
    of_picture = {}
    for each in (each for each in patients if each.pseudonym in splits):
        split = splits[each.pseudonym]
        assert all(of_picture.setdefault(picture, split) == split for picture in each.image_ids)
        assert each.declared in (None, split) or (each.declared, split) == ("train", "validation")
    assert all(each.pseudonym in splits for each in patients if not each.declared)


@properties
@given(tangles, st.integers(0, 25))
def test_more_patients_move_no_earlier_one(patients, cut):
    # A sheet that gains its first validation rows replaces the validation split that was drawn for it.
    patients = [each for each in patients if each.declared != "validation"]
    before = place(patients[:cut], {}, DEFAULT)
    after = place(patients, before.memory, DEFAULT)
    assert all(after.splits.get(name, split) == split for name, split in before.splits.items())
    assert place(patients, after.memory, DEFAULT) == after


@properties
@given(tangles)
def test_pseudonyms_have_no_say(patients):
    renamed = [replace(each, pseudonym=each.pseudonym[::-1]) for each in patients]
    splits = place(patients, {}, DEFAULT).splits
    assert place(renamed, {}, DEFAULT).splits == {name[::-1]: split for name, split in splits.items()}
