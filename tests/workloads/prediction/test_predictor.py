from dataclasses import replace

import cv2
import imagecodecs
import numpy as np
import pytest
import safetensors.torch
import torch

from tests.hospital import FINDINGS, Site, by_path, chest, picture, write_dicom
from tests.models import TOLERANCE, near_lesion, random_model, spot_model, write_planted
from workloads.cohort.burned_in import cover_text
from workloads.cohort.radiograph import Header, Rejected, resize
from workloads.errors import InputError
from workloads.evaluation.predictions import predictions_table
from workloads.learning.scoring import score
from workloads.learning.world import World
from workloads.prediction import load_model
from workloads.prediction.predictor import Predictor


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    return load_model(random_model(tmp_path_factory.mktemp("model")).folder.uri, "cpu")


@pytest.mark.parametrize(("centre", "own"), [("A", None), ("B", "B")])
def test_a_file_gets_the_probability_that_evaluation_gave_it(predictor, tmp_path, centre, own):
    site = Site(tmp_path)
    files = site[centre].add_many(range(20))
    done = site.ingest()
    cases = done.cohort.cases
    scores = score(predictor.network, done.cohort, cases, World(torch.device("cpu")))
    table = predictions_table(FINDINGS, cases, scores, predictor.model.operating_points).to_pylist()
    file_of = {by_path(done)[file.name]["image_id"]: file for file in files}

    assert np.std([row["nodule"] for row in table]) > 100 * TOLERANCE
    for row in table:
        expected = {name: row[name] for name in (*FINDINGS, "abnormal")}
        found = predictor.at(own).predict(file_of[row["image_id"]]).probabilities
        assert found == pytest.approx(expected, abs=TOLERANCE)


def test_a_centre_that_the_model_lacks_is_refused_and_not_given_the_shared_thresholds(predictor):
    with pytest.raises(InputError, match="Did you mean 'B'"):
        load_model(predictor.model.folder.uri, "cpu", centre="b")
    with pytest.raises(InputError, match=r"evaluation\.per_centre=true"):
        predictor.at("B").at("A")


def test_an_image_scores_the_same_in_any_batch(predictor):
    squares = [resize(picture(number), 32) for number in range(9)]
    together = predictor.predict_squares(squares, [Header("png", 48, 40)] * 9)
    for square, among_others in zip(squares, together, strict=True):
        (alone,) = predictor.predict_squares([square], [Header("png", 48, 40)])
        assert alone.cells() == pytest.approx(among_others.cells(), abs=TOLERANCE)


@pytest.mark.parametrize("orientation", ["LF", "RF", "HL", "FR", "HR"])
def test_a_planted_lesion_comes_back_at_its_own_coordinates(tmp_path, orientation):
    model = load_model(spot_model(tmp_path / "model").folder.uri)
    prediction = model.predict(write_planted(tmp_path / "planted.dcm", PatientOrientation=[*orientation]), accept=True)
    assert near_lesion(*prediction.peaks["nodule"])
    assert (prediction.positive["nodule"], prediction.positive["effusion"]) == (True, False)


def test_a_lateral_is_refused_with_its_reason(predictor, tmp_path):
    write_dicom(tmp_path / "side.dcm", picture(1), "P1", ViewPosition="LL")
    with pytest.raises(Rejected, match="lateral"):
        predictor.predict((tmp_path / "side.dcm").read_bytes())


def test_a_picture_is_scored_upright_and_bone_bright_or_not_at_all(predictor):
    upright, lying = (imagecodecs.png_encode(each) for each in (picture(1), np.rot90(4095 - picture(1)).copy()))
    with pytest.raises(Rejected, match="negative"):
        predictor.predict(lying)
    declared = predictor.predict(lying, negative=True, turned=270)
    assert declared.probabilities == predictor.predict(upright).probabilities


def test_a_model_that_learnt_without_text_is_shown_none(predictor):
    masking = Predictor(
        replace(predictor.model, network=predictor.model.network.model_copy(update={"image_size": 160}))
    )
    letters = cv2.putText(np.zeros((160, 160), np.uint8), "TESTNAME", (30, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255,))
    named = np.maximum(2000 * chest(160, 160), 16.0 * letters).astype(np.uint16)
    with_text, without = (masking.predict_pixels(each).probabilities for each in (named, cover_text(named)))
    masking.model = replace(masking.model, network=masking.model.network.model_copy(update={"mask_text": True}))
    assert masking.predict_pixels(named).probabilities == without != with_text


def test_weights_that_are_cut_short_are_refused(tmp_path):
    model = random_model(tmp_path)
    model.weights.write_bytes(model.weights.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        load_model(tmp_path)


def test_a_score_that_is_no_number_never_passes_for_a_negative(tmp_path):
    model = random_model(tmp_path)
    weights = safetensors.torch.load(model.weights.read_bytes()) | {"head.bias": torch.full([2], torch.nan)}
    model.weights.write_bytes(safetensors.torch.save(weights))
    with pytest.raises(InputError, match="not numbers"):
        load_model(tmp_path).predict_pixels(picture(1))
