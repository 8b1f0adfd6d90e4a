import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from dagster_lakechecks import CommitConflict, CommitUnknown, Lake, LakeUnavailable, rules
from dagster_lakechecks.catalog import undo
from dagster_lakechecks.maintenance.upkeep import UpkeepReport
from tests.plain import other_tool
from tests.shared.proxy import Proxy
from tests.support import latest_snapshot, outside, rows, stamp, table


@pytest.fixture
def backend():
    return "postgres"


@pytest.fixture
def proxy(postgres_server, tmp_path):
    with Proxy(postgres_server.port, tmp_path) as running:
        yield running


@pytest.fixture
def through_proxy(lake_options, proxy):
    def open_lake(**options):
        catalog = replace(lake_options["catalog"], port=proxy.port)
        opened = Lake(**{**lake_options, "catalog": catalog}, **options)
        opened.write("t", table(id=[1, 2, 3, 4], v=[0] * 4), checks=[rules.unique("id")])
        return opened

    return open_lake


@pytest.fixture
def before_undo(monkeypatch):
    """Each function put in this list runs once, between a lost answer and the undo."""
    pending, pause = [], undo.commits_paused

    def run_and_pause(database):
        if pending:
            pending.pop(0)()
        return pause(database)

    monkeypatch.setattr(undo, "commits_paused", run_and_pause)
    return pending


def whole_catalog(lake):
    """Every row of every table of DuckLake's but the two that log the snapshots."""
    ask = lake._database.metadata.read
    names = ask(
        "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public' "
        "AND tablename NOT IN ('ducklake_snapshot', 'ducklake_snapshot_changes')"
    )
    parts = (f"SELECT '{name}' AS name, to_json(t)::text FROM {name} t" for (name,) in names)
    return sorted(names), sorted(ask(" UNION ALL ".join(parts)))


def lose_block(writer, proxy, *statements):
    with writer.transaction() as tx:
        for statement in statements:
            tx.sql(statement) if isinstance(statement, str) else statement(tx)
        proxy.lose("answer")


def test_ducklake_deletes_the_files_of_a_commit_whose_answer_is_lost(through_proxy, proxy, lake):
    ungated = through_proxy()
    proxy.lose("answer")
    with pytest.raises(duckdb.TransactionException):
        outside(ungated, "INSERT INTO t VALUES (5, 0)")
    assert latest_snapshot(lake) == 2
    with pytest.raises(duckdb.IOException, match="No such file"):
        rows(lake, "FROM t")


@pytest.mark.parametrize(("backend", "locking"), [("postgres", "lake"), ("postgres+s3", "table")])
def test_a_load_whose_answer_is_lost_lands_once(through_proxy, proxy, lake_options, locking):
    writer = through_proxy(locking=locking)
    writer.write("t", table(id=[1], v=[1]), mode="merge", key="id")
    for name, source, options in [
        ("t", table(id=[5], v=[0]), {"mode": "append"}),
        ("t", table(id=[2], v=[2]), {"mode": "merge", "key": "id"}),  # replaces a delete file
        ("t", table(id=[6], v=[0], w=["new"]), {"mode": "append"}),
        ("u", table(id=[7]), {"checks": [rules.not_null("id")], "partition_by": "id"}),
        ("u", table(id=[8]), {"mode": "replace"}),
    ]:
        proxy.lose("answer")
        # DuckLake retries a commit whose error has "unique" in it, as the stamp has.
        commit = writer.write(name, source, **options)
        assert (proxy.has_struck, commit.snapshot_id) == (True, latest_snapshot(writer))
        assert stamp(writer)["lakechecks"]["status"] == "passed"

    with Lake(**lake_options) as fresh:  # the writer has the deleted files in its cache
        assert rows(fresh, "SELECT id, v FROM t ORDER BY id") == [
            *[(1, 1), (2, 2)],
            *[(id_, 0) for id_ in (3, 4, 5, 6)],
        ]
        sizes = [
            rows(fresh, f"SELECT count(v) FROM t AT (VERSION => {snapshot})")[0][0]
            for snapshot in range(1, 12)
        ]
        assert sizes == [4, 4, 4, 4, 5, 5, 5, 5, 5, 5, 6]
        fresh.upkeep(keep=timedelta(0), grace=timedelta(0))
        assert rows(fresh, "SELECT sum(v), count(w), (FROM u) FROM t") == [(3, 1, 8)]


def test_a_block_whose_answer_is_lost_leaves_the_lake_as_it_was(through_proxy, proxy, lake):
    writer = through_proxy()

    def transact():
        with writer.transaction() as tx:
            tx.write("t", table(id=[99], v=[9]))
            tx.sql("ALTER TABLE t ADD COLUMN w INT")
            tx.drop_checks("t__id__unique")
            proxy.lose("answer")

    with pytest.raises(CommitConflict, match="taken back"):
        transact()
    assert rows(lake, "FROM t ORDER BY id") == [(id_, 0) for id_ in (1, 2, 3, 4)]
    assert rows(lake, "SELECT min(id), max(id), count(*) FROM t") == [(1, 4, 4)]
    assert [check.kind for check in lake.list_checks()] == ["unique"]


def test_a_compaction_whose_answer_is_lost_loses_no_row(through_proxy, proxy, lake):
    writer = through_proxy()
    for id_ in (5, 6):
        writer.write("t", table(id=[id_], v=[0]), mode="append")
    for _ in ("merge", "rewrite"):
        proxy.lose("answer")
        report = writer.upkeep(grace=timedelta(0), max_deleted=0)
        assert (proxy.has_struck, report.files_compacted > 0) == (True, True)
        writer.write("t", table(id=[1], v=[1]), mode="merge", key="id")
    assert rows(lake, "SELECT list(id ORDER BY id), sum(v) FROM t") == [([1, 2, 3, 4, 5, 6], 1)]


def test_a_commit_without_files_is_looked_up_and_not_repeated(through_proxy, proxy):
    writer = through_proxy()
    proxy.lose("answer")
    with writer.transaction() as tx:
        tx.sql("ALTER TABLE t ADD COLUMN w INT")
    assert (proxy.has_struck, tx.commit.snapshot_id, latest_snapshot(writer)) == (True, 2, 2)


def test_a_connection_lost_before_the_commit_writes_nothing(through_proxy, proxy):
    writer = through_proxy(sample=0)
    for fault in ("statements", "request"):
        proxy.lose(fault)
        with pytest.raises(LakeUnavailable, match=r"nothing was written.*connection") as lost:
            writer.write("t", table(id=[987654], v=[0]), mode="append")
        assert "987654" not in f"{lost.value} {lost.value.__context__}"
    assert writer.write("t", table(id=[5], v=[0]), mode="append").snapshot_id == 2


def test_an_outcome_that_cannot_be_looked_up_says_so(through_proxy, proxy, lake):
    writer = through_proxy(lock_timeout=0.5)
    proxy.lose("everything")
    with pytest.raises(CommitUnknown, match="Before you load again") as unknown:
        writer.write("t", table(id=[5], v=[0]), mode="append")
    assert stamp(lake)["lakechecks"]["commit_id"] in str(unknown.value)


def test_a_commit_that_another_has_built_on_is_reported_and_not_taken_back(
    through_proxy, proxy, lake, before_undo
):
    writer = through_proxy()
    before_undo.append(lambda: outside(lake, "INSERT INTO t VALUES (6, 0)"))
    proxy.lose("answer")
    with pytest.raises(CommitUnknown, match=r"landed as snapshot 2.*deleted its files"):
        writer.write("t", table(id=[5], v=[0]), mode="append")
    assert latest_snapshot(lake) == 3

    outside(lake, "CREATE OR REPLACE TABLE t AS FROM t AT (VERSION => 1)")
    assert writer.write("t", table(id=[5], v=[0]), mode="append").report.status == "passed"
    assert rows(lake, "SELECT list(id ORDER BY id) FROM t") == [([1, 2, 3, 4, 5],)]


def test_an_undo_leaves_every_row_of_the_catalog_as_it_was(through_proxy, proxy, lake_options):
    writer = through_proxy()
    other_tool(
        lake_options["catalog"],
        "CREATE TABLE small (n INT); INSERT INTO small VALUES (1), (2); "
        "CREATE TABLE old AS FROM range(20); DELETE FROM old WHERE range = 0; "
        "COMMENT ON TABLE old IS 'before'; CREATE VIEW v AS FROM old; CREATE MACRO m(x) AS x",
    )
    outside(writer, "DELETE FROM t WHERE id = 4")
    insert = "INSERT INTO t VALUES (99, NULL)"
    new_table = {"partition_by": "id", "checks": [rules.not_null("id")], "description": "new"}
    for statements in [
        [lambda tx: tx.write("t", table(id=[9], v=[9], w=["x"]), mode="append", load_id="a")],
        [lambda tx: tx.write("t", table(id=[1], v=[-1]), mode="merge", key="id")],
        [lambda tx: tx.write("t", table(id=[7], v=[7]))],
        [lambda tx: tx.write("new.u", table(id=[1, 2]), **new_table)],
        [insert, "DELETE FROM small WHERE n = 1", "DELETE FROM old WHERE range = 1"],
        ["ALTER TABLE small ALTER n TYPE BIGINT", "INSERT INTO small VALUES (5000000000)", insert],
        [insert, "DROP VIEW v", "DROP MACRO m", "DROP TABLE old", "CREATE MACRO n(x) AS x"],
        [insert, "ALTER TABLE small RENAME TO tiny", "COMMENT ON TABLE old IS 'after'"],
        [insert, "ALTER TABLE old SET SORTED BY (range)", "COMMENT ON COLUMN small.n IS 'n'"],
    ]:
        before = whole_catalog(writer)
        with pytest.raises(CommitConflict, match="taken back"):
            lose_block(writer, proxy, *statements)
        assert whole_catalog(writer) == before
    query = "SELECT (SELECT sum(id) FROM t), (SELECT sum(n) FROM small), m(count(*)) FROM v"
    assert other_tool(lake_options["catalog"], query) == [(6, 3, 19)]


def test_a_row_that_another_client_put_into_a_lost_table_stays(
    through_proxy, proxy, lake, before_undo
):
    writer = through_proxy()
    before_undo.append(lambda: outside(lake, "INSERT INTO new VALUES (1000)"))
    proxy.lose("answer")
    with pytest.raises(CommitUnknown, match="can't be taken back"):
        writer.write("new", table(id=[1]))
    assert rows(lake, "FROM new WHERE id = 1000") == [(1000,)]


def test_a_transaction_that_saw_a_lost_table_cannot_commit_into_it(
    through_proxy, proxy, lake, before_undo
):
    writer = through_proxy()
    with lake.connection() as other:
        before_undo.append(lambda: other.execute("BEGIN; INSERT INTO new VALUES (1000)"))
        with pytest.raises(CommitConflict, match="taken back"):
            lose_block(writer, proxy, lambda tx: tx.write("new", table(id=[1])))
        with pytest.raises(duckdb.TransactionException, match="dropped it"):
            other.execute("COMMIT")


@pytest.mark.parametrize("b_commits", ["first", "before the undo"])
def test_loads_that_share_only_the_load_ids_each_land_once(
    through_proxy, proxy, lake_options, after_checks, before_undo, b_commits
):
    writer, other = through_proxy(locking="table"), Lake(**lake_options, locking="table")
    other.write("b", table(id=[1]), mode="append", load_id="m")
    checked, may_commit = threading.Event(), threading.Event()
    after_checks.append(lambda: (checked.set(), may_commit.wait(60)))
    with ThreadPoolExecutor() as pool:
        b = pool.submit(other.write, "b", table(id=[2]), mode="append", load_id="z")
        assert checked.wait(60)
        moment = after_checks if b_commits == "first" else before_undo
        moment.append(lambda: (may_commit.set(), b.result()))
        proxy.lose("answer")
        writer.write("t", table(id=[5], v=[0]), mode="append", load_id="a")

    assert proxy.has_struck
    query = "SELECT list(load_id ORDER BY load_id), (SELECT sum(id) FROM t) FROM _lakechecks.loads"
    assert other_tool(lake_options["catalog"], query) == [(["a", "m", "z"], 15)]
    for name, load_id in {"t": "a", "b": "z"}.items():
        again = other.write(name, table(id=[5]), mode="append", load_id=load_id)
        assert again.writes[0].already_loaded


def test_an_undo_keeps_bounds_that_were_widened_meanwhile(through_proxy, proxy, lake, before_undo):
    writer, bounds = through_proxy(), lake._database.metadata.table("ducklake_table_column_stats")
    widen = f"UPDATE {bounds} SET min_value = '-9' WHERE min_value = '0'"
    before_undo.append(lambda: outside(lake, widen))
    with pytest.raises(CommitConflict, match="taken back"):
        lose_block(writer, proxy, "INSERT INTO t VALUES (99, 0)")
    assert ("-9",) in outside(lake, f"SELECT min_value FROM {bounds}")
    assert rows(lake, "SELECT min(v), max(id), count(*) FROM t") == [(0, 4, 4)]


@pytest.mark.parametrize(
    "upkeep",
    [
        "CALL ducklake_cleanup_old_files('lake', cleanup_all => true)",
        "CALL ducklake_expire_snapshots('lake', older_than => now())",
        "CREATE TABLE x (a INT); CALL ducklake_expire_snapshots('lake', older_than => now())",
    ],
)
def test_nothing_is_undone_after_anothers_upkeep_removed_what_it_needs(
    through_proxy, proxy, lake, before_undo, upkeep
):
    writer, seen = through_proxy(), []
    outside(lake, "DELETE FROM t WHERE id = 4")
    before_undo.append(lambda: (outside(lake, upkeep), seen.append(whole_catalog(lake))))
    with pytest.raises(CommitUnknown):
        lose_block(writer, proxy, "DELETE FROM t WHERE id = 3")
    assert [whole_catalog(lake)] == seen


@pytest.mark.parametrize(
    "form", ["typed", "postgresql://{user}:{password}@{host}:{port}/{database}"]
)
def test_the_servers_settings_change_no_commit_time_or_text(
    postgres_server, postgres, proxy, tmp_path, form
):
    settings = {
        "DateStyle": "SQL, DMY",
        "TimeZone": "Asia/Kathmandu",
        "IntervalStyle": "sql_standard",
        "standard_conforming_strings": "off",
        "extra_float_digits": "-15",
        "bytea_output": "escape",
        "default_transaction_isolation": "serializable",
    }
    alter = f"ALTER DATABASE {postgres.database} SET"
    postgres_server.sql("; ".join(f"{alter} {name} = '{v}'" for name, v in settings.items()))
    catalog, text = replace(postgres, port=proxy.port), 'a\\b "{c}"'
    lake = Lake(
        catalog=catalog if form == "typed" else form.format(**vars(catalog)), data_path=tmp_path
    )
    started = datetime.now(UTC)
    assert lake.write("t", table(s=[text]), message=text, metadata={"k": text}).snapshot_id == 1
    proxy.lose("answer")
    assert lake.write("t", table(s=["z"]), mode="append").snapshot_id == 4

    first = lake._database.metadata.snapshot(1)
    assert started <= first.time <= datetime.now(UTC)
    assert (first.message, first.stamp.metadata) == (text, {"k": text})
    assert lake.sql("FROM t WHERE s = ?", [text]).fetchall() == [(text,)]
    assert lake.upkeep(keep=timedelta(hours=1), grace=timedelta(hours=1)) == UpkeepReport(2)
    assert lake.upkeep(keep=timedelta(0), grace=timedelta(0)).old_files_deleted == 2
    assert first.time in [entry.time for entry in lake.history("t")]
