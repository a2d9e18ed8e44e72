"""Masks as shapes: pictures and NIfTI files, with a shape for each connected region, and run lengths."""

import io
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from workloads.cohort.sheets.grid import unpacked
from workloads.cohort.sheets.records import SourceImage
from workloads.cohort.sheets.shapes import MOST_PIXELS, BadDrawing, Shape, from_pixels
from workloads.storage import Location

MOST_REGIONS = 200
JPEG = b"\xff\xd8"
UNREAD = {b"NRRD": "an NRRD file", b"ObjectType": "a MetaImage file", b"\x93NUMPY": "a NumPy file"}
RUNS = re.compile(r"\d+ +\d+(?: +\d+ +\d+)*+")
TOO_LARGE = f"the mask is past the limit of {MOST_PIXELS:,} pixels. Save it at its image's size."
OPAQUE_BLACK = 2**24

Classes = Mapping[str, str] | Literal["one"] | None


def mask_at(cell: str, folder: Location) -> bytes:
    path = cell.replace("\\", "/").removeprefix("./")
    try:
        return (Location.of(path) if path.startswith("/") or "://" in path else folder / path).read_bytes()
    except (OSError, ValueError):
        raise BadDrawing("the mask cannot be opened. Give its path from the lesion sheet's folder.") from None


def shapes_by_class(data: bytes, classes: Classes, is_cropped: bool = False) -> dict[str, list[Shape]]:
    """A mask file's shapes by the word for their finding. Without `classes` all come under a blank word."""
    data = unpacked(data)
    is_nifti = data[344:348] == b"n+1\0" or data[4:8] == b"n+2\0"
    values, is_colour = (_nifti_values(data), False) if is_nifti else _picture_values(data)
    if (inside := values != 0)[[0, 0, -1, -1], [0, -1, 0, -1]].all() and not is_cropped:
        raise BadDrawing("the mask should be zero (black) outside the lesions.")
    solid = _solid_values(values, inside) if classes != "one" else set()
    if not isinstance(classes, Mapping):
        if len(solid) > 1:
            raise BadDrawing(
                "the mask has regions of several values or colours, which may be several findings. Say which is "
                "which beside `file`, as `classes: {1: nodule, '#008000': effusion}`, or give `classes: one`."
            )
        return {"": regions(inside)}
    words = {_value(key, data, is_colour): word for key, word in classes.items()}
    if solid - words.keys():
        raise BadDrawing("the mask has a value or colour that is not under `classes`. Add it there.")
    found = {word: np.isin(values, [v for v in words if words[v] == word]) & inside for word in words.values()}
    return {word: regions(own) for word, own in found.items() if own.any()}


def regions(inside: np.ndarray) -> list[Shape]:
    import cv2

    count, numbered, boxes, _ = cv2.connectedComponentsWithStats(np.ascontiguousarray(inside, np.uint8))
    if count > MOST_REGIONS + 1:
        raise BadDrawing(
            f"the mask should be zero (black) outside the lesions, and have at most {MOST_REGIONS} regions."
        )
    return [
        from_pixels(numbered[y : y + height, x : x + width] == n, x, y).on(*inside.shape)
        for n, (x, y, width, height, _) in enumerate(boxes.tolist())
        if n
    ]


def _picture_values(data: bytes) -> tuple[np.ndarray, bool]:
    """Each pixel's value, or its colour as 0xRRGGBB, with 0 for the background; and whether they are colours."""
    import cv2

    for start, name in UNREAD.items():
        if data.startswith(start):
            raise BadDrawing(f"the mask is {name}, which is not read. Save it as NIfTI or PNG.")
    if data.startswith(b"\x89PNG") and int.from_bytes(data[16:20]) * int.from_bytes(data[20:24]) > MOST_PIXELS:
        raise BadDrawing(TOO_LARGE)
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise BadDrawing("the mask is damaged, or is no PNG, TIFF, JPEG or NIfTI file. Save it again as a PNG.")
    if pixels.shape[0] * pixels.shape[1] > MOST_PIXELS:
        raise BadDrawing(TOO_LARGE)
    if data.startswith(JPEG):  # it leaves faint ripples round an edge, so only coarse levels are told apart
        grey = pixels.max(axis=2) if pixels.ndim == 3 else pixels
        return np.where(grey > grey.max() / 2, 255, (grey > grey.max() / 5) * _is_flat(grey > grey.max() / 5)), False
    if pixels.ndim == 2:
        return pixels, False
    blue, green, red = (pixels[..., channel].astype(np.int32) for channel in range(3))
    colours = red << 16 | green << 8 | blue if pixels.dtype == np.uint8 else pixels[..., :3].max(axis=2)
    if pixels.shape[2] == 4 and not pixels[..., 3].all():
        colours = np.where(pixels[..., 3] == 0, 0, np.where(colours == 0, OPAQUE_BLACK, colours))
    return colours, True


def _is_flat(inside: np.ndarray) -> np.ndarray:
    """The pixels that are well inside a region, and so are no ripple."""
    import cv2

    return cv2.erode(inside.astype(np.uint8), np.ones((5, 5), np.uint8))


def _solid_values(values: np.ndarray, inside: np.ndarray) -> set[int]:
    """The values that fill an area. The many values of a smoothed edge never do."""
    import cv2

    if len(distinct := np.unique(values[inside])) < 2:
        return set(distinct.tolist())
    plane, square = values.astype(np.float32), np.ones((3, 3), np.uint8)
    return set(np.unique(values[inside & (cv2.erode(plane, square) == cv2.dilate(plane, square))]).tolist())


def _value(key: str, data: bytes, is_colour: bool) -> int:
    """What a key of `classes` means in this mask: a value, a place in its palette, or a colour."""
    if re.fullmatch("#[0-9a-fA-F]{6}", key):
        return int(key[1:], 16)
    if not key.isdecimal():
        raise BadDrawing("the keys of `classes` should be a mask's values, or colours such as '#800000'.")
    if not is_colour:
        return int(key)
    from PIL import Image

    palette = Image.open(io.BytesIO(data)).getpalette()
    return int.from_bytes(palette[3 * int(key) : 3 * int(key) + 3]) if palette else int(key) * 0x010101


def _nifti_values(data: bytes) -> np.ndarray:
    """The one slice as rows and columns. ITK puts a radiograph's columns towards L, and its rows towards P or I."""
    import nibabel

    image = (nibabel.Nifti2Image if data[4:8] == b"n+2\0" else nibabel.Nifti1Image).from_bytes(data)
    if math.prod(image.shape) > MOST_PIXELS:
        raise BadDrawing(TOO_LARGE)
    axes = [axis for axis, length in enumerate(image.shape) if length > 1]
    if len(axes) != 2 or axes[1] > 2:
        raise BadDrawing("the NIfTI mask has several slices. Save one slice for each radiograph.")
    towards = "".join(str(nibabel.aff2axcodes(image.affine)[axis]) for axis in axes)
    is_placed = image.header["qform_code"] or image.header["sform_code"]
    if not is_placed or np.array_equal(image.affine, np.eye(4)) or not {"L", "R"} & {*towards}:
        raise BadDrawing(
            "the NIfTI mask does not say which way it lies, so it could be mirrored or turned. "
            "Save it from ITK-SNAP or 3D Slicer, or as a PNG."
        )
    values = np.asanyarray(image.dataobj).squeeze()
    values = values.T if towards[0] in "LR" else values
    return values[:: -1 if {"A", "S"} & {*towards} else 1, :: -1 if "R" in towards else 1]


def are_offsets(cells: Iterable[str]) -> bool:
    """Whether run lengths count each gap from the last run's end, as SIIM's do. Kaggle's usual ones only grow."""
    starts = (np.array(cell.split()[::2], float) for cell in cells if RUNS.fullmatch(cell))
    return any((np.diff(each) <= 0).any() for each in starts)


@dataclass(frozen=True, slots=True)
class Runs:
    """A mask as runs of pixels down the columns. It cannot be drawn until its picture's size is known."""

    starts: np.ndarray
    ends: np.ndarray
    drawn_on: tuple[float, float] | None = None

    @staticmethod
    def read(cell: str, offsets: bool) -> list["Runs"]:
        numbers = np.array(cell.split(), np.int64)
        ends = np.cumsum(numbers)[1::2] if offsets else numbers[::2] - 1 + numbers[1::2]
        return [Runs((ends - numbers[1::2]).clip(0), ends)] if numbers[1::2].any() else []

    def decoded(self, image: SourceImage) -> Shape | None:
        """None if the runs are for a picture of another size: they overflow it, fall apart, or repeat down it."""
        import cv2

        rows, columns = map(int, self.drawn_on or (image.rows, image.columns))
        if not 0 < self.ends.min() <= self.ends.max() <= rows * columns <= MOST_PIXELS:
            return None
        inside = np.zeros((columns, rows), np.uint8)
        for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True):
            inside.reshape(-1)[start:end] = 1
        if cv2.connectedComponents(inside)[0] > max(10, 0.8 * len(self.starts)):
            return None
        if any((inside & np.roll(inside, rows // times)).sum() > 0.9 * inside.sum() for times in (2, 3, 4)):
            return None
        return replace(from_pixels(np.ascontiguousarray(inside.T)), drawn_on=(rows, columns), stretches=True)
