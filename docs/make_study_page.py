"""Write the tables of study.md from the settings' own descriptions and defaults.

python docs/make_study_page.py
"""

import json
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from orchestrator.study import Study, parse_study
from workloads.cohort.centre import Centre
from workloads.evaluation.settings import ThresholdRule

PAGE = Path(__file__).with_name("study.md")
BARE = {"name": "study", "storage": "runs", "findings": ["a"], "centres": {"A": {"images": "a", "labels": "a.csv"}}}
CENTRE = "centres.<name>."
SECTIONS = ("model", "train", "loss", "evaluation", "tune")
WITHOUT_DEFAULT = ("name", "findings", "storage", f"{CENTRE}images", f"{CENTRE}labels")
TABLE = re.compile(r"<!-- (\w+) -->\n(?:\|.*\n)*")


def fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        kind = field.annotation
        if name == "centres" and not prefix:
            yield from ((CENTRE + key, each) for key, each in Centre.model_fields.items())
        elif isinstance(kind, type) and issubclass(kind, BaseModel) and kind is not ThresholdRule:
            yield from fields(kind, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def default(key: str, study: Study) -> str:
    start = study.centres["A"] if key.startswith(CENTRE) else study
    value = reduce(getattr, key.removeprefix(CENTRE).split("."), start)
    if key in WITHOUT_DEFAULT or value in (None, (), {}):
        return ""
    text = "youden" if isinstance(value, ThresholdRule) else value if isinstance(value, str) else json.dumps(value)
    return f"`{text.removesuffix('.0')}`"


def table(section: str, studies: list[Study]) -> str:
    rows = ["| key | default | meaning |", "|---|---|---|"]
    for key, field in fields(Study):
        top = key.partition(".")[0]
        if section == (top if top in (*SECTIONS, "centres") else "study"):
            usual, paper = (default(key, study) for study in studies)
            shown = usual if usual == paper or key == "recipe" else f"{usual}; paper {paper}"
            rows.append(f"| `{key}` | {shown} | {field.description} |")
    return f"<!-- {section} -->\n" + "\n".join(rows) + "\n"


def page() -> str:
    studies = [parse_study(BARE | {"recipe": recipe}, "defaults") for recipe in ("default", "paper")]
    return TABLE.sub(lambda found: table(found[1], studies), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
