import shutil
from datetime import timedelta

import dagster as dg
import pyarrow as pa
import pytest

from dagster_lakechecks import ConfigError, lake_table, rules
from dagster_lakechecks.orchestration.sensor import commit_sensor
from tests.orchestration.runs import Project, values
from tests.orchestration.ticks import Daemon

pytestmark = pytest.mark.e2e

ORDERS, OTHER = dg.AssetSpec("orders"), dg.AssetSpec("other")
NOTHING = (set(), set())
OF_ORDERS = ({"orders"}, {"positive", "known"})


def ids(*numbers):
    return pa.table({"id": list(numbers)})


def outside(project, *statements):
    with project.lake() as lake:
        for statement in statements:
            lake.connection().execute(statement)


def fill(project):
    with project.lake() as lake:
        for table in ("customers", "orders", "other"):
            lake.write(table, ids(1, 2))
        known = rules.relationships("id", to="customers", field="id", name="known")
        lake.add_checks("orders", [rules.expression("positive", "id > 0"), known])
        lake.add_checks("other", rules.unique("id", name="distinct"))


@pytest.fixture
def daemon(project):
    fill(project)
    return Daemon(project, ORDERS, OTHER).tick()


def test_an_outside_commit_is_a_materialization_and_a_run_of_its_checks(project, daemon):
    assert daemon.news == ({"orders", "other"}, {"positive", "known", "distinct"})
    assert daemon.tick().news == NOTHING
    outside(
        project,
        "INSERT INTO orders VALUES (2)",
        "BEGIN; INSERT INTO orders VALUES (-1); CALL lake.set_commit_message('ETL', 'Fix'); COMMIT",
    )
    assert daemon.tick().news == OF_ORDERS
    expected = {"outcome": "ungated", "author": "ETL", "message": "Fix", "commits": 2}
    shown = values(daemon.events["orders"])
    assert shown.items() >= {**expected, "dagster/row_count": 4}.items()
    assert [column.name for column in shown["dagster/column_schema"].columns] == ["id"]
    (run,) = daemon.launch()
    assert (run.passed, run.materialized) == ({"positive": False, "known": False}, {})

    outside(project, "DELETE FROM customers WHERE id = 1")
    assert daemon.tick().news == (set(), {"known"})
    outside(project, "CREATE TABLE unrelated AS SELECT 1 AS id", "DROP TABLE unrelated")
    assert daemon.tick().news == NOTHING


def test_scripts_and_restores_are_news_and_compaction_is_not(project, daemon):
    with project.lake() as lake:
        first = lake.write("orders", ids(1), mode="append").snapshot_id
        lake.write("orders", ids(2), mode="append")
        lake.connection().execute("INSERT INTO orders VALUES (1); DELETE FROM orders WHERE id = 2")
        daemon.tick()
        lake.connection().execute("CALL ducklake_flush_inlined_data('lake')")
        assert lake.upkeep().files_compacted
        assert daemon.tick().news == NOTHING
        lake.restore("orders", first)
    assert daemon.tick().news == OF_ORDERS
    assert values(daemon.events["orders"])["outcome"] == "passed"


@pytest.mark.parametrize(
    ("statement", "news"),
    [
        ("CREATE OR REPLACE TABLE orders AS SELECT 1 AS id", OF_ORDERS),
        ("ALTER TABLE orders RENAME TO gone", (set(), {"positive", "known"})),
        ("DROP TABLE customers", (set(), {"known"})),
    ],
)
def test_a_table_that_is_replaced_renamed_or_dropped_is_news(project, daemon, statement, news):
    outside(project, statement)
    assert daemon.tick().news == news


@dg.asset(metadata=lake_table(mode="append", checks=[rules.expression("own", "id > 0")]))
def loaded():
    return ids(1)


def test_only_the_commits_of_this_deployments_runs_are_skipped(project):
    daemon = Daemon(project, loaded).tick()
    assert (daemon.said, project.path.exists()) == ("There is no lake yet.", False)
    assert project.run(loaded).success
    assert daemon.tick().news == NOTHING
    with dg.DagsterInstance.ephemeral() as elsewhere:
        assert Project(project.path, elsewhere).run(loaded).success
    assert daemon.tick().news == ({"loaded"}, {"own"})

    outside(project, "INSERT INTO loaded VALUES (5)")
    assert project.run(loaded).success
    assert daemon.tick().news == (set(), {"own"}), "an older commit must not become the latest"


def test_the_rules_of_an_asset_that_was_never_loaded_are_not_run(project):
    known = rules.relationships("id", to="customers", field="id", name="paid")
    payments = dg.AssetSpec("payments", metadata=lake_table(checks=[known]))
    outside(project, "CREATE TABLE customers AS SELECT 1 AS id", "CREATE VIEW v AS SELECT 1")
    daemon = Daemon(project, payments)
    assert daemon.tick().news == NOTHING
    outside(project, "CREATE TABLE payments AS SELECT 1 AS id")
    assert daemon.tick().news == ({"payments"}, {"paid"})


def test_a_run_that_died_after_its_commit_is_news(project):
    @dg.multi_asset(specs=[dg.AssetSpec("lost")], required_resource_keys={"lake"})
    def dies(context):
        context.resources.lake.write_assets(context, {"lost": ids(1)})
        raise OSError

    assert not project.run(dies).success
    assert Daemon(project, dies).tick().news == ({"lost"}, set())


def test_a_backlog_is_read_in_pages_and_a_repeated_tick_reports_nothing_twice(
    project, daemon, monkeypatch
):
    monkeypatch.setattr(commit_sensor, "COMMITS_PER_TICK", 2)
    outside(project, *["INSERT INTO orders VALUES (1)"] * 2, "INSERT INTO other VALUES (3)")
    before = daemon.cursor
    assert daemon.tick().news == OF_ORDERS
    run_key, daemon.cursor = daemon.requests[0].run_key, before
    daemon.reload()
    assert not daemon.tick().events
    assert daemon.requests[0].run_key == run_key
    assert daemon.tick().news == ({"other"}, {"distinct"})

    late = Daemon(project, ORDERS, dg.AssetSpec("customers")).tick()
    assert late.news == ({"customers"}, {"positive", "known"})
    assert late.tick().news == NOTHING


def test_no_commit_is_lost_to_expiry_or_to_a_new_catalog(project, daemon):
    everything = ({"orders", "other"}, {"positive", "known", "distinct"})
    outside(project, "INSERT INTO other VALUES (3)", "DROP TABLE customers", "CREATE SCHEMA a")
    with project.lake() as lake:
        assert lake.upkeep(keep=timedelta(0)).snapshots_expired
    assert daemon.tick().news == ({"other"}, {"distinct", "known"})

    expire = "CALL ducklake_expire_snapshots('lake', older_than => now())"
    outside(project, "INSERT INTO other VALUES (4)", "CREATE SCHEMA b", expire)
    assert daemon.tick().news == everything
    assert "may have changed" in daemon.events["orders"].description
    assert daemon.tick().news == NOTHING

    shutil.rmtree(project.path)
    fill(project)
    assert daemon.tick().news == everything


def test_changed_checks_run_and_new_and_dropped_ones_are_named(project, daemon):
    outside(
        project,
        "CREATE VIEW big AS FROM main.other WHERE id > 9",
        "CREATE VIEW checks.small AS FROM main.big",
        "DROP VIEW checks.known",
    )
    assert daemon.tick().jobs == ["lake_commits_unloaded_checks"]
    said = daemon.tick().said
    assert "has not loaded: small. The lake no longer has these checks: known." in said
    outside(project, "INSERT INTO orders VALUES (1)")
    assert daemon.tick().news == ({"orders"}, {"positive"})
    daemon.reload()
    assert daemon.tick().news == (set(), {"small"})
    assert "Reload" not in daemon.tick().said

    outside(project, "CREATE OR REPLACE VIEW big AS FROM main.other WHERE id > 1")
    assert daemon.tick().news == (set(), {"small"})
    outside(project, "CREATE OR REPLACE VIEW checks.positive AS FROM main.orders WHERE id < 2")
    assert daemon.tick().news == (set(), {"positive"})
    with project.lake() as lake:
        lake.set_policy("distinct", severity="warn")
    assert daemon.tick().news == (set(), {"distinct"})
    outside(project, "DROP VIEW big")
    assert daemon.tick().news == (set(), {"small"})


def test_the_downstream_job_waits_for_the_blocking_checks(project):
    @dg.asset(deps=["orders"], required_resource_keys={"lake"})
    def report(context) -> None:
        with context.resources.lake.get_connection() as connection:
            connection.execute("CREATE OR REPLACE TABLE report AS FROM orders")

    fill(project)
    outside(project, "INSERT INTO orders VALUES (-1)")
    daemon = Daemon(project, ORDERS, OTHER, report, job=dg.define_asset_job("publish", [report]))
    assert daemon.tick().jobs == ["lake_commits_checks"]
    daemon.launch()
    assert daemon.tick().said == "publish waits for these checks to pass: known, positive."
    outside(project, "DELETE FROM orders WHERE id < 0")
    daemon.tick().launch()
    assert daemon.tick().jobs == ["publish"]
    assert daemon.launch()[0].success
    assert daemon.tick().jobs == [], "the job's own write must not start it again"

    outside(project, "INSERT INTO orders VALUES (-1)")
    daemon.tick()
    assert daemon.tick().jobs == [], "a pass from before the commit does not count"


@pytest.mark.filterwarnings("ignore::dagster.PreviewWarning")
def test_partitioned_checks_are_run_on_the_whole_table(project):
    @dg.asset(
        partitions_def=dg.StaticPartitionsDefinition(["a", "b"]),
        metadata=lake_table(
            partition_expr="part", partitioned_checks=True, checks=[rules.not_null("id", name="id")]
        ),
    )
    def parts(context):
        return pa.table({"part": [context.partition_key], "id": [1]})

    assert project.run(parts, key="a").success
    outside(project, "INSERT INTO parts VALUES ('b', NULL)")
    (run,) = Daemon(project, parts).tick().launch()
    assert run.passed == {"id": False}


def test_a_cursor_can_be_typed_and_a_bad_one_is_refused(daemon):
    daemon.cursor = "4"
    assert daemon.tick().news == (set(), {"distinct"})
    daemon.cursor = "yesterday"
    with pytest.raises(ConfigError, match="id of the last snapshot"):
        daemon.tick()


def test_a_childs_checks_run_when_a_flagged_load_of_its_parent_breaks_them(project):
    customers = dg.asset(name="customers", metadata=lake_table(action="flag"))(lambda: ids(1))
    fill(project)
    daemon = Daemon(
        project, customers, dg.AssetSpec("orders", metadata=lake_table(backlog_check=True))
    )
    daemon.tick()
    assert project.run(customers).success
    (run,) = daemon.tick().launch()
    assert run.passed == {"known": False, "no_bad_rows_left": False}
