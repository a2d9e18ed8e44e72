"""The settings of the network, its training and its loss. A recipe is only a set of defaults for them."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator

from workloads.settings import Settings, locate

Weight = Annotated[float, Field(ge=0, le=1e6)]


def _weights(value: object) -> str:
    word = "none" if value is None else str(value).strip().lower()
    return word if word in ("imagenet", "none") else str(locate(value))


class ModelSettings(Settings):
    backbone: str = Field("resnet50", description="A convolutional network, by its name in timm.")
    weights: Annotated[str, PlainValidator(_weights, json_schema_input_type=str), PlainSerializer(str)] = Field(
        "imagenet", description="Where training starts: `imagenet`, `none`, or a file of the backbone's weights."
    )
    image_size: int = Field(1024, ge=32, le=4096, multiple_of=32, description="The side of the square image.")
    pooling: Literal["average", "log-sum-exp"] = Field(description="How a finding's map becomes its score.")
    fine_map: bool = Field(description="Add the backbone's second-last stage, for a map twice as fine.")


class StageSettings(Settings):
    epochs: int = Field(ge=1, le=100_000, description="Passes over the stage's sample.")
    learning_rate: float = Field(gt=0, description="The first rate under SGD, the peak under AdamW.")
    batch_size: int = Field(ge=1, le=65_536, description="Images a step, over all workers.")


class TrainSettings(Settings):
    workers: Literal["auto"] | Annotated[int, Field(ge=1, le=4096)] = Field(
        "auto", description="DDP workers. `auto` is one for every GPU, else one for all CPU cores."
    )
    centres: Literal["all"] | Annotated[tuple[str, ...], Field(min_length=1)] = Field(
        "all", description="The centres to train and validate on. Every centre is tested."
    )
    curriculum: bool = Field(True, description="Learn from patches around lesions before whole images.")
    patch: StageSettings
    whole: StageSettings


class LossSettings(Settings):
    class_weights: dict[str, Weight] = Field({}, description="Scales a finding's whole loss; 1 where not given.")


RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "model": {"pooling": "log-sum-exp", "fine_map": True},
        "train": {
            "patch": {"epochs": 1, "learning_rate": 3e-4, "batch_size": 32},
            "whole": {"epochs": 4, "learning_rate": 3e-4, "batch_size": 32},
        },
    },
    "paper": {},
}
