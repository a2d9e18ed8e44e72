import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from workloads.cohort.identity import Identifiers, name_patients


def people(*images):
    return name_patients([Identifiers(*image, *[""] * (5 - len(image))) for image in images])[0]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(*[st.integers(1, 9)] * 4), min_size=1, max_size=10))
def test_images_are_of_one_person_exactly_when_identifiers_connect_them(images):
    strangers = [(n,) * 4 for n in range(100, 110)]  # so that no id is on most of the images
    ids = np.array([*images, *strangers])
    _, expected = connected_components((ids[:, None] == ids[None]).any(axis=2))
    names = np.array(people(*ids.astype(str).tolist()))
    assert np.array_equal(names[:, None] == names, expected[:, None] == expected)


@pytest.mark.parametrize(
    ("placeholder", "images", "others"), [("77", 3, 0), ("Anonymized", 2, 9), ("77", 6, 4), ("77", 30, 200)]
)
def test_a_placeholder_joins_nobody(placeholder, images, others):
    ids = [placeholder] * images + [f"id{n}" for n in range(others)]
    assert len(set(people(*((f"p{n}", "", each) for n, each in enumerate(ids))))) == images + others


def test_images_that_are_declared_apart_are_not_joined_by_a_placeholder_but_are_by_a_study():
    images = [("", "", "PAT1", study, f"image {n}") for n, study in enumerate(["1.1", "1.2", "1.2"])]
    assert people(*images) == ["image 0", "image 1", "image 1"]


def test_a_sheets_codes_are_not_taken_for_the_files_ids():
    assert people(("1", "", "2"), ("2", "", "3"), ("", "", "2")) == ["1", "2", "1"]
