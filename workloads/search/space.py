"""What may be tried, and what Optuna would try next.

Guarantee: a proposal depends only on the space, the seed and the trials so far, so resuming needs nothing else.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from workloads.learning.recipe import LossSettings, TrainSettings
from workloads.search.settings import Dimension, Range
from workloads.search.trial import Trial, Value

CLASS_WEIGHT = "loss.class_weights."
POSITIVE_WEIGHT = "loss.positive_weights."
WEIGHTS = CLASS_WEIGHT, POSITIVE_WEIGHT
RANDOM_TRIALS = 8  # before the earlier results steer the next


def default_space(findings: Sequence[str], train: TrainSettings, loss: LossSettings) -> dict[str, Dimension]:
    """Around the study's own settings, but always wide enough to reach even weights from a bad start."""
    space: dict[str, Dimension] = {"train.whole.learning_rate": _around(train.whole.learning_rate)}
    if train.curriculum:
        # Three values and not a range, so that a search trains three patch stages however many trials it has.
        space["train.patch.learning_rate"] = tuple(_rounded(train.patch.learning_rate * by) for by in (1 / 3, 1, 3))
    for finding in findings:
        own_class, own_positive = loss.weights_of(finding)
        if own_class and len(findings) > 1:
            space[CLASS_WEIGHT + finding] = _around(own_class, 1.0)
        space[POSITIVE_WEIGHT + finding] = _around(own_positive, loss.positive_weight)
    return space


@dataclass(frozen=True)
class Space:
    dimensions: Mapping[str, Dimension]
    own: Mapping[str, Value]  # the study's value in each
    weighed: tuple[str, ...]  # the findings that have a say in the loss

    def of_weights(self, values: Mapping[str, Value]) -> "Space":
        """The part in which only the findings' weights differ from these values."""
        weights = {key: each for key, each in self.dimensions.items() if key.startswith(WEIGHTS)}
        return Space({key: weights.get(key, (values[key],)) for key in self.dimensions}, values, self.weighed)

    def raised(self, values: Mapping[str, Value], finding: str) -> dict[str, Value]:
        """These values, with the finding's weights at the top of their ranges."""
        tops = {
            key: max(map(float, (values[key], *((each.high,) if isinstance(each, Range) else each))))
            for key in (prefix + finding for prefix in WEIGHTS)
            if (each := self.dimensions.get(key))
        }
        return {**values, **tops}

    def propose(self, trials: Sequence[Trial], seed: int, others: Sequence[Trial] = ()) -> dict[str, Value] | None:
        """The values to try after `trials`, which `others` have not had either. None once lists have run out."""
        if not trials:
            return dict(self.own)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=(seed * 10_007 + len(trials)) % 2**32)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(self._told(trial) for trial in trials if trial.status not in ("running", "paused", "failed"))
        tried = [trial.values for trial in (*trials, *others)]
        for attempt in range(1000):
            if attempt == 10:  # TPE keeps returning to the best of a few choices
                study.sampler = optuna.samplers.RandomSampler(seed)
            if (values := self._without_common_scale(study.ask(self._distributions()).params)) not in tried:
                return values
        return None

    def _distributions(self) -> dict[str, BaseDistribution]:
        return {key: _distribution(dimension, self.own[key]) for key, dimension in self.dimensions.items()}

    def _told(self, trial: Trial) -> FrozenTrial:
        inside = {key: _nearest(self.dimensions[key], value) for key, value in trial.values.items()}
        params = {key: value for key, value in inside.items() if value is not None}
        distributions = {key: each for key, each in self._distributions().items() if key in params}
        if trial.status == "finished":
            return create_trial(params=params, distributions=distributions, value=trial.score)
        # Optuna ranks pruned trials by how far they came and then by score, so one that diverged is last.
        reached = {} if trial.score is None else {100 * len(trial.scores) // trial.epochs: trial.score}
        return create_trial(
            state=TrialState.PRUNED, params=params, distributions=distributions, intermediate_values=reached
        )

    def _without_common_scale(self, drawn: Mapping[str, Value]) -> dict[str, Value]:
        """Scaling every class weight alike only mimics the learning rate, so their geometric mean is held at 1."""
        values = dict(drawn)
        keys = [CLASS_WEIGHT + finding for finding in self.weighed]
        if all(isinstance(each := self.dimensions.get(key), Range) and each.low > 0 for key in keys) and keys:
            scale = geometric_mean(float(values[key]) for key in keys)
            values |= {key: float(values[key]) / scale for key in keys}
        return {
            key: _rounded(value) if isinstance(value, float) and isinstance(self.dimensions[key], Range) else value
            for key, value in values.items()
        }


def _distribution(dimension: Dimension, own: Value) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(own, int):
        return IntDistribution(round(dimension.low), round(dimension.high), dimension.log)
    return FloatDistribution(dimension.low, dimension.high, dimension.log)


def _nearest(dimension: Dimension, value: Value | None) -> Value | None:
    """Optuna takes only values from the space, and the study's own or a rescaled weight may lie outside."""
    if value is None:  # the study leaves it unset
        return None
    if isinstance(dimension, Range):
        return type(value)(min(max(float(value), dimension.low), dimension.high))
    return value if value in dimension else None


def _around(*values: float) -> Range:
    return Range(low=min(values) / 3, high=min(max(values) * 3, 1e6), log=True)


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
