"""A page of one centre's pictures as stored, on which a cropped export or a misplaced lesion is seen at a glance."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest

import cv2
import numpy as np

from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.evaluation.localisation import lesion_mask
from workloads.report.overlay import in_grey, outlined
from workloads.report.shown import shown_pixels
from workloads.storage import Location, file_name

COLUMNS, ROWS = 8, 3
TILE, CAPTION, GAP = 176, 48, 4


def contact_sheet_file(cohort: Cohort, centre: str) -> Location:
    return cohort.location / "contact" / f"{file_name(centre)}.png"


def contact_sheet(cohort: Cohort, centre: str) -> bytes:
    """A PNG. Images marked as having burned-in text are left off it."""
    cases = _varied(case for case in cohort.cases if case.centre == centre and not case.burned_in)
    return page([_tile(cohort, case) for case in cases] or [_caption(["No image may", "be shown"])])


def page(tiles: Sequence[np.ndarray]) -> bytes:
    blanks = [np.zeros_like(tiles[0])] * (-len(tiles) % COLUMNS if len(tiles) > COLUMNS else 0)
    spaced = [np.pad(tile, [(GAP // 2,), (GAP // 2,), (0,)]) for tile in (*tiles, *blanks)]
    rows = [np.hstack(spaced[start : start + COLUMNS]) for start in range(0, len(spaced), COLUMNS)]
    return cv2.imencode(".png", np.vstack(rows)[..., ::-1])[1].tobytes()


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    return in_grey(cv2.resize(pixels, (TILE, TILE), interpolation=cv2.INTER_AREA))


def captioned(picture: np.ndarray, *lines: str) -> np.ndarray:
    return np.vstack([picture, _caption(lines)])


def _varied(cases: Iterable[Case]) -> list[Case]:
    """Take from each vendor and view in turn, with lesions and without, since a fault usually has one source."""
    kinds = defaultdict(list)
    for case in cases:
        kinds[_kind(case)].append(case)
    in_turn = (case for each in zip_longest(*kinds.values()) for case in each if case)
    return sorted(islice(in_turn, COLUMNS * ROWS), key=_kind)


def _kind(case: Case) -> tuple[bool, str, str]:
    return not case.lesions, case.vendor or "", case.view or ""


def _tile(cohort: Cohort, case: Case) -> np.ndarray:
    picture = thumbnail(shown_pixels(cohort, case))
    for lesion in case.lesions:
        picture = outlined(picture, lesion_mask([lesion]), 1)
    drawn = ", ".join(dict.fromkeys(lesion.finding for lesion in case.lesions))
    return captioned(picture, f"{case.image_id[:10]}  {case.view or ''}", *filter(None, (case.vendor, drawn)))


def _caption(lines: Sequence[str]) -> np.ndarray:
    strip = np.zeros((CAPTION, TILE, 3), np.uint8)
    for number, line in enumerate(lines):
        text = line.encode(errors="replace").decode()  # a file's name need not be UTF-8
        cv2.putText(strip, text, (2, 13 + 14 * number), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (210,) * 3, 1, cv2.LINE_AA)
    return strip
