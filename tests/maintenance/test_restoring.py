import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, rules
from tests.audit.stories import expire
from tests.support import latest_snapshot, outside, rows, table


def values(lake, name="t"):
    return [a for (a,) in rows(lake, f"SELECT a FROM {name} ORDER BY a")]


def test_the_last_that_passed_is_gated_and_passed_as_a_whole(lake):
    lake.write("t", table(a=[1]))
    with pytest.raises(ConfigError, match="keeps no gated commit"):
        lake.restore("t", "last_passed")
    lake.add_checks("t", rules.expression("positive", "a > 0"))
    good = lake.write("t", table(a=[2]), mode="append").snapshot_id
    outside(lake, "INSERT INTO t VALUES (3)")
    bad = lake.write("t", table(a=[-1]), mode="append", action="flag").snapshot_id
    assert lake.write("t", table(a=[4]), mode="append", scope="load").report.status == "passed"
    assert lake.add_checks("t", rules.not_null("a")).report.status == "passed"

    assert not lake.restore("t", "last_passed", dry_run=True).changed
    commit = lake.restore("t", "last_passed", author="Data Manager")
    assert values(lake) == [1, 2]
    entry = lake.history("t")[0]
    assert (entry.snapshot_id, entry.outcome) == (commit.snapshot_id, "passed")
    assert (entry.author, entry.metadata) == ("Data Manager", {"restored_from": str(good)})

    with pytest.raises(ChecksFailed, match="positive"):
        lake.restore("t", bad)
    assert latest_snapshot(lake) == commit.snapshot_id
    lake.restore("t", bad, action="flag")
    assert values(lake) == [-1, 1, 2, 3]

    expire(lake, good)
    for snapshot, cause in ((good, "expired"), (0, "no table t at snapshot 0"), ("last", "'last'")):
        with pytest.raises(ConfigError, match=cause):
            lake.restore("t", snapshot)


def test_columns_and_types_come_back_also_after_a_rename_or_a_drop(lake):
    then = lake.write("t", table(id=[7], a=[1], b=["x"]), not_null="id").snapshot_id
    schema = rows(lake, "DESCRIBE t")
    lake.write("t", table(id=[8], a=["text"], c=[1.5]), on_schema_change="follow")
    outside(lake, "ALTER TABLE t RENAME TO u")

    lake.restore("u", then)
    assert (rows(lake, "DESCRIBE u"), rows(lake, "FROM u")) == (schema, [(7, 1, "x")])
    outside(lake, "DROP TABLE u")
    lake.restore("t", then)
    assert (rows(lake, "DESCRIBE t"), rows(lake, "FROM t")) == (schema, [(7, 1, "x")])


def test_a_restore_sets_no_row_aside(lake):
    then = lake.write("t", table(a=[1, 2, 3, -1])).snapshot_id
    lake.write("t", table(a=[5]), checks=[rules.accepted_range("a", 0, action="quarantine")])
    with pytest.raises(ChecksFailed, match="quarantined"):
        lake.restore("t", then)
    assert values(lake) == [5]


def test_a_snapshot_number_from_a_frame_is_taken(lake):
    lake.write("t", table(a=[1]))
    first = lake.sql("SELECT max(snapshot_id) AS id FROM lake.snapshots()").df()["id"][0]
    lake.write("t", table(a=[2]))
    lake.restore("t", first)
    assert values(lake) == [1]
    assert lake.history("t", limit=first)[0].metadata == {"restored_from": "1"}
