"""The docs' snippets run, their links lead somewhere, and the config reference is current."""

import os
import re
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest

from scripts.config_reference import render

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def snippets(page):
    """Fences marked `notest` need a key, a terminal or an install."""
    return re.findall(r"^```(python|sh)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def case(page):
    marks = [] if page.name in ("README.md", "sdk.md") else [pytest.mark.slow, pytest.mark.timeout(400)]
    return pytest.param(page, id=str(page.relative_to(ROOT)), marks=marks)


@pytest.mark.parametrize("page", [case(page) for page in PAGES if snippets(page)])
def test_snippets_run(page, tmp_path):
    """In order, in a folder where `deephost init .` was run. A page's Python snippets share one process."""
    environ = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
    }
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns(".deephost"))
    commands = [["deephost", "init", "."]]
    for language, group in groupby(snippets(page), key=lambda snippet: snippet[0]):
        code = "\n".join(text for _, text in group)
        commands.append([sys.executable, "-c", code] if language == "python" else ["bash", "-ec", code])
    for command in commands:
        ran = subprocess.run(
            command, cwd=tmp_path, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = (
                re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                if anchor and target.exists()
                else []
            )
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_pages_that_the_source_names_exist():
    named = set()
    for package in ("adapter", "benchmarks", "config", "host"):
        for module in (ROOT / package).rglob("*.py"):
            named.update(re.findall(r"\bdocs/[a-z-]+\.md", module.read_text()))
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_config_reference_is_current():
    assert (ROOT / "docs/config.md").read_text() == render(), "Run `make docs`."
