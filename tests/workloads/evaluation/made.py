"""Made-up cases and scores whose true performance is known."""

import numpy as np
from scipy.stats import norm

from workloads.cohort.case import Case, Lesion
from workloads.evaluation.arms import ScoredRun
from workloads.evaluation.evaluate import evaluate
from workloads.evaluation.history import Epoch, History, Validation
from workloads.evaluation.operating import fit_operating_points
from workloads.evaluation.scores import Scores
from workloads.evaluation.settings import EvaluationSettings
from workloads.fingerprint import fingerprint

FINDINGS = ("nodule", "effusion", "pneumothorax")
QUICK = EvaluationSettings(resamples=200)
SIDE = 16


def make_cases(centre, patients, findings=FINDINGS, prevalence=0.3, repeats=0.0, drawn=True, seed=0):
    """Every third patient is for validation. A patient has 1 + Poisson(`repeats`) images."""
    random = np.random.default_rng([seed, int(fingerprint(centre), 16)])
    cases = []
    for patient in range(patients):
        labels = tuple((random.random(len(findings)) < prevalence).tolist())
        age, sex = int(random.integers(20, 90)), "FM"[random.integers(2)]
        for image in range(1 + random.poisson(repeats)):
            present = [name for name, label in zip(findings, labels, strict=True) if label and drawn]
            cases.append(
                Case(
                    image_id=fingerprint(centre, seed, patient, image),
                    patient=fingerprint("patient", centre, seed, patient),
                    centre=centre,
                    split="test" if patient % 3 else "validation",
                    labels=labels,
                    lesions=tuple(_lesion(name, random) for name in present),
                    rows=500,
                    columns=400,
                    vendor=("Acme", "Borealis")[random.integers(2)],
                    view=("PA", "AP")[random.integers(2)],
                    sex=sex,
                    age=age,
                )
            )
    return cases


def _lesion(finding, random):
    left, top, side = *random.uniform(0.1, 0.6, 2), random.uniform(0.07, 0.25)
    return Lesion(finding, left, top, left + side, top + side, size_mm=side * 300)


def make_scores(cases, findings=FINDINGS, auc=0.85, aim=0.7, seed=0, channels=8):
    """Binormal logits with this true AUC, or one for each centre. A share `aim` of maps peak in a lesion."""
    random = np.random.default_rng(seed)
    labels = np.array([[bool(label) for label in case.labels] for case in cases])
    areas = np.array([auc[case.centre] if isinstance(auc, dict) else auc for case in cases])
    _, patients = np.unique([case.patient for case in cases], return_inverse=True)
    noise = (random.normal(size=labels.shape) + random.normal(size=labels.shape)[patients]) / np.sqrt(2)
    logits = noise + labels * np.sqrt(2) * norm.ppf(areas)[:, None]
    peaks = random.uniform(0.1, 0.9, (*labels.shape, 2))
    for i, case in enumerate(cases):
        for lesion in case.lesions:
            if random.random() < aim:
                middle = (lesion.left + lesion.right) / 2, (lesion.top + lesion.bottom) / 2
                peaks[i, findings.index(lesion.finding)] = middle
    across, down = np.moveaxis((peaks[..., None] - (np.arange(SIDE) + 0.5) / SIDE) ** 2, 2, 0)
    maps = 4 * np.exp(-(down[..., :, None] + across[..., None, :]) / 0.02) - 3
    embeddings = random.normal(size=(len(cases), channels))
    embeddings[:, : len(findings)] += 2 * logits
    ids = np.array([case.image_id for case in cases])
    return Scores(ids, logits.astype(np.float32), maps.astype(np.float16), embeddings.astype(np.float16))


def make_history(stage, centres, findings=FINDINGS, epochs=6):
    def epoch(n):
        validation = {
            centre: Validation(0.3 + 0.4 / n + i / 20, 0.9 - 0.2 / n, dict.fromkeys(findings, 0.9 - 0.3 / n))
            for i, centre in enumerate(centres)
        }
        return Epoch(n, 0.2 + 0.5 / n, 1e-3, 1000, 30.0, 2.0, 0.1, 2, validation, 0.9 - 0.3 / n)

    return History(stage, "CPU, bf16", tuple(epoch(n) for n in range(1, epochs + 1)), epochs - 1)


def evaluated(cases, scores, findings=FINDINGS, settings=QUICK):
    logits = scores.of([case.image_id for case in cases]).logits
    return evaluate(findings, cases, scores, fit_operating_points(findings, cases, logits, settings), settings)


def make_run(cases, findings=FINDINGS, **quality):
    scores, centres = make_scores(cases, findings, **quality), sorted({case.centre for case in cases})
    points = fit_operating_points(findings, cases, scores.logits, QUICK)
    return ScoredRun(findings, cases, centres, scores, points, [make_history("whole", centres, findings)])
