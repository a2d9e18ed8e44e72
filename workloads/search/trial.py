"""One trial of a search, as the storage keeps it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from math import ceil
from typing import Literal

from workloads.storage import Location

FIRST_RUNG = 10  # the percentage of the whole-image stage after which a trial may first be stopped

Value = str | bool | int | float
Status = Literal["running", "finished", "stopped", "paused", "diverged", "failed"]


@dataclass(frozen=True)
class Trial:
    number: int  # 0 has the study's own settings
    values: dict[str, Value]  # by dotted key
    status: Status = "running"
    epochs: int = 0  # planned for the whole-image stage
    scores: list[float] = field(default_factory=list)  # after each epoch, the objective of the epoch kept so far
    kept_epoch: int = 0
    auc: dict[str, dict[str, float]] = field(default_factory=dict)  # of the kept epoch, by centre and finding
    first_auc: dict[str, dict[str, float]] = field(default_factory=dict)  # the same at the first rung
    seconds: float = 0.0  # from its start to its end
    training_seconds: float = 0.0  # of those, in its own whole-image steps and validation
    reason: str = ""  # why it diverged or failed

    @property
    def score(self) -> float | None:
        return self.scores[-1] if self.scores and self.status not in ("diverged", "failed") else None

    @property
    def is_abandoned(self) -> bool:
        return self.status in ("stopped", "diverged")

    @property
    def first_rung(self) -> int:
        """The epoch after which it is first judged."""
        return max(ceil(FIRST_RUNG * self.epochs / 100), 1)

    @property
    def first_score(self) -> float | None:
        return self.scores[self.first_rung - 1] if len(self.scores) >= self.first_rung else None

    def save(self, search: Location) -> None:
        (search / "trials" / f"{self.number:04}.json").write_json(asdict(self))


def load_trials(search: Location) -> list[Trial]:
    files = (file.path for file in (search / "trials").files() if file.path.endswith(".json"))
    return [Trial(**(search / "trials" / name).read_json()) for name in files]


def unfinished(trials: Iterable[Trial]) -> list[Trial]:
    """Those that were paused or killed, and those that failed, for a cause that may have been corrected."""
    return [trial for trial in trials if trial.status in ("running", "paused", "failed")]


def public_values(trial: Trial) -> dict[str, str]:
    """For MLflow and the page, which hold no paths."""
    return {key: str(value).rpartition("/")[2] for key, value in trial.values.items()}


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Best first. Only a finished trial can win, and one that diverged comes last."""
    order = ("finished", "paused", "stopped", "running", "failed", "diverged")
    return sorted(trials, key=lambda trial: (order.index(trial.status), -(trial.score or 0), trial.number))
