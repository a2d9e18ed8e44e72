"""One trial of a search, as the storage keeps it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from io import BytesIO
from math import ceil
from typing import Literal

import numpy as np

from workloads.errors import Damaged
from workloads.storage import Location

FIRST_RUNG = 10  # the percentage of the whole-image stage after which a trial may first be stopped

Value = str | bool | int | float
Status = Literal["running", "finished", "stopped", "paused", "diverged", "failed"]


@dataclass(frozen=True)
class Trial:
    number: int  # 0 has the study's own settings
    values: dict[str, Value]  # by dotted key
    status: Status = "running"
    epochs: int = 0  # planned for its last stage
    scores: list[float] = field(default_factory=list)  # after each epoch, the objective of the epoch kept so far
    kept_epoch: int = 0
    auc: dict[str, dict[str, float]] = field(default_factory=dict)  # of the kept epoch, by centre and finding
    first_auc: dict[str, dict[str, float]] = field(default_factory=dict)  # the same at the first rung
    seconds: float = 0.0  # from its start to its end
    training_seconds: float = 0.0  # of those, in its own whole-image steps and validation
    reason: str = ""  # why it diverged or failed
    trunk: int | None = None  # the trial that it is a branch of; without one it trains whole
    raises: str | None = None  # a finding: it differs from its control only in that finding's larger weights
    repeat: int = 0  # from 1, in the confirmation: it repeats trial `number` with a fresh seed

    def __str__(self) -> str:
        return f"Trial {self.number}" + (f" with fresh seed {self.repeat}" if self.repeat else "")

    @property
    def name(self) -> str:
        """Of its files in the search's folder."""
        return f"repeats/{self.number:04}-{self.repeat:02}" if self.repeat else f"trials/{self.number:04}"

    @property
    def competes(self) -> bool:
        """Whether ASHA compares it with others. The rest are short, or are needed whole."""
        return self.trunk is None and self.raises is None and not self.repeat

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
        (search / f"{self.name}.json").write_json(asdict(self))

    def logits_file(self, search: Location) -> Location:
        """Those of the validation images, kept here since `cxr clean` deletes the stages of losing trials."""
        return search / f"logits/{self.name}.npy"

    def logits(self, search: Location) -> np.ndarray:
        try:
            return np.load(BytesIO(self.logits_file(search).read_bytes()))
        except (ValueError, EOFError) as error:
            raise Damaged(f"{self.logits_file(search)} is damaged. Delete it, and repeat the command.") from error


def load_trial(search: Location, number: int) -> Trial:
    return Trial(**(search / f"{Trial(number, {}).name}.json").read_json())


def load_trials(search: Location, kind: Literal["trials", "repeats"] = "trials") -> list[Trial]:
    files = (file.path for file in (search / kind).files() if file.path.endswith(".json"))
    return [Trial(**(search / kind / name).read_json()) for name in files]


def unfinished(trials: Iterable[Trial]) -> list[Trial]:
    """Those that were paused or killed, and those that failed, for a cause that may have been corrected."""
    return [trial for trial in trials if trial.status in ("running", "paused", "failed")]


def control_of(probe: Trial, trials: Sequence[Trial]) -> Trial:
    """The trial that is like this one but for the weights that it raises: a branch that changes none, or trial 0."""
    return next(each for each in trials if each.trunk == probe.trunk and each.values == trials[probe.trunk or 0].values)


def public_values(trial: Trial) -> dict[str, str]:
    """For MLflow and the page, which hold no paths."""
    return {key: str(value).rpartition("/")[2] for key, value in trial.values.items()}


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Best first. Only a finished trial can win, and one that diverged comes last."""
    order = ("finished", "paused", "stopped", "running", "failed", "diverged")
    return sorted(trials, key=lambda trial: (order.index(trial.status), -(trial.score or 0), trial.number))
