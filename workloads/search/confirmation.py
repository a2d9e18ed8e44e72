"""The best few trials against the study's own settings, on seeds that had no say in choosing them.

Guarantee: a trial wins only if its 95% interval, over fresh seeds and validation patients, lies above zero. A trial
is dropped early only for being too far from that, so looking after the first seed makes no false winner more likely.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from workloads.evaluation.intervals import Z_95, Estimate, Interval
from workloads.evaluation.paired import paired_by_seed
from workloads.evaluation.power import POWER
from workloads.search.trial import Trial, ranked

FINALISTS = 3
PROMISING = 0.5  # of its interval's margin, so about one standard error: the gain that earns a trial the other seeds
HURDLES = 1.3  # on the detectable gain, by simulation: a winner must also lead the search and pass the first seed


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    seeds: int  # on which both it and the study's own settings finished
    gain: Interval | None
    won: bool


@dataclass(frozen=True)
class Confirmation:
    finalists: tuple[Finalist, ...] = ()
    wanted: tuple[Trial, ...] = ()  # the repeats that it still lacks
    reseeded: float | None = None  # the score of the study's own settings on the first fresh seed
    detectable: float | None = None  # a true gain of this size would probably have won

    @property
    def winner(self) -> Finalist | None:
        won = [each for each in self.finalists if each.won]
        return max(won, key=lambda each: each.gain.value if each.gain else 0) if won and not self.wanted else None


def confirm(
    trials: Sequence[Trial],
    repeats: Sequence[Trial],
    seeds: int,
    estimate: Callable[[Trial], Estimate],
    is_rate: bool = False,
) -> Confirmation:
    """As far as these repeats go. `estimate` gives a finished trial's objective, which is an AUC or a rate."""
    if len(trials) < 2 or (own := trials[0]).status != "finished":
        return Confirmation()
    ended = {(each.number, each.repeat): each for each in repeats if each.status in ("finished", "diverged")}
    wanted: dict[str, Trial] = {}
    estimates: dict[str, Estimate] = {}  # every finalist meets the same runs of the study's own settings

    def repeated(trial: Trial, turn: int) -> Trial | None:
        if not (found := ended.get((trial.number, turn))):
            new = repeat_of(trial, turn)
            wanted[new.name] = new
        return found

    def gain_of(pairs: Sequence[tuple[Trial, Trial]]) -> Interval:
        estimates.update({each.name: estimate(each) for pair in pairs for each in pair if each.name not in estimates})
        before, after = ([estimates[each.name] for each in side] for side in zip(*pairs, strict=True))
        return paired_by_seed(before, after, is_rate).difference

    def gain_over(trial: Trial, turns: int) -> Finalist:
        pairs = [(repeated(own, turn), repeated(trial, turn)) for turn in range(1, turns + 1)]
        done = [(a, b) for a, b in pairs if a and b and a.status == b.status == "finished"]
        gain = gain_of(done) if done else None
        is_sound = len(done) > 1 and all(b and b.status == "finished" for _, b in pairs)
        return Finalist(trial, len(done), gain, won=is_sound and gain is not None and gain.low > 0)

    def judge(trial: Trial) -> Finalist:
        """One fresh seed first. If that and the search's own seed both promise a gain, the rest, side by side."""
        first, in_search = gain_over(trial, 1), (trial.score or 0) - (own.score or 0)
        if first.gain:
            goes_on = min(first.gain.value, in_search) > PROMISING * _margin(first.gain)
        else:  # one is still to train, or diverged
            theirs, ours = repeated(own, 1), repeated(trial, 1)
            goes_on = bool(theirs and ours and ours.status == "finished")
        return gain_over(trial, seeds) if goes_on else first

    reseeded = repeated(own, 1)
    ahead = [each for each in ranked(trials) if each.status == "finished" and (each.score or 0) > (own.score or 0)]
    finalists = tuple(map(judge, ahead[:FINALISTS]))
    gains = [each.gain for each in finalists if each.gain and each.gain.value]  # else it is the same model
    if reseeded and reseeded.status == "finished":
        gains.append(gain_of([(own, reseeded)]))
    detectable = HURDLES * (1 + NormalDist().inv_cdf(POWER) / Z_95) * max(map(_margin, gains)) if gains else None
    # The study's own go first, since a finalist may be a branch of one of them, and would only wait for it.
    in_order = sorted(wanted.values(), key=lambda each: bool(each.number))
    return Confirmation(finalists, tuple(in_order), reseeded.score if reseeded else None, detectable)


def repeat_of(trial: Trial, turn: int) -> Trial:
    return Trial(trial.number, trial.values, trunk=trial.trunk, repeat=turn)


def _margin(gain: Interval) -> float:
    return gain.value - gain.low
