"""What a cohort holds and what was left out, in counts alone, so that it can be shown to anyone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import ne
from typing import Any

from workloads.cohort.assemble import (
    DUPLICATE,
    FILTERED,
    NO_ROW,
    OVERLAP,
    SHARED_PICTURE,
    Assembly,
    Copy,
    agreed_labels,
)
from workloads.cohort.case import SPLITS, Case
from workloads.cohort.datasets import presets
from workloads.cohort.doubts import count_doubted, doubt_notes, too_many_doubted
from workloads.cohort.ledger import STATUSES
from workloads.cohort.sheets import Problem
from workloads.cohort.sheets.consensus import agreement

MAX_QUARANTINED_SHARE = 0.25  # of a centre's files that are not skipped
FEW_FILES = 4  # this many bad files never stop a job, however small
ROWS_SHOWN = 20
CROWDED_PATIENT = 0.2  # the share of a centre's images above which one patient id is probably a placeholder

FLATTERED = (
    "The sheet of corrections changes {:,} of its test labels. If they were chosen by looking at a model's errors, "
    "the test results are too good, since the wrong labels that the model agreed with remain."
)

Summary = dict[str, Any]


def summarise(assembly: Assembly, findings: Sequence[str], centres: Sequence[str]) -> Summary:
    cases, counts = defaultdict(list), defaultdict[str, Counter[tuple[str, str]]](Counter)
    for case in assembly.cases:
        cases[case.centre].append(case)
    for report in assembly.reports:
        counts[report.centre][report.status, report.reason] += 1
    copies = {centre: [assembly.copies[case.image_id] for case in cases[centre]] for centre in centres}
    by_centre = {
        centre: {
            **{v: sum(n for (status, _), n in counts[centre].items() if status == v) for v in STATUSES},
            **_counts(cases[centre], findings),
            "splits": {s: _counts([c for c in cases[centre] if c.split == s], findings) for s in SPLITS},
            "vendors": _tally(case.vendor for case in cases[centre]),
            "views": _tally(case.view for case in cases[centre]),
            "lesions": _tally(lesion.finding for case in cases[centre] for lesion in case.lesions),
            "left_out": [
                {"verdict": status, "reason": reason, "files": files}
                for (status, reason), files in counts[centre].most_common()
                if status != "kept"
            ],
            "problems": merge_problems(assembly.problems[centre]),
            "split_given": _split_given(cases[centre], copies[centre]),
            "agreement": (agreed := _agreement(copies[centre], findings)),
            "corrected": (corrected := _corrected(cases[centre], copies[centre])),
            "picture_check": (checked := count_doubted(assembly.doubted[centre], cases[centre], findings)),
            "notes": [
                *[FLATTERED.format(corrected["test"])] * bool(corrected["test"]),
                *doubt_notes(checked),
                *_notes(cases[centre], copies[centre]),
                *_setting_notes(assembly, centre, copies[centre], agreed),
            ],
        }
        for centre in centres
    }
    totals = {status: sum(centre[status] for centre in by_centre.values()) for status in STATUSES}
    return totals | {"patients": len({case.patient for case in assembly.cases}), "centres": by_centre}


def faults(summary: Summary) -> Iterator[str]:
    """The reasons not to publish this cohort."""
    for name, centre in summary["centres"].items():
        bad = centre["quarantined"]
        # Sound images that were left out show that the export is healthy just as kept ones do.
        sound = centre["kept"] + centre["picture_check"]["refused"]
        sound += _left_out(centre, NO_ROW, FILTERED, DUPLICATE, SHARED_PICTURE)
        if overlap := _left_out(centre, OVERLAP):
            yield (
                f"{name}: the given split puts the same patient in two splits, for {overlap} images. "
                "Give each patient one split, or give the centre `splits: drawn`."
            )
        elif doubted := too_many_doubted(centre["picture_check"]):
            yield f"{name}: {doubted}"
        elif not centre["kept"]:
            yield f"{name}: no image is usable. {_commonest(centre, STATUSES)}"
        elif bad > max(FEW_FILES, MAX_QUARANTINED_SHARE * (bad + sound)):
            yield (
                f"{name}: {bad} files are quarantined, too many to trust the rest. "
                f"Fix them, or move them out of the folder. {_commonest(centre, ['quarantined'])}"
            )


def unused_split_settings(summary: Summary) -> list[str]:
    """The keys under `split` that had no say in this cohort, so that no report shows them."""
    given = {centre.get("split_given", "none") for centre in summary["centres"].values()}
    return ["train", "validation", "test", "seed"] if given == {"all"} else ["test"] if given <= {"all", "test"} else []


def cohort_warnings(summary: Summary) -> list[str]:
    """What weakens a result, in sentences that name no file and no patient."""
    said = []
    for name, centre in summary.get("centres", {}).items():
        left_out = (
            f"{each['files']:,} {'file is' if each['files'] == 1 else 'files are'} {each['verdict']}: {each['reason']}"
            for each in centre["left_out"]
            if each["verdict"] == "quarantined" or each["reason"] in (NO_ROW, SHARED_PICTURE)
        )
        remarks = *left_out, *map(describe_problem, centre["problems"]), *centre["notes"]
        said += [f"{name}: {remark.removesuffix('.')}." for remark in remarks]
    return said


def describe_problem(problem: dict[str, Any]) -> str:
    more = problem["count"] - len(problem["rows"])
    rows = ", ".join(map(str, problem["rows"])) + (f" and {more} more" if more else "")
    return f"{problem['sheet']}: {problem['kind']}" + (f" (row {rows})" if rows else "")


def _left_out(centre: Summary, *reasons: str) -> int:
    return sum(each["files"] for each in centre["left_out"] if each["reason"] in reasons)


def _commonest(centre: Summary, statuses: Sequence[str]) -> str:
    causes = [f"{each['files']}: {each['reason']}" for each in centre["left_out"] if each["verdict"] in statuses]
    return "\n  ".join(["Commonest causes:", *causes[:3]])


def _counts(cases: Sequence[Case], findings: Sequence[str]) -> Summary:
    labels = [Counter(case.labels[i] for case in cases) for i in range(len(findings))]
    return {"images": len(cases), "patients": len({case.patient for case in cases})} | {
        name: {finding: count[value] for finding, count in zip(findings, labels, strict=True)}
        for name, value in (("positives", True), ("negatives", False), ("unknown", None))
    }


def _tally(values: Iterable[str | None]) -> dict[str, int]:
    return dict(Counter(value or "unknown" for value in values).most_common())


def merge_problems(problems: Iterable[Problem]) -> list[Summary]:
    rows = defaultdict[tuple[str, str], set[int]](set)
    for problem in problems:
        rows[problem.kind, problem.sheet].update(problem.rows)
    return [
        {"kind": kind, "sheet": sheet, "rows": sorted(numbers)[:ROWS_SHOWN], "count": len(numbers)}
        for (kind, sheet), numbers in rows.items()
    ]


def _split_given(cases: Sequence[Case], copies: Sequence[Sequence[Copy]]) -> str:
    """How much of the split the centre gave: all, the test split (with validation drawn), part or none."""
    given = [same[0].annotation.split for same in copies]
    if not all(given) or not given:
        return "part" if any(given) else "none"
    return "all" if given == [case.split for case in cases] else "test"


def _corrected(cases: Sequence[Case], copies: Sequence[Sequence[Copy]]) -> dict[str, int]:
    """By split, the labels that differ from the label sheet's."""
    counts: dict[str, int] = dict.fromkeys(SPLITS, 0)
    for case, same in zip(cases, copies, strict=True):
        counts[case.split] += sum(map(ne, case.labels, agreed_labels(same)[0]))
    return counts


def _agreement(copies: Sequence[Sequence[Copy]], findings: Sequence[str]) -> Summary:
    """By finding, over the images that several people read."""
    votes = [same[0].annotation.votes for same in copies if same[0].annotation.votes]
    found = {f: agreement([labels[i] for labels in image] for image in votes) for i, f in enumerate(findings)}
    return {finding: figures for finding, figures in found.items() if figures}


def _setting_notes(assembly: Assembly, name: str, copies: Sequence[Sequence[Copy]], agreed: Summary) -> Iterator[str]:
    centre = assembly.centres[name]
    if centre.dataset and (caution := presets()[centre.dataset].caution):
        yield caution
    if joined := assembly.joined[name]:
        yield f"{joined} patient ids were joined to another, since their images share an identifier such as PatientID."
    if (written := assembly.split.model_fields_set) and copies and all(same[0].annotation.split for same in copies):
        yield (
            f"The centre gives its own split, so {', '.join(f'split.{key}' for key in sorted(written))} did not "
            "choose its test patients. To draw them, give the centre `splits: drawn`."
        )
    if disputed := {finding: figures for finding, figures in agreed.items() if figures["unanimous"] < 1}:
        listed = (f"{f} {1 - each['unanimous']:.0%} (kappa {each['kappa']:.2f})" for f, each in disputed.items())
        yield f"Labels follow `readers: {centre.readers}`. The images on which readers differ: {', '.join(listed)}."


def _notes(cases: Sequence[Case], copies: Sequence[Sequence[Copy]]) -> Iterator[str]:
    if nameless := sum(not same[0].has_patient for same in copies):
        yield (
            f"{nameless} images name no patient, and `one_image_per_patient` counts each as another person. "
            "If anyone has several, the test results are too good."
        )
    largest = max(Counter(case.patient for case in cases).values(), default=0)
    if largest > max(20, CROWDED_PATIENT * len(cases)):
        yield f"One patient has {largest} of the images. If that id is a placeholder, add a patient column."
    if disputed := sum(agreed_labels(same)[1] for same in copies):
        yield f"{disputed} pictures have copies with contradicting labels. Those labels count as unknown."
    declared = [(same[0].annotation.split, case.split) for case, same in zip(cases, copies, strict=True)]
    if 0 < (blank := sum(not given for given, _ in declared)) < len(declared):
        yield f"The sheet gives no split for {blank} images. They follow their patient, or else are drawn."
    if carved := declared.count(("train", "validation")):
        yield f"The sheet has no validation split, so {carved} of its training images serve as one."
    if burned := sum(case.burned_in for case in cases):
        yield f"{burned} images are marked as having burned-in text. They are used but never shown."
