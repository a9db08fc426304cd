"""The docs' examples run, and their facts match the code."""

import re
import subprocess
import sys
import tomllib

import pytest

from rillfold import limits
from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"(<!-- not run.*-->\n)?```{language}\n((?s:.*?))```", page.read_text())
    return [code for excuse, code in found if not excuse]


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_examples_run(page, tmp_path):
    """A page's examples run in order, as one program."""
    (tmp_path / "examples.py").write_text("\n".join(blocks(page, "python")))
    subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, check=True, timeout=200)


def test_the_example_definition_is_valid(db):
    [example] = blocks(ROOT / "docs/stats.md", "toml")
    assert db.streams.define("s", tomllib.loads(example)).definition.retention.log == "90d"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path) if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_stated_limits_are_the_real_ones():
    stated = re.findall(
        r"\| `([A-Z_]+)` \| ([\d,e]+) \|", (ROOT / "docs/guarantees.md").read_text()
    )
    assert {name for name, _ in stated} == {*filter(str.isupper, dir(limits))} - {"KIB", "MIB"}
    for name, value in stated:
        assert getattr(limits, name) == float(value.replace(",", ""))


def test_the_architecture_page_shows_the_enforced_layers():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    enforced = [
        re.findall(r"\w+", line)
        for line in settings["tool"]["importlinter"]["contracts"][0]["layers"]
    ]
    [picture] = blocks(ROOT / "docs/architecture.md", "text")
    assert [line.split("  ")[0].split() for line in picture.splitlines()] == enforced
