"""Lists, counts and intervals as words."""

from collections.abc import Iterable, Sequence

from workloads.evaluation.centres import MACRO
from workloads.evaluation.intervals import Interval
from workloads.evaluation.localisation import ALL

METRIC_NAMES = {"auc": "AUC", "hit_rate": "hit rate"}


def listed(words: Iterable[str]) -> str:
    *most, last = words
    return f"{', '.join(most)} and {last}" if most else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def measure_name(metric: str, outcome: str) -> str:
    name = METRIC_NAMES.get(metric, metric)
    return {MACRO: f"macro {name}", ALL: name}.get(outcome, f"{outcome} {name}")


def with_interval(interval: Interval, style: str = ".2f") -> str:
    style = style.replace(".", "z.")  # no minus sign before a zero
    return f"{interval.value:{style}} ({interval.low:{style}} to {interval.high:{style}})"


def unjudged(p_values: Sequence[float | None]) -> list[str]:
    """A sentence on the comparisons that could not be made, so that silence is not read as likeness."""
    count = list(p_values).count(None)
    return [f"There are too few patients to judge {count} of the {len(p_values)} comparisons."] if count else []
