from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.phantom.cohort import CENTRES, plan_exams
from workloads.phantom.findings import FINDINGS


@pytest.mark.parametrize("seed", [0, 1])
def test_prevalences_are_the_papers_whatever_the_seed(seed):
    exams = plan_exams(1000, seed)
    # The paper's counts, scaled from 9,486 and 5,439 images to 500.
    quotas = {"AMC": (180, [50, 29, 15, 72, 17]), "SNUBH": (405, [109, 78, 93, 92, 87])}
    for centre, (abnormal, positives) in quotas.items():
        labels = [exam.findings for exam in exams if exam.centre.name == centre]
        assert len(labels) == 500
        assert sum(map(bool, labels)) == abnormal
        assert [sum(finding in label for label in labels) for finding in FINDINGS] == positives
        assert any(len(label) > 1 for label in labels)


def test_most_nodules_are_small_at_one_centre_only_and_a_few_labels_are_wrong():
    exams = plan_exams(1500, 0)
    sizes = [[e.nodule_size for e in exams if e.centre == centre and "nodule" in e.findings] for centre in CENTRES]
    assert [set(each) for each in sizes] == [{0, 1, 2}] * 2  # or the size could not be told from the centre
    assert sizes[0].count(0) / len(sizes[0]) < 0.3 < 0.7 < sizes[1].count(0) / len(sizes[1])
    assert Counter(len({*exam.findings} ^ {*exam.labels}) for exam in exams) == {0: 1470, 1: 30}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(images=st.integers(20, 130), seed=st.integers(0, 2**64 - 1))
def test_even_a_small_cohort_has_every_finding_the_healthy_and_returning_patients(images, seed):
    exams = plan_exams(images, seed)
    assert len({exam.file for exam in exams}) == images
    assert len({(exam.patient, exam.centre) for exam in exams}) == len({e.patient.number for e in exams})
    for centre in CENTRES:
        own = [exam for exam in exams if exam.centre == centre]
        positives = Counter(finding for exam in own for finding in exam.findings)
        assert min(positives[finding] for finding in FINDINGS) >= (3 if images >= 60 else 1)
        assert any(not exam.findings for exam in own)
        assert all(len(set(exam.findings)) == len(exam.findings) <= 2 for exam in own)
        assert len({exam.patient for exam in own}) < len(own)
