import io

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dagster_lakechecks import InvalidData, Query, rules
from tests.support import table
from tests.writing.helpers import rows, types

BLANK = "id,text,day,flag,share\n1,,,,\n"
FILLED = "id,text,day,flag,share\n2,a,2024-03-04,true,0.5\n"
READERS = {
    "pandas": pd.read_csv,
    "nullable": lambda file: pd.read_csv(file, dtype_backend="numpy_nullable"),
    "dated": lambda file: pd.read_csv(file, parse_dates=["day"]),
    "polars": lambda file: pl.read_csv(file, try_parse_dates=True),
}


def csv(text, reader="pandas"):
    return READERS[reader](io.BytesIO(text.encode()))


def test_a_blank_column_takes_the_type_of_its_first_values(lake):
    for name in READERS:
        parts = [csv(text, name) for text in (BLANK, FILLED, BLANK)]
        for part in parts:
            lake.write(name, part, mode="append")
        lake.write(f"{name}_stream", parts)
        for written in (name, f"{name}_stream"):
            assert rows(lake, f"SELECT id, text, day::DATE::TEXT, flag, share FROM {written}") == [
                *[(1, None, None, None, None)] * 2,
                (2, "a", "2024-03-04", True, 0.5),
            ], written
            assert dict(types(lake, written))["flag"] == "BOOLEAN"


def test_chunks_of_one_file_may_start_blank(lake):
    lake.write("t", pd.read_csv(io.StringIO("id,x\n1,\n2,\n3,a\n4,\n"), chunksize=1))
    assert rows(lake) == [(1, None), (2, None), (3, "a"), (4, None)]
    lake.write("lazy", pl.scan_csv(io.BytesIO(b"id,x\n1,\n")))
    lake.write("lazy", table(id=[2], x=[7]), mode="append")
    assert rows(lake, "FROM lazy") == [(1, None), (2, 7)]


def test_whole_numbers_after_a_blank_leave_room_for_fractions(lake):
    for value in ("", "2", "2.5"):
        lake.write("t", csv(f"id,x,big\n1,{value},{value and 2**53 + 1}\n"), mode="append")
    assert rows(lake, "SELECT x, big FROM t") == [(2, 2**53 + 1), (2.5, 2**53 + 1), (None, None)]
    with pytest.raises(InvalidData, match="'x'"):
        lake.write("t", table(x=["a"]), mode="append")


def test_rules_on_a_blank_column_hold_from_the_first_load(lake):
    checks = [
        rules.accepted_range("share", min=0, max=1),
        rules.accepted_values("text", ["a"]),
        rules.matches("day", r"[\d-]+"),
    ]
    for name in ("pandas", "polars"):
        for text in (BLANK, FILLED.replace("2024-03-04", "20-24"), BLANK):
            commit = lake.write(name, csv(text, name), mode="append", checks=checks, fail_fast=True)
            assert commit.report.status == "passed"


def test_a_blank_batch_changes_no_type_and_a_chosen_type_stays(lake):
    lake.write("t", Query("SELECT 1 id, 'a' AS text, current_date AS day, true flag, 1 AS share"))
    lake.write("t", csv(BLANK), on_schema_change="follow")
    assert [type_ for _, type_ in types(lake)[1:]] == ["VARCHAR", "DATE", "BOOLEAN", "INTEGER"]
    lake.write("typed", table(x=pa.array([None], pa.float64())))
    lake.write("agreed", pd.DataFrame({"x": [float("nan")]}), contract={"x": "DOUBLE"})
    for name in ("typed", "agreed"):
        with pytest.raises(InvalidData, match="'x'"):
            lake.write(name, table(x=["a"]), mode="append")
