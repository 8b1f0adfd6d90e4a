"""DuckLake's statistics hide no row from us, and after our commits from no other client."""

import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, InvalidData, Query, rules
from tests.plain import ask, plain_client
from tests.support import outside, rows, table

LONG = "漢" * 100
ROUNDS_BADLY = 0.9729806351396937
MELON = "SELECT k FROM t WHERE k = 'melon'"


def spoil_text_bounds(options):
    for values in ("('apple'), ('melon')", f"('{LONG}')", "('banana')"):
        ask(options, f"INSERT INTO t (k) VALUES {values}")
    assert ask(options, MELON) == []  # DuckLake's fault


@pytest.mark.every_catalog
def test_long_text_leaves_bounds_that_hide_no_row(lake, lake_options):
    for keys in (["apple", "melon"], [LONG], ["banana"]):
        lake.write("t", table(k=keys, s=[{"k": [key]} for key in keys]), mode="append")
    ask(lake_options, "INSERT INTO t (k) VALUES ('cherry')")
    assert ask(lake_options, MELON) == [("melon",)]
    assert ask(lake_options, "SELECT k FROM t WHERE s.k[1] = 'melon'") == [("melon",)]
    assert ask(lake_options, "SELECT min(k), max(k) FROM t") == [("apple", LONG)]
    assert lake.verify().problems == ()


@pytest.mark.parametrize("backend", ["duckdb"])
def test_bounds_are_mended_in_a_duckdb_catalog_too(lake):
    for keys in (["apple", "melon"], [LONG], ["banana"]):
        lake.write("t", table(k=keys, f=[ROUNDS_BADLY] * len(keys)), mode="append")
    outside(lake, "SET disabled_optimizers = ''")
    assert outside(lake, f"{MELON} AND f = {ROUNDS_BADLY}e0") == [("melon",)]


def test_sql_leaves_bounds_that_hide_no_row(lake, lake_options):
    lake.write("t", table(k=["apple", "melon"]))
    for key in (LONG, "banana"):
        with lake.transaction() as tx:
            tx.sql("INSERT INTO t VALUES (?)", [key])
    with lake.transaction() as tx:
        tx.sql("CREATE TABLE u AS SELECT 1 AS a")
        tx.sql("ALTER TABLE u ADD COLUMN b INTEGER")
        tx.sql("INSERT INTO u VALUES (2, 2)")
    assert ask(lake_options, MELON) == [("melon",)]
    assert ask(lake_options, "SELECT a FROM u WHERE b IS NULL") == [(1,)]


def test_sql_may_not_put_a_placeholder_into_the_bounds(lake):
    lake.write("t", table(k=["a"]))
    with pytest.raises(InvalidData, match=r"'k' of t .* placeholder"), lake.transaction() as tx:
        tx.sql("INSERT INTO t VALUES ('z{SNAPSHOT' || '_ID}')")
    assert rows(lake, "FROM t") == [("a",)]


def test_a_load_onto_bounds_that_another_client_left_blank_hides_no_row(lake, lake_options):
    lake.write("t", table(k=["melon"]))
    ask(lake_options, "INSERT INTO t VALUES (?)", [LONG])
    lake.write("t", table(k=["banana"]), mode="append")
    assert ask(lake_options, MELON) == [("melon",)]


@pytest.mark.every_catalog
def test_spoiled_bounds_mislead_none_of_our_reads_and_upkeep_mends_them(lake, lake_options):
    lake.write("t", table(k=["kiwi"], n=[1]))
    spoil_text_bounds(lake_options)
    lake.write("child", table(k=["melon"]), checks=rules.relationships("k", to="t"))
    cached = plain_client(lake_options)
    assert cached.execute(MELON).fetchall() == []

    assert rows(lake, MELON) == [("melon",)]
    lake.write("found", Query(MELON))
    assert rows(lake, "FROM found") == [("melon",)]
    with pytest.raises(ChecksFailed, match="child__k__relationships"):
        lake.write("t", Query("FROM t WHERE false"), partition={"k": "melon"})
    for options in ({"mode": "merge", "key": "k"}, {"partition": {"k": "melon"}}):
        commit = lake.write("t", table(k=["melon"], n=[2]), dry_run=True, **options)
        assert commit.writes[0].rows_removed == 1

    (finding,) = lake.verify().problems
    assert (finding.about, finding.subject, "'k'" in finding.note) == ("bounds", "t", True)
    assert lake.upkeep().columns_repaired == 1
    assert lake.verify().problems == ()
    cached.execute("INSERT INTO t VALUES ('cherry', 3)")
    assert cached.execute(MELON).fetchall() == ask(lake_options, MELON) == [("melon",)]
    assert lake.upkeep().columns_repaired == 0
    assert "upkeep" in {entry.outcome for entry in lake.history()}


def test_bounds_that_hide_only_inlined_rows_are_found_and_mended(lake, lake_options):
    with plain_client(lake_options, inlining=True) as client:
        client.execute("CREATE TABLE t AS SELECT 1 AS n")
        client.execute("BEGIN; ALTER TABLE t ALTER n TYPE BIGINT; INSERT INTO t VALUES (5); COMMIT")
        client.execute("INSERT INTO t VALUES (9)")
    assert ask(lake_options, "FROM t WHERE n = 1") == []  # DuckLake's fault
    assert [finding.about for finding in lake.verify().problems] == ["bounds"]
    lake.upkeep()
    assert ask(lake_options, "FROM t WHERE n = 1") == [(1,)]


@pytest.mark.parametrize("column", ["other", "filename"])
def test_inlined_rows_are_found_beside_a_column_named_filename(lake, lake_options, column):
    with plain_client(lake_options, inlining=True) as client:
        client.execute(f"CREATE TABLE t (n INTEGER, {column} VARCHAR)")
        client.execute("INSERT INTO t (n) VALUES (1), (9)")
    spoil = "UPDATE {schema}ducklake_table_column_stats SET min_value = '5' WHERE min_value = '1'"
    lake._database.metadata.change([spoil])
    query = "SELECT n FROM t WHERE n = 1"
    assert ask(lake_options, query) == []
    lake.upkeep()
    assert ask(lake_options, query) == [(1,)]


def test_a_widened_column_keeps_its_rows_for_every_reader(lake, lake_options):
    first = lake.write("t", table(n=pa.array(range(1000, 1064), pa.int32()))).snapshot_id
    lake.write("t", table(n=[5_000_000_000]), mode="append", on_schema_change="follow")
    lake.write("t", table(n=[7000]), mode="append")
    assert ask(lake_options, "SELECT count(*) FROM t WHERE n < 2000") == [(64,)]
    in_order = [n for (n,) in ask(lake_options, "FROM t ORDER BY n")]
    assert in_order == [*range(1000, 1064), 7000, 5_000_000_000]
    assert ask(lake_options, "SELECT min(n), max(n) FROM t") == [(1000, 5_000_000_000)]
    assert ask(lake_options, f"FROM t AT (VERSION => {first}) WHERE n = 1001") == [(1001,)]
    assert len(lake.sql("FROM t", snapshot=first)) == 64


def test_an_old_snapshot_is_read_after_another_client_has_widened_a_column(lake, lake_options):
    first = lake.write("t", Query("SELECT 1 AS n"), checks=rules.unique("n")).snapshot_id
    for sql in ("ALTER TABLE t ALTER n TYPE BIGINT", "INSERT INTO t VALUES (5000000000)"):
        ask(lake_options, sql)
    assert lake.sql("FROM t", snapshot=first).fetchall() == [(1,)]
    assert lake.verify().problems == ()


@pytest.mark.parametrize("joining", ["check", "query", "sql"])
def test_a_join_reads_the_files_from_before_its_key_was_widened(lake, joining):
    lake.write("t", table(n=pa.array(range(0, 10**9, 10**5), pa.int32())))
    lake.write("t", table(n=[10**10]), mode="append", on_schema_change="follow")
    lake.write("few", table(n=[0, 10**8, 7], keep=[True, True, False]))
    joined = "SELECT n FROM t JOIN few USING (n) WHERE keep"
    if joining == "check":
        assert lake.add_checks("t", rules.query("q", f"{joined} LIMIT 9")).report["q"].n_fail == 2
        return
    if joining == "query":
        lake.write("found", Query(joined))
    else:
        with lake.transaction() as tx:
            tx.sql(f"CREATE TABLE found AS {joined}")
    assert rows(lake, "FROM found ORDER BY n") == [(0,), (10**8,)]


def test_old_snapshots_read_the_same_after_upkeep(lake, lake_options):
    checks = [rules.not_null("hp"), rules.accepted_range("hp", max=500)]
    batch = table(id=[1, 2, 3, 4], hp=[None, 900, 100, 140])
    then = lake.write("t", batch, checks=checks, action="flag").snapshot_id
    lake.write("t", table(id=[1, 2], hp=[110, 120]), mode="merge", key="id")
    assert lake.upkeep().files_compacted
    ask(lake_options, "ALTER TABLE t ALTER hp SET NOT NULL")  # it needs the column's bounds

    assert [result.n_fail for result in lake.run_checks(snapshot=then)] == [1, 1]
    old = [(100,), (140,), (900,), (None,)]
    assert lake.sql("SELECT hp FROM t ORDER BY hp", snapshot=then).fetchall() == old
    assert ask(lake_options, f"SELECT hp FROM t AT (VERSION => {then}) ORDER BY hp") == old
    assert ask(lake_options, "SELECT min(hp), max(hp) FROM t") == [(100, 140)]


def test_mended_bounds_suit_every_type(lake, lake_options):
    ends = {
        "UTINYINT": (0, 255),
        "BIGINT": (-(2**63), 2**63 - 1),
        "DECIMAL(4,2)": (Decimal("-99.99"), Decimal("99.99")),
        "DECIMAL(38,0)": (Decimal(-1), Decimal(10**37)),
        "FLOAT": (-math.inf, 0.5),
        "BOOLEAN": (False, True),
        "UUID": (UUID(int=1), UUID(int=2**128 - 1)),
        "TIME": (time(1), time(23)),
        "DATE": (date(1900, 1, 1), date(2100, 1, 1)),
        **dict.fromkeys(
            ("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"),
            (datetime(1900, 1, 1), datetime(2100, 1, 1)),
        ),
    }
    columns = {f"c{i}": type_ for i, type_ in enumerate(ends)}
    low, high = zip(*ends.values(), strict=True)
    with lake.transaction() as tx:
        tx.sql(f"CREATE TABLE t ({', '.join(map(' '.join, columns.items()))})")
        row = f"({', '.join('?' * len(ends))})"
        tx.sql(f"INSERT INTO t VALUES {row}, {row}", [*low, *high])
    then = tx.commit.snapshot_id
    with lake.transaction() as tx:
        tx.sql("DELETE FROM t WHERE c0 = 255")
    lake.upkeep()

    with plain_client(lake_options) as client:
        client.execute("INSERT INTO t FROM t")
        for (name, type_), value in zip(columns.items(), high, strict=True):
            query = f"SELECT {name} FROM t AT (VERSION => {then}) WHERE {name} = ?::{type_}"
            assert client.execute(f"{query} ORDER BY 1", [value]).fetchall() == [(value,)]
            if "TIMESTAMP" in type_:
                query = (
                    f"SELECT count(*) FROM t WHERE year({name}) = 1900 AND {name}::DATE < today()"
                )
                assert client.execute(query).fetchall() == [(2,)]
        assert client.execute("SELECT max(COLUMNS(*)) FROM t").fetchall() == [low]


def test_ordinary_loads_keep_their_exact_bounds(lake, lake_options):
    for n in (5, 1, 9):
        batch = table(n=[n], price=[n + 0.25], unused=pa.nulls(1, pa.int64()))
        lake.write("t", batch, mode="append")
    query = "SELECT min_value, max_value FROM __ducklake_metadata_lake.ducklake_table_column_stats"
    assert ask(lake_options, query) == [("1", "9"), ("1.25", "9.25"), (None, None)]
    assert lake.upkeep().columns_repaired == 0


@pytest.mark.parametrize("writer", ["gate", "another client"])
def test_a_float_key_is_found_in_any_file(lake, lake_options, writer):
    lake.write("t", table(f=[7.0], v=["seven"]))
    if writer == "gate":
        lake.write("t", table(f=[ROUNDS_BADLY], v=["old"]), mode="append")
        assert ask(lake_options, "SELECT v FROM t WHERE f = ?", [ROUNDS_BADLY]) == [("old",)]
    else:
        ask(lake_options, "INSERT INTO t VALUES (?, 'old')", [ROUNDS_BADLY])
        assert ask(lake_options, "FROM t WHERE f = ?", [ROUNDS_BADLY]) == []  # DuckLake's fault
    batch = table(f=[ROUNDS_BADLY], v=["new"])
    for options in ({"mode": "merge", "key": "f"}, {"partition": {"f": ROUNDS_BADLY}}):
        assert lake.write("t", batch, dry_run=True, **options).writes[0].rows_removed == 1
    lake.write("found", Query("SELECT v FROM t WHERE f = ?", [ROUNDS_BADLY]))
    assert rows(lake, "FROM found") == [("old",)]


def test_sql_in_a_transaction_finds_a_float_in_another_clients_file(lake, lake_options):
    ask(lake_options, "CREATE TABLE t AS SELECT ? AS f, 1e-30::FLOAT AS g", [ROUNDS_BADLY])
    with lake.transaction() as tx:
        tx.sql("DELETE FROM t WHERE f = ? AND g = 1e-30::FLOAT", [ROUNDS_BADLY])
    assert rows(lake, "FROM t") == []


def test_our_files_hide_no_nan_from_other_clients(lake, lake_options):
    lake.write("large", table(x=[math.nan] + [1.0] * 300_000))
    lake.write("small", table(x=[math.nan, 1.0]))
    assert ask(lake_options, "SELECT count(*) FROM large WHERE x > 10") == [(1,)]
    assert ask(lake_options, "SELECT count(*) FROM small WHERE x <> 1") == [(1,)]


def test_a_view_that_cannot_be_rewritten_sees_another_clients_nan(lake, lake_options):
    ask(lake_options, "CREATE TABLE t AS SELECT unnest([1e0, 'nan']) AS f")
    views = ["FROM main.t WHERE main.t.f <> 1", "SELECT rowid FROM t WHERE f <> 1"]
    views.append("FROM query_table('lake.main.t') WHERE f <> 1")
    checks = [rules.query(f"q{i}", sql) for i, sql in enumerate(views)]
    with pytest.raises(ChecksFailed) as raised:
        lake.write("t", table(f=[1.0]), mode="append", checks=checks)
    assert [result.n_fail for result in raised.value.report] == [1, 1, 1]
    assert "pushdown" not in rows(lake, "SELECT current_setting('disabled_optimizers')")[0][0]


def test_a_hidden_nan_is_found_and_mended(lake, lake_options):
    ask(lake_options, "CREATE TABLE t AS SELECT if(range = 0, 'nan', 1e0) AS x FROM range(300000)")
    assert [finding.about for finding in lake.verify().problems] == ["bounds"]
    lake.upkeep(keep=timedelta(days=1))
    assert ask(lake_options, "SELECT count(*) FROM t WHERE x > 10") == [(1,)]


def test_no_load_builds_on_a_count_that_trusted_the_bounds(lake, lake_options):
    lake.write(
        "t", table(k=["melon"]), checks=rules.expression("no_melon", "k <> 'melon'"), action="flag"
    )
    stamps = "__ducklake_metadata_lake.ducklake_snapshot_changes"
    as_released = (
        "replace(replace(commit_extra_info, ' bounds=ignored', ''), '\"n_fail\":1', '\"n_fail\":0')"
    )
    ask(lake_options, f"UPDATE {stamps} SET commit_extra_info = {as_released}")
    with pytest.raises(ChecksFailed, match="no_melon"):
        lake.write("t", table(k=["kiwi"]), mode="append")


@pytest.mark.every_catalog
def test_rows_are_counted_through_other_clients_inlined_changes(lake, lake_options):
    lake.write("t", table(n=range(100)), checks=rules.not_null("n"))
    lake.write("t", table(n=[1, 2]), mode="merge", key="n")
    with plain_client(lake_options, inlining=True) as client:
        client.execute(
            "INSERT INTO t VALUES (200), (201), (202); DELETE FROM t WHERE n IN (7, 200)"
        )
    (result,) = lake.write("t", table(n=[300]), mode="append").report
    assert result.n_checked == 102
