import dagster as dg
import pytest

from dagster_lakechecks import LakeResource, lake_table
from tests.gate.steps.test_superseding import MEND
from tests.orchestration.runs import values
from tests.support import table
from tests.writing.test_feed import POSITIVE

DAYS = dg.StaticPartitionsDefinition(["mon", "tue"])
METADATA = lake_table(partition_expr="day", checks=[POSITIVE], backlog_check=True)


def by_output(day, numbers):
    @dg.asset(partitions_def=DAYS, metadata=METADATA)
    def t():
        return table(day=[day] * len(numbers), n=numbers)

    return t


def by_sql(day, numbers):
    @dg.asset(partitions_def=DAYS, metadata=METADATA)
    def t(lake: LakeResource) -> None:
        with lake.gated_connection() as connection:
            connection.execute("DELETE FROM t WHERE day = ?", [day])
            connection.execute("INSERT INTO t SELECT ?, unnest(?)", [day, list(numbers)])

    return t


@pytest.mark.e2e
@pytest.mark.parametrize("asset", [by_output, by_sql])
def test_a_partition_that_was_loaded_again_leaves_nothing_to_retry(project, asset):
    def backlog(day, *numbers):
        return values(project.run(asset(day, numbers), key=day).checks["no_bad_rows_left"])

    with project.lake() as lake:
        lake.write("t", table(day=["tue", "tue"], n=[2, -4]), checks=POSITIVE)
    assert [backlog("mon", 1, -3)["n_quarantined"] for _ in range(2)] == [2, 2]
    left = backlog("mon", 1, 3)
    assert left["n_quarantined"] == 1
    assert [row[:2] for row in project.rows(left["quarantined: query"])] == [("tue", -4)]

    with project.lake() as lake:
        lake.retry_quarantined("t", fix=MEND)
    assert project.rows("FROM t ORDER BY ALL") == [("mon", 1), ("mon", 3), ("tue", 2), ("tue", 4)]
    assert project.rows("SELECT n FROM _quarantine.main__t") == [(-3,), (-3,)]


@pytest.mark.e2e
def test_sql_that_leaves_an_older_row_in_its_partition_supersedes_nothing(project):
    @dg.asset(partitions_def=DAYS, metadata=METADATA)
    def t(lake: LakeResource) -> None:
        with lake.gated_connection() as connection:
            connection.execute("DELETE FROM t WHERE n = 1; UPDATE t SET n = 5")
            connection.execute("INSERT INTO t VALUES ('mon', 6)")

    project.run(by_output("mon", [1, 2, -3]), key="mon")
    assert values(project.run(t, key="mon").checks["no_bad_rows_left"])["n_quarantined"] == 1
