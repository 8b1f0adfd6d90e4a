"""The manual's destination for dlt, when dlt dies between our commit and its own note of it."""

import subprocess
import sys

import pytest

from dagster_lakechecks import Lake
from tests.support import ROOT, python_blocks

DYING = """
import os
write = lake.write
lake.write = lambda *given, **named: (write(*given, **named), os._exit(9))
pipeline.run([{"id": 1, "amount": 10}], table_name="events")
"""


@pytest.mark.e2e
def test_a_package_that_is_sent_again_lands_once(tmp_path):
    (page,) = python_blocks(ROOT / "docs/guides/dlt.md")
    definitions = page.partition("pipeline.run(")[0]
    for ending, code in ((DYING, 9), ("assert pipeline.load().loads_ids", 0)):
        (tmp_path / "load.py").write_text(definitions + ending)
        done = subprocess.run([sys.executable, "load.py"], cwd=tmp_path, capture_output=True)
        assert done.returncode == code, done.stderr[-3000:]
        with Lake(path=tmp_path / "lake") as lake:
            assert lake.sql("SELECT id, amount FROM events").fetchall() == [(1, 10)]
