"""What in a cohort's summary weakens a result, in sentences that name no file and no patient."""

from workloads.cohort.assemble import NO_ROW, SHARED_PICTURE
from workloads.cohort.summary import Summary, describe_problem


def cohort_warnings(summary: Summary) -> list[str]:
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
