import dagster as dg
import pyarrow as pa
import pytest

from dagster_lakechecks import lake_table, rules
from tests.orchestration.ticks import Daemon

WHEN_CHECKED = (
    dg.AutomationCondition.eager() & dg.AutomationCondition.all_deps_blocking_checks_passed()
)


@pytest.mark.e2e
def test_downstream_is_requested_only_for_data_that_passed_its_blocking_checks(project):
    batch = []
    declared = [
        rules.expression("positive", "id > 0"),
        rules.batch_size(min=1),
        rules.unique("id", severity="warn"),
    ]

    @dg.asset(metadata=lake_table(checks=declared))
    def orders():
        return pa.table({"id": batch})

    @dg.asset(deps=[orders], automation_condition=WHEN_CHECKED)
    def report() -> None: ...

    daemon, cursor = Daemon(project, orders, report).tick(), None

    def load(*ids):
        batch[:] = ids
        return project.run(orders, select=[orders]).success

    def requested():
        nonlocal cursor
        result = dg.evaluate_automation_conditions(
            daemon.definitions, project.instance, cursor=cursor
        )
        cursor = result.cursor
        return bool(result.total_requested)

    def outside(statement):
        with project.lake() as lake:
            lake.connection().execute(statement)
        daemon.tick()

    assert not requested()
    assert (load(-1), requested()) == (False, False)
    assert (load(1, 1), requested()) == (True, True)
    assert (load(-1), requested()) == (False, False)
    assert (load(2), requested()) == (True, True)

    outside("INSERT INTO orders VALUES (-1)")
    assert not requested(), "the old pass is not about this commit"
    daemon.launch()
    assert not requested()
    outside("DELETE FROM orders WHERE id < 0")
    daemon.launch()
    assert requested()
