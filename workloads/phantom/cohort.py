"""Who is imaged, where, on which machine and with what findings. No pixel is drawn here.

Two things are planted for the demo to find. As in the paper, the second centre's nodules are harder: most are small.
And a few labels are wrong.
"""

from dataclasses import dataclass

import numpy as np

from workloads.phantom.anatomy import Build
from workloads.phantom.findings import FINDINGS

RETURNING_EVERY = 8  # one image in so many is a further image of the patient before
MISLABELLED_EVERY = 50
AP_SHARE = 0.2


@dataclass(frozen=True)
class Machine:
    vendor: str
    aspect: float  # columns to rows
    bits: int
    contrast: float  # the slope of its tone curve
    noise: float  # from peak to peak, as a share of the grey scale
    inverted: bool = False  # MONOCHROME1
    jpeg: bool = False  # JPEG Lossless


@dataclass(frozen=True)
class Centre:
    """A stand-in for one of the paper's hospitals. The counts are the paper's, and give the prevalences."""

    name: str
    healthy: int
    abnormal: int
    positives: tuple[int, ...]  # in the order of FINDINGS
    nodule_sizes: tuple[float, float, float]  # the shares of small, medium and large
    machines: tuple[Machine, ...]

    @property
    def folder(self) -> str:
        return self.name.lower()


AMC = Centre(
    "AMC",
    healthy=6069,
    abnormal=3417,
    positives=(944, 550, 280, 1364, 331),
    nodule_sizes=(0.16, 0.5, 0.34),
    machines=(
        Machine("Synthetic Vendor A", aspect=1.1, bits=12, contrast=4.0, noise=0.028),
        Machine("Synthetic Vendor B", aspect=1.05, bits=10, contrast=4.8, noise=0.04),
    ),
)
SNUBH = Centre(
    "SNUBH",
    healthy=1035,
    abnormal=4404,
    positives=(1189, 853, 1009, 998, 944),
    nodule_sizes=(0.75, 0.15, 0.1),
    machines=(
        Machine("Synthetic Vendor C", aspect=1.15, bits=14, contrast=3.5, noise=0.055, inverted=True, jpeg=True),
    ),
)
CENTRES = (AMC, SNUBH)


@dataclass(frozen=True)
class Patient:
    number: int  # unique across the centres
    sex: str
    age: int
    build: Build

    @property
    def identifier(self) -> str:
        return f"PHANTOM-{self.number:04}"


@dataclass(frozen=True)
class Exam:
    number: int  # unique across the centres
    centre: Centre
    patient: Patient
    machine: Machine
    view: str
    findings: tuple[str, ...]
    nodule_size: int  # 0, 1 or 2, if it has one
    labels: tuple[str, ...]  # the findings that its centre's sheet lists

    @property
    def file(self) -> str:
        return f"{self.centre.folder}-{self.number:05}.dcm"


def plan_exams(images: int, seed: int) -> list[Exam]:
    """Half of the images at each centre."""
    rng = np.random.default_rng(seed)
    exams: list[Exam] = []
    for centre, share in zip(CENTRES, (images - images // 2, images // 2), strict=True):
        for index, findings in enumerate(_deal_findings(rng, centre, share)):
            returning = index % RETURNING_EVERY == RETURNING_EVERY - 1
            last = exams[-1].patient.number if exams else 0
            patient = exams[-1].patient if returning else _patient(rng, last + 1)
            machine = centre.machines[index % len(centre.machines)]
            view = "AP" if rng.random() < AP_SHARE else "PA"
            size = int(rng.choice(3, p=centre.nodule_sizes))
            mislabelled = index % MISLABELLED_EVERY == MISLABELLED_EVERY - 1
            labels = _mistaken(rng, findings) if mislabelled else findings
            exams.append(Exam(len(exams) + 1, centre, patient, machine, view, findings, size, labels))
    return exams


def _mistaken(rng: np.random.Generator, findings: tuple[str, ...]) -> tuple[str, ...]:
    """A finding is left out, or a healthy chest is given one."""
    return findings[:-1] if findings else (str(rng.choice(list(FINDINGS))),)


def _patient(rng: np.random.Generator, number: int) -> Patient:
    female = rng.random() < 0.5
    return Patient(number, "F" if female else "M", int(rng.triangular(20, 60, 90)), Build.draw(rng, female))


def _deal_findings(rng: np.random.Generator, centre: Centre, images: int) -> list[tuple[str, ...]]:
    """Each image's findings, shuffled. The counts are quotas: the seed decides only who has what."""
    scale = images / (centre.healthy + centre.abnormal)
    fewest = min(images // 10, 3)  # one for each split, even of a rare finding
    left = np.array([max(round(count * scale), fewest) for count in centre.positives])
    abnormal = min(round(centre.abnormal * scale), left.sum())
    names = list(FINDINGS)
    dealt: list[tuple[str, ...]] = [()] * (images - abnormal)
    for _ in range(left.sum() - abnormal):
        # Most pairs have a nodule. Where nearly everyone is ill, a clear chest would otherwise give a small one away.
        odds = left * [20 if name == "nodule" else 1 for name in names]
        pair = rng.choice(len(names), 2, replace=False, p=odds / odds.sum())
        left[pair] -= 1
        dealt.append(tuple(names[index] for index in sorted(pair)))
    dealt += [(name,) for name, count in zip(names, left, strict=True) for _ in range(count)]
    return [dealt[index] for index in rng.permutation(images)]
