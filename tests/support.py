"""What tests in several folders need."""

import json
import re
import traceback
from collections import Counter
from pathlib import Path

import pyarrow as pa

from dagster_lakechecks.catalog import key_index, key_segments
from dagster_lakechecks.catalog.key_index import ANY_ROW, KeyIndex
from dagster_lakechecks.catalog.tables import PENDING
from dagster_lakechecks.checking.incremental import keys

ROOT = Path(__file__).parents[1]
MTCARS = ROOT / "example_defs" / "data" / "mtcars.csv"


def table(**columns):
    return pa.table(columns)


def rows(lake, query):
    return lake.sql(query).fetchall()


def outside(lake, sql):
    """Run SQL as another client would, without the gate."""
    with lake.connection() as connection:
        return connection.execute(sql).fetchall()


def latest_snapshot(lake):
    return rows(lake, "SELECT max(snapshot_id) FROM lake.snapshots()")[0][0]


def stamp(lake, snapshot_id=None):
    snapshot_id = latest_snapshot(lake) if snapshot_id is None else snapshot_id
    query = "SELECT commit_extra_info FROM lake.snapshots() WHERE snapshot_id = ?"
    return json.loads(lake.sql(query, [snapshot_id]).fetchone()[0])


def everything_said(error):
    """The text of an error and of all that hangs on it, shown by Python or not."""
    if error is None:
        return ""
    linked = everything_said(error.__cause__) + everything_said(error.__context__)
    return "".join(traceback.format_exception_only(error)) + repr(error) + linked


def examples(page, language):
    """Each block of code, with the `text` block right after it: what it prints."""
    pattern = rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL)


def python_blocks(page):
    return [code for code, _ in examples(page, "python")]


def assert_prints(printed, shown):
    """In what a page shows, `…` stands for any text within a line."""
    pattern = ".*".join(map(re.escape, re.sub("… *", "…", shown).split("…")))
    assert re.fullmatch(pattern, printed), f"The page shows:\n{shown}\nbut it prints:\n{printed}"


def indexing_everything(monkeypatch):
    """Make the smallest table worth a key index. Gives a tally of what that leaves to be read."""
    tally, ruling_out = Counter(), KeyIndex._ruling_out

    def counted(*arguments):
        left = ruling_out(*arguments)
        tally[{PENDING: "no file", ANY_ROW: "all files"}.get(left, "some files")] += 1
        return left

    monkeypatch.setattr(key_segments, "MIN_ROWS", 0)
    monkeypatch.setattr(key_index, "_MIN_ROWS_FOR_EACH_KEY", 0)
    monkeypatch.setattr(keys, "_WIDEST_RANGE_FOR_EACH_KEY", 0)
    monkeypatch.setattr(KeyIndex, "_ruling_out", counted)
    return tally
