"""The manual keeps up with the product."""

import re
import runpy
from pathlib import Path

import pytest
import typer

import llmbatch
from llmbatch.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_settings_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts/settings_page.py"))["page"]()
    assert (ROOT / "docs/settings.md").read_text() == page, "run `make docs`"


def test_the_readme_names_every_command_and_page():
    readme = PAGES[0].read_text()
    commands = [f"`llmbatch {name}" for name in typer.main.get_command(app).commands]
    assert [
        name for name in (*commands, *(f"docs/{page.name}" for page in PAGES[1:])) if name not in readme
    ] == []


def test_every_public_name_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in llmbatch.__all__ if name not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text()
        headings = (re.sub(r"[^\w -]", "", line.lower()) for line in re.findall(r"^#+ (.*)", text, re.M))
        assert not anchor or anchor in (heading.replace(" ", "-") for heading in headings)
