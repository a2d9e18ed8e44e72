"""What radiologists save in a PACS: presentation states (PS3.3 C.10.5) and segmentations (C.8.20)."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from workloads.cohort.sheets.masks import TOO_LARGE, regions
from workloads.cohort.sheets.shapes import MOST_PIXELS, BadDrawing, Mark, Shape, from_ellipse, from_line, from_points
from workloads.cohort.sheets.words import Vocabulary

if TYPE_CHECKING:
    from pydicom import Dataset

HEAD = 512  # bytes, which reach past the SOP class
STORAGE = "1.2.840.10008.5.1.4.1.1."
PRESENTATION_STATES = tuple(f"{STORAGE}11.{number}" for number in "123")
SEGMENTATIONS = (f"{STORAGE}66.4", f"{STORAGE}66.7")
READ = (*PRESENTATION_STATES, *SEGMENTATIONS)
DEFLATED, MOST_DEFLATED = b"1.2.840.10008.1.2.1.99", 2**20  # pydicom inflates without a limit
UNREAD = {f"{STORAGE}481.3": "an RT structure set", f"{STORAGE}88.": "a structured report"}
MEASURE = re.compile(r"[\s:,=#(]*\d[\d.,]*\s*(mm|cm|px)?[²2]?\s*[x)]?", re.IGNORECASE)


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def is_one_of(classes: Iterable[str], head: bytes) -> bool:
    return is_dicom(head) and any(kind.encode() in head for kind in classes)


def read_dicom(vocabulary: Vocabulary, otherwise: str | None, path: str, data: bytes) -> list[Mark]:
    """`otherwise` is the finding of a drawing that has no known word."""
    import pydicom

    def finding(*texts: str | None, otherwise: str | None = otherwise) -> str:
        """The first text that is a known word, with or without a measurement."""
        words = [word for text in texts if text for word in (text.strip(), MEASURE.sub(" ", text).strip()) if word]
        return next(filter(vocabulary.knows, words), otherwise or next(iter(words), ""))

    if DEFLATED in data[:HEAD] and len(data) > MOST_DEFLATED:
        raise BadDrawing("it is deflated, and past the limit of 1 MiB for that. Save it uncompressed.")
    with warnings.catch_warnings(action="ignore"), pydicom.config.disable_value_validation():  # both quote values
        file = pydicom.dcmread(io.BytesIO(data))
        if file.SOPClassUID in PRESENTATION_STATES:
            return list(_presentation_state(file, finding))
        if file.SOPClassUID in SEGMENTATIONS:
            return list(_segmentation(file, finding, vocabulary))
    kind = next((name for start, name in UNREAD.items() if file.SOPClassUID.startswith(start)), "an image")
    raise BadDrawing(f"it is {kind} in DICOM, which is not read. Save the drawings as a presentation state or a SEG.")


def _presentation_state(file: "Dataset", finding: Callable[..., str]) -> Iterator[Mark]:
    """A graphic's finding is in the text nearest to it, or in the name of its layer or of the whole state."""
    everything = [image for series in file.ReferencedSeriesSequence for image in series.ReferencedImageSequence]
    layers = {
        layer.GraphicLayer: layer.get("GraphicLayerDescription") for layer in file.get("GraphicLayerSequence", ())
    }
    reader, items = str(file.get("ContentCreatorName") or ""), file.get("GraphicAnnotationSequence", ())
    for image in (each.ReferencedSOPInstanceUID for each in everything):
        own = [item for item in items if _applies(item, image)]
        loose = [text for item in own if not item.get("GraphicObjectSequence") for text in _texts(item)]
        for item in own:
            for graphic in item.get("GraphicObjectSequence", ()):
                points = _pixels(graphic.GraphicData, graphic.GraphicAnnotationUnits, file, image)
                nearest: Any = min(_texts(item) or loose, key=partial(_distance, points, file, image), default={})
                said, layer = nearest.get("UnformattedTextValue"), (item.GraphicLayer, layers.get(item.GraphicLayer))
                texts = (said, *layer) if _texts(item) else (*layer, said)
                word = finding(*texts, file.get("ContentLabel"), file.get("ContentDescription"))
                yield Mark(image, word, partial(_shapes, graphic.GraphicType, points), reader)
        yield Mark(image, reader=reader)


def _applies(item: "Dataset", image: str) -> bool:
    """An item that names no images is for all of them."""
    named = [each.ReferencedSOPInstanceUID for each in item.get("ReferencedImageSequence", ())]
    return not named or image in named


def _texts(item: "Dataset") -> list["Dataset"]:
    return [text for text in item.get("TextObjectSequence", ()) if MEASURE.sub("", text.UnformattedTextValue).strip()]


def _distance(points: np.ndarray, file: "Dataset", image: str, text: "Dataset") -> float:
    if text.get("AnchorPoint"):
        place = _pixels(text.AnchorPoint, text.AnchorPointAnnotationUnits, file, image)
    else:
        place = _pixels(text.BoundingBoxTopLeftHandCorner, text.BoundingBoxAnnotationUnits, file, image)
    return math.dist(place[0], points.mean(axis=0))


def _pixels(values: list[float], units: str, file: "Dataset", image: str) -> np.ndarray:
    """PIXEL is the stored image's frame. DISPLAY is in shares of the displayed area, whose corners count from 1."""
    points = np.array(values, float).reshape(-1, 2)
    if units == "PIXEL":
        return points
    if units != "DISPLAY" or file.get("ImageRotation") or file.get("ImageHorizontalFlip") == "Y":
        raise BadDrawing("a graphic is placed on a turned or mirrored display. Save it attached to the image.")
    area = next(area for area in file.DisplayedAreaSelectionSequence if _applies(area, image))
    start = np.array(area.DisplayedAreaTopLeftHandCorner) - 1
    return start + points * (np.array(area.DisplayedAreaBottomRightHandCorner) - start)


def _shapes(kind: str, points: np.ndarray) -> list[Shape]:
    if kind == "POINT":
        return from_points(points)
    if kind == "CIRCLE":  # its centre, then a point on its rim
        radius = math.dist(*points)
        return [from_ellipse(points[0, 0], points[0, 1], radius, radius)]
    if kind == "ELLIPSE":  # the ends of its major axis, then those of its minor axis
        (x, y), (run, rise) = points[:2].mean(axis=0), points[1] - points[0]
        radii = math.dist(*points[:2]) / 2, math.dist(*points[2:]) / 2
        return [from_ellipse(x, y, *radii, degrees=math.degrees(math.atan2(rise, run)))]
    return from_line(points)


def _segmentation(file: "Dataset", finding: Callable[..., str], vocabulary: Vocabulary) -> Iterator[Mark]:
    from pydicom.pixels import iter_pixels

    frames, shared = file.PerFrameFunctionalGroupsSequence, (file.get("SharedFunctionalGroupsSequence") or [{}])[0]
    if file.Rows * file.Columns > MOST_PIXELS or file.Rows * file.Columns * len(frames) > 10 * MOST_PIXELS:
        raise BadDrawing(TOO_LARGE)
    # As with a mask of several values, `finding` cannot stand for both a lung and a tumour.
    if len({re.sub(r"[\W\d_]", "", each.get("SegmentLabel") or "").casefold() for each in file.SegmentSequence}) > 1:
        finding = partial(finding, otherwise=None)
    words = {}
    for segment in file.SegmentSequence:
        coded = [code.CodeMeaning for code in segment.get("SegmentedPropertyTypeCodeSequence", ())]
        texts = segment.get("SegmentLabel"), *coded, segment.get("SegmentDescription")
        words[segment.SegmentNumber] = finding(*texts)
    reader = str(file.get("ContentCreatorName") or "")
    for frame, pixels in zip(frames, iter_pixels(file), strict=True):
        image = _source(frame.get("DerivationImageSequence") or shared.get("DerivationImageSequence"), file)
        if file.SegmentationType == "LABELMAP":
            found = {number: pixels == number for number in np.unique(pixels).tolist() if number}
        else:
            named = frame.get("SegmentIdentificationSequence") or shared["SegmentIdentificationSequence"]
            found = {named[0].ReferencedSegmentNumber: pixels > file.get("MaximumFractionalValue", 1) / 2}
        for number, inside in found.items():
            if inside.any() and not vocabulary.ignores(words[number]):  # so that lungs and ribs cost no memory
                yield Mark(image, words[number], regions(inside).copy, reader)
        yield Mark(image, reader=reader)


def _source(derivations: "list[Dataset] | None", file: "Dataset") -> str:
    """The image that a frame was drawn on."""
    sources = [source for each in derivations or () for source in each.SourceImageSequence]
    series = file.get("ReferencedSeriesSequence", ())
    sources = sources or [source for each in series for source in each.ReferencedInstanceSequence]
    if len(sources) != 1 or sources[0].get("SpatialLocationsPreserved", "YES") != "YES":
        raise BadDrawing("a frame of the SEG is not on the pixels of one radiograph. Save it without resampling.")
    return str(sources[0].ReferencedSOPInstanceUID)
