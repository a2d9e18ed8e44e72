"""Where a centre's maps peak, over all its images. It needs no drawn lesion, and shows a shortcut such as a marker."""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np

from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.evaluation.localisation import highest_cell
from workloads.evaluation.sample import Sample
from workloads.report.charts import coloured
from workloads.report.drawing import Chart, label, panel
from workloads.report.page import MOST_DRAWN

AVERAGED = 24  # images behind the backdrop
SIDE = 24  # too coarse for text to be read, even in the mean of one image
LARGEST_DOT = 160  # square points
CALLS = {"hits": 1, "false alarms": 0}  # with the label that each has


def peak_chart(cohort: Cohort, sample: Sample, pictures: bool) -> Chart:
    """A panel for each finding, with a dot for the images called positive whose maps peak there."""
    findings, backdrop = sample.findings[:MOST_DRAWN], _mean_image(cohort, sample.cases if pictures else ())
    panels = []
    for finding, name in enumerate(findings):
        called = sample.probabilities[:, finding] >= sample.thresholds[finding]
        cases = [np.flatnonzero(called & (sample.labels[:, finding] == truth)) for truth in CALLS.values()]
        places = [Counter(highest_cell(sample.map(case, finding)) for case in some.tolist()) for some in cases]
        most = max((count for each in places for count in each.values()), default=1)
        counts = ", ".join(f"{call} {len(some):,}" for call, some in zip(CALLS, cases, strict=True))
        panels.append(axes := panel(f"{label(name)}\n{counts}", 3.5, left=0.2, right=0.26, bottom=0.1))
        axes.imshow(backdrop, extent=(0, 1, 1, 0), interpolation="nearest")
        for each, colour, filled in zip(places, coloured(CALLS).values(), (True, False), strict=True):
            x, y = np.reshape(list(each), (-1, 2)).T
            areas = [LARGEST_DOT * count / max(most, 5) for count in each.values()]
            axes.scatter(x, y, areas, facecolors=colour if filled else "none", edgecolors=colour)
        axes.axis("off")
    return Chart(panels, coloured(CALLS))


def _mean_image(cohort: Cohort, cases: Sequence[Case]) -> np.ndarray:
    shown = [case for case in cases if not case.burned_in][:AVERAGED]
    small = [cv2.resize(cohort.pixels(case), (SIDE, SIDE), interpolation=cv2.INTER_AREA) for case in shown]
    total = sum((pixels / max(pixels.max(), 1) for pixels in small), np.zeros((SIDE, SIDE)))
    smooth = cv2.resize(total, (4 * SIDE, 4 * SIDE), interpolation=cv2.INTER_CUBIC)
    return cv2.cvtColor(np.interp(smooth, (total.min(), total.max()), (100, 240)).astype(np.uint8), cv2.COLOR_GRAY2RGB)
