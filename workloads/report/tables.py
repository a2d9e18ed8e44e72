"""The paper's Tables 1 to 3, and the comparisons, as CSV for a spreadsheet and as LaTeX for a manuscript."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isnan, nan
from typing import Any

from workloads.cohort.private import as_csv
from workloads.evaluation.centres import Difference
from workloads.evaluation.comparison import Comparison
from workloads.evaluation.effort import effort
from workloads.evaluation.evaluate import Evaluation
from workloads.evaluation.history import History, validation_measures
from workloads.evaluation.intervals import FEW, Interval
from workloads.evaluation.performance import Performance

UNDEFINED = Interval(nan, nan, nan, FEW)
RATES = ("auc", "accuracy", "sensitivity", "specificity", "ppv", "npv")  # in the paper's order
CAPITALS = ("auc", "ppv", "npv")
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}

Cell = str | int | float | Interval | None
Row = dict[str, Any]  # each a Cell


@dataclass(frozen=True)
class Table:
    caption: str
    rows: Sequence[Row]

    def csv(self) -> bytes:
        """An interval takes three columns, and `too_few` names those that rest on too few patients."""
        rows = [dict(_spread(row)) for row in self.rows]
        return as_csv(list(rows[0]), ([None if cell != cell else cell for cell in row.values()] for row in rows))

    def latex(self) -> bytes:
        first, cells = self.rows[0], [cell for row in self.rows for cell in row.values()]
        intervals = [cell for cell in cells if isinstance(cell, Interval)]
        caption = self.caption + r" Small figures are 95\% intervals." * bool(intervals)
        caption += rf" \dag{{}} rests on fewer than {FEW} patients." * any(each.few for each in intervals)
        alignment = "".join("l" if isinstance(cell, str) else "r" for cell in first.values())
        heading, *body = (
            " & ".join(row) + r" \\"
            for row in (map(_heading, first), *(map(_latex, row.values()) for row in self.rows))
        )
        lines = [
            r"% Needs \usepackage{booktabs,longtable}",
            r"{\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\begin{{longtable}}{{{alignment}}}",
            rf"\caption{{{caption}}} \\",
            *(r"\toprule", heading, r"\midrule", r"\endfirsthead", r"\toprule", heading, r"\midrule", r"\endhead"),
            *body,
            *(r"\bottomrule", r"\end{longtable}}", ""),
        ]
        return "\n".join(lines).encode()


def run_tables(evaluation: Evaluation, histories: Sequence[History]) -> dict[str, bytes]:
    centres = [(name, centre) for name, centre in evaluation.centres.items() if centre.images]
    outcomes = [
        {"centre": name, "finding": outcome} | _performance(row)
        for name, centre in centres
        for outcome, row in centre.outcomes.items()
    ]
    sizes = [
        {"centre": name, "finding": finding, "size": size} | _performance(row)
        for name, centre in centres
        for finding, rows in centre.sizes.items()
        for size, row in rows.items()
    ]
    return _files(
        table1_training=Table("Validation results at the epoch that was kept.", list(_training(histories))),
        table2_classification=Table("Classification of the test images.", outcomes),
        table3_lesion_size=Table("Classification by lesion size, each size against all negatives.", sizes),
        between_centres=Table("The first centre minus the second.", list(map(_gap, evaluation.differences))),
    )


def comparison_tables(comparison: Comparison) -> dict[str, bytes]:
    training = [
        {"arm": arm.name, "run": number} | row
        for arm in comparison.arms
        for number, run in enumerate(arm.runs, 1)
        for row in _training(run.histories)
    ]
    differences: list[Row] = [
        {"arm": each.arm, "centre": each.centre, "finding": each.outcome, "metric": each.metric}
        | {"reference": each.paired.reference, "value": each.paired.candidate, "difference": each.paired.difference}
        | {"p_holm": each.p_holm, "p_delong": each.paired.p_delong, "p_t_test": each.p_t_test}
        for each in comparison.contrasts
    ]
    matrix: list[Row] = [
        {"arm": cell.arm, "trained_on": ", ".join(cell.trained_on), "tested_on": cell.tested_on}
        | {"finding": cell.outcome, "auc": cell.auc}
        for cell in comparison.matrix
    ]
    return _files(
        table1_training=Table("Validation results at the epoch that was kept.", training),
        differences=Table(f"Each arm minus the reference, {_latex(comparison.arms[0].name)}.", differences),
        train_by_test=Table("Test AUC by the centres that were trained on.", matrix),
    )


def _files(**tables: Table) -> dict[str, bytes]:
    return {
        f"tables/{name}.{ending}": content
        for name, table in tables.items()
        if table.rows
        for ending, content in (("csv", table.csv()), ("tex", table.latex()))
    }


def _performance(row: Performance) -> Row:
    counts: Row = {"positives": row.positives, "negatives": row.negatives}
    return counts | {name: row.estimates[name] or UNDEFINED for name in RATES}


def _training(histories: Sequence[History]) -> Iterator[Row]:
    if kept := (spent := effort(histories)).kept:
        for centre, validation in sorted(kept.validation.items()):
            measures = dict(zip(("loss", "accuracy", "macro_auc"), validation_measures(validation), strict=True))
            yield {"centre": centre, "epoch": kept.number, "images": spent.images, **measures}


def _gap(gap: Difference) -> Row:
    return {
        "first": gap.first,
        "second": gap.second,
        "finding": gap.outcome,
        "metric": gap.metric,
        "difference": gap.estimate,
        "p_holm": gap.p_holm,
        "case_mix": gap.parts.case_mix if gap.parts else UNDEFINED,
        "remainder": gap.parts.remainder if gap.parts else UNDEFINED,
        "detectable": gap.power.detectable if gap.power else None,
        "patients_needed": gap.power.patients_needed if gap.power else None,
    }


def _spread(row: Mapping[str, Cell]) -> Iterator[tuple[str, object]]:
    for name, cell in row.items():
        if isinstance(cell, Interval):
            yield from ((name, cell.value), (f"{name}_low", cell.low), (f"{name}_high", cell.high))
        else:
            yield name, cell
    if intervals := {name: cell for name, cell in row.items() if isinstance(cell, Interval)}:
        yield "too_few", " ".join(name for name, cell in intervals.items() if cell.few)


def _heading(name: str) -> str:
    if name.startswith("p_"):
        return {"p_holm": "Holm $p$", "p_delong": "DeLong $p$", "p_t_test": "$t$-test $p$"}[name]
    words = [word.upper() if word in CAPITALS else word for word in name.split("_")]
    return re.sub("^.", lambda letter: letter[0].upper(), " ".join(words))


def _latex(cell: Cell) -> str:
    if isinstance(cell, str):
        return "".join(LATEX.get(letter, letter) for letter in " ".join(cell.split()))
    if isinstance(cell, Interval) and not isnan(cell.value):
        mark = r"\dag" * cell.few
        return rf"\shortstack[r]{{\strut${cell.value:z.3f}${mark}\\\tiny${cell.low:z.2f}$ to ${cell.high:z.2f}$}}"
    if cell is None or isinstance(cell, Interval) or isnan(cell):
        return "n/a"
    return f"{cell:,}" if isinstance(cell, int) else "$<0.001$" if 0 < cell < 0.001 else f"${cell:z.3f}$"
