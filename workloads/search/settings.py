"""The `tune` section of the study file."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from workloads.settings import Settings


class Range(Settings):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 on a log scale")
        return self


Choices = Annotated[tuple[str | bool | int | float, ...], Field(min_length=1, max_length=100)]
Dimension = Annotated[
    Annotated[Range, Tag("[range]")] | Annotated[Choices, Tag("[list]")],
    Discriminator(lambda given: "[range]" if isinstance(given, dict | Range) else "[list]"),
]


class TuneSettings(Settings):
    trials: int = Field(32, ge=1, le=2000, description="Trials in all. Raising it extends a finished search.")
    minutes: float | None = Field(
        None, gt=0, description="The search pauses after so many minutes. The same command resumes it."
    )
    branches: bool = Field(True, description="Try most loss weights as short branches from the best whole training.")
    seeds: int = Field(3, ge=2, le=20, description="Fresh seeds on which a trial must beat the study's own settings.")
    objective: Literal["macro-auc", "worst-centre", "sensitivity"] = Field(
        "macro-auc", description="What is maximised on validation images: `macro-auc`, `worst-centre` or `sensitivity`."
    )
    finding: str | None = Field(None, description="The finding whose sensitivity is maximised.")
    specificity: float = Field(0.9, gt=0, lt=1, description="The specificity at which sensitivity is measured.")
    space: dict[str, Dimension] = Field(
        {},
        max_length=500,
        description="By setting, a list of values or `{low, high, log}`. By default the weights and learning rates.",
    )

    @field_validator("space", mode="before")
    @classmethod
    def _dotted(cls, given: Any) -> Any:
        """Keys may be nested as in the rest of the file, which is also how an override arrives."""
        if not isinstance(given, dict):
            return {} if given is None else given
        flat: dict[str, Any] = {}
        for key, value in given.items():
            if isinstance(value, dict) and not value.keys() & Range.model_fields.keys():
                flat |= {f"{key}.{inner}": each for inner, each in cls._dotted(value).items()}
            else:
                flat[key] = value
        return flat

    @model_validator(mode="after")
    def _finding_goes_with_sensitivity(self) -> Self:
        if (self.objective == "sensitivity") != (self.finding is not None):
            raise ValueError("`objective: sensitivity` and `finding` go together. Give both or neither")
        return self
