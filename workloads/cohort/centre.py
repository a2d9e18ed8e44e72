"""One entry of the study file's `centres`: where a hospital's files are, and how to read its sheets."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from workloads.settings import Place, Settings


def _as_list(given: Any) -> Any:
    return () if given is None else (given,) if isinstance(given, str) else given


Words = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class LabelColumns(Settings):
    """The label sheet's headings. One that is left out is looked for under its own name."""

    image: str | None = Field(None, description="Path, file name, stem, SOPInstanceUID or accession number.")
    patient: str | None = Field(None, description="The patient's id, which keeps a patient in one split.")
    split: str | None = Field(None, description="The sheet's own split: train, validation or test.")
    findings: str | None = Field(None, description="A list of the image's findings in one cell.")
    finding: str | None = Field(None, description="The finding, where each row holds one.")
    value: str | None = Field(None, description="Yes or no for the row's finding, where each row holds one.")
    age: str | None = Field(None, description="Age in years.")
    sex: str | None = Field(None, description="F, M or O.")
    view: str | None = Field(None, description="PA or AP.")


class LesionColumns(Settings):
    """The lesion sheet's headings. One that is left out is looked for under its own name."""

    image: str | None = Field(None, description="Path, file name, stem, SOPInstanceUID or accession number.")
    finding: str | None = Field(None, description="The lesion's finding.")
    x: str | None = Field(None, description="A point's column, or a box's left edge, in the image's pixels.")
    y: str | None = Field(None, description="A point's row, or a box's top edge, in the image's pixels.")
    width: str | None = Field(None, description="A box's width in pixels.")
    height: str | None = Field(None, description="A box's height in pixels.")
    x2: str | None = Field(None, description="A box's right edge, in place of its width.")
    y2: str | None = Field(None, description="A box's bottom edge, in place of its height.")
    mask: str | None = Field(None, description="The path of a mask image, relative to the sheet.")


class SheetFile(Settings):
    """What both kinds of sheet have. A path alone stands for `file`."""

    file: Place = Field(description="A CSV, TSV, Excel or Parquet file; for lesions also COCO JSON.")
    encoding: str = Field("utf-8-sig", description="The encoding of a text file, such as cp949 or utf-16.")
    worksheet: str | None = Field(None, description="The tab to read, where several of a workbook's would do.")
    match: Literal["path", "uid", "accession"] | None = Field(
        None, description="What the image column holds, where a cell could be read in two ways."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_a_path_alone(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"file": given}

    @field_validator("encoding")
    @classmethod
    def _refuse_unknown_encodings(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError("should be an encoding such as utf-8, cp949, cp1252 or utf-16") from None
        return encoding


class LabelSheet(SheetFile):
    columns: LabelColumns = Field(default_factory=LabelColumns, description="The sheet's own headings.")
    blank: Literal["absent", "unknown"] | None = Field(
        None, description="What an empty label means. A sheet that has one must say."
    )
    present: Words = Field((), description="Further cell values that mean yes.")
    absent: Words = Field((), description="Further cell values that mean no.")
    uncertain: Words = Field((), description="Further cell values that leave a label out of loss and metrics.")


class LesionSheet(SheetFile):
    columns: LesionColumns = Field(default_factory=LesionColumns, description="The sheet's own headings.")


class Centre(Settings):
    """A hospital, or any other source of images that gets a verdict of its own."""

    images: Place = Field(description="The folder of DICOM, PNG or JPEG files, searched to any depth.")
    labels: LabelSheet = Field(description="The label sheet: its path, or `file` with further settings.")
    lesions: LesionSheet | None = Field(None, description="Points, boxes, polygons or masks of the lesions.")
    names: dict[str, Words] = Field(
        default_factory=dict, description="This centre's words or headings for each finding."
    )
    ignore: Words = Field((), description="Words in the sheets that are none of the study's findings.")
    unlabelled: Words = Field((), description="Findings that this centre never labelled, so unknown there.")
    polarity: Literal["photometric", "presentation"] | None = Field(
        None,
        description="The tag to believe where PhotometricInterpretation and PresentationLUTShape differ.",
    )
    synthetic: bool = Field(False, description="The images are phantoms, and every report says so.")
