"""The model card: what a model is, what it was measured to do at each centre, and what it is not for."""

import re
from collections.abc import Iterable

from workloads.cohort.store import Cohort
from workloads.evaluation.evaluate import Evaluation
from workloads.evaluation.intervals import FEW
from workloads.evaluation.metrics import Metrics
from workloads.evaluation.operating import OperatingPoints
from workloads.report.report import Facts

FEW_NOTE = f"† Under {FEW} patients with the finding, or without: too few to judge."
MEASURES = {"auc": "AUC", "sensitivity": "sensitivity", "specificity": "specificity", "hit_rate": "hit rate"}


def model_card(cohort: Cohort, evaluation: Evaluation, facts: Facts, about: Iterable[str] = ()) -> str:
    outcomes = evaluation.operating_points.by_outcome
    backbone, size = facts.settings["model.backbone"], facts.settings["model.image_size"]
    lines = [
        f"# {_text(facts.study)}",
        "",
        "**For research use. Not a medical device.** It must not be used to diagnose or treat anyone.",
        "",
        f"A {_text(backbone)} that scores frontal chest radiographs at {size} px. It learnt from "
        f"{_text(', '.join(facts.trained_on))} (cohort `{cohort.fingerprint}`) with the `{facts.recipe}` recipe.",
        *map(_text, about),
        "Results at another hospital are unknown until measured there, with `cxr evaluate`.",
        "",
        "To score images, run `cxr predict THIS_FOLDER PATH... --out DIR`. A file that is not an upright frontal "
        "chest with bone bright, by its tags or its pixels, gets a reason and no score.",
        "",
        *(["## Warnings", "", *(f"- {_text(each)}" for each in facts.warnings), ""] if facts.warnings else []),
        "## Thresholds",
        "",
        "Probabilities are calibrated on validation images, so they reflect that cohort's prevalences.",
        "",
        *_thresholds(evaluation.operating_points),
    ]
    for centre, metrics in evaluation.metrics.items():
        lines += ["", f"## {_text(centre)}", ""]
        if centre in cohort.synthetic:
            lines += ["**Synthetic images. These figures say nothing of accuracy on patients.**", ""]
        lines += [
            f"{metrics['images']} test images of {metrics['patients']} patients, with 95% intervals. {FEW_NOTE}",
            "",
        ]
        rows = (
            (name, positives(metrics, name), *(with_bounds(metrics, measure, name) for measure in MEASURES))
            for name in outcomes
        )
        lines += _table(("finding", "patients with it", *MEASURES.values()), rows)
        if own := evaluation.operating_points.centres.get(centre):
            lines += ["", "These results are at the centre's own thresholds, which `cxr predict --centre` uses:", ""]
            lines += _thresholds(own)
    return "\n".join([*lines, ""])


def _thresholds(points: OperatingPoints) -> list[str]:
    return _table(
        ("finding", "threshold", "rule", "validation positives", "validation negatives"),
        ((name, f"{p.threshold:.3f}", p.rule, p.positives, p.negatives) for name, p in points.by_outcome.items()),
    )


def positives(metrics: Metrics, name: str) -> str:
    """In patients, by whom a cell is judged too small."""
    present, absent = (int(metrics[f"{kind}_patients/{name}"] or 0) for kind in ("positive", "negative"))
    return (
        f"{present} of {metrics['patients']}{'†' * (min(present, absent) < FEW)}" if present + absent else "unlabelled"
    )


def with_bounds(metrics: Metrics, measure: str, name: str) -> str:
    value, low, high = (metrics.get(f"{measure}{end}/{name}") for end in ("", "_low", "_high"))
    if value is None:
        return "undefined"
    return f"{value:.2f}" if low is None or high is None else f"{value:.2f} ({low:.2f}-{high:.2f})"


def _table(headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> list[str]:
    first, *rest = (f"| {' | '.join(map(_text, row))} |" for row in (headings, *rows))
    return [first, "|---" * len(headings) + "|", *rest]


def _text(value: object) -> str:
    """A name as Markdown that shows it and does nothing else."""
    return re.sub(r"[\\`*\[\]<>|&#~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(str(value).split()))
