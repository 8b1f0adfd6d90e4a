"""Profiles, hooks, and other databases beside the lake."""

import duckdb
import pytest

from dagster_lakechecks import ConfigError, rules

pytestmark = pytest.mark.e2e

MODULE = "dagster_lakechecks.dbt"
TABLE = "{{ config(materialized='table') }} "


def test_hooks_and_operations_pass_the_gate_and_other_databases_stay_open(project, tmp_path):
    lake, side = project.lake, tmp_path / "side.duckdb"
    with lake.gated_connection() as con:
        con.execute("CREATE TABLE notes (n INT)")
    lake.add_checks("notes", rules.accepted_range("n", max=9))
    project.target["attach"] = [project.attach, {"path": str(side), "alias": "side"}]
    note = "insert into lake.main.notes values"
    project.write(
        {
            "dbt_project.yml": """
                name: shop
                profile: shop
                on-run-start: ["create macro twice(x) as x * 2"]
            """,
            "macros/note.sql": f"{{% macro note(n) %}}{{% do run_query('{note} (' ~ n ~ ')') %}}"
            "{% endmacro %}",
            "models/aside.sql": "{{ config(materialized='table', database='side') }} select 1 as a",
            "models/inside.sql": f"""
                {{{{ config(materialized='table', pre_hook=before_begin("{note} (1)"),
                            post_hook=["{note} (2)", after_commit("{note} (3)")]) }}}}
                select twice(a) as a from {{{{ ref('aside') }}}}
            """,
            "models/bad_hook.sql": f"""
                {{{{ config(materialized='table', post_hook="{note} (10)") }}}} select 1 as a
            """,
            "models/sneaks.sql": f"""
                {{{{ config(materialized='table', database='side',
                            post_hook=after_commit("{note} (11)")) }}}} select 1 as a
            """,
            "models/expires.sql": """
                {{ config(post_hook="call ducklake_expire_snapshots('lake')") }} select 1 as a
            """,
        }
    )
    run = project.dbt("run")
    assert [name for name, status in run.status.items() if status == "error"] == [
        "bad_hook",
        "expires",
        "sneaks",
    ]
    assert "acts outside the gate" in run.message["expires"]
    assert not project.dbt("run-operation", "note", "--args", "{n: 12}").success
    project.built("run-operation", "note", "--args", "{n: 4}")
    assert project.rows("FROM notes") == [(1,), (2,), (3,), (4,)]
    assert project.rows("SHOW TABLES") == [("inside",), ("notes",)]
    assert project.rows("FROM inside") == [(2,)]
    assert duckdb.connect(side).sql("FROM aside").fetchall() == [(1,)]
    assert "aside is not in the lake" in (project.folder / "logs/dbt.log").read_text()
    assert "ungated" not in [entry.outcome for entry in lake.history()[:-1]]


def test_a_lake_that_is_the_targets_path(shop, tmp_path):
    """DuckDB then loads DuckLake by itself, from where it was installed."""
    from dagster_lakechecks.catalog.extensions import _packaged_binary

    config = {"extension_directory": str(tmp_path / "extensions")}
    for name in ("ducklake", "sqlite_scanner"):
        duckdb.connect(config=config).install_extension(str(_packaged_binary(name)))
    shop.target = {"path": shop.attach["path"], "attach": [], "database": "catalog"}
    shop.target |= {"config_options": config, "schema": "dev"}
    shop.built()
    shop.add_row("raw_sales", "3,1,lost,5")
    assert "dev__known_status" in shop.dbt("build").message["raw_sales"]
    assert len(shop.rows("FROM dev.raw_sales")) == 2


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ({"plugins": [{"module": MODULE, "config": {"strickt": True}}]}, "Did you mean 'strict'"),
        ({"plugins": [{"module": MODULE}] * 2}, "once"),
        ({"attach": []}, "found no DuckLake named 'memory'"),
        ({"attach": [{"path": "ducklake:my_lake"}]}, "named by a DuckLake secret"),
        ({"settings": {"disabled_optimizers": ""}}, "Move disabled_optimizers"),
    ],
)
def test_a_profile_that_cant_be_gated_is_refused(target, cause):
    from dbt.adapters.duckdb.credentials import DuckDBCredentials
    from dbt.adapters.duckdb.environments import create

    fine = {"attach": [{"path": "ducklake:sqlite:lake.db"}], "plugins": [{"module": MODULE}]}
    with pytest.raises(ConfigError, match=cause):
        create(DuckDBCredentials.from_dict({"schema": "main", **fine, **target}))


def test_a_test_may_ask_the_lake_about_the_rows_that_it_is_to_judge(project):
    project.write(
        {
            "models/one.sql": TABLE + "select 1 as a, {{ var('b', 2) }} as b",
            "tests/all_filled.sql": """
                {% set columns = adapter.get_columns_in_relation(ref('one')) if execute else [] %}
                select * from {{ ref('one') }} where false
                {% for column in columns %} or {{ column.name }} is null {% endfor %}
            """,
        }
    )
    assert "all_filled" in project.dbt("run", "--vars", "{b: 'null::int'}").message["one"]
    project.built("build", "--store-failures")
    assert project.rows("FROM one") == [(1, 2)]
