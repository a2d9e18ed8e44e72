from dataclasses import replace

import numpy as np
import pytest

from workloads.cohort.case import Case, label_matrix
from workloads.evaluation.suspects import describe, second_opinion, suspect
from workloads.phantom.cohort import plan_exams
from workloads.phantom.exposure import expose

SPLIT_OF = ("train",) * 7 + ("validation", "test", "test")


def case(number, *labels, centre="A"):
    return Case(f"{number:04}", f"patient {number // 2}", centre, SPLIT_OF[number // 2 % 10], labels)


@pytest.fixture(scope="module")
def separable():
    """The first finding shows in the features. The second is noise, and nobody has the third."""
    random = np.random.default_rng(0)
    labels = random.random((600, 3)) < [0.3, 0.3, 0]
    features = random.normal(size=(600, 20)).astype(np.float32) / 20
    features[:, 0] += labels[:, 0]
    return [case(number, *row) for number, row in enumerate(labels.tolist())], features


def flipped(cases, rows):
    return [replace(c, labels=(not c.labels[0], *c.labels[1:])) if i in rows else c for i, c in enumerate(cases)]


def test_flipped_labels_are_suspect_in_every_split_and_no_others(separable):
    cases, features = separable
    noisy = flipped(cases, rows := range(0, 600, 23))
    assert {noisy[row].split for row in rows} == set(SPLIT_OF)
    seen, noise, absent = suspect(noisy, second_opinion(noisy, features)).T
    assert np.flatnonzero(seen).tolist() == list(rows)
    assert noise.mean() < 0.01
    assert not absent.any()


def test_a_patients_labels_have_no_say_in_their_own_score_even_where_they_could_be_memorised(separable):
    cases, features = separable
    features = np.hstack([features, 5 * np.eye(300, dtype=np.float32).repeat(2, axis=0)])  # these name the patient
    before, after = (second_opinion(each, features)[:2, 0] for each in (cases, flipped(cases, (0, 1))))
    assert after == pytest.approx(before, abs=0.03)  # the calibration sees every label


def test_test_labels_and_pseudonyms_have_no_say_at_all(separable):
    cases, features = separable
    other = flipped(cases, {row for row, each in enumerate(cases) if each.split == "test"})
    other = [replace(each, patient=each.patient[::-1]) for each in other]
    np.testing.assert_array_equal(second_opinion(other, features), second_opinion(cases, features))


def test_a_centres_prevalence_and_unknown_labels_make_nothing_suspect(separable):
    cases, features = separable
    common = [replace(c, centre="B", labels=(None, i % 10 > 0, None)) for i, c in enumerate(cases[:200])]
    mixed = common + cases[200:]
    opinion = second_opinion(mixed, features)
    assert [opinion[:200, 1].mean(), opinion[200:, 1].mean()] == pytest.approx([0.9, 0.3], abs=0.05)
    assert not suspect(mixed, opinion).any()


def test_with_only_test_images_there_is_no_opinion():
    cases = [replace(case(number, number % 2 == 0), split="test") for number in range(3)]
    features = describe(cases, lambda case: np.zeros((32, 32), np.uint16))
    assert np.isnan(second_opinion(cases, features)).all()


def test_wrong_labels_are_found_from_the_pictures_alone():
    exams = plan_exams(240, 0)
    pictures = {f"{i:04}": (4095 * expose(exam, 0, 96)[0]).astype(np.uint16) for i, exam in enumerate(exams)}
    cases = [case(i, "pleural_effusion" in exam.findings) for i, exam in enumerate(exams)]
    noisy = flipped(cases, rows := range(0, 240, 30))
    opinion = second_opinion(noisy, describe(noisy, lambda case: pictures[case.image_id]))
    worst = np.argsort(-np.abs(label_matrix(noisy) - opinion)[:, 0])[: len(rows)]
    assert len(set(worst) & set(rows)) >= 6
