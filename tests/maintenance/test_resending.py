"""Rejected loads are kept whole, and land at most once."""

import pickle
from contextlib import nullcontext
from datetime import UTC, date, datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, InvalidData, Lake, Query, Window, rules
from tests.support import latest_snapshot, outside, rows, table

POSITIVE = rules.accepted_range("n", min=0, name="positive")
ABS = {"n": "abs(n)"}


@pytest.fixture
def kept_in(tmp_path, lake_options):
    is_remote = "s3" in lake_options
    return (
        f"{lake_options['data_path'].rstrip('/')}-kept" if is_remote else tmp_path / "it's [kept]"
    )


@pytest.fixture
def lake(lake_options, kept_in):
    with Lake(**lake_options, keep_rejected=kept_in) as lake:
        yield lake


def reject(lake, source, name="t", error=ChecksFailed, **options):
    with pytest.raises(error, match="kept as the rejection") as rejected:
        lake.write(name, source, **{"checks": [POSITIVE], **options})
    return rejected.value.rejection_id


@pytest.mark.parametrize("backend", ["sqlite", "postgres+s3"])
def test_a_consumed_queue_is_kept_resent_once_and_expired(lake):
    lake.write("t", table(n=[1]))
    before = latest_snapshot(lake)
    queue = iter([table(n=[-2]), table(n=[3])])
    id_ = reject(lake, queue, mode="append", fail_fast=True, author="feed")

    (kept,) = lake.rejections("t")
    assert (kept.id, kept.rows, kept.stopped_by, kept.state) == (id_, 2, ["positive"], "waiting")
    assert kept.report["positive"].sample == ({"n": -2},)
    assert rows(lake, kept.batches[0].query) == [(-2,), (3,)]
    assert (latest_snapshot(lake), lake.rejections("other")) == (before, [])
    with pytest.raises(ChecksFailed, match="positive"):  # the rule was never stored
        lake.resend(id_)
    assert not lake.resend(id_, fix=ABS, dry_run=True).changed

    lake.resend(id_, fix=ABS)

    with pytest.raises(ConfigError, match="resent already"):
        lake.resend(id_, fix=ABS)
    assert rows(lake, "FROM t ORDER BY n") == [(1,), (2,), (3,)]
    assert (lake.history()[0].author, lake.history()[0].metadata) == ("feed", {"resent": id_})
    assert lake.upkeep().rejections_expired == 0
    assert [each.state for each in lake.rejections()] == ["resent"]
    assert lake.upkeep(keep=timedelta(0)).rejections_expired == 1
    assert lake.rejections() == []


def test_every_value_comes_back_as_a_direct_write_would_store_it(lake):
    source = duckdb.connect().sql(
        """SELECT -1 AS n, 12345678901234567890123456789::HUGEINT AS huge, 'a'::ENUM('a') AS e,
        INTERVAL '1 month 2 days 3 seconds' AS i, TIMETZ '01:02:03+00' AS z, md5('')::UUID AS u,
        TIMESTAMP_NS '2024-01-01 00:00:00.123456789' AS ns, '\\xFF'::BLOB AS filename,
        {h: [1::HUGEINT], "a b": 'nan'::DOUBLE} AS s, MAP {'k': 1.5} AS m, '{"a": 1}'::JSON AS j"""
    )
    lake.write("direct", source)
    lake.resend(reject(lake, source), waive={"positive": "as it is"})
    for query in ("SELECT COLUMNS(*)::VARCHAR FROM {}", "DESCRIBE {}"):
        assert outside(lake, query.format("t")) == outside(lake, query.format("direct"))


def test_a_blank_column_still_takes_the_tables_type(lake):
    lake.write("t", table(n=[1], day=[date(2024, 1, 1)]))
    lake.resend(reject(lake, table(n=[-1], day=[None])), fix=ABS)
    assert rows(lake, "SELECT day, typeof(day) FROM t") == [(None, "DATE")]


@pytest.mark.parametrize("n_rows", [1, 100_000])
def test_a_batch_that_does_not_fit_its_table_is_kept(lake, n_rows):
    lake.write("t", table(n=[1]))
    id_ = reject(lake, table(n=["1,5"] * n_rows), error=InvalidData, mode="append")
    assert "'n'" in lake.rejections()[0].stopped_by[0]
    lake.resend(id_, fix={"n": "replace(n, ',', '')::BIGINT"})
    assert rows(lake, "SELECT sum(n) FROM t") == [(1 + 15 * n_rows,)]


def at(day):
    start = datetime(2024, 1, day, tzinfo=UTC)
    return {"partition": {"at": Window(start, start + timedelta(1))}}


def batch(day, n, k=1):
    return table(k=[k], at=[datetime(2024, 1, day, tzinfo=UTC)], n=[n])


MERGE = {"mode": "merge", "key": "k"}
FEED = {**MERGE, "sequence_by": "at"}
APPEND = {"mode": "append"}


@pytest.mark.parametrize(
    ("rejected", "later", "lands"),
    [
        (at(2), (batch(2, 5), at(2)), False),
        (at(1), (batch(1, 5)[:0], at(1)), False),
        (at(1), (batch(3, 5), at(3)), True),
        ({}, (batch(3, 5), APPEND), False),
        (APPEND, (batch(3, 5), APPEND), True),
        (APPEND, (batch(3, 5), {}), False),
        (APPEND | at(2), (batch(2, 5), at(2)), False),
        (APPEND | at(2), (batch(3, 5), at(3)), True),
        (MERGE, (batch(3, 5), MERGE), False),
        (MERGE, (batch(3, 5, k=2), MERGE), True),
        (FEED, (batch(3, 5), FEED), True),
    ],
)
@pytest.mark.e2e
def test_a_resend_undoes_no_later_load(lake, rejected, later, lands):
    lake.write("t", batch(1, 1))
    day = rejected["partition"]["at"].start.day if "partition" in rejected else 1
    id_ = reject(lake, batch(day, -7), **rejected)
    lake.write("t", later[0], **later[1])
    lake.upkeep()

    if lands:
        lake.resend(id_, fix=ABS)
    else:
        with pytest.raises(ConfigError, match="a later load has replaced its rows of t"):
            lake.resend(id_, fix=ABS)

    landed = {n for (n,) in rows(lake, "SELECT n FROM t")}
    assert (7 in landed, 5 in landed) == (lands and rejected != FEED, len(later[0]) > 0)


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("rejected", "later", "lands"),
    [
        (FEED, (batch(3, 0), {**FEED, "delete_when": "n = 0"}), False),
        (FEED, (batch(2, 5), FEED), False),
        (FEED, (batch(3, 0, k=2), {**FEED, "delete_when": "n = 0"}), True),
        (MERGE | at(2), (batch(3, 5), MERGE | at(3)), False),
        (MERGE | at(2), (batch(2, 5, k=2), MERGE | at(2)), True),
        ({}, (batch(3, 5), {"metadata": {"resent": "0"}}), False),
    ],
    ids=["deleted", "tie", "other deleted", "moved", "other key", "own metadata"],
)
def test_a_resend_undoes_no_later_change_of_its_keys(lake, rejected, later, lands):
    lake.write("t", pa.concat_tables([batch(1, 1), batch(1, 1, k=2)]))
    id_ = reject(lake, batch(2, -7), **rejected)
    lake.write("t", later[0], **later[1])
    with nullcontext() if lands else pytest.raises(ConfigError, match="a later load"):
        lake.resend(id_, fix=ABS)
    assert ((7,) in rows(lake, "SELECT n FROM t")) == lands


@pytest.mark.e2e
@pytest.mark.parametrize("merge", [MERGE, FEED])
def test_a_key_that_has_come_and_gone_is_not_brought_back(lake, merge):
    lake.write("t", batch(1, 1, k=2))
    id_ = reject(lake, batch(1, -7), **merge)
    for n in (5, 0):
        lake.write("t", batch(2, n), **merge, delete_when="n = 0")
    with pytest.raises(ConfigError, match="a later load"):
        lake.resend(id_, fix=ABS)


@pytest.mark.e2e
def test_a_first_load_does_not_bring_back_a_table_that_has_gone(lake):
    id_ = reject(lake, table(n=[-1]))
    lake.write("t", table(n=[2]))
    lake.rename_table("t", "u")
    with pytest.raises(ConfigError, match="dropped or renamed"):
        lake.resend(id_, fix=ABS)


@pytest.mark.e2e
def test_the_waiver_of_a_check_that_has_gone_stops_no_resend(lake):
    lake.write("t", table(n=[1]), checks=[rules.unique("n", name="once")])
    id_ = reject(lake, table(n=[-1, -1]), waive={"once": "agreed"})
    assert lake.resend(id_, fix=ABS, dry_run=True).report["once"].waiver == "agreed"
    lake.drop_checks("once")
    assert lake.resend(id_, fix=ABS).report.status == "passed"


@pytest.mark.e2e
def test_a_fix_is_for_one_table_and_a_drop_forgets_no_resend(lake):
    def both():
        with lake.transaction() as tx:
            tx.write("refunds", table(n=[-2]))
            tx.write("t", table(n=[-1]), checks=[POSITIVE])

    with pytest.raises(ChecksFailed) as rejected:
        both()
    with pytest.raises(ConfigError, match=r"Give 'refunds\.n' or 't\.n'"):
        lake.resend(rejected.value.rejection_id, fix=ABS)
    lake.resend(rejected.value.rejection_id, fix={"T.n": "abs(n)"})
    assert rows(lake, "FROM refunds, t") == [(-2, 1)]

    lake.drop_table("refunds")
    assert [each.state for each in lake.rejections()] == ["resent"]


def test_rejections_of_one_key_land_in_their_order_only(lake):
    lake.write("t", batch(1, 1))
    first, second, third = (reject(lake, batch(1, -n), **MERGE) for n in (2, 3, 4))
    lake.resend(first, fix=ABS)
    lake.write("t", batch(1, 9, k=2), **MERGE)
    lake.resend(third, fix=ABS)
    with pytest.raises(ConfigError, match="a later load"):
        lake.resend(second, fix=ABS)
    assert rows(lake, "SELECT n FROM t ORDER BY k") == [(4,), (9,)]


def test_a_first_load_is_not_resent_over_its_successor(lake):
    id_ = reject(lake, table(n=[-1]))
    lake.write("t", table(n=[2]))
    with pytest.raises(ConfigError, match="a later load"):
        lake.resend(id_, fix=ABS)


def test_a_rule_that_was_changed_since_stays_changed(lake):
    checks = [POSITIVE, rules.unique("n", name="once")]
    lake.write("t", table(n=[1]), checks=checks, origin="job")
    id_ = reject(lake, table(n=[-1, -1]), checks=checks, origin="job", **APPEND)
    wider = rules.accepted_range("n", min=-5, name="positive")
    lake.write("t", table(n=[2]), checks=[wider], origin="job", **APPEND)
    lake.resend(id_)
    assert [(check.rule, check.origin) for check in lake.list_checks()] == [(wider, "job")]


def test_a_rule_in_python_must_be_given_again(lake):
    code = rules.python("small", lambda batch: max(batch["n"].to_pylist()) < 5)
    id_ = reject(lake, table(n=[9]), checks=[code])
    with pytest.raises(ChecksFailed, match="Its code is not kept"):
        lake.resend(id_, fix={"n": "1"})
    with pytest.raises(ChecksFailed, match="returned False"):
        lake.resend(id_, checks=[code])
    assert lake.resend(id_, fix={"n": "1"}, checks=[code]).report.status == "passed"


def test_a_transaction_is_resent_whole_unless_it_ran_sql(lake):
    def both():
        with lake.transaction() as tx:
            tx.write("a", table(k=[1]))
            tx.write("t", table(n=[-1]), checks=[POSITIVE])

    with pytest.raises(ChecksFailed) as rejected:
        both()
    lake.resend(pickle.loads(pickle.dumps(rejected.value)).rejection_id, fix=ABS)
    assert rows(lake, "FROM a, t") == [(1, 1)]

    with pytest.raises(ChecksFailed, match="for the record"), lake.gated_connection() as con:
        con.execute("DELETE FROM a; INSERT INTO t VALUES (-5), (6)")
    kept = lake.rejections()[0]
    assert [rows(lake, each.query) for each in kept.batches if each.rows] == [[(-5,), (6,)]]
    with pytest.raises(ConfigError, match="did more than write"):
        lake.resend(kept.id, fix=ABS)
    lake.write("t", Query(f"FROM ({kept.batches[-1].query}) WHERE n > 0"))
    assert rows(lake, "FROM t") == [(6,)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [("DROP TABLE t", "t has been dropped"), ("ALTER TABLE t RENAME x TO y", "the column 'x'")],
)
def test_a_table_that_has_lost_its_shape_is_named(lake, change, cause):
    lake.write("t", table(n=[1], x=[1]))
    id_ = reject(lake, table(n=[-1], x=[1]), **APPEND)
    outside(lake, change)
    with pytest.raises(ConfigError, match=cause):
        lake.resend(id_, fix=ABS)


def test_a_rejection_follows_its_table_and_keeps_the_terms_of_its_lake(lake_options, kept_in, lake):
    lake.write("t", table(n=[1]))
    warns = rules.accepted_range("n", min=0, name="positive", severity="warn")
    with Lake(**lake_options, keep_rejected=kept_in, strict=True, allow_waivers=False) as strict:
        id_ = reject(strict, table(n=[-1]), checks=[warns], **APPEND)
    outside(lake, "ALTER TABLE t RENAME TO u")
    assert [each.id for each in lake.rejections("u")] == [id_]
    with pytest.raises(ChecksFailed):
        lake.resend(id_)
    with pytest.raises(ConfigError, match="allow_waivers=False"):
        lake.resend(id_, waive={"positive": "please"})
    lake.resend(id_, fix=ABS)
    assert rows(lake, "FROM u") == [(1,), (1,)]


def test_lakes_that_share_a_folder_keep_apart(lake, kept_in, tmp_path):
    id_ = reject(lake, table(n=[-1]))
    (kept_in / id_ / "notes.txt").write_text("mine")
    with Lake(path=tmp_path / "other", keep_rejected=kept_in) as other:
        assert other.upkeep(keep=timedelta(0)).rejections_expired == 0
        with pytest.raises(ConfigError, match="no rejection"):
            other.resend(id_)
    lake.upkeep(keep=timedelta(0))
    assert [path.name for path in (kept_in / id_).iterdir()] == ["notes.txt"]


def test_a_folder_that_can_not_be_written_is_told_with_the_rejection(lake, kept_in):
    kept_in.write_text("a file")
    with pytest.raises(ChecksFailed, match="was NOT kept") as rejected:
        lake.write("t", table(n=[-1]), checks=[POSITIVE])
    assert rejected.value.rejection_id is None


def test_the_report_and_a_lake_that_shows_no_values(lake, lake_options, kept_in, tmp_path):
    id_ = reject(lake, table(n=[-4711]))
    with pytest.raises(ChecksFailed):
        lake.write("t", table(n=[-1]), checks=[POSITIVE], dry_run=True)
    with Lake(**lake_options, keep_rejected=kept_in, sample=0, read_only=True) as private:
        (kept,) = private.rejections()
        private.report(tmp_path / "r.html")
    assert "-4711" not in repr(kept.report)
    assert id_ in (tmp_path / "r.html").read_text()


@pytest.mark.e2e
def test_what_came_and_went_or_had_another_name_still_stands_against_a_resend(lake):
    lake.write("t", batch(1, 1))
    of_slice, of_key = reject(lake, batch(2, -1), **at(2)), reject(lake, batch(1, -1), **MERGE)
    lake.rename_column("t", "k", "key")
    later = batch(2, 5).rename_columns(["key", "at", "n"])
    lake.write("t", later, **at(2))
    lake.write("t", later[:0], **at(2))
    lake.rename_column("t", "key", "k")
    for id_, cause in [(of_slice, "a later load"), (of_key, "had no column 'k'")]:
        with pytest.raises(ConfigError, match=cause):
            lake.resend(id_, fix=ABS)
