"""The docs against the product."""

import pkgutil
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer.main
import yaml
from packaging.specifiers import SpecifierSet

from docs import make_study_page
from orchestrator.cli.main import app
from orchestrator.study import Study, load_study

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("cluster/*.md"), *ROOT.glob("dashboards/*.md")]
)
STUDY_PAGE = (ROOT / "docs/study.md").read_text()
CXR = typer.main.get_command(app)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
BARE = {"findings": ["nodule", "pneumothorax"], "centres": {"AMC": {"images": "amc", "labels": "amc.csv"}}}


each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def study_of(tmp_path, tree, *overrides):
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(BARE | tree))
    return load_study(tmp_path / "study.yaml", overrides)


def test_the_study_page_is_up_to_date_and_describes_every_setting():
    assert make_study_page.page() == STUDY_PAGE, "Run: python docs/make_study_page.py"
    assert all(field.description and f"| `{key}` |" in STUDY_PAGE for key, field in make_study_page.fields(Study))


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_study_page_gives_the_real_defaults(tmp_path, recipe):
    rows = re.findall(r"^\| `([\w.]+)` \| `([^`]+)`(?:; paper `([^`]+)`)? \|", STUDY_PAGE, re.MULTILINE)
    stated = [f"{key}={paper if recipe == 'paper' and paper else default}" for key, default, paper in rows]
    assert len(stated) > 30
    assert study_of(tmp_path, {}, *stated, f"recipe={recipe}") == study_of(tmp_path, {}, f"recipe={recipe}")


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def parsed(name, *words):
    """The arguments as the real command line reads them. It raises on an unknown option or a wrong value."""
    given = CXR.commands[name].make_context(name, list(words)).params
    return parsed(*given["command"]) if given.get("command") else given


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_commands_and_options_that_are_mentioned_exist(page):
    for name, rest in re.findall(r"`cxr ([a-z]+)([^`\n]*)", page.read_text()):
        known = {option for each in CXR.commands[name].params for option in (*each.opts, *each.secondary_opts)}
        assert name == "submit" or set(re.findall(r"--[a-z-]+", rest)) <= known | {"--help"}


@each_page
def test_example_commands_parse_and_set_real_settings(page):
    text, settings = page.read_text().replace("\\\n", ""), [f"{key}." for key, _ in make_study_page.fields(Study)]
    for line in re.findall(r"^(?: {4}|\$ )?cxr ([a-z][^|&>\n]*)", text, re.MULTILINE):
        given = parsed(*shlex.split(line, comments=True))
        for override in (*(given.get("overrides") or ()), *(given.get("vary") or ())):
            key = override.partition("=")[0] + "."
            assert any(key.startswith(known) or known.startswith(key) for known in settings), line


@each_page
def test_make_targets_benchmarks_and_imports_exist(page):
    text = page.read_text()
    targets = re.findall(
        r"^([a-z-]+):", "".join((ROOT / each / "Makefile").read_text() for each in (".", "cluster")), re.MULTILINE
    )
    assert set(re.findall(r"(?:^|`| {4})make ([a-z-]+)(?=$|`|  | [A-Z]+=)", text, re.MULTILINE)) <= set(targets)
    for name in re.findall(r"python\s+(?:-m\s+)?benchmarks[./](\w+)", text):
        assert (ROOT / f"benchmarks/{name}.py").exists()
    for module, names in re.findall(r"^from ((?:workloads|orchestrator)\S*) import (.+)", text, re.MULTILINE):
        assert all(pkgutil.resolve_name(f"{module}:{name}") for name in names.split(", "))


def test_the_supported_pythons_are_the_same_everywhere():
    versions = list(SpecifierSet(PROJECT["requires-python"]).filter(f"3.{minor}" for minor in range(30)))
    assert re.findall(r"Python :: ([\d.]+)", " ".join(PROJECT["classifiers"])) == versions
    for file in "docs/install.md", "Makefile":
        assert f"Python {versions[0]} to {versions[-1]}" in (ROOT / file).read_text()
    assert f"python={versions[-1]}" in (ROOT / ".ci/run").read_text()


def test_the_install_page_names_every_extra():
    assert not [
        name for name in PROJECT["optional-dependencies"] if f"`{name}`" not in (ROOT / "docs/install.md").read_text()
    ]


def test_the_example_search_is_a_valid_study(tmp_path):
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/tuning.md").read_text(), re.DOTALL)
    assert len(study_of(tmp_path, yaml.safe_load(example)).tune.space) == 3
