"""Each way in which dbt writes lands whole and stamped, or leaves the table as it was."""

import threading

import pyarrow as pa
import pytest

from dagster_lakechecks import rules

pytestmark = pytest.mark.e2e

SELECT = "select id, amount, day from {{ source('raw', 'feed') }}"
INCREMENTAL = "materialized='incremental', "
BY_DAY = "event_time='day', begin='2026-01-01', batch_size='year', lookback=0"
IN_SQL = {
    "plain": "materialized='table', persist_docs={'relation': true, 'columns': true}",
    "parted": "materialized='table', partitioned_by='day'",
    "appended": INCREMENTAL + "incremental_strategy='append'",
    "deleted": INCREMENTAL + "incremental_strategy='delete+insert', unique_key='id'",
    "merged": INCREMENTAL + "incremental_strategy='merge', unique_key='id'",
    "laid_out": INCREMENTAL + "unique_key='id', partitioned_by='day', sorted_by='id'",
    "batched": INCREMENTAL + "incremental_strategy='microbatch', " + BY_DAY,
}
IN_PYTHON = {
    "py_table": ("materialized='table'", ""),
    "py_frame": ("materialized='table', partitioned_by='day'", ".df()"),
    "py_merged": (INCREMENTAL + "unique_key='id'", ".to_arrow_table()"),
}
NAMES = [*IN_SQL, *IN_PYTHON, "history"]
WINDOW = ("--event-time-start", "2026-01-01", "--event-time-end", "2026-12-31")


def feed(project, *pairs):
    values = ", ".join(f"({id}, {amount}, DATE '2026-03-01')" for id, amount in pairs)
    with project.lake.gated_connection() as con:
        con.execute(f"CREATE OR REPLACE TABLE feed AS FROM (VALUES {values}) v(id, amount, day)")


@pytest.fixture
def every_kind(project):
    columns = [{"name": "amount", "description": "In cents", "data_tests": ["not_null"]}]
    described = [{"name": name, "columns": columns} for name in NAMES]
    table = {"name": "feed", "config": {"event_time": "day"}}
    source = {"name": "raw", "schema": "main", "tables": [table]}
    snapshot = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
    history = {**described.pop(), "relation": "source('raw', 'feed')", "config": snapshot}
    files = {
        "models/schema.yml": str({"sources": [source], "models": described}),
        "snapshots/history.yml": str({"snapshots": [history]}),
    }
    files |= {f"models/{n}.sql": f"{{{{ config({c}) }}}} {SELECT}" for n, c in IN_SQL.items()}
    for name, (config, fetch) in IN_PYTHON.items():
        files[f"models/{name}.py"] = f"""
            def model(dbt, con):
                dbt.config({config})
                return dbt.source("raw", "feed"){fetch}
        """
    project.write(files)
    return project


@pytest.mark.parametrize(
    "target",
    [{"threads": 4}, {"disable_transactions": True, "settings": {"default_order": "asc"}}],
    ids=["threads", "no transactions"],
)
def test_every_materialization(every_kind, target):
    project, lake = every_kind, every_kind.lake
    project.target = target

    def build(*flags):
        run = project.dbt("build", "--exclude-resource-type", "test", *WINDOW, *flags)
        return {name: run.status[name] for name in NAMES}

    def contents():
        tables = [name for (name,) in project.rows("SHOW TABLES") if name != "feed"]
        return {name: project.rows(f"SELECT id, amount FROM {name}") for name in tables}

    feed(project, (1, "NULL::INT"))
    assert build() == dict.fromkeys(NAMES, "error")
    assert contents() == {}

    feed(project, (1, 10), (2, 20))
    assert build() == dict.fromkeys(NAMES, "success")
    first = dict.fromkeys(NAMES, [(1, 10), (2, 20)])  # noqa: RUF024
    assert contents() == first
    for name in NAMES:
        lake.seal(name)

    feed(project, (2, 21), (3, "NULL"))
    assert build() == dict.fromkeys(NAMES, "error")
    assert build("--full-refresh") == dict.fromkeys(NAMES, "error")
    assert contents() == first

    feed(project, (2, 21), (3, 30))
    assert build() == dict.fromkeys(NAMES, "success")
    new, merged = [(2, 21), (3, 30)], [(1, 10), (2, 21), (3, 30)]
    assert contents() == {
        **dict.fromkeys(["plain", "parted", "batched", "py_table", "py_frame"], new),
        **dict.fromkeys(["deleted", "merged", "laid_out", "py_merged"], merged),
        **dict.fromkeys(["appended", "history"], sorted([(2, 20), *merged])),
    }
    assert build("--full-refresh") == dict.fromkeys(NAMES, "success")
    assert {name for name, rows in contents().items() if rows != new} == {"history"}

    assert all(entry.outcome != "ungated" for entry in lake.history()[:-1])
    assert not lake.verify().problems
    for name in NAMES:
        with pytest.raises(Exception, match="sealed"):
            lake.connection().execute(f"INSERT INTO {name} FROM {name}")


@pytest.mark.every_catalog
def test_beside_another_gated_writer_of_the_same_table(project):
    model = """
        {{ config(materialized='incremental') }}
        select {% if is_incremental() %} max(id) + 1 as id from {{ this }} {% else %} 0 as id
        {% endif %}
    """
    project.write({f"models/counter_{n}.sql": model for n in range(3)})
    project.target["threads"] = 3
    project.built()
    lake, done, n_written = project.lake, threading.Event(), []
    lake.add_checks("counter_0", rules.unique("id"))

    def write():
        while not done.wait(0.1):
            with lake.gated_connection() as con:
                con.execute("INSERT INTO counter_0 SELECT max(id) + 1 FROM counter_0")
            n_written.append(1)

    (writer := threading.Thread(target=write)).start()
    try:
        for _ in range(3):
            project.built()
    finally:
        done.set()
        writer.join()
    assert n_written
    assert project.rows("FROM counter_0") == [(n,) for n in range(4 + len(n_written))]


def test_a_contracts_keys_become_rules_though_ducklake_has_none(project):
    project.lake.write("feed", pa.table({"id": [1, 2]}))
    project.write(
        {
            "models/keyed.sql": "select id from lake.main.feed",
            "models/schema.yml": """
                models:
                  - name: keyed
                    config: {materialized: table, contract: {enforced: true}}
                    constraints: [{type: check, expression: id < 10}]
                    columns:
                      - {name: id, data_type: bigint, constraints: [{type: primary_key}]}
            """,
        }
    )
    project.built()
    for bad in ([1, 1], [1, None], [1, 10]):
        project.lake.write("feed", pa.table({"id": bad}))
        assert "was rejected" in project.dbt("run").message["keyed"]
    assert project.rows("FROM keyed") == [(1,), (2,)]
