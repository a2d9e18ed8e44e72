"""The `evaluation` section of the study file."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from workloads.errors import InputError, suggestion
from workloads.settings import Settings

EVALUATION_VERSION = 1  # raised when the same scores and labels would give other results

ABNORMAL = "abnormal"
WEIGHT_ADVICE = (
    "A positive weight mostly shifts a finding's scores, and its threshold, fitted on validation images, shifts with "
    "them. To miss fewer, give the threshold a target, as in evaluation.thresholds.{finding}.sensitivity=0.95."
)


class ThresholdRule(Settings):
    """How a threshold is chosen on validation images: by a target, or by Youden's index when none is set."""

    sensitivity: float | None = Field(None, gt=0, le=1, description="Find at least this share of positives.")
    specificity: float | None = Field(None, gt=0, le=1, description="Clear at least this share of negatives.")

    @model_validator(mode="before")
    @classmethod
    def _read_word(cls, given: Any) -> Any:
        if isinstance(given, str) and given.strip().casefold() != "youden":
            raise ValueError("should be youden, {sensitivity: 0.9} or {specificity: 0.9}")
        return {} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.sensitivity is not None and self.specificity is not None:
            raise ValueError("one threshold can meet one target. Keep either sensitivity or specificity")
        return self

    @property
    def has_target(self) -> bool:
        return self.sensitivity is not None or self.specificity is not None

    def __str__(self) -> str:
        if self.sensitivity is not None:
            return f"sensitivity of at least {self.sensitivity * 100:g}% on validation"
        if self.specificity is not None:
            return f"specificity of at least {self.specificity * 100:g}% on validation"
        return "highest Youden's index on validation"


class EvaluationSettings(Settings):
    threshold: ThresholdRule = Field(
        default_factory=ThresholdRule,
        description="How thresholds are chosen: youden, {sensitivity: 0.9} or {specificity: 0.9}.",
    )
    thresholds: dict[str, ThresholdRule] = Field(
        default_factory=dict,
        description="Other rules for single findings or abnormal, as {pneumothorax: {sensitivity: 0.95}}.",
    )
    resamples: int = Field(2000, ge=200, le=10_000, description="Resamples of patients behind an interval.")

    def rule(self, finding: str) -> ThresholdRule:
        return self.thresholds.get(finding, self.threshold)

    def check(self, findings: Sequence[str]) -> None:
        """Refuse a rule for a finding that the study lacks. Call it before training, to fail early."""
        for name in self.thresholds:
            if name not in (known := [*findings, ABNORMAL]):
                raise InputError(f"evaluation.thresholds: {name!r} is no finding. {suggestion(name, known)}")
