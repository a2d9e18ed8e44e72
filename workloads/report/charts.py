"""Charts of results: intervals, ROC and reliability curves, and training curves."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from workloads.evaluation.calibration import Calibration
from workloads.evaluation.effort import kept_epoch
from workloads.evaluation.history import History, Validation
from workloads.evaluation.intervals import Interval
from workloads.evaluation.sample import Sample
from workloads.report.drawing import COLOURS, MUTED, label

WIDTH = 10.4  # inches
PANELS_A_ROW = 3
CURVE_POINTS = 400
TRAINING_MEASURES = ("Validation loss", "Validation accuracy", "Validation macro AUC")


def panels(count: int, height: float, columns: int = PANELS_A_ROW) -> tuple[Figure, list[Axes]]:
    rows = ceil(count / columns)
    figure = Figure((WIDTH, height * rows + 0.35), layout=ConstrainedLayoutEngine(hspace=0.08, wspace=0.06))
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def key(colours: Mapping[str, str]) -> list[Line2D]:
    """Legend entries, one for each name."""
    return [Line2D([], [], color=c, marker="o", linestyle="", label=label(n)) for n, c in colours.items()]


def coloured(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, cycle(COLOURS), strict=False))


def legend(figure: Figure, names: Iterable[str]) -> None:
    entries = key(coloured(names))
    figure.legend(
        entries,
        [str(e.get_label()) for e in entries],
        loc="outside upper left",
        ncols=int(figure.get_figwidth() // 2.3),
    )


def interval_chart(series: Mapping[str, Mapping[str, Interval | None]], axis: str, null: float) -> Figure:
    """A row for each inner key, with a dot and whiskers for each series. `null` is marked by a line."""
    rows = list(dict.fromkeys(row for intervals in series.values() for row in intervals))
    figure, (axes,) = panels(1, 0.6 + len(rows) * (0.16 + 0.12 * len(series)), columns=1)
    for i, (name, colour) in enumerate(coloured(series).items()):
        for row, interval in series[name].items():
            if interval:
                y = rows.index(row) + 0.6 * ((i + 0.5) / len(series) - 0.5)
                axes.plot([interval.low, interval.high], [y, y], color=colour)
                axes.plot(interval.value, y, "o", color=colour, mfc="white" if interval.few else colour, ms=5)
    for y, row in enumerate(rows):
        axes.text(-0.01, y, label(row), transform=axes.get_yaxis_transform(), ha="right", va="center")
        axes.axhline(y + 0.5, color="#edf0f3", linewidth=0.8)
    axes.axvline(null, color=MUTED, linewidth=0.8, linestyle="--")
    axes.set(yticks=[], ylim=(max(len(rows), 1) - 0.5, -0.5), xlabel=axis)
    axes.grid(axis="x")
    legend(figure, series)
    return figure


def roc_chart(curves: Mapping[str, Mapping[str, tuple[Sample, int]]]) -> Figure:
    """By panel and line, a sample and one of its outcomes. A dot marks the threshold."""
    figure, grid = _unit_squares(curves, "1 - specificity", "Sensitivity")
    for axes, lines in zip(grid, curves.values(), strict=True):
        for (sample, outcome), colour in zip(lines.values(), cycle(COLOURS), strict=False):
            labels, scores = sample.labels[:, outcome], sample.probabilities[:, outcome]
            classes = [np.sort(scores[labels == label]) for label in (0, 1)]
            if all(map(len, classes)):
                cuts = np.unique(scores)
                cuts = np.concatenate([cuts[:: ceil(len(cuts) / CURVE_POINTS)], [np.inf]])
                axes.plot(*(_share_from(c, cuts) for c in classes), color=colour)
                point = (_share_from(c, sample.thresholds[[outcome]]) for c in classes)
                axes.plot(*point, "o", color=colour, mec="white", ms=7, zorder=3)
    return figure


def reliability_chart(curves: Mapping[str, Mapping[str, Calibration | None]]) -> Figure:
    """By panel and line."""
    figure, grid = _unit_squares(curves, "Predicted probability", "Share that is positive")
    for axes, lines in zip(grid, curves.values(), strict=True):
        for bins, colour in zip(lines.values(), cycle(COLOURS), strict=False):
            if bins:
                axes.plot(bins.predicted, bins.observed, "o-", color=colour, ms=3.5, linewidth=1.2)
    return figure


def training_chart(rows: Mapping[str, Mapping[str, Sequence[tuple[Sequence[History], str]]]]) -> Figure:
    """By row and colour: some runs' stages, and the centre to show. The axis counts every stage's images."""
    figure, grid = panels(len(TRAINING_MEASURES) * len(rows), 2.5)
    for row, (title, lines) in enumerate(rows.items()):
        for column, measure in enumerate(TRAINING_MEASURES):
            axes = grid[row * len(TRAINING_MEASURES) + column]
            for runs, colour in zip(lines.values(), cycle(COLOURS), strict=False):
                for histories, centre in runs:
                    _training_curve(axes, histories, centre, column, colour)
            axes.set(title=f"{label(title)}\n{measure}".strip(), xlabel="Images trained on")
            axes.set_xlim(left=0)
            axes.xaxis.set(major_locator=MaxNLocator(4, integer=True), major_formatter=EngFormatter(sep=""))
            axes.yaxis.set_major_locator(MaxNLocator(4))
            axes.grid()
    legend(figure, next(iter(rows.values())))
    return figure


def validation_measures(validation: Validation | None) -> tuple[float, float, float]:
    """In the order of TRAINING_MEASURES, with NaN for what is missing."""
    if not validation:
        return np.nan, np.nan, np.nan
    macro = float(np.mean(list(validation.auc.values()))) if validation.auc else np.nan
    return validation.loss, validation.accuracy, macro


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


def _unit_squares(curves: Mapping[str, Iterable[str]], x: str, y: str) -> tuple[Figure, list[Axes]]:
    figure, grid = panels(len(curves), 2.9) if len(curves) > 1 else panels(1, 6, columns=1)
    figure.set_figwidth(WIDTH if len(curves) > 1 else 7)
    for axes, title in zip(grid, curves, strict=True):
        axes.plot([0, 1], [0, 1], "--", color=MUTED, linewidth=0.7)
        axes.set(title=label(title), xlabel=x, ylabel=y, xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        axes.grid()
    legend(figure, next(iter(curves.values())))
    return figure, grid


def _share_from(ranked: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    return 1 - np.searchsorted(ranked, cuts) / len(ranked)
