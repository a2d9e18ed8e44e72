"""A run's cases for a person to go through: a worklist, and a page that browses them. Both hold source paths."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from typing import Any

import cv2
import numpy as np

from workloads.cohort.case import SPLITS, Case
from workloads.cohort.radiograph.resampling import to_8_bits
from workloads.cohort.store import Cohort
from workloads.evaluation.localisation import lesion_mask, lesions_of
from workloads.evaluation.slices import ATTRIBUTES, SIZES, UNKNOWN, groups, size_group
from workloads.report.choosing import by_confidence
from workloads.report.overlay import colour_scale, in_proportion, map_layer, outlines
from workloads.report.page import render

WORKLIST_HEADINGS = ("path", "image_id", "centre", "split", "finding", "label", "probability", "kind")
KINDS = ("miss", "false_alarm", "suspect_label")
LARGEST_PICTURE, JPEG_QUALITY = 1024, 90
MAP_SIDE = 64  # the browser enlarges it


@dataclass(frozen=True, eq=False)
class Review:
    """The arrays are cases x findings, with NaN where there is no value."""

    findings: Sequence[str]
    cases: Sequence[Case]
    labels: np.ndarray
    probabilities: np.ndarray  # the model's, of the images that it did not train on
    suspects: np.ndarray  # the second opinion's probability, where that makes the label suspect
    thresholds: Mapping[str, np.ndarray]  # by centre
    maps: Mapping[str, np.ndarray]  # by image id, findings x side x side
    paths: Mapping[str, str]  # by image id

    @cached_property
    def listed(self) -> list[int]:
        """The rows in the browser. Of the training images, it has only those with a suspect label."""
        return np.flatnonzero(~np.isnan(self.probabilities).all(axis=1) | ~np.isnan(self.suspects).all(axis=1)).tolist()


def worklist(review: Review) -> Iterator[tuple[str, ...]]:
    """Test errors, and suspect labels of every split. Within a kind and finding the most confident is first."""
    tested = np.array([case.split == "test" for case in review.cases])[:, None]
    called = review.probabilities >= np.array([review.thresholds[case.centre] for case in review.cases])
    errors = map(by_confidence, np.where(tested, review.labels, np.nan).T, review.probabilities.T, called.T)
    doubts = -np.abs(review.labels - review.suspects).T
    for i, (finding, ranked, doubt) in enumerate(zip(review.findings, errors, doubts, strict=True)):
        suspects = np.argsort(doubt, kind="stable")[: np.count_nonzero(~np.isnan(doubt))]
        for kind, rows in zip(KINDS, (ranked["miss"], ranked["false alarm"], suspects), strict=True):
            probabilities = review.suspects if rows is suspects else review.probabilities
            for row in rows:
                case, label, probability = review.cases[row], review.labels[row, i], probabilities[row, i]
                named = review.paths.get(case.image_id, ""), case.image_id, case.centre, case.split, finding
                yield *named, f"{label:.0f}", f"{probability:.6g}", kind


def case_files(review: Review, cohort: Cohort, row: int) -> Iterator[tuple[str, bytes]]:
    """The maps and then the picture of one case, by their names beside the page. Text in it is left as it is."""
    case = review.cases[row]
    if (maps := review.maps.get(case.image_id)) is not None:
        layers = [
            map_layer(*each, MAP_SIDE) for each in zip(maps.astype(np.float32), review.probabilities[row], strict=True)
        ]
        png = cv2.imencode(".png", cv2.cvtColor(np.vstack(layers), cv2.COLOR_RGBA2BGRA))[1]
        yield f"maps/{case.image_id}.png", png.tobytes()
    picture = in_proportion(cohort.pixels(case), case.rows, case.columns, min(cohort.image_size, LARGEST_PICTURE))
    jpeg = cv2.imencode(".jpg", to_8_bits(picture), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    yield f"pictures/{case.image_id}.jpg", jpeg.tobytes()


def browser_page(review: Review, run: str, title: str, synthetic: Sequence[str], unpictured: str = "") -> bytes:
    """`run` is the run's key, under which the browser keeps marks. `unpictured` says why no case has a picture."""
    cases = [review.cases[row] for row in review.listed]
    centres = sorted({case.centre for case in cases})
    splits = np.array([case.split for case in cases])
    grouped = {"centre": {name: np.array([case.centre == name for case in cases]) for name in centres}}
    grouped["split"] = {name: splits == name for name in SPLITS if name in splits}
    grouped |= {attribute: groups(cases, attribute) for attribute in ATTRIBUTES}
    findings = [_finding(review, i, cases, centres) for i in range(len(review.findings))]
    sizes = {size for finding in findings for size in finding["sizes"].values()}
    data = {
        "run": run,
        "ids": [case.image_id for case in cases],
        "paths": [review.paths.get(case.image_id, "") for case in cases],
        "aspects": [round((case.columns or 1) / (case.rows or 1), 3) for case in cases],
        "pictured": [int(not unpictured and not case.burned_in) for case in cases],
        "unpictured": unpictured or "This image is marked as having burned-in text, and is not shown.",
        "mapped": [int(case.image_id in review.maps) for case in cases],
        "groups": {
            name: {"names": list(each), "of": np.argmax(list(each.values()), axis=0).tolist() if cases else []}
            for name, each in grouped.items()
        },
        "sizes": [size for size in SIZES if size in sizes],
        "findings": findings,
    }
    scale = [f"#{colour.tobytes().hex()}" for colour in colour_scale()[::5]]
    return render("browser.html.j2", title=title, synthetic=synthetic, data=data, scale=scale)


def _finding(review: Review, i: int, cases: Sequence[Case], centres: Sequence[str]) -> dict[str, Any]:
    """What is rare is keyed by the row in `cases`."""
    name = review.findings[i]
    labels, probabilities, suspects = (
        [None if isnan(value) else value for value in each[review.listed, i].tolist()]
        for each in (review.labels, review.probabilities, review.suspects)
    )
    drawn = {row: lesions for row, case in enumerate(cases) if (lesions := lesions_of(case, name))}
    return {
        "name": name,
        "thresholds": [float(review.thresholds[centre][i]) for centre in centres],
        "labels": labels,
        "probabilities": probabilities,
        "suspects": {row: value for row, value in enumerate(suspects) if value is not None},
        "sizes": {row: size for row in drawn if (size := size_group(cases[row], name)) != UNKNOWN},
        "lesions": {
            row: [points.round(3).ravel().tolist() for points in outlines(lesion_mask(lesions))]
            for row, lesions in drawn.items()
        },
    }
