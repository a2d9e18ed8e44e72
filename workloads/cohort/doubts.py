"""The labelled pictures that the picture check kept out of a centre: how many, of which findings, and if too many."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from workloads.cohort.case import Case
from workloads.cohort.ledger import Picture
from workloads.cohort.radiograph.reasons import LOOKS_LATERAL

MAX_SHARE = 0.25  # of the labelled pictures that are not laterals
MAX_LATERAL_SHARE = 0.6  # an export may well hold a lateral for each frontal, but hardly more
FEW = 4  # this many never stop a job, however small


@dataclass(frozen=True)
class Doubted:
    path: str  # private
    picture: Picture
    labels: Sequence[bool | None]


def count_doubted(doubted: Sequence[Doubted], kept: Sequence[Case], findings: Sequence[str]) -> dict[str, Any]:
    """For the cohort's summary. `by_finding` has the share of each finding's positive images that were refused."""
    reasons = Counter(each.picture.header.doubt for each in doubted)
    shares = {}
    for i, finding in enumerate(findings):
        refused = sum(bool(each.labels[i]) for each in doubted)
        shares[finding] = refused and refused / (refused + sum(bool(case.labels[i]) for case in kept))
    return {"passed": len(kept), "refused": len(doubted), "reasons": dict(reasons.most_common()), "by_finding": shares}


def doubt_notes(counts: dict[str, Any]) -> Iterator[str]:
    """A check that took very sick chests for something else would show here."""
    if lost := [f"{finding} {share:.1%}" for finding, share in counts["by_finding"].items() if share]:
        yield f"The picture check refused these shares of the images with a finding: {', '.join(lost)}."


def too_many_doubted(counts: dict[str, Any]) -> str | None:
    laterals = counts["reasons"].get(LOOKS_LATERAL, 0)
    others, total = counts["refused"] - laterals, counts["refused"] + counts["passed"]
    if others <= max(FEW, MAX_SHARE * (total - laterals)) and laterals <= max(FEW, MAX_LATERAL_SHARE * total):
        return None
    causes = "".join(f"\n  {count}: {reason}" for reason, count in counts["reasons"].items())
    return (
        f"the picture check would remove {counts['refused']} of {total} labelled images. Give the centre the setting "
        f"that the cause names, or move those files out of the folder. Causes:{causes}"
    )
