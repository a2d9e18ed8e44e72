"""How far a model could get by recognising the hospital or the machine."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from workloads.evaluation.intervals import FEW
from workloads.evaluation.metrics import auc
from workloads.evaluation.resampling import patient_numbers
from workloads.evaluation.sample import Sample
from workloads.evaluation.slices import UNKNOWN, groups

PROBED = 1500  # images at most
FOLDS = 5
RIDGE = 0.1


@dataclass(frozen=True)
class Shortcuts:
    """AUCs over the test images of all centres together. They describe the model and never change it."""

    pooled: dict[str, float | None]  # by outcome: the model's
    centre_alone: dict[str, float | None]  # by outcome: of scoring each image with its centre's prevalence
    from_embedding: dict[str, float | None]  # centre and vendor: of a linear probe, each against the rest


def shortcuts(sample: Sample) -> Shortcuts:
    names, centres = np.unique([case.centre for case in sample.cases], return_inverse=True)
    pooled, alone, halves = {}, {}, patient_numbers(sample.cases) % 2
    for outcome, labels, scores in zip(sample.outcomes, sample.labels.T, sample.probabilities.T, strict=True):
        pooled[outcome] = auc(labels, scores)
        alone[outcome] = _centre_alone(labels, centres, halves) if len(names) > 1 else None
    return Shortcuts(pooled, alone, {name: _probe(sample, name) for name in ("centre", "vendor")})


def _centre_alone(labels: np.ndarray, centres: np.ndarray, halves: np.ndarray) -> float | None:
    """Each half of the patients is scored by the other's prevalences, or chance alone would look like a shortcut."""
    areas = []
    for half in halves == 0, halves == 1:
        positives, known = (np.bincount(centres, which & ~half) for which in (labels == 1, ~np.isnan(labels)))
        areas.append(auc(labels[half], (positives / known.clip(min=1))[centres[half]]))
    return float(np.mean(found)) if (found := [area for area in areas if area is not None]) else None


def spread_evenly(sample: Sample, most: int) -> np.ndarray:
    """Up to `most` rows, taken from the centres in turn. Image ids are hashes, so their order is random."""
    centres = np.array([case.centre for case in sample.cases], object)
    turn = np.zeros(len(centres), int)
    for centre in set(centres):
        turn[centres == centre] = np.arange(np.count_nonzero(centres == centre))
    return np.sort(np.argsort(turn, kind="stable")[:most])


def embeddings(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Standardised, so that no channel counts for more by its scale."""
    features = np.nan_to_num(sample.scores.embeddings[sample.rows[rows]]).astype(np.float32)
    return (features - features.mean(axis=0)) / features.std(axis=0).clip(min=1e-6)


def _probe(sample: Sample, attribute: str) -> float | None:
    """Ridge regression, cross-validated by patient so that it cannot win by recognising a person."""
    rows = spread_evenly(sample, PROBED)
    cases = [sample.cases[i] for i in rows]
    patients = patient_numbers(cases)
    members = [
        among
        for name, among in groups(cases, attribute).items()
        if name != UNKNOWN and len(set(patients[among])) >= FEW
    ]
    if len(members) < 2 or not sample.scores.embeddings.size:
        return None
    grouped = np.any(members, axis=0)
    features, targets = embeddings(sample, rows[grouped]), np.array(members, np.float32).T[grouped]
    folds, guesses = patients[grouped] % FOLDS, np.zeros_like(targets)
    similarity = features @ features.T / features.shape[1]
    for held_out in (folds == fold for fold in range(FOLDS)):
        seen = np.flatnonzero(~held_out)
        centred = targets[seen] - targets[seen].mean(axis=0)
        weights = cho_solve(cho_factor(similarity[np.ix_(seen, seen)] + RIDGE * np.eye(len(seen))), centred)
        guesses[held_out] = similarity[np.ix_(held_out, seen)] @ weights
    areas = [auc(target, guess) for target, guess in zip(targets.T, guesses.T, strict=True)]
    return float(np.mean([area for area in areas if area is not None]))
