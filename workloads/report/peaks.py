"""Where a centre's maps peak, over all its images. It needs no drawn lesion, and shows a shortcut such as a marker."""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure

from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.evaluation.localisation import peak
from workloads.evaluation.sample import Sample
from workloads.report.charts import coloured, legend, panels
from workloads.report.drawing import label
from workloads.report.page import MOST_DRAWN

AVERAGED = 24  # images behind the backdrop
SIDE = 24  # too coarse for text to be read, even in the mean of one image
LARGEST_DOT = 160  # square points
CALLS = {"hits": 1, "false alarms": 0}  # with the label that each has


def peak_chart(title: str, cohort: Cohort, sample: Sample, pictures: bool) -> Figure:
    """A panel for each finding, with a dot for the images called positive whose maps peak there."""
    findings, backdrop = sample.findings[:MOST_DRAWN], _mean_image(cohort, sample.cases if pictures else ())
    figure, grid = panels(len(findings), 3.4)
    for finding, axes in enumerate(grid):
        called = sample.probabilities[:, finding] >= sample.thresholds[finding]
        cases = [np.flatnonzero(called & (sample.labels[:, finding] == truth)) for truth in CALLS.values()]
        places = [Counter(peak(sample.map(case, finding)) for case in some.tolist()) for some in cases]
        most = max((count for each in places for count in each.values()), default=1)
        axes.imshow(backdrop, "gray", extent=(0, 1, 1, 0), alpha=0.6, interpolation="bicubic")
        for each, colour, filled in zip(places, coloured(CALLS).values(), (True, False), strict=True):
            x, y = np.reshape(list(each), (-1, 2)).T
            areas = [LARGEST_DOT * count / max(most, 5) for count in each.values()]
            axes.scatter(x, y, areas, facecolors=colour if filled else "none", edgecolors=colour)
        counts = ", ".join(f"{name} {len(some):,}" for name, some in zip(CALLS, cases, strict=True))
        axes.set(title=f"{label(findings[finding])}\n{counts}")
        axes.axis("off")
    legend(figure, CALLS)
    figure.supxlabel(f"Where the maps peak at {title}. A dot's area counts images.", size=9)
    return figure


def _mean_image(cohort: Cohort, cases: Sequence[Case]) -> np.ndarray:
    shown = [case for case in cases if not case.burned_in][:AVERAGED]
    small = [cv2.resize(cohort.pixels(case), (SIDE, SIDE), interpolation=cv2.INTER_AREA) for case in shown]
    return sum((pixels / max(pixels.max(), 1) for pixels in small), np.zeros((SIDE, SIDE)))
