"""What is checked is what a reader reads, whatever the source or the lake's options."""

import math
import random
import subprocess
import sys

import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, InvalidData, Lake, Query, rules
from tests.plain import ask, plain_client
from tests.support import outside, rows, stamp, table


@pytest.mark.every_catalog
@pytest.mark.parametrize("scope", ["", ", schema => 'main'", ", table_name => 't'"])
def test_a_stored_inlining_limit_changes_no_value_of_ours(lake, lake_options, scope):
    lake.write("t", table(s=[{"name": "Ann"}]))
    ask(lake_options, f"CALL lake.set_option('data_inlining_row_limit', 10{scope})")
    with Lake(**lake_options) as reopened:
        batch = table(s=[{"name": "O'Neil"}, {"name": "ONeil"}])
        reopened.write("t", batch, mode="append", checks=rules.unique("s"))
    with plain_client(lake_options) as client:
        names = client.execute("SELECT s.name FROM t ORDER BY 1").fetchall()
        assert names == [("Ann",), ("O'Neil",), ("ONeil",)]
        client.execute("INSERT INTO t VALUES ({'name': 'Bo'})")
        assert client.sql("FROM t WHERE filename LIKE 'ducklake_inlined%'").shape[0] == 1


@pytest.mark.every_catalog
@pytest.mark.parametrize(
    "script",
    [
        "ALTER TABLE t DROP a; ALTER TABLE t ADD c BIGINT",
        "ALTER TABLE t ALTER b TYPE BIGINT",
        "ALTER TABLE t RENAME TO u; ALTER TABLE u DROP id; ALTER TABLE u ADD c BIGINT",
        "a load",
    ],
)
def test_rows_that_are_inlined_after_a_change_of_columns_keep_their_values(
    lake, lake_options, script
):
    name, row = "u" if "RENAME" in script else "t", (2, 300, 5_000_000_000)
    with plain_client(lake_options, inlining=True) as client:
        client.execute("CREATE TABLE t (id BIGINT, a SMALLINT, b INTEGER)")
        client.execute("INSERT INTO t VALUES (1, 1, 1)")
        with lake.transaction() as tx:
            if script == "a load":
                tx.write("t", table(b=[2**40]), mode="append", on_schema_change="follow")
            else:
                for statement in script.split(";"):
                    tx.sql(statement)
        client.execute(f"INSERT INTO {name} VALUES {row}")
        with lake.transaction() as tx:
            tx.sql(f"INSERT INTO {name} VALUES (7, 7, 7)")
        assert row in client.execute(f"FROM {name}").fetchall()
        assert row in rows(lake, f"FROM {name}")
        assert len(client.sql(f"FROM {name} WHERE filename LIKE 'ducklake_inlined%'")) == 2
    assert ask(lake_options, "FROM lake.options() WHERE scope = 'TABLE'") == []


def test_inlined_rows_keep_their_values_once_a_reserved_name_has_gone(lake, lake_options):
    with plain_client(lake_options, inlining=True) as client:
        client.execute("CREATE TABLE t AS SELECT 1 AS a, 1 AS b")
        for changes in (["DROP a", "ADD Row_Id INT"], ["ADD d INT"], ["RENAME Row_Id TO c"]):
            with lake.transaction() as tx:
                for change in changes:
                    tx.sql(f"ALTER TABLE t {change}")
        client.execute("INSERT INTO t VALUES (2, 3, 4)")
    assert rows(lake, "SELECT b, c, d FROM t ORDER BY b") == [(1, None, None), (2, 3, 4)]


def test_a_querys_collation_changes_no_verdict_and_no_match(lake):
    upper = "SELECT 'A' COLLATE NOCASE AS s, ['A' COLLATE NOCASE] AS l, {'x': l} AS nested"
    checks = [rules.accepted_values("s", ["a"]), rules.expression("deep", "nested.x[1] = 'a'")]
    with pytest.raises(ChecksFailed) as raised:
        lake.write("t", Query(upper), checks=checks)
    assert [result.n_fail for result in raised.value.report] == [1, 1]
    lake.write("t", Query(upper), checks=rules.expression("not_a", "s <> 'a'"), fail_fast=True)

    lake.write("keys", table(k=["a", "A"], v=[1, 2]))
    lake.write("keys", Query("SELECT 'A' COLLATE NOCASE AS k, 3 AS v"), mode="merge", key="k")
    assert rows(lake, "FROM keys ORDER BY v") == [("a", 1), ("A", 3)]


def test_a_default_collation_holds_for_a_large_table_too(lake_options):
    keys = [f"k{i}" for i in range(100_001)] + ["K7919"]
    random.Random(0).shuffle(keys)
    with Lake(**lake_options, settings={"default_collation": "nocase"}) as lake:
        with pytest.raises(ChecksFailed, match="1 failing row"):
            lake.write("t", table(k=keys), checks=rules.unique("k"))
        for load_id in ("a", "A"):
            assert lake.write("u", table(n=[1]), mode="append", load_id=load_id).changed


@pytest.mark.parametrize("way", ["frame", "query", "sql"])
def test_no_zero_turns_negative(lake, lake_options, way):
    zeros = [-0.0] + [0.0] * 100
    batch = table(f=zeros, s=[{"l": [zero]} for zero in zeros])
    query = "SELECT f, {'l': [f]} AS s FROM (SELECT if(range = 0, -0e0, 0e0) AS f FROM range(101))"
    lake.write("t", batch.slice(0, 0), checks=rules.expression("positive", "1 / f > 0"))
    with lake.transaction(action="flag") as tx:
        if way == "sql":
            tx.sql(f"INSERT INTO t {query}")
        else:
            tx.write("t", batch if way == "frame" else Query(query))
    stored = ask(lake_options, "SELECT f, s.l[1] FROM t")
    assert [math.copysign(1, zero) for row in stored for zero in row] == [1] * 202
    assert stamp(lake)["checks_failed"] == ask(lake_options, "FROM checks.positive") == []


def test_upkeep_flips_no_zero_that_a_check_can_tell(lake, lake_options):
    ask(lake_options, "CREATE TABLE t AS SELECT 0 AS id, -0e0 AS f")
    positive = rules.expression("positive", "id = 0 OR 1 / f > 0")
    lake.write("t", table(id=range(1, 101), f=[0.0] * 100), mode="append", checks=positive)
    assert "-0.0" in lake.upkeep().notes[0]
    assert lake.run_checks().status == "passed"
    with lake.transaction() as tx:
        tx.sql("UPDATE t SET f = 0 WHERE id = 0")
    assert lake.upkeep().files_compacted


def test_a_renamed_field_keeps_the_default_of_older_rows(lake, lake_options):
    lake.write("t", table(s=[{"a": 1}]))
    ask(lake_options, "ALTER TABLE t ADD COLUMN s.z INT DEFAULT 999")
    with lake.transaction() as tx:
        tx.sql("ALTER TABLE t RENAME COLUMN s.z TO zz")
    assert ask(lake_options, "SELECT s.zz FROM t") == [(999,)]


def test_the_latest_row_of_a_key_keeps_its_values_where_its_order_is_null(lake):
    lake.write("t", table(id=[1, 1, 2], seen=["2024-01-01", "2024-01-02", "?"], v=[1, 2, 3]))
    latest = "row_number() OVER (PARTITION BY id ORDER BY TRY_CAST(seen AS DATE) DESC) = 1"
    lake.write("latest", Query(f"FROM t QUALIFY {latest}"))
    assert rows(lake, "FROM latest ORDER BY id") == [(1, "2024-01-02", 2), (2, "?", 3)]


@pytest.mark.e2e
def test_an_outer_join_on_two_inequalities_does_not_end_the_process(tmp_path):
    script = """
import sys, pyarrow as pa
from dagster_lakechecks import Lake, rules
rule = "FROM a x RIGHT JOIN a y ON TRY_CAST(x.s AS INT) < y.k AND x.v < y.v"
lake = Lake(sys.argv[1], settings={"threads": 1})
first = pa.table({"k": [1], "s": ["b"], "v": pa.nulls(1, pa.int64())})
lake.write("a", first, checks=rules.query("joined", rule, severity="warn"))
(result,) = lake.write("a", pa.table({"k": [4], "s": ["zzz"], "v": [9]}), mode="append").report
print(result.n_fail, sorted(row["s_1"] for row in result.sample))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed.strip() == "2 ['b', 'zzz']"


def test_a_users_own_disabled_optimizers_are_added_to_ours(lake_options):
    with Lake(**lake_options, settings={"disabled_optimizers": "join_order"}) as lake:
        ((disabled,),) = rows(lake, "SELECT current_setting('disabled_optimizers')")
    assert {"join_order", "statistics_propagation"} <= set(disabled.split(","))


def test_a_value_too_long_for_a_folder_is_refused_whoever_set_the_partitioning(lake):
    lake.write("t", table(city=["Kyoto"]), partition_by="city")
    for options in ({}, {"partition_by": "city"}):
        with pytest.raises(InvalidData, match="too long for the name of a partition's folder"):
            lake.write("t", table(city=["京" * 31]), mode="append", **options)
    with pytest.raises(InvalidData, match="too long for the name"), lake.transaction() as tx:
        tx.sql("INSERT INTO t VALUES (?)", ["京" * 31])


def test_a_lake_that_requires_a_commit_message_gets_one(lake, lake_options):
    lake.write("t", table(n=[1]))
    ask(lake_options, "CALL lake.set_option('require_commit_message', true)")
    stream = table(n=[2]).to_reader()
    with pytest.raises(ConfigError, match="require_commit_message"):
        lake.write("t", stream, mode="append")
    with pytest.raises(ConfigError, match="require_commit_message"):
        lake.add_checks("t", rules.unique("n"))
    lake.write("t", stream, mode="append", message="Tuesday")
    assert lake.upkeep().files_compacted == 2


def test_deletion_vectors_raise_no_false_alarm_and_restore_no_deleted_row(lake, caplog):
    outside(lake, "CALL lake.set_option('write_deletion_vectors', true)")
    whole = lake.write("t", table(n=range(9)), checks=rules.unique("n")).snapshot_id
    for n in (1, 2):
        lake.write("t", table(n=pa.nulls(0, pa.int64())), partition={"n": n}, scope="table")
    assert [f.verdict for f in lake.verify()] == ["verified", "unverifiable", "verified"]

    lake.sql("FROM t", snapshot=whole + 1)
    assert "write_deletion_vectors" in caplog.text
    with pytest.raises(ConfigError, match="write_deletion_vectors"):
        lake.restore("t", whole + 1)
    assert lake.restore("t", whole).writes[0].rows == 9
