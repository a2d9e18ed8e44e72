"""What a comparison that found nothing could have found, and how many patients would settle it."""

from dataclasses import dataclass
from math import ceil, sqrt
from statistics import NormalDist

from workloads.evaluation.intervals import ALPHA, FEW, Z_95, Interval

POWER = 0.8
SMALLEST_GAP = 0.05  # that is worth collecting patients for


@dataclass(frozen=True)
class Power:
    detectable: float  # a true gap of this size is reported in POWER of all studies like this one
    aim: float  # the gap that was seen, or SMALLEST_GAP if that is larger
    patients_needed: int  # at each centre and in the rarer class, to detect `aim`

    @property
    def is_settled(self) -> bool:
        return self.detectable <= SMALLEST_GAP


def power(first: Interval, second: Interval, comparisons: int) -> Power:
    """At the level that Holm's correction sets for the first of so many comparisons."""
    errors = NormalDist().inv_cdf(1 - ALPHA / 2 / max(comparisons, 1)) + NormalDist().inv_cdf(POWER)
    # One patient's variance, from the width of a score interval, which counts about four patients too many.
    each = [
        (((one.high - one.low) / 2 / Z_95) ** 2 * (one.patients + Z_95**2), one.patients) for one in (first, second)
    ]
    detectable = errors * sqrt(sum(variance / patients for variance, patients in each))
    aim = max(abs(first.value - second.value), SMALLEST_GAP)
    needed = ceil(sum(variance for variance, _ in each) * (errors / aim) ** 2)
    return Power(min(detectable, 1), aim, max(needed, FEW))
