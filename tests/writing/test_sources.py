import logging
import sqlite3
import time
from datetime import UTC, date, datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

from dagster_lakechecks import Query
from dagster_lakechecks.model.errors import ConfigError, InvalidData, QueryFailed
from dagster_lakechecks.writing import messages
from tests.support import outside, table
from tests.writing.helpers import rows, types

DATA = table(id=[1, 2, 3], name=["a", None, "c"])
ROWS = [(1, "a"), (2, None), (3, "c")]


class Capsule:
    def __arrow_c_stream__(self, requested_schema=None):
        return DATA.__arrow_c_stream__(requested_schema)


def test_every_kind_of_source_gives_the_same_table(lake):
    lake.write("origin", DATA)
    half_read = duckdb.from_arrow(DATA)
    half_read.fetchone()
    sources = [
        DATA.to_batches()[0],
        DATA.to_reader(max_chunksize=1),
        pyarrow.dataset.dataset(DATA),
        pyarrow.dataset.dataset(DATA).scanner(),
        Capsule(),
        iter(DATA.to_batches(max_chunksize=2)),
        [DATA[:1].to_pandas(), pl.from_arrow(DATA[1:]).select("name", "id")],
        DATA.to_pandas().astype({"name": "category"}),
        pl.from_arrow(DATA).cast({"name": pl.Categorical}),
        pl.from_arrow(DATA).lazy(),
        half_read,
        lake.sql("FROM origin"),
        Query("FROM origin WHERE id < ?; -- all of them;", [9]),
        Query("FROM t"),
    ]
    for source in sources:
        assert lake.write("t", source).writes[0].rows == 3
        assert rows(lake) == ROWS
        assert types(lake) == [("id", "BIGINT"), ("name", "VARCHAR")]
    for empty in (DATA[:0].to_reader(), pl.from_arrow(DATA).lazy().head(0)):
        lake.write("t", empty)
        assert rows(lake) == []
    assert outside(lake, "FROM duckdb_databases() WHERE database_name LIKE '%batch%'") == []


def test_what_is_no_table_is_refused_with_the_accepted_types(lake):
    for source in (None, 3, "SELECT 1", {"a": [1]}, [{"a": 1}], pd.Series([1]), pl.Series([1])):
        with pytest.raises(InvalidData, match=r"batch for t .* Arrow table.* Polars"):
            lake.write("t", source)
    with pytest.raises(InvalidData, match="no columns"):
        lake.write("t", pd.DataFrame())
    for source in (table(a=[1], A=[2]), Query("SELECT 1 a, 2 A"), duckdb.sql("SELECT 1 a, 2 A")):
        with pytest.raises(InvalidData, match="both 'a' and 'A'"):
            lake.write("t", source)


def test_a_query_is_one_select(lake):
    lake.write("t", DATA)
    for sql in ("DELETE FROM t", "DROP TABLE t; SELECT 1", "SELECT 1; SELECT 2", "-- nothing"):
        with pytest.raises(ConfigError, match="exactly one SELECT"):
            lake.write("u", Query(sql))
    with lake.transaction() as tx:
        tx.write("t", table(id=[4], name=["a"]), mode="append")
        tx.write("u", Query("PIVOT t ON name USING sum(id)"))
    assert rows(lake, "FROM u") == [(5, 3)]


def test_the_rest_of_an_iterator_that_failed_does_not_replace_the_table(lake):
    lake.write("t", table(id=[7]))
    parts = map(lambda n: table(id=[6 // n]), [1, 0, 2])  # noqa: C417 (it takes no weak reference)
    with pytest.raises(ZeroDivisionError):
        lake.write("t", parts)
    with pytest.raises(InvalidData, match="earlier write has read"):
        lake.write("t", parts)
    assert rows(lake, "FROM t") == [(7,)]


def test_a_stream_that_fails_or_was_read_before_leaves_the_table_alone(lake):
    def failing():
        yield DATA.to_batches()[0]
        raise ConnectionError("the feed broke")

    reader = DATA.to_reader()
    lake.write("t", reader)
    with pytest.raises(InvalidData, match="earlier write has read"):
        lake.write("t", reader)
    with pytest.raises(InvalidData, match="gave nothing"):
        lake.write("t", iter([]))
    for source in (failing(), pa.RecordBatchReader.from_batches(DATA.schema, failing())):
        with pytest.raises(ConnectionError, match="the feed broke"):
            lake.write("t", source)
    late = "SELECT if(i < 500_000, i, error('too far')) AS id, 'x' AS name FROM range(600_000) r(i)"
    with pytest.raises(QueryFailed, match="too far"):
        lake.write("t", duckdb.connect().sql(late))
    assert rows(lake) == ROWS


def test_frames_of_a_stream_settle_on_a_type_that_holds_them_all(lake):
    source = sqlite3.connect(":memory:")  # usable on this thread only
    query = "SELECT NULL AS x UNION ALL SELECT 1 UNION ALL SELECT 1.5 UNION ALL SELECT NULL"
    lake.write("t", pd.read_sql(query, source, chunksize=1))
    source.close()
    assert rows(lake) == [(1.0,), (1.5,), (None,), (None,)]
    with pytest.raises(InvalidData, match="'x' first as BIGINT and later as VARCHAR"):
        lake.write("t", [table(x=[1]), table(x=["a"])])
    with pytest.raises(InvalidData, match="goes on with 'y'"):
        lake.write("t", [table(x=[1]), table(y=[1])])


def test_a_pandas_index_is_kept_if_it_means_something(lake):
    frame = DATA.to_pandas()
    for source in (frame.set_index("id"), frame.set_index("id", drop=False), frame.iloc[[2, 0, 1]]):
        lake.write("t", source)
        assert rows(lake) == ROWS
    with pytest.raises(InvalidData, match=r"index .* no name"):
        lake.write("t", frame.set_axis(pd.date_range("2024-01-01", periods=3)))
    with pytest.raises(InvalidData, match="both 'id' and 'id'"):
        lake.write("t", frame.rename_axis("id"))


def test_nan_is_missing_in_pandas_and_a_number_elsewhere(lake):
    nan = float("nan")
    lake.write("t", pd.DataFrame({"x": [nan], "s": [nan], "day": [pd.NaT]}).astype({"s": object}))
    lake.write("t", pl.DataFrame({"x": [nan]}), mode="append")
    assert rows(lake, "SELECT x::VARCHAR, s, day FROM t") == [("nan", None, None), (None,) * 3]


def test_mixed_objects_are_not_bent_to_one_type(lake):
    mixed = [
        [1, "a"],
        ["a", b"a"],
        [date(2024, 1, 1), datetime(2024, 1, 1, 5)],
        [datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)],
        [pd.Timestamp("2024-01-01 00:00:00.000000001")],
        [0.5, 2**53 + 1],
        [2**70],
        [pd.Period("2024-01")],
        [object()],
    ]
    for values in mixed:
        with pytest.raises(InvalidData, match="'v'"):
            lake.write("t", pd.DataFrame({"v": pd.Series(values, dtype=object)}))
    with pytest.raises(InvalidData, match="'v'"):
        lake.write("t", pd.DataFrame({"v": pd.period_range("2024-01", periods=2, freq="M")}))
    with pytest.raises(InvalidData, match="'v'"):
        lake.write("t", pl.DataFrame({"v": pl.Series([object()], dtype=pl.Object)}))

    fine = {"n": [1, 2.5], "s": [{"a": 1}, {"b": [None]}], "i": [2**53 + 1, None]}
    lake.write("t", pd.DataFrame(fine, dtype=object))
    assert rows(lake) == [
        (1.0, {"a": 1, "b": None}, 2**53 + 1),
        (2.5, {"a": None, "b": [None]}, None),
    ]


def test_a_long_load_logs_its_progress(lake, caplog, monkeypatch):
    def until_logged():
        yield DATA
        deadline = time.monotonic() + 30
        while "3 rows so far" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)

    monkeypatch.setattr(messages, "SECONDS_BETWEEN_NOTICES", 0.01)
    with caplog.at_level(logging.INFO, "dagster_lakechecks"):
        lake.write("t", until_logged())
    assert "Reading the batch for t: 3 rows so far" in caplog.text
