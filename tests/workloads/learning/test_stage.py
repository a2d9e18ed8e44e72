from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.learning.made import make_cohort, plan
from workloads.cohort.case import Lesion
from workloads.errors import InputError
from workloads.learning.network import Network
from workloads.learning.optimiser import learning_rate, make_optimiser
from workloads.learning.sampling import Sampler
from workloads.learning.validation import selection_score


def folders(stages):
    return [stage.folder.name for stage in stages]


@pytest.mark.parametrize("change", [{"seed": 1}, {"rate": 1e-4}, {"mirror": False}, {"loss": {"map_weight": 7}}])
def test_a_changed_setting_never_meets_the_old_checkpoint(cohort, tmp_path, change):
    assert not set(folders(plan(cohort, tmp_path))) & set(folders(plan(cohort, tmp_path, **change)))


@pytest.mark.parametrize(
    "change",
    [{"workers": 4}, {"checkpoint_seconds": 1}, {"centres": ("B", "A")}, {"loss": {"class_weights": {"dark": 1}}}],
)
def test_how_the_work_is_done_does_not_rename_a_stage(cohort, tmp_path, change):
    assert folders(plan(cohort, tmp_path / "elsewhere", **change)) == folders(plan(cohort, tmp_path))


def edited(cohort, wanted, **changes):
    case = next(case for case in cohort.cases if wanted(case))
    return replace(cohort, cases=tuple(replace(each, **changes) if each is case else each for each in cohort.cases))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 159), st.sampled_from(["labels", "lesions", "age", "sex", "vendor", "patient", "image_id"]))
def test_a_stage_is_renamed_by_just_what_it_reads_of_a_case(cohort, number, field):
    case = cohort.cases[number]
    value = {"labels": (not case.labels[0], *case.labels[1:]), "lesions": (Lesion("dark", 0, 0, 1, 1),)}.get(field, "x")
    before, after = (plan(each, "/nowhere")[-1] for each in (cohort, edited(cohort, case.__eq__, **{field: value})))
    is_input = case.split != "test" and field in ("labels", "lesions", "image_id")
    assert (before.folder != after.folder) == is_input


def test_a_hospital_that_is_only_tested_on_is_no_input_of_training(cohort, tmp_path):
    for split, centres in ("test", "all"), ("validation", ("A", "B")), ("train", ("A", "B")):
        added = replace(cohort.cases[0], image_id="new", centre="C", split=split)
        larger = replace(cohort, centres=(*cohort.centres, "C"), cases=(*cohort.cases, added))
        stages = plan(larger, tmp_path, centres=centres)
        assert folders(stages) == folders(plan(cohort, tmp_path))
        assert Sampler(stages[-1], larger).validation == Sampler(stages[-1], cohort).validation


def test_an_image_that_gives_no_patch_is_no_input_of_the_patch_stage(cohort, tmp_path):
    other = edited(cohort, lambda case: case.split == "train" and case.centre == "B", labels=(None, None, True))
    assert len({*folders(plan(cohort, tmp_path)), *folders(plan(cohort, tmp_path, centres=("A",)))}) == 3
    (patch, whole), (other_patch, other_whole) = plan(cohort, tmp_path), plan(other, tmp_path)
    assert (patch.folder == other_patch.folder, whole.folder == other_whole.folder) == (True, False)
    assert Sampler(patch, cohort).batches(1) == Sampler(other_patch, other).batches(1)


def test_other_weights_for_findings_share_the_patch_stage(cohort, tmp_path):
    own = folders(plan(cohort, tmp_path))
    other = folders(
        plan(cohort, tmp_path, loss={"class_weights": {"dark": 2}, "positive_weights": {"bright": 5}}, small_share=0.1)
    )
    assert own[0] == other[0]
    assert own[1] != other[1]


def test_without_lesions_or_curriculum_there_is_one_stage(cohort, tmp_path):
    for stages in (
        plan(make_cohort(tmp_path, drawn=False), tmp_path),
        plan(cohort, tmp_path, curriculum=False),
        plan(cohort, tmp_path, centres=("B",)),
    ):
        assert [(stage.name, stage.previous) for stage in stages] == [("whole", None)]


def test_nothing_to_train_on_is_said_before_training(cohort, tmp_path):
    with pytest.raises(InputError, match="no labelled image is in the train split"):
        plan(cohort, tmp_path, centres=("C",))


def test_the_papers_rate_decays_as_in_keras(cohort, tmp_path):
    stage = plan(cohort, tmp_path, "paper", rate=5e-5)[-1]
    assert [learning_rate(stage, step, 10**6) for step in (0, 20_000)] == pytest.approx([5e-5, 2.5e-5])


def test_one_cycle_rises_to_the_peak_and_falls_to_nothing(cohort, tmp_path):
    rates = [learning_rate(plan(cohort, tmp_path, rate=1)[-1], step, 100) for step in (0, 9, 55, 99)]
    assert rates == pytest.approx([0.1, 1, 0.5, 0], abs=1e-3)


def test_early_epochs_are_small_and_never_kept(cohort, tmp_path):
    patch, whole = plan(cohort, tmp_path, epochs=15, model={"image_size": 1024})
    assert [patch.side(1), *map(whole.side, range(1, 16))] == [512] + [512] * 8 + [768] * 4 + [1024] * 3
    labels = np.array([[0.0], [1.0]])
    assert [selection_score(whole, epoch, np.array(["A", "A"]), labels, labels) for epoch in (12, 13)] == [None, 1]


@pytest.mark.parametrize("epochs", [1, 2, 3, 5, 99])
@pytest.mark.parametrize("share", [0, 0.3, 0.8, 0.999])
def test_any_schedule_grows_to_the_full_size(cohort, tmp_path, epochs, share):
    whole = plan(cohort, tmp_path, epochs=epochs, small_share=share, model={"image_size": 400})[-1]
    sides = [whole.side(epoch) for epoch in range(1, epochs + 1)]
    assert sides == sorted(sides)
    assert sides[-1] == 400


def test_early_layers_learn_more_slowly_and_no_layer_is_left_out(cohort, tmp_path):
    stage = plan(cohort, tmp_path, model={"backbone": "resnet18"})[-1]
    network = Network(stage.model, 3)
    shares = {each: group["share"] for group in make_optimiser(stage, network).param_groups for each in group["params"]}
    by_layer = {
        (name.removeprefix("backbone.").split(".")[0], shares[each]) for name, each in network.named_parameters()
    }
    stem, head = {("conv1", 0.35), ("bn1", 0.35)}, {("head", 1), ("fine_head", 1)}
    assert by_layer == stem | {("layer1", 0.35), ("layer2", 0.5), ("layer3", 0.7), ("layer4", 1)} | head
