import shutil

import pytest

from dagster_lakechecks import ChecksFailed, rules

pytestmark = pytest.mark.e2e

SALES = [(1, 1, "paid", 10), (2, 2, "open", 20)]
TABLE = "{{ config(materialized='table') }} "
EPHEMERAL = "{{ config(materialized='ephemeral') }} "


@pytest.mark.every_catalog
def test_a_build_stores_its_tests_stamps_each_commit_and_stops_bad_rows(shop):
    shop.target["threads"] = 4
    shop.built()
    lake = shop.lake
    assert {check.name: check.kind for check in lake.list_checks()} == {
        "known_person": "relationships",
        "known_status": "accepted_values",
        "no_big_spender": "query",
        "not_null_orders_id": "not_null",
        "positive_orders_amount": "query",
        "unique_orders_id": "unique",
    }
    assert all(entry.outcome in ("passed", "unvalidated") for entry in lake.history()[:-1])
    for table in ("raw_sales", "orders", "people"):
        lake.seal(table)

    shop.add_row("raw_sales", "3,1,lost,5")
    before = lake.history("raw_sales")[0].snapshot_id
    run = shop.dbt("build")
    assert run.status["raw_sales"] == "error"
    assert "The build of raw_sales was rejected" in run.message["raw_sales"]
    assert "known_status" in run.message["raw_sales"]
    assert {run.status[name] for name in ("stg_sales", "orders", "people")} == {"skipped"}
    assert shop.rows("FROM stg_sales") == SALES
    assert lake.history("raw_sales")[0].snapshot_id == before

    shop.edit("seeds/raw_sales.csv", "lost,5", "paid,-5")
    run = shop.dbt("build")
    assert (run.status["orders"], run.status["people"]) == ("error", "skipped")
    assert "positive_orders_amount" in run.message["orders"]
    assert shop.rows("FROM orders") == SALES

    shop.edit("seeds/raw_sales.csv", "-5", "5")
    shop.built()
    assert len(shop.rows("FROM orders")) == 3
    assert not lake.verify().problems


def test_the_lakes_own_rules_hold_and_a_removed_test_is_dropped(shop):
    shop.built("build", "--exclude-resource-type", "test")
    shop.lake.add_checks("orders", rules.accepted_range("amount", max=100))
    shop.add_row("raw_sales", "2,1,paid,500")
    shop.built("seed")
    message = shop.dbt("run").message["orders"]
    assert "orders__amount__accepted_range" in message
    assert "unique_orders_id" in message

    shop.edit("models/schema.yml", "[unique, not_null]", "[not_null]")
    shop.config["severities"] = {"orders__amount__accepted_range": "warn"}
    shop.built("run")
    assert "unique_orders_id" not in [check.name for check in shop.lake.list_checks()]
    assert next(e for e in shop.lake.history() if "shop.orders" in e.message).outcome == "warned"


def test_a_rule_reads_the_new_rows_also_with_empty_and_defer(shop):
    shop.built("build", "--exclude-resource-type", "test")
    shop.built("run", "-s", "orders", "--empty")
    with pytest.raises(ChecksFailed, match="positive_orders_amount"):
        shop.lake.write("orders", shop.lake.sql("SELECT * REPLACE (0 AS amount) FROM stg_sales"))

    state = shutil.copytree(shop.folder / "target", shop.folder / "state")
    shop.target["schema"] = "ci"
    shop.edit("models/orders.sql", "*", "* replace (0 as amount, 3 as person)")
    message = shop.dbt("run", "-s", "orders", "--defer", "--state", str(state)).message["orders"]
    assert "- ci__positive_orders_amount" in message
    assert "Building ci.people would not fix it" in message


def on_id(**tests):
    models = [{"name": n, "columns": [{"name": "id", "data_tests": [t]}]} for n, t in tests.items()]
    return str({"models": models})


def related(parent):
    return {"relationships": {"arguments": {"to": f"ref('{parent}')", "field": "id"}}}


def test_tests_follow_a_project_that_changes(project):
    valid = {"not_null": {"name": "valid"}}
    project.write({f"models/{name}.sql": TABLE + "select 1 as id, 2 as n" for name in "abc"})
    project.write(
        {
            "models/old.sql": "select id, n from {{ ref('c') }}",
            "models/schema.yml": on_id(b=valid, c=valid, old="unique"),
        }
    )
    project.built("run")
    (project.folder / "models/old.sql").unlink()
    project.edit("models/c.sql", ", 2 as n", "")
    project.write({"models/schema.yml": on_id(a=valid, b=valid, c=valid)})
    run = project.dbt("run", "-s", "a", "c")
    assert run.status == {"a": "success", "c": "error"}
    assert "old is not in this project" in run.message["c"]

    project.edit("dbt_project.yml", "flags:", "on-run-start: [drop view lake.old]\nflags:")
    project.built("run", "-s", "c")
    owners = {check.name: str(check.owner) for check in project.lake.list_checks()}
    assert owners == {"valid": "a", "valid__2": "b", "valid__3": "c"}


def test_looking_ahead_leaves_dbts_own_work_alone(project):
    project.target["module_paths"] = [str(project.folder)]
    project.target["plugins"] = [{"module": "dagster_lakechecks.dbt"}, {"module": "one_sheet"}]
    tables = [{"name": "sheet", "meta": {"plugin": "one_sheet"}}]
    project.write(
        {
            "one_sheet.py": """
                import pyarrow as pa
                from dbt.adapters.duckdb.plugins import BasePlugin

                class Plugin(BasePlugin):
                    def load(self, source):
                        return pa.table({"id": [1]})
            """,
            "models/raw.yml": str({"sources": [{"name": "main", "tables": tables}]}),
            "models/schema.yml": on_id(a=related("loaded"), b=related("z"), a_view="not_null"),
            "models/a.sql": TABLE + "select 1 as id",
            "models/loaded.sql": TABLE + "from {{ source('main', 'sheet') }}, {{ ref('a') }} a(n)",
            "models/b.sql": TABLE + "select 1 as id",
            "models/above.sql": EPHEMERAL + "from {{ ref('b') }}",
            "models/asks.sql": EPHEMERAL
            + "select id, {{ load_relation(ref('b')) is not none }} seen from {{ ref('above') }}",
            "models/z.sql": TABLE + "from {{ ref('asks') }}",
            "models/blank.sql": TABLE + "select null::int as id",
            "models/a_view.sql": "{{ config(post_hook='from {{ this }}') }}from {{ ref('blank') }}",
            "tests/by_name.sql": "from lake.main.a where id < 0",
        }
    )
    run = project.dbt("run")
    assert [name for name, status in run.status.items() if status == "error"] == ["blank"]
    assert project.rows("FROM loaded") == [(1, 1)]
    assert project.rows("FROM z") == [(1, True)]
    assert "does not enforce by_name" in (project.folder / "logs/dbt.log").read_text()


def test_a_bad_seed_is_stopped_before_the_view_that_tests_it_exists(shop):
    shop.add_row("raw_sales", "3,1,lost,5")
    run = shop.dbt("seed")
    assert run.status == {"raw_sales": "error", "raw_people": "success"}
    assert "status='lost'" in run.message["raw_sales"]
    assert shop.rows("SHOW TABLES") == [("raw_people",)]


def test_a_test_that_reads_a_model_yet_to_be_built_is_judged_on_its_coming_rows(shop):
    shop.built()
    shop.add_row("raw_people", "3,Cy")
    shop.add_row("raw_sales", "3,3,paid,5")
    shop.built()
    waivers = shop.lake.results("orders").filter("waiver IS NOT NULL")
    assert waivers.select("check_name, waiver").fetchall() == [
        ("known_person", "it will be judged when people is built")
    ]

    shop.add_row("raw_sales", "4,99,paid,5")
    run = shop.dbt("build")
    assert "Building people would not fix it" in run.message["orders"]
    assert shop.rows("SELECT person FROM orders") == [(1,), (2,), (3,)]

    shop.edit("seeds/raw_sales.csv", "4,99", "4,4")
    shop.add_row("raw_people", "4,Di")
    shop.built("seed")
    assert shop.dbt("run", "-s", "orders").status == {"orders": "error"}
    shop.built("run")
    assert shop.lake.run_checks().status == "passed"


def test_a_seed_its_view_and_their_test_can_change_together(shop):
    shop.built()
    shop.write({"seeds/raw_sales.csv": "id,person,state,amount\n1,1,lost,10\n2,2,junk,1\n"})
    shop.edit("models/stg_sales.sql", "status,", "state as status,")
    shop.edit("models/stg_sales.sql", "}}", "}} where state != 'junk'")
    assert shop.dbt("build", "--full-refresh").status["raw_sales"] == "error"
    assert shop.rows("FROM stg_sales") == SALES

    shop.edit("models/schema.yml", "[paid, open]", "[paid, open, lost]")
    shop.built("build", "--full-refresh")
    assert shop.rows("FROM orders") == [(1, 1, "lost", 10)]


@pytest.mark.parametrize("parent", ["seed", "incremental", "python"])
def test_a_parent_that_is_built_after_its_child(project, parent):
    project.write({"models/a.yml": on_id(a=related("z"))})

    def build(children, parents):
        select = f"select unnest({parents}) as id"
        files = {
            "seed": {"seeds/z.csv": "\n".join(map(str, ["id", *parents]))},
            "incremental": {
                "models/z.sql": "{{ config(materialized='incremental', unique_key='id') }}" + select
            },
            "python": {"models/z.py": f"def model(dbt, con):\n    return con.sql({select!r})"},
        }
        child = f"{{{{ config(materialized='table') }}}} select unnest({children}) as id"
        project.write({"models/a.sql": child, **files[parent]})
        return project.dbt("build")

    assert build([1], [1]).success
    assert build([1, 2], [2] if parent == "incremental" else [1, 2]).success
    run = build([1, 2, 3], [1, 2])
    # What Python will return can't be told, so the last of the two to be built is stopped.
    assert run.status["z" if parent == "python" else "a"] == "error"
    assert len(project.rows("FROM a")) == (3 if parent == "python" else 2)
