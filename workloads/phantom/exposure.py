"""One exam's picture: the patient's chest and findings, as the machine records them."""

import numpy as np

from workloads.phantom.anatomy import healthy_chest
from workloads.phantom.cohort import Exam
from workloads.phantom.findings import Box, add_findings


def expose(exam: Exam, seed: int, rows: int) -> tuple[np.ndarray, list[Box]]:
    """The picture from 0 to 1 with bone bright, and its lesions."""
    rng = np.random.default_rng([seed, exam.number])
    machine = exam.machine
    chest = healthy_chest(rng, exam.patient.build, rows, round(rows * machine.aspect), exam.view)
    boxes = add_findings(rng, chest, exam.findings, exam.nodule_size)
    slope, middle = machine.contrast * rng.uniform(0.92, 1.08), rng.uniform(0.5, 0.56)
    tone = 1 / (1 + np.exp(slope * (middle - chest.shadow())))
    grain = machine.noise * (rng.random(tone.shape, np.float32) - 0.5)
    return np.clip(1.2 * tone - 0.1 + grain, 0, 1), boxes
