"""Charts of results: intervals, ROC and reliability curves, and training curves."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from workloads.evaluation.calibration import Calibration
from workloads.evaluation.effort import kept_epoch
from workloads.evaluation.history import History, validation_measures
from workloads.evaluation.intervals import Interval
from workloads.evaluation.sample import Sample
from workloads.evaluation.wording import with_interval
from workloads.report.drawing import COLOURS, GRID, MUTED, WIDTH, Chart, label, panel

LONE_WIDTH = 5.0  # inches, of a chart's only panel
CURVE_POINTS = 400
TRAINING_MEASURES = ("Validation loss", "Validation accuracy", "Validation macro AUC")

Series = Mapping[str, Mapping[str, Interval | None]]  # by colour and row


def coloured(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, cycle(COLOURS), strict=False))


def interval_chart(panels: Mapping[str, Series], signed: bool = False) -> Chart:
    """By title: rows of dots and whiskers, each with its number. Differences are `signed`."""
    colours = coloured(dict.fromkeys(name for series in panels.values() for name in series))
    every = [one for series in panels.values() for rows in series.values() for one in rows.values() if one]
    reach = max((max(-one.low, one.high) for one in every), default=1)
    limits = (-1.05 * reach, 1.05 * reach) if signed else (-0.03, 1.03)
    lone = len(panels) == 1 and not signed
    return Chart(
        [_intervals(title, series, colours, limits, signed, lone) for title, series in panels.items()], colours
    )


def _intervals(
    title: str, series: Series, colours: Mapping[str, str], limits: tuple[float, float], signed: bool, lone: bool
) -> Axes:
    rows, step = list(dict.fromkeys(row for intervals in series.values() for row in intervals)), len(series) + 1.4
    height = max(len(rows), 1) * step
    axes = panel(title, 0.7 + 0.16 * height, LONE_WIDTH if lone else WIDTH, left=0.1, right=1.5 if lone else 0.66)
    beside, style = axes.get_yaxis_transform(), "+.3f" if signed else ".2f"
    for i, row in enumerate(rows):
        axes.text(0, i * step, label(row), transform=beside, va="center_baseline")
    for i, (name, intervals) in enumerate(series.items(), 1):
        shown = {rows.index(row) * step + i: one for row, one in intervals.items() if one}
        ends = np.array([(one.low, one.high, np.nan) for one in shown.values()])
        axes.plot(ends.ravel(), np.repeat(list(shown), 3), color=colours[name])
        for few, face in (False, colours[name]), (True, "white"):
            dots = {y: one.value for y, one in shown.items() if one.few == few}
            axes.plot(list(dots.values()), list(dots), "o", color=colours[name], mfc=face, ms=5)
        for y, one in shown.items():
            number = (with_interval(one, style) if lone else format(one.value, style)) + "†" * one.few
            axes.text(1.02, y, number, transform=beside, va="center_baseline", color=colours[name], size=8.5)
    axes.set(xlim=limits, ylim=(height - 0.7, -0.7))
    axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=signed, steps=[1, 2, 2.5, 5]))
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", color=GRID)
    if signed:
        axes.axvline(0, color=MUTED, linewidth=0.8, linestyle="--")
    return axes


def roc_chart(curves: Mapping[str, Mapping[str, tuple[Sample, int]]]) -> Chart:
    """By panel and line, a sample and one of its outcomes. A dot marks the threshold."""
    chart = _unit_squares(curves, "1 - specificity", "Sensitivity")
    for axes, lines in zip(chart.panels, curves.values(), strict=True):
        for (sample, outcome), colour in zip(lines.values(), cycle(COLOURS), strict=False):
            labels, scores = sample.labels[:, outcome], sample.probabilities[:, outcome]
            classes = [np.sort(scores[labels == label]) for label in (0, 1)]
            if all(map(len, classes)):
                cuts = np.unique(scores)
                cuts = np.concatenate([cuts[:: ceil(len(cuts) / CURVE_POINTS)], [np.inf]])
                axes.plot(*(_share_from(c, cuts) for c in classes), color=colour)
                point = (_share_from(c, sample.thresholds[[outcome]]) for c in classes)
                axes.plot(*point, "o", color=colour, mec="white", ms=7, zorder=3)
    return chart


def reliability_chart(curves: Mapping[str, Mapping[str, Calibration | None]]) -> Chart:
    """By panel and line."""
    chart = _unit_squares(curves, "Predicted probability", "Share that is positive")
    for axes, lines in zip(chart.panels, curves.values(), strict=True):
        for bins, colour in zip(lines.values(), cycle(COLOURS), strict=False):
            if bins:
                axes.plot(bins.predicted, bins.observed, "o-", color=colour, ms=3.5, linewidth=1.2)
    return chart


def training_chart(rows: Mapping[str, Mapping[str, Sequence[tuple[Sequence[History], str]]]]) -> Chart:
    """By row and colour: some runs' stages, and the centre to show. The axis counts every stage's images."""
    panels = []
    for title, lines in rows.items():
        for column, measure in enumerate(TRAINING_MEASURES):
            panels.append(axes := panel(f"{label(title)}\n{measure}".strip(), 2.5, x="Images trained on"))
            for runs, colour in zip(lines.values(), cycle(COLOURS), strict=False):
                for histories, centre in runs:
                    _training_curve(axes, histories, centre, column, colour)
            axes.set_xlim(left=0)
            axes.xaxis.set(major_locator=MaxNLocator(4, integer=True), major_formatter=EngFormatter(sep=""))
            axes.yaxis.set_major_locator(MaxNLocator(4))
            axes.grid()
    return Chart(panels, coloured(next(iter(rows.values()))))


def _training_curve(axes: Axes, histories: Sequence[History], centre: str, measure: int, colour: str) -> None:
    before = 0
    for history in histories:
        if not (kept := kept_epoch(history)):
            continue
        images = before + np.cumsum([epoch.images for epoch in history.epochs])
        values = np.array([validation_measures(e.validation.get(centre))[measure] for e in history.epochs])
        shown, best = ~np.isnan(values), history.epochs.index(kept)
        axes.plot(images[shown], values[shown], ":" if history.stage == "patch" else "-", color=colour)
        axes.plot(images[best], values[best], "o", color=colour, mec="white", ms=7, zorder=3)
        before = images[-1]


def _unit_squares(curves: Mapping[str, Iterable[str]], x: str, y: str) -> Chart:
    width = WIDTH if len(curves) > 1 else LONE_WIDTH
    panels = [panel(label(title), 0.88 * width, width, x=x, y=y) for title in curves]
    for axes in panels:
        axes.plot([0, 1], [0, 1], "--", color=MUTED, linewidth=0.7)
        axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        axes.grid()
    return Chart(panels, coloured(next(iter(curves.values()))))


def _share_from(ranked: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    return 1 - np.searchsorted(ranked, cuts) / len(ranked)
