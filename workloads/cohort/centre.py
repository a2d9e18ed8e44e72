"""One entry of the study file's `centres`: where a hospital's files are, and how to read its sheets."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, PositiveInt, field_validator, model_validator

from workloads.cohort.datasets import with_preset
from workloads.settings import Place, Settings
from workloads.storage import Location


def _as_list(given: Any) -> Any:
    return () if given is None else given if isinstance(given, list | tuple) else (given,)


Words = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Places = Annotated[tuple[Place, ...], BeforeValidator(_as_list)]
Rule = Literal["majority", "any", "all"]

IMAGE_COLUMN = "Path, file name, SOPInstanceUID, StudyInstanceUID, accession number or study folder."


class LabelColumns(Settings):
    """The label sheet's headings. One that is left out is looked for under its own name."""

    image: str | None = Field(None, description=IMAGE_COLUMN)
    patient: str | None = Field(None, description="The patient's id, which keeps a patient in one split.")
    split: str | None = Field(None, description="The sheet's own split: train, validation or test.")
    findings: str | None = Field(None, description="A list of the image's findings in one cell.")
    finding: str | None = Field(None, description="The finding, where each row holds one.")
    value: str | None = Field(None, description="Yes or no for the row's finding, where each row holds one.")
    reader: str | None = Field(None, description="Who gave the row, where several people read each image.")
    age: str | None = Field(None, description="Age in years.")
    sex: str | None = Field(None, description="F, M or O.")
    view: str | None = Field(None, description="PA or AP.")


class LesionColumns(Settings):
    """The lesion sheet's headings. One that is left out is looked for under its own name."""

    image: str | None = Field(None, description=IMAGE_COLUMN)
    finding: str | None = Field(None, description="The lesion's finding.")
    reader: str | None = Field(None, description="Who drew it, where several people read each image.")
    x: str | None = Field(None, description="A point's column, or a box's left edge.")
    y: str | None = Field(None, description="A point's row, or a box's top edge.")
    width: str | None = Field(None, description="A box's width.")
    height: str | None = Field(None, description="A box's height.")
    x2: str | None = Field(None, description="A box's right edge, in place of its width.")
    y2: str | None = Field(None, description="A box's bottom edge, in place of its height.")
    rotation: str | None = Field(None, description="Degrees by which a box is turned clockwise about its centre.")
    image_width: str | None = Field(None, description="The width of the picture that the lesion was drawn on.")
    image_height: str | None = Field(None, description="The height of that picture.")
    mask: str | None = Field(None, description="The path of a mask, relative to the sheet, or run lengths.")


class CorrectionColumns(Settings):
    """The headings of a sheet of corrections. One that is left out is looked for under its own name."""

    image: str | None = Field(None, description=IMAGE_COLUMN)
    finding: str | None = Field(None, description="The finding whose label is corrected.")
    corrected_label: str | None = Field(None, description="1, 0, or ? for unknown. A blank corrects nothing.")


class TableFile(Settings):
    file: Place = Field(description="A CSV, TSV, Excel or Parquet file, or an annotation tool's export.")
    encoding: str = Field("utf-8-sig", description="The encoding of a text file, such as cp949 or utf-16.")
    worksheet: str | None = Field(None, description="The tab to read, where several of a workbook's would do.")

    @field_validator("encoding")
    @classmethod
    def _refuse_unknown_encodings(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError("should be an encoding such as utf-8, cp949, cp1252 or utf-16") from None
        return encoding


class JoinedSheet(TableFile):
    key: str = Field(description="The heading of the column that both sheets have.")
    own_key: str | None = Field(None, description="That column's heading in this sheet, where it differs.")


class SheetFile(TableFile):
    """What all kinds of sheet have. A path alone stands for `file`, and a list of paths for `file` and `stack`."""

    stack: Places = Field((), description="Further files of the same kind, whose rows are added.")
    join: Annotated[tuple[JoinedSheet, ...], BeforeValidator(_as_list)] = Field(
        (), description="Further sheets, whose columns are added to the rows with the same key."
    )
    where: dict[str, Words] = Field(default_factory=dict, description="By heading, the values of the rows to use.")
    match: Literal["path", "uid", "accession", "study", "folder"] | None = Field(
        None, description="What the image column holds, where a cell could be read in two ways."
    )
    finding: str | None = Field(None, description="The finding of every drawing, where the file names none.")
    classes: dict[str, str] | Literal["one"] | None = Field(
        None, description="The finding of each mask value, mask colour or YOLO class. `one`: all values are the same."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_paths_alone(cls, given: Any) -> Any:
        given = given if isinstance(given, dict | cls) else {"file": given}
        if isinstance(given, dict) and isinstance(files := given.get("file"), list) and files:
            return given | {"file": files[0], "stack": [*files[1:], *_as_list(given.get("stack"))]}
        return given

    @property
    def parts(self) -> list[Self]:
        """The stacked files, each with these settings."""
        return [self.model_copy(update={"file": file}) for file in (self.file, *self.stack)]


class LabelSheet(SheetFile):
    columns: LabelColumns = Field(default_factory=LabelColumns, description="The sheet's own headings.")
    blank: Literal["absent", "unknown"] | None = Field(
        None, description="What an empty label means. A sheet that has one must say."
    )
    present: Words = Field((), description="Further cell values that mean yes.")
    absent: Words = Field((), description="Further cell values that mean no.")
    uncertain: Words = Field((), description="Further cell values that leave a label out of loss and metrics.")


class Size(Settings):
    width: PositiveInt
    height: PositiveInt


class LesionSheet(SheetFile):
    columns: LesionColumns = Field(default_factory=LesionColumns, description="The sheet's own headings.")
    units: Literal["pixels", "percent", "shares"] | None = Field(None, description="What coordinates are given in.")
    drawn_on: Size | None = Field(None, description="The size of the resized copies that lesions were drawn on.")
    more_images: bool = Field(False, description="The sheet also covers images that are not in this centre.")


class CorrectionSheet(SheetFile):
    columns: CorrectionColumns = Field(default_factory=CorrectionColumns, description="The sheet's own headings.")


class SplitLists(Settings):
    """Files that name each split's images, one on a line."""

    train: Places = ()
    validation: Places = ()
    test: Places = ()


class Centre(Settings):
    """A hospital, or any other source of images that gets a verdict of its own."""

    dataset: str | None = Field(None, description="A public data set, whose preset fills in the other settings.")
    path: Place | None = Field(None, description="The folder of that data set, as downloaded and unpacked.")
    images: Place = Field(description="The folder or ZIP of DICOM, PNG or JPEG files, searched to any depth.")
    labels: LabelSheet = Field(description="The label sheet: its path, or `file` with further settings.")
    lesions: LesionSheet | None = Field(None, description="Points, boxes, polygons or masks of the lesions.")
    corrections: CorrectionSheet | None = Field(None, description="Labels that replace those of the label sheet.")
    splits: SplitLists | Literal["drawn"] | None = Field(
        None, description="Lists of each split's images, or `drawn` to ignore a split that the sheet gives."
    )
    patient_in_path: str | None = Field(
        None, description="A regular expression that finds the patient's id in an image's path."
    )
    one_image_per_patient: bool = Field(False, description="Every image that names no patient is another person.")
    readers: Rule = Field(
        "majority", description="How many of an image's readers make a finding present: `majority`, `any` or `all`."
    )
    names: dict[str, Words] = Field(
        default_factory=dict, description="This centre's words or headings for each finding."
    )
    ignore: Words = Field((), description="Words in the sheets that are none of the study's findings.")
    ignore_others: bool = Field(False, description="Ignore every word that is not one of the study's findings.")
    unlabelled: Words = Field((), description="Findings that this centre never labelled. They are unknown there.")
    polarity: Literal["photometric", "presentation"] | None = Field(
        None,
        description="`photometric` or `presentation`: the DICOM tag to believe where the two disagree on whether bone "
        "is bright.",
    )
    negative: bool = Field(False, description="Every file shows bone dark, and is inverted.")
    turned: Literal[0, 90, 180, 270] = Field(
        0, description="Every file is turned clockwise by so many degrees, and is turned back."
    )
    accept: Words = Field((), description="Files, or patterns with *, that are kept whatever the picture check says.")
    synthetic: bool = Field(False, description="The images are phantoms, and every report says so.")

    @model_validator(mode="wrap")
    @classmethod
    def _fill_in_a_preset(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict) or not (given.get("dataset") or given.get("path")):
            return validate(given)
        centre = validate(with_preset(given))
        # A study that is sent to a cluster carries only what the user set, so that the files are looked for there.
        centre.model_fields_set.intersection_update(given)
        return centre

    @field_validator("patient_in_path")
    @classmethod
    def _refuse_bad_patterns(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"should be a regular expression such as 'patient\\d+' ({error})") from None
        return pattern

    @property
    def sheet_files(self) -> list[Location]:
        """Every file that the settings name."""
        sheets = [sheet for sheet in (self.labels, self.lesions, self.corrections) if sheet]
        lists = [file for _, files in self.splits for file in files] if isinstance(self.splits, SplitLists) else []
        return [*(each.file for sheet in sheets for each in (*sheet.parts, *sheet.join)), *lists]
