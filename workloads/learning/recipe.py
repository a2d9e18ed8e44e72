"""The settings of the network, its training and its loss. A recipe is only a set of defaults for them."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from workloads.learning.own_code import OwnFunction
from workloads.settings import Settings, locate

Weight = Annotated[float, Field(ge=0, le=1e6)]
PositiveWeight = Annotated[float, Field(gt=0, le=1e6)]
Auto = Literal["auto"]
AsText = PlainSerializer(str)
BY_NAME = ("imagenet", "none", "rad-dino")  # any other value of `model.weights` is a file
LOSSES = ("bce", "focal", "asymmetric")
SOURCES = {"weights", "start_from"}  # where a network began, which is no part of what it is
LATER_SETTINGS = ("mask_text", "normalisation", "freeze", "start_from", "augmentation", "function", "trunk")
WARM_UP = 0.1  # unless a larger batch or the user says otherwise


def _weights(value: object) -> str:
    word = "none" if value is None else str(value).strip().lower()
    return word if word in BY_NAME else str(locate(value))


def _model(value: object) -> str | None:
    """A folder is relative to the study file. Anything else is for MLflow to find."""
    text = "" if value is None else str(value).strip()
    return text or None if not text or re.fullmatch(r"(runs|models):/.*|[0-9a-f]{32}", text) else str(locate(value))


def _loss(value: object) -> str | OwnFunction:
    return str(value).strip() if str(value).strip() in LOSSES else OwnFunction.find(value)


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) and value != "all" else value


class Section(Settings):
    @model_serializer(mode="wrap")
    def _without_unused_additions(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Stored checkpoints and DICOM results are found by a hash of the settings, which was made without those."""
        return {
            k: value for k, value in dump(self).items() if k not in LATER_SETTINGS or value not in (None, False, "bce")
        }


class ModelSettings(Section):
    backbone: str = Field("resnet50", description="Any image backbone, by its name in timm.")
    weights: Annotated[str, PlainValidator(_weights, json_schema_input_type=str)] = Field(
        "imagenet",
        description="Where training starts: `imagenet` (its usual weights in timm), `rad-dino`, `none`, or a file.",
    )
    image_size: int = Field(
        1024, ge=32, le=4096, description="The side of the square image in pixels: a multiple of 16 or of 14."
    )
    pooling: Literal["average", "log-sum-exp"] = Field(
        description="How a finding's map becomes its score: `log-sum-exp` or `average`."
    )
    fine_map: bool = Field(description="Give the map twice the resolution of the backbone's last features.")
    local_contrast: bool = Field(False, description="Damp the image's broad shading before the backbone sees it.")
    mask_text: bool = Field(False, description="Cover burned-in text in every image that the network sees.")
    normalisation: tuple[float, Annotated[float, Field(gt=0)]] | None = Field(
        None, description="In place of the window: scale each image to 0..1, then use this mean and standard deviation."
    )
    freeze: bool = Field(False, description="Train only the head, on features that are computed once.")
    start_from: Annotated[str | None, PlainValidator(_model, json_schema_input_type=str)] = Field(
        None, description="A finished run or model to fine-tune, in place of `weights`."
    )

    @field_validator("image_size")
    @classmethod
    def _suits_a_grid(cls, size: int) -> int:
        if size % 16 and size % 14:
            raise ValueError(f"should be a multiple of 16 or of 14, such as {size // 16 * 16}, not {size}.")
        return size


class Schedule(Settings):
    epochs: int = Field(ge=1, le=100_000, description="How many epochs the stage trains for.")
    learning_rate: float = Field(gt=0, description="The peak learning rate of AdamW, or the first one of SGD.")
    batch_size: int = Field(
        ge=1,
        le=65_536,
        description="The global batch size, over all workers. Above 32, the default learning rate and warm-up grow "
        "with its square root.",
    )
    warm_up: float | None = Field(
        None, gt=0, lt=1, description="The share of the steps in which AdamW's learning rate rises. By default 0.1."
    )

    def for_key(self) -> dict[str, Any]:
        return self.model_dump(exclude={"warm_up"} if self.warm_up in (None, WARM_UP) else None)


class TrainSettings(Section):
    workers: Auto | Annotated[int, Field(ge=1, le=4096)] = Field(
        "auto", description="DDP workers. `auto` takes as many GPUs as make a step faster, else one node's cores."
    )
    centres: Literal["all"] | Annotated[tuple[str, ...], BeforeValidator(_one_or_more), Field(min_length=1)] = Field(
        "all", description="The centres to train and validate on. Every centre is tested."
    )
    curriculum: bool = Field(
        True, description="Learn from patches around lesions before whole images. `false` is the paper's baseline."
    )
    patch: Schedule = Field(description="The patch stage.")
    whole: Schedule = Field(description="The whole-image stage.")
    optimiser: Literal["sgd", "adamw"] = Field(
        description="`adamw` with warm-up and cosine decay, or the paper's `sgd`."
    )
    sampling: Literal["all", "smallest"] = Field(
        description="`all`: an epoch has every image, twice if a lesion is drawn. "
        "`smallest`: every class is under-sampled to the smallest."
    )
    small_share: float = Field(
        ge=0,
        lt=1,
        description="Progressive resizing: the share of the whole-image epochs that use half, and then 3/4, of the "
        "image size.",
    )
    zoom: float = Field(ge=0, le=0.5, description="Enlarge a training image by up to this share, or shrink it by 0.1.")
    mirror: bool = Field(description="Mirror half of the training images. Turn it off for a finding that has a side.")
    transplant_share: float = Field(
        0,
        ge=0,
        le=1,
        description="Copy-paste augmentation: the probability that an image without a drawn lesion receives one from "
        "another image.",
    )
    augmentation: (
        Annotated[OwnFunction, PlainValidator(OwnFunction.find, json_schema_input_type=str), AsText] | None
    ) = Field(
        None,
        description="Your own `module:function`, which changes images and their masks after the usual augmentation.",
    )
    keep: Literal["lowest-loss", "best-auc"] = Field(
        description="Which epoch to keep, by validation: `best-auc` or `lowest-loss`."
    )
    images_per_pass: Auto | Annotated[int, Field(ge=1)] = Field(
        "auto",
        description="The micro-batch size. A worker's larger share of the batch uses gradient accumulation.",
    )
    compile: Auto | bool = Field("auto", description="Use torch.compile. `auto` does for long stages on CUDA.")
    checkpoint_seconds: float = Field(120, ge=0, description="Seconds between checkpoints within an epoch.")


class TrunkWeights(Settings):
    class_weights: dict[str, Weight] = Field({}, description="The class weights of the whole-image stage.")
    positive_weights: Auto | dict[str, PositiveWeight] = Field("auto", description="Its positive weights.")


class LossSettings(Section):
    function: Annotated[str | OwnFunction, PlainValidator(_loss, json_schema_input_type=str), AsText] = Field(
        "bce", description="The loss of one label: `bce`, `focal`, `asymmetric`, or your own `module:function`."
    )
    class_weights: dict[str, Weight] = Field(
        {}, description="By finding, a factor on its whole loss in the whole-image stage. It is 1 where not given."
    )
    positive_weights: Auto | dict[str, PositiveWeight] = Field(
        "auto",
        description="By finding, a factor on the loss of its positive images. "
        "`auto` uses `loss.positive_weight` for every finding.",
    )
    positive_weight: PositiveWeight = Field(
        description="The positive weight of findings that `positive_weights` does not name, and of all patches."
    )
    map_weight: Weight = Field(
        description="The weight of the loss between the maps and the drawn lesions. 0 turns it off."
    )
    trunk: TrunkWeights | None = Field(
        None,
        description="Other `class_weights` and `positive_weights` for the whole-image stage. "
        "The ones above then apply only in a short branch "
        "stage after it. `cxr tune` writes this.",
    )

    def for_trunk(self) -> "LossSettings":
        """The loss of the whole-image stage."""
        return self.model_copy(update={**dict(self.trunk), "trunk": None}) if self.trunk else self

    def weights_of(self, finding: str) -> tuple[float, float]:
        """Its class weight and its positive weight."""
        named = {} if self.positive_weights == "auto" else self.positive_weights
        return self.class_weights.get(finding, 1.0), named.get(finding, self.positive_weight)


RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "model": {"pooling": "log-sum-exp", "fine_map": True, "local_contrast": True},
        "train": {
            "patch": {"epochs": 2, "learning_rate": 3e-4, "batch_size": 32},
            "whole": {"epochs": 15, "learning_rate": 7e-4, "batch_size": 32},
            "optimiser": "adamw",
            "sampling": "all",
            "small_share": 0.8,
            "zoom": 0.3,
            "mirror": True,
            "transplant_share": 0.4,
            "keep": "best-auc",
        },
        "loss": {"positive_weight": 2, "map_weight": 3},
    },
    "paper": {
        "model": {"pooling": "average", "fine_map": False, "local_contrast": False},
        "train": {
            "patch": {"epochs": 100, "learning_rate": 5e-5, "batch_size": 32},
            "whole": {"epochs": 300, "learning_rate": 5e-5, "batch_size": 32},
            "optimiser": "sgd",
            "sampling": "smallest",
            "small_share": 0,
            "zoom": 0.1,
            "mirror": False,
            "transplant_share": 0,
            "keep": "lowest-loss",
        },
        "loss": {"positive_weight": 1, "map_weight": 0},
    },
}
