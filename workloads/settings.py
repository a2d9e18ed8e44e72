"""What every section of the study file is built from."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, model_validator

from workloads.errors import InputError, suggestion
from workloads.storage import Location


class Written(str):
    """Text from a study file, which remembers the folder that its paths are relative to."""

    folder: Location


def locate(value: object) -> Location:
    if isinstance(value, Location):
        return value
    if not isinstance(value, str | Path) or not str(value).strip():
        raise ValueError("should be a path or a URI")
    text, folder = str(value).strip(), value.folder if isinstance(value, Written) else Location.of(".")
    if folder.is_local or "://" in text or text.startswith(("/", "~")):
        try:
            return Location.of(text, Path(folder.path))
        except InputError as error:  # so that the message names the key
            raise ValueError(str(error)) from error
    return folder / text.removeprefix("./").rstrip("/")


Place = Annotated[Location, PlainValidator(locate, json_schema_input_type=str), PlainSerializer(str)]


class Settings(BaseModel):
    """A frozen section. Scalars arrive as text, so `007` and `No` stay what the user wrote."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggestion(str(key), cls.model_fields)}")
        return given
