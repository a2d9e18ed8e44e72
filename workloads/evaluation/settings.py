"""The `evaluation` section of the study file."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from workloads.errors import InputError, suggestion
from workloads.settings import Settings

EVALUATION_VERSION = 2  # raised when the same scores and labels would give other results

ABNORMAL = "abnormal"
RULES = "youden, {sensitivity: 0.9}, {specificity: 0.9} or a probability such as 0.3"
WEIGHT_ADVICE = (
    "A positive weight mostly shifts a finding's scores, and its threshold, fitted on validation images, shifts with "
    "them. To miss fewer, give the threshold a target, as in evaluation.thresholds.{finding}.sensitivity=0.95."
)


class ThresholdRule(Settings):
    """A threshold is fixed, or chosen on validation images: by a target, or by Youden's index when none is set."""

    sensitivity: float | None = Field(None, gt=0, le=1, description="Find at least this share of positives.")
    specificity: float | None = Field(None, gt=0, le=1, description="Clear at least this share of negatives.")
    fixed: float | None = Field(None, gt=0, lt=1, description="Call an image positive from this probability up.")

    @model_validator(mode="before")
    @classmethod
    def _read_word(cls, given: Any) -> Any:
        if not isinstance(given, str | int | float):
            return given
        if str(given).strip().casefold() == "youden":
            return {}
        try:
            return {"fixed": float(given)}
        except ValueError:
            raise ValueError(f"should be {RULES}") from None

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if len(self.model_dump(exclude_none=True)) > 1:
            raise ValueError("one threshold can follow one rule. Keep only one of sensitivity, specificity and fixed")
        return self

    @property
    def has_target(self) -> bool:
        return bool(self.sensitivity or self.specificity or self.fixed)

    def __str__(self) -> str:
        if self.sensitivity is not None:
            return f"sensitivity of at least {self.sensitivity * 100:g}% on validation"
        if self.specificity is not None:
            return f"specificity of at least {self.specificity * 100:g}% on validation"
        if self.fixed is not None:
            return f"fixed at {self.fixed:g}"
        return "highest Youden's index on validation"


class EvaluationSettings(Settings):
    threshold: ThresholdRule = Field(
        default_factory=ThresholdRule,
        description=f"How thresholds are chosen: {RULES}.",
    )
    thresholds: dict[str, ThresholdRule] = Field(
        default_factory=dict,
        description="Other rules for single findings or abnormal, as {pneumothorax: {sensitivity: 0.95}}.",
    )
    per_centre: bool = Field(False, description="Give each centre a calibration and thresholds of its own.")
    resamples: int = Field(
        2000, ge=200, le=10_000, description="How many bootstrap resamples of the patients an interval uses."
    )

    def rule(self, finding: str) -> ThresholdRule:
        return self.thresholds.get(finding, self.threshold)

    def check(self, findings: Sequence[str]) -> None:
        """Refuse a rule for a finding that the study lacks. Call it before training, to fail early."""
        for name in self.thresholds:
            if name not in (known := [*findings, ABNORMAL]):
                raise InputError(f"evaluation.thresholds: {name!r} is no finding. {suggestion(name, known)}")
