"""The docs against the product."""

import re
from pathlib import Path
from typing import get_args

import pytest
import typer.main
import yaml
from pydantic import BaseModel

from orchestrator.cli.main import app
from orchestrator.study import Study, load_study
from workloads.cohort.centre import Centre

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("cluster/*.md"), *ROOT.glob("dashboards/*.md")]
)
STUDY_PAGE = (ROOT / "docs/study.md").read_text()
BARE = {"findings": ["nodule", "pneumothorax"], "centres": {"AMC": {"images": "amc", "labels": "amc.csv"}}}


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        section = field.annotation
        if (
            isinstance(section, type)
            and issubclass(section, BaseModel)
            and not get_args(section)
            and name != "threshold"
        ):
            yield from keys(section, f"{prefix}{name}.")
        else:
            yield prefix + name


def study_of(tmp_path, tree, *overrides):
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(BARE | tree))
    return load_study(tmp_path / "study.yaml", overrides)


def test_the_study_page_lists_every_setting_and_no_other():
    listed = set(re.findall(r"^\| `([\w.<>]+)` \|", STUDY_PAGE, re.MULTILINE))
    assert listed == {*keys(Study), *(f"centres.<name>.{name}" for name in Centre.model_fields)} - {"centres"}


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_study_page_gives_the_real_defaults(tmp_path, recipe):
    rows = re.findall(r"^\| `([\w.]+)` \| `([^`]+)`(?:; paper `([^`]+)`)? \|", STUDY_PAGE, re.MULTILINE)
    stated = [f"{key}={paper if recipe == 'paper' and paper else default}" for key, default, paper in rows]
    assert len(stated) > 30
    assert study_of(tmp_path, {}, *stated, f"recipe={recipe}") == study_of(tmp_path, {}, f"recipe={recipe}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_exist(page):
    text, commands = page.read_text(), typer.main.get_command(app).commands
    assert not [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()]
    for name, rest in re.findall(r"(?:^|`)cxr ([a-z]+)([^`\n#]*)", text, re.MULTILINE):
        known = {
            option for parameter in commands[name].params for option in (*parameter.opts, *parameter.secondary_opts)
        }
        assert name == "submit" or set(re.findall(r"--[a-z-]+", rest)) <= known | {"--help"}


def test_the_example_search_is_a_valid_study(tmp_path):
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/tuning.md").read_text(), re.DOTALL)
    assert len(study_of(tmp_path, yaml.safe_load(example)).tune.space) == 3
