import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, Lake, rules
from tests.support import rows, stamp, table


@pytest.mark.parametrize("backend", ["sqlite", "duckdb", "postgres", "postgres+s3"])
def test_the_gate_works_on_every_kind_of_lake(lake, lake_options):
    first = lake.write("t", table(id=[1, 2]), checks=[rules.unique("id")], message="it's \\ ü")
    with pytest.raises(ChecksFailed, match="t__id__unique"):
        lake.write("t", table(id=[2]), mode="append")
    second = lake.write("t", table(id=[3]), mode="append")

    assert (first.snapshot_id, second.snapshot_id) == (1, 2)
    assert second.report["t__id__unique"].method == "incremental"
    assert stamp(lake)["lakechecks"]["status"] == "passed"
    assert lake.sql("FROM t ORDER BY 1", snapshot=1).fetchall() == [(1,), (2,)]
    with Lake(**lake_options, read_only=True) as reader:
        assert rows(reader, "FROM t ORDER BY 1") == [(1,), (2,), (3,)]
        query = "SELECT commit_message FROM lake.snapshots() WHERE snapshot_id = 1"
        assert rows(reader, query) == [("it's \\ ü",)]


@pytest.mark.parametrize("backend", ["duckdb"])
def test_a_duckdb_file_cannot_be_sealed(lake):
    lake.write("t", table(x=[1]))
    with pytest.raises(ConfigError, match="has no triggers"):
        lake.seal("t")
