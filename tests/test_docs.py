import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT, assert_prints, examples, python_blocks

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.e2e
@pytest.mark.parametrize("page", [p for p in PAGES if python_blocks(p)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs_and_prints_what_the_page_shows(page, tmp_path):
    blocks = examples(page, "python")
    (tmp_path / "page.py").write_text("print(end='\\f')\n".join(code for code, _ in blocks))
    environment = {key: value for key, value in os.environ.items() if key != "DAGSTER_HOME"}
    command = [sys.executable, "page.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    for printed, (_, shown) in zip(done.stdout.split("\f"), blocks, strict=True):
        assert_prints(printed, shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(([\w/-]+\.md)", PAGES[0].read_text())
    assert {ROOT / name for name in listed} == set(PAGES[1:])


def test_the_code_points_at_pages_that_exist():
    folders = ("dagster_lakechecks", "example_defs", "benchmarks", "tests")
    source = "".join(f.read_text() for name in folders for f in (ROOT / name).rglob("*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", source))
    assert named
    assert {name for name in named if not (ROOT / name).exists()} == set()
