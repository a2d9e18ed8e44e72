from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.learning.made import ALONE, plan
from workloads.learning.folds import Fold, ensemble_weights, pooled_scores
from workloads.learning.network import Network, load_network
from workloads.learning.scoring import score
from workloads.storage import Location


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(2, 7), st.integers(0, 99), st.integers(1, 4))
def test_each_patient_is_held_out_once_and_the_test_split_never_moves(cohort, count, seed, images):
    def named(prefix):
        cases = (replace(c, patient=f"{prefix}{c.split}{i // images}"[::-1]) for i, c in enumerate(cohort.cases))
        return replace(cohort, cases=tuple(cases))

    held_out = Counter()
    for fold in (Fold(number, count, seed, ("A",)) for number in range(count)):
        cases = fold.of(named("x")).cases
        assert [c.split for c in cases] == [c.split for c in fold.of(named("another storage")).cases]
        pairs = list(zip(cases, cohort.cases, strict=True))
        assert all(new.split == old.split for new, old in pairs if old.split == "test" or old.centre == "B")
        own = [case for case in cases if case.centre == "A" and case.split != "test"]
        assert len({(case.patient, case.split) for case in own}) == len({case.patient for case in own})
        held_out.update(case.image_id for case in own if case.split == "validation")
    assert held_out == {case.image_id: 1 for case in own}


def test_the_rarest_finding_is_spread_evenly(cohort):
    views = [Fold(number, 5, 0, ("A",)).of(cohort).cases for number in range(5)]
    counts = [sum(c.labels[2] for c in cases if c.split == "validation" and c.centre == "A") for cases in views]
    assert max(counts) - min(counts) <= 1


@pytest.mark.parametrize("freeze", [False, True])
def test_the_ensemble_scores_as_the_folds_pooled_scores_say(cohort, tmp_path, freeze):
    model, files, parts = plan(cohort, tmp_path, model={"freeze": freeze})[0].model, [], []
    for number in range(3):
        torch.manual_seed(0 if freeze else number)
        torch.nn.init.normal_((network := Network(model, 3)).head.weight, std=0.1 * (1 + number))
        files.append(Location.of(tmp_path / str(number)))
        files[-1].write_bytes(safetensors.torch.save({k: t.contiguous() for k, t in network.state_dict().items()}))
        parts.append(score(network, cohort, [cohort.cases[number], *cohort.cases[10:14]], ALONE))
    (both := Location.of(tmp_path / "all")).write_bytes(ensemble_weights(files))
    pooled, expected = pooled_scores(parts), score(load_network(model, 3, both), cohort, cohort.cases[10:14], ALONE)
    assert np.allclose(pooled.of(expected.image_ids.tolist()).logits, expected.logits, atol=1e-4)
    assert np.allclose(pooled.of(expected.image_ids.tolist()).maps, expected.maps, atol=1e-2)
    assert np.array_equal(pooled.logits[:3], [part.logits[0] for part in parts])
