"""Tell which tool wrote a file, a folder or a ZIP, and hand each file to that tool's reader."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from workloads.cohort.archives import is_zip, list_files, read_file
from workloads.cohort.centre import SheetFile
from workloads.cohort.radiograph import Quarantined
from workloads.cohort.sheets.exports import coco, dicom, json_tools, xml_tools, yolo
from workloads.cohort.sheets.faults import PART, Faults
from workloads.cohort.sheets.grid import MOST_BYTES, decode, read_bytes, unpacked
from workloads.cohort.sheets.masks import shapes_by_class
from workloads.cohort.sheets.shapes import BadDrawing, Mark, malformed
from workloads.cohort.sheets.words import Vocabulary
from workloads.errors import InputError
from workloads.storage import Entry, Location

READ = "COCO, CVAT XML, Pascal VOC, YOLO, LabelMe, Label Studio, MD.ai, masks, or DICOM GSPS or SEG"
# Formats that are not read, by what stands near the start of their files.
UNREAD = {
    "VGG Image Annotator JSON": r'"_via_|"shape_attributes"',
    "a Labelbox export": r'"data_row"|"External ID"',
    "V7 Darwin JSON": r"darwin",
    "Supervisely JSON": r'"classTitle"',
    "Create ML JSON": r'"coordinates"',
    "3D Slicer markups": r'"markups"',
    "Datumaro JSON": r'"dm_format_version"|"label_id"',
    "AIM XML": r"<ImageAnnotation",
    "an ASAP export": r"<ASAP_Annotations",
    "LIDC XML": r"<LidcReadMessage",
    "a spreadsheet saved as XML": r"<Workbook",
}
MOST_PACKED = 4 * 2**30
TEXT = re.compile(r"\.(xml|json|jsonl|ndjson)(\.gz|\.zip)?$", re.IGNORECASE)
MASK = re.compile(r"(?:[_-](?:mask|seg))?\.(png|tiff?|bmp|jpe?g|nii|nii\.gz|nrrd|mha|npy)$", re.IGNORECASE)
SUFFIXED = re.compile(r"[_-](mask|seg)\.[^/]+$", re.IGNORECASE)
TABLE = re.compile(r"\.(csv|tsv|txt|xls[xmb]?|ods|parquet)(\.gz)?$", re.IGNORECASE)

Reader = Callable[[str, bytes], Iterable[Mark]]  # from a file's path and content


def read_export(sheet: SheetFile, vocabulary: Vocabulary, faults: Faults) -> list[Mark] | None:
    """None if the sheet is a table. Marks are numbered by their place in a file, or by their file's in a folder."""
    marks: list[Mark] = []
    for number, part in enumerate(sheet.parts):
        own = faults.about(part.file) if number else faults
        try:
            found = _read_part(part, vocabulary, own)
        except OSError as error:  # its text may hold the name of an image
            raise own.error(f"it, or a file in it, cannot be read ({error.strerror or 'damaged'}).") from None
        except Quarantined as error:
            raise own.error(f"a file is {error.reason}.") from None
        if found is None and not number:
            return None
        own.raise_any()
        if not found:
            raise own.error(f"it lists no images in a format that is read: {READ}.")
        marks += [replace(mark, row=number * PART + mark.row) for mark in found]
    return [replace(mark, word=mark.word or sheet.finding or "") if mark.shapes else mark for mark in marks]


def _read_part(sheet: SheetFile, vocabulary: Vocabulary, faults: Faults) -> list[Mark] | None:
    place, marks = sheet.file, list[Mark]()
    is_file = place.filesystem.get_file_info(place.path).is_file
    if is_file and not is_zip(place):
        is_dicom = dicom.is_dicom(read_file(place.parent, place.name, dicom.HEAD))
        if not is_dicom and not TEXT.search(place.name):
            return None
        faults.unit = "annotation"
        read = partial(dicom.read_dicom, vocabulary, sheet.finding) if is_dicom else partial(_read_text, sheet, faults)
        with malformed(faults, None, place.name):
            marks += read(place.name, read_bytes(sheet, faults))
        return [replace(mark, row=row) for row, mark in enumerate(marks, 1)]

    sizes = {file.path: file.size for file in _listed(place, faults) if not re.search(r"(^|/)\.\w", file.path)}
    is_workbook = "[Content_Types].xml" in sizes
    if not sizes or (is_file and (is_workbook or (len(sizes) == 1 and TABLE.search(min(sizes))))):
        return None
    faults.unit = "file"
    paths, reader = _choose(list(sizes), sheet, vocabulary, faults)
    chosen = [sizes[path] for path in paths]
    if max(chosen) > MOST_BYTES or (is_file and sum(chosen) > MOST_PACKED):
        raise faults.error(f"it is past the limit of {MOST_BYTES >> 20} MiB a file, or {MOST_PACKED >> 30} GiB a ZIP.")
    for row, path in enumerate(paths, 1):
        data = read_file(place, path)
        with malformed(faults, row, path):
            marks += [replace(mark, row=row) for mark in reader(path, unpacked(data))]
    return marks


def _listed(place: Location, faults: Faults) -> list[Entry]:
    try:
        return list_files(place)
    except InputError as error:
        raise faults.error(str(error)) from None


def _choose(paths: list[str], sheet: SheetFile, vocabulary: Vocabulary, faults: Faults) -> tuple[list[str], Reader]:
    """The files that hold the drawings, among the pictures, lists and notes that tools put beside them."""

    def ending(*endings: str) -> list[str]:
        return [path for path in paths if path.lower().removesuffix(".gz").endswith(endings)]

    others = (path for path in paths if not (TEXT.search(path) or MASK.search(path) or TABLE.search(path)))
    heads = {path: read_file(sheet.file, path, dicom.HEAD) for path in others}
    read_dicom = partial(dicom.read_dicom, vocabulary, sheet.finding)
    if found := [path for path, head in heads.items() if dicom.is_one_of(dicom.READ, head)]:
        return found, read_dicom
    lists = [path for path in paths if yolo.CLASS_LIST.search(path)]
    if found := ending(".xml") or ([] if lists and yolo.label_files(paths) else ending(".json", ".jsonl", ".ndjson")):
        return found, partial(_read_text, sheet, faults)
    if found := yolo.label_files(paths):
        texts = {path: decode(read_file(sheet.file, path, 2**20), sheet, faults) for path in lists}
        names = yolo.class_names(texts, sheet, faults)
        return found, lambda path, data: yolo.read_yolo(path, decode(data, sheet, faults), names)
    if found := [path for path in paths if MASK.search(path)]:
        if not sheet.finding and not isinstance(sheet.classes, dict):
            raise faults.error("it holds only pictures. If they are masks, put `finding` or `classes` beside `file`.")
        suffixed = [path for path in found if SUFFIXED.search(path)]
        # Where a.png lies beside a_mask.png, the files with no suffix are the radiographs.
        has_twins = not {*map(_masked_name, suffixed)}.isdisjoint(map(_masked_name, {*found} - {*suffixed}))
        return suffixed if has_twins else found, partial(_read_mask, sheet)
    if found := [path for path, head in heads.items() if dicom.is_one_of(dicom.UNREAD, head)]:
        return found, read_dicom  # which names the format
    raise faults.error(f"it holds no drawings in a format that is read: {READ}. If it holds a table, name that file.")


def _masked_name(path: str) -> str:
    return MASK.sub("", path).rpartition("/")[2]


def _read_mask(sheet: SheetFile, path: str, data: bytes) -> Iterator[Mark]:
    """A mask has its image's name, perhaps followed by _mask or _seg."""
    yield Mark(image := "/" + MASK.sub("", path))
    for word, shapes in shapes_by_class(data, sheet.classes).items():
        if shapes:
            yield Mark(image, word, shapes.copy)


def _read_text(sheet: SheetFile, faults: Faults, path: str, data: bytes) -> Iterable[Mark]:
    if ".xml" in path.lower():  # XML states its own encoding
        text = data[:100_000].decode("latin-1")
        marks = xml_tools.read_xml(path, data)
    else:
        text = decode(data, sheet, faults)
        try:
            content = json.loads(text)
        except json.JSONDecodeError as error:
            name = _unread_format(text) or "not valid JSON"
            raise BadDrawing(f"it is {name} (line {error.lineno}). Export it again, as {READ}.") from None
        marks = coco.read_coco(content) if coco.is_coco(content) else json_tools.read_json(path, content)
    if marks is None:
        raise BadDrawing(
            f"it is {_unread_format(text) or 'in an unknown format'}, which is not read. Export it as {READ}."
        )
    return marks


def _unread_format(text: str) -> str | None:
    return next((name for name, sign in UNREAD.items() if re.search(sign, text[:100_000])), None)
