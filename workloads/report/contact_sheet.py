"""A page of one centre's pictures as stored, on which an inverted or cropped export is seen at a glance."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice, zip_longest

import cv2
import numpy as np

from workloads.cohort.case import Case
from workloads.cohort.store import Cohort
from workloads.storage import Location, file_name

COLUMNS, ROWS = 8, 3
TILE, CAPTION, GAP = 176, 34, 4


def contact_sheet_file(cohort: Cohort, centre: str) -> Location:
    return cohort.location / "contact" / f"{file_name(centre)}.png"


def contact_sheet(cohort: Cohort, centre: str) -> bytes:
    """A PNG. Images marked as having burned-in text are left off it."""
    shown = _varied(case for case in cohort.cases if case.centre == centre and not case.burned_in)
    tiles = [_tile(cohort.pixels(case), case) for case in shown] or [_caption("No image may", "be shown")]
    if len(tiles) > COLUMNS:
        tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % COLUMNS)
    tiles = [np.pad(tile, GAP // 2) for tile in tiles]
    page = np.vstack([np.hstack(tiles[start : start + COLUMNS]) for start in range(0, len(tiles), COLUMNS)])
    return cv2.imencode(".png", page)[1].tobytes()


def _varied(cases: Iterable[Case]) -> list[Case]:
    """Take from each vendor and view in turn, since a fault usually belongs to one machine."""
    kinds = defaultdict(list)
    for case in cases:
        kinds[case.vendor, case.view].append(case)
    in_turn = (case for each in zip_longest(*kinds.values()) for case in each if case)
    return sorted(islice(in_turn, COLUMNS * ROWS), key=lambda case: (case.vendor or "", case.view or ""))


def _tile(pixels: np.ndarray, case: Case) -> np.ndarray:
    small = cv2.resize(pixels, (TILE, TILE), interpolation=cv2.INTER_AREA)
    black, white = np.percentile(small, (0.5, 99.5))
    grey = np.clip((small - black) * 255 / max(white - black, 1), 0, 255).astype(np.uint8)
    return np.vstack([grey, _caption(f"{case.image_id[:10]}  {case.view or ''}", case.vendor or "")])


def _caption(*lines: str) -> np.ndarray:
    strip = np.zeros((CAPTION, TILE), np.uint8)
    for number, line in enumerate(lines):
        cv2.putText(strip, line, (2, 13 + 14 * number), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (210,), 1, cv2.LINE_AA)
    return strip
