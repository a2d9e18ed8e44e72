"""Probable label errors, from a second opinion that has not seen the label in question.

A trained network has memorised its training labels, and training one for each fold costs too much. So the pictures
are described without any label, by how often learnt patch shapes occur in each region (Coates, Lee and Ng 2011), and
ridge regression on that is cross-validated by patient. It needs no weights and no GPU.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solve
from scipy.special import logit
from sklearn.cluster import MiniBatchKMeans
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from workloads.cohort.case import Case, label_matrix

VERSION = 1  # raise it when the same cohort would give other suspects
SIDE, PATCH, STRIDE, SHAPES, REGIONS = 94, 8, 2, 192, 4  # 44 patches a side, so 11 to a region
SAMPLED_IMAGES, SAMPLED_PATCHES, LANDMARKS = 100, 30_000, 1500
KERNEL_WIDTH, PENALTY, FOLDS = 4.0, 2.0, 10
FEWEST = 5  # positives, and negatives, to learn a finding from
CHUNK = 256  # images
# A label is suspect if its probability is under this, and the picture is so many times as typical of the other label.
UNLIKELY, LIKELIHOOD_RATIO = 0.2, 1.5

Picture = Callable[[Case], np.ndarray]


def describe(
    cases: Sequence[Case], picture: Picture, advance: Callable[[int], object] = lambda done: None
) -> np.ndarray:
    """Cases x features, whose dot products approximate a Gaussian kernel. Cases are in the order of their ids."""
    learnable = [case for case in cases if case.split != "test"] or cases
    with threadpool_limits(1), ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:
        shapes = _Shapes.learn(list(pool.map(lambda case: _patches(_small(picture(case))), learnable[:SAMPLED_IMAGES])))

        def count(case: Case) -> np.ndarray:
            pixels = _small(picture(case))  # a finding is the same in either lung
            return np.maximum(*(shapes.in_regions(_patches(each)) for each in (pixels, pixels[:, ::-1])))

        landmarks = dict(zip(learnable, pool.map(count, learnable[:LANDMARKS]), strict=False))
        kernel = Nystroem(gamma=1 / (KERNEL_WIDTH * SHAPES * REGIONS**2), n_components=len(landmarks), random_state=0)
        mapping = make_pipeline(StandardScaler(), kernel).fit(np.array(list(landmarks.values())))
        features = np.empty((len(cases), len(landmarks)), np.float32)
        for start in range(0, len(cases), CHUNK):
            counts = pool.map(lambda c: landmarks[c] if c in landmarks else count(c), cases[start : start + CHUNK])
            features[start : start + CHUNK] = mapping.transform(np.array(list(counts)))
            advance(min(start + CHUNK, len(cases)))
    return features


def second_opinion(cases: Sequence[Case], features: np.ndarray) -> np.ndarray:
    """Cases x findings: probabilities that rest on other patients' labels, and on none of the test split."""
    labels, learnt = label_matrix(cases), np.array([case.split != "test" for case in cases])
    usual = _prevalence(cases, np.where(learnt[:, None], labels, np.nan))
    targets = np.nan_to_num(labels - usual)
    numbers: dict[str, int] = {}  # by first appearance, since pseudonyms differ between storages
    folds = np.array([numbers.setdefault(case.patient, len(numbers)) % FOLDS for case in cases])
    features = features - features[learnt].mean(axis=0) if learnt.any() else features
    gram = (features[learnt].T @ features[learnt]).astype(float) + PENALTY * np.eye(features.shape[1])
    moments, scores = features[learnt].T @ targets[learnt], np.empty(labels.shape)
    for fold in range(FOLDS):
        own = features[left_out := learnt & (folds == fold)]
        weights = solve(gram - own.T @ own, moments - own.T @ targets[left_out], assume_a="pos")
        scores[folds == fold] = features[folds == fold] @ weights
    probabilities = np.full(labels.shape, np.nan)
    for i, given in enumerate(labels.T):
        known, predictors = learnt & ~np.isnan(given), np.column_stack([scores[:, i], logit(usual[:, i])])
        if min(np.count_nonzero(given[known] == label) for label in (0, 1)) >= FEWEST:
            calibration = LogisticRegression(C=100).fit(predictors[known], given[known])
            probabilities[:, i] = calibration.predict_proba(predictors)[:, 1]
    return probabilities


def suspect(cases: Sequence[Case], probabilities: np.ndarray) -> np.ndarray:
    """Which labels the second opinion speaks against."""
    labels = label_matrix(cases)
    own, usual = (np.where(labels == 1, each, 1 - each) for each in (probabilities, _prevalence(cases, labels)))
    return ~np.isnan(labels) & (own < UNLIKELY) & (logit(usual) - logit(own) > np.log(LIKELIHOOD_RATIO))


def _prevalence(cases: Sequence[Case], labels: np.ndarray) -> np.ndarray:
    """Cases x findings, at each case's centre. It is never 0 or 1, and a centre with no labels gets the others'."""
    overall = (np.nansum(labels, axis=0) + 1) / (np.isfinite(labels).sum(axis=0) + 2)
    centres, prevalence = np.array([case.centre for case in cases]), np.empty(labels.shape)
    for here in (centres == name for name in set(centres)):
        prevalence[here] = (np.nansum(labels[here], axis=0) + 2 * overall) / (np.isfinite(labels[here]).sum(axis=0) + 2)
    return prevalence


def _small(pixels: np.ndarray) -> np.ndarray:
    small = cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    return small / (small.std() or 1)


def _patches(small: np.ndarray) -> np.ndarray:
    """Patches x values, each with its own brightness and contrast taken out."""
    patches = sliding_window_view(small, (PATCH, PATCH))[::STRIDE, ::STRIDE].reshape(-1, PATCH**2)
    patches = patches - patches.mean(axis=1, keepdims=True)
    return patches / np.sqrt(np.square(patches).mean(axis=1, keepdims=True) + 0.003)


@dataclass(frozen=True)
class _Shapes:
    filters: np.ndarray  # values x shapes

    @staticmethod
    def learn(patches: Sequence[np.ndarray]) -> "_Shapes":
        """By k-means on whitened patches."""
        sample = np.random.default_rng(0).choice(np.concatenate(patches), SAMPLED_PATCHES)
        spread, axes = np.linalg.eigh(np.cov(sample.T))
        whitening = axes / np.sqrt(spread + 0.1) @ axes.T
        shapes = MiniBatchKMeans(SHAPES, n_init=1, random_state=0).fit(sample @ whitening).cluster_centers_
        shapes /= np.linalg.norm(shapes, axis=1, keepdims=True).clip(min=1e-9)
        return _Shapes((whitening @ shapes.T).astype(np.float32))

    def in_regions(self, patches: np.ndarray) -> np.ndarray:
        matches, across = np.maximum(patches @ self.filters - 1, 0), round(len(patches) ** 0.5) // REGIONS
        return np.sqrt(matches.reshape(REGIONS, across, REGIONS, across, SHAPES).mean(axis=(1, 3))).ravel()
