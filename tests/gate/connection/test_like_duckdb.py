"""A gated connection does what a DuckDB connection does."""

import threading
import uuid
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pytest

from dagster_lakechecks import ChecksFailed, CommitConflict, ConfigError, Lake, QueryFailed, rules
from tests.support import latest_snapshot, rows, stamp, table


def numbers(lake):
    return [x for (x,) in rows(lake, "FROM t ORDER BY x")]


@pytest.mark.parametrize("backend", ["sqlite", "duckdb", "postgres"])
def test_a_script_is_one_snapshot_with_one_stamp(lake):
    with lake.gated_connection(author="Loader", message="March") as con:
        con.execute(
            """-- a comment; with a semicolon
            CREATE TABLE IF NOT EXISTS t (x BIGINT);
            BEGIN; DELETE FROM t WHERE x = 2; COMMIT;
            INSERT INTO t VALUES (-3), (length(';')::INT + ?);""",
            [3],
        )
        assert con.fetchall() == [(2,)]
        assert con.execute("UPDATE t SET x = $new WHERE x < 0", {"new": 3}).fetchone() == (1,)
        assert numbers(lake) == [1, 2]
    assert (numbers(lake), con.outcome.snapshot_id, latest_snapshot(lake)) == ([1, 3, 4], 2, 2)
    (write,) = stamp(lake)["lakechecks"]["writes"]
    assert (write["mode"], write["rows"], write["rows_removed"]) == ("sql", 2, 1)
    assert [(r.name, r.method) for r in con.outcome.report] == [
        ("once", "incremental"),
        ("positive", "incremental"),
    ]
    assert (lake.history()[0].author, lake.verify().status) == ("Loader", "verified")


def test_rows_come_from_the_callers_variables_and_by_every_other_way(lake, tmp_path):
    rows, sql, result = pd.DataFrame({"x": [3]}), table(x=[4]), pl.DataFrame({"x": [5]})  # noqa: F841
    (tmp_path / "more.csv").write_text("x\n6\n")
    with lake.gated_connection() as con:
        assert isinstance(con, duckdb.DuckDBPyConnection)
        con.execute("INSERT INTO t FROM rows UNION ALL FROM sql; INSERT INTO t FROM result")
        con.execute(f"COPY t FROM '{tmp_path / 'more.csv'}'")
        con.register("named", table(x=[7])).execute("INSERT INTO t FROM named").unregister("named")
        con.append("t", pd.DataFrame({"x": [8]}), by_name=True)
        con.executemany("INSERT INTO t (x) VALUES (? + 1)", ([n] for n in range(8, 11)))
        con.executemany("UPDATE t SET x = ? WHERE x = ?", [[-10, 10], [10, -10]])
        relation = con.sql("SELECT x + 9 AS x FROM rows").filter("x NOT IN (FROM sql)")
        relation.insert_into("main.t")
        con.execute("CREATE TEMP TABLE more AS SELECT x + 1 AS x FROM relation")
        con.execute("PREPARE add AS INSERT INTO t SELECT x + $1 FROM more; EXECUTE add(0)")
        con.table("t").insert([-14])
        x = duckdb.ColumnExpression("x")
        con.table("t").update({"x": -x}, condition=x < 0)
        con.from_df(rows).query("r", "INSERT INTO t SELECT x * 5 FROM r")
        con.create_function("sixteen", lambda: 16, [], "BIGINT")
        con.sql("SET VARIABLE n = sixteen(); INSERT INTO t SELECT getvariable('n')")
        con.table("t").limit(1).create("copy")
        con.table("t").filter("x > 15").create_view("large")
        pd.DataFrame({"x": [17]}).to_sql("t", con, if_exists="append", index=False)
    assert numbers(lake) == list(range(1, 18))
    assert lake.sql("FROM large, (SELECT count(*) FROM copy) ORDER BY 1").fetchall() == [
        (16, 1),
        (17, 1),
    ]
    assert latest_snapshot(lake) == 2


def test_executemany_writes_one_file(lake):
    with lake.gated_connection() as con:
        con.executemany("INSERT INTO t VALUES (?)", [[n] for n in range(3, 50)])
    assert rows(lake, "SELECT count(*), count(DISTINCT filename) FROM t") == [(49, 2)]


@pytest.mark.parametrize("sql", ["SELECT ?", "INSERT INTO t VALUES (?)"])
def test_executemany_of_nothing_is_refused(lake, sql):
    with lake.gated_connection() as con, pytest.raises(duckdb.InvalidInputException):
        con.executemany(sql, [])


def test_results_have_duckdbs_types_and_each_cursor_keeps_its_own(lake):
    with lake.gated_connection() as con:
        con.execute("SELECT sum(x) AS n, uuid(), 1.50 FROM t")
        assert con.description[0][0] == "n"
        assert list(map(type, con.fetchall()[0])) == [int, uuid.UUID, Decimal]
        assert con.fetchall() == []
        assert con.execute("PIVOT t ON x USING count(*)").df().to_dict("list") == {
            "1": [1],
            "2": [1],
        }
        source, stream = con.execute("FROM range(3, 5003)"), con.sql("FROM range(5003, 10003)")
        with con.cursor() as cursor:
            while some := source.fetchmany(2100) + stream.fetchmany(2100):
                cursor.execute("INSERT INTO t SELECT unnest(?)", [[n for (n,) in some]])
    assert numbers(lake) == list(range(1, 10003))
    assert con.sql("SELECT count(*) FROM t").fetchone() == (10002,)
    with pytest.raises(ConfigError, match="block has ended"):
        con.execute("DELETE FROM t")


def test_a_wrong_name_can_be_caught_and_an_error_at_run_time_ends_the_block(lake):
    with lake.gated_connection() as con:
        con.execute("INSERT INTO t VALUES (3)")
        for wrong in ("DROP TABLE nope", "ALTER TABLE t ADD x INT", "INSERT INTO nope VALUES (1)"):
            with pytest.raises(duckdb.CatalogException):
                con.execute(wrong)
        with pytest.raises(duckdb.ParserException):
            con.execute("DELETE FROM t; SELEC")
    for failing in ("INSERT INTO t VALUES ('a')", "SELECT error('a')"):
        with (  # noqa: PT012
            pytest.raises((ConfigError, QueryFailed), match=r"steps failed|aborted"),
            lake.gated_connection() as con,
        ):
            con.execute("INSERT INTO t VALUES (4)")
            with pytest.raises(duckdb.Error, match="a"):
                con.execute(failing)
    assert numbers(lake) == [1, 2, 3]


def test_rollback_goes_back_to_a_first_begin_and_never_loses_rows_in_silence(lake):
    with lake.gated_connection() as con:
        con.begin().execute("INSERT INTO t VALUES (-1)").rollback()
        con.execute("INSERT INTO t VALUES (3); BEGIN; ROLLBACK")
    with pytest.raises(ConfigError, match="steps failed"), lake.gated_connection() as con:  # noqa: PT012
        con.execute("INSERT INTO t VALUES (4); BEGIN; INSERT INTO t VALUES (5)")
        with pytest.raises(ConfigError, match="ROLLBACK can only"):
            con.rollback()
    assert numbers(lake) == [1, 2, 3]


def test_a_bare_name_is_in_the_default_schema_or_the_one_in_use(lake_options):
    with Lake(**lake_options, schema="shop") as lake:
        with lake.gated_connection() as con:
            con.execute(
                "CREATE TABLE t AS SELECT 1 AS x; CREATE SCHEMA s; CREATE TABLE s.t (x INT)"
            )
        lake.add_checks("s.t", rules.expression("positive", "x > 0"))
        with pytest.raises(ChecksFailed, match=r"load of s\.t"), lake.gated_connection() as con:
            con.execute("USE s; INSERT INTO t VALUES (-1)")
        assert rows(lake, "FROM shop.t") == [(1,)]


@pytest.mark.every_catalog
def test_reading_holds_up_no_writer_and_what_was_read_early_does_not_undo_one(lake):
    def append(x):
        writer = threading.Thread(target=lambda: lake.write("t", table(x=[x]), mode="append"))
        writer.start()
        writer.join()

    with lake.gated_connection() as con:
        con.execute("CREATE TEMP TABLE seen AS FROM t; INSERT INTO seen VALUES (9)")
        append(3)
        con.execute("CREATE TABLE other AS FROM seen")
    with lake.gated_connection() as con:
        assert con.execute("SELECT count(*) FROM t").fetchone() == (3,)
        append(4)
    assert (con.outcome.changed, latest_snapshot(lake)) == (False, 4)

    with pytest.raises(CommitConflict, match="BEGIN"), lake.gated_connection() as con:  # noqa: PT012
        everything = con.table("t").df()  # noqa: F841
        append(5)
        con.execute("DELETE FROM t; INSERT INTO t FROM everything")
    assert numbers(lake) == [1, 2, 3, 4, 5]


def test_after_a_checks_error_the_same_rows_land_or_none(lake):
    lake.add_checks("t", rules.expression("raises", "x < 3 OR error('big')", severity="warn"))
    with lake.gated_connection() as con:
        con.execute("CREATE TEMP TABLE early AS SELECT 3 AS x")
        frame = pd.DataFrame({"x": [4]})
        con.execute("INSERT INTO t FROM early UNION ALL FROM frame; DROP TABLE early")
        con.register("named", table(x=[5])).table("named").insert_into("t")
    assert {r.name: r.status for r in con.outcome.report} == {
        "once": "passed",
        "positive": "passed",
        "raises": "errored",
    }

    stream = table(x=[6]).to_reader()  # noqa: F841
    for source in ("stream", "frame"):
        frame = pd.DataFrame({"x": [7]})
        with pytest.raises(ChecksFailed, match="same rows"), lake.gated_connection() as con:  # noqa: PT012
            con.execute(f"INSERT INTO t FROM {source}")
            frame.loc[0, "x"] = 8
    assert numbers(lake) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("way", ["gated_connection", "transaction"])
def test_a_file_that_has_changed_is_not_loaded_in_place_of_the_first(lake, tmp_path, way):
    lake.write("pages", table(x=[1]))
    lake.add_checks("pages", rules.expression("raises", "x < 3 OR error('big')", severity="warn"))
    with pytest.raises(ChecksFailed, match="same rows"), getattr(lake, way)() as con:  # noqa: PT012
        for x in (40, 50):
            (tmp_path / "page.csv").write_text(f"x\n{x}\n")
            con.sql(f"INSERT INTO pages FROM '{tmp_path / 'page.csv'}'")
    assert rows(lake, "FROM pages") == [(1,)]


def test_a_begin_that_is_not_committed_writes_nothing(lake):
    with pytest.raises(ConfigError, match="no COMMIT"), lake.gated_connection() as con:  # noqa: SIM117
        with pytest.raises(duckdb.CatalogException):
            con.execute("BEGIN; DELETE FROM t; INSERT INTO t FROM typo; COMMIT")
    with pytest.raises(duckdb.TransactionException), lake.gated_connection() as con:
        con.execute("BEGIN TRANSACTION READ ONLY; DELETE FROM t; COMMIT")
    assert numbers(lake) == [1, 2]


def test_a_script_with_its_own_databases_functions_and_errors_runs_twice(lake, tmp_path):
    with duckdb.connect(tmp_path / "source.db") as source:
        source.execute("CREATE TABLE a AS SELECT 1 AS x")
    for last, ending in ((3, ""), (4, "; DETACH source")):
        with lake.gated_connection() as con:
            with pytest.raises(duckdb.ConversionException):
                con.execute("INSERT INTO t VALUES ('abc')")
            con.execute("CREATE TEMP TABLE p (i INT PRIMARY KEY, j INT AS (i + 1))")
            con.execute("CREATE TEMP TABLE c (i INT REFERENCES p (i))")
            con.executemany("INSERT INTO p VALUES (?)", [[1], [2]])
            con.create_function("same", lambda x: x, ["INT"], "INT")
            con.execute(
                f"ATTACH '{tmp_path / 'source.db'}' AS source (READ_ONLY); "
                f"INSERT INTO t SELECT same(x) * {last} FROM source.a{ending}"
            )
    assert numbers(lake) == [1, 2, 3, 4]


def test_a_relation_updates_with_the_exact_value(lake):
    lake.write("u", table(x=[0.5], y=[0.25]))
    with lake.gated_connection() as con:
        con.table("u").update({"x": 0.9999999999999999, "y": "x"})
    assert rows(lake, "FROM u") == [(0.9999999999999999, 0.5)]
