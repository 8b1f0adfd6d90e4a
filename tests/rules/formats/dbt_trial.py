"""A dbt project of random tests on dirty tables, with dbt's verdicts and ours."""

import json
import os
import subprocess
import sys
from collections import defaultdict

import duckdb
import pyarrow as pa
import yaml

from dagster_lakechecks.rules.formats.dbt.manifest import Manifest

VALUES = {
    "id": (pa.int64(), [1, 2, 3, 4, 5, 6, 7, 8, None]),
    "n": (pa.int64(), [-1, 0, 1, 2, 10, None]),
    "x": (pa.float64(), [-0.5, 0.0, 0.1, 2.5, float("nan"), float("inf"), None]),
    "s": (pa.string(), ["a", "b", "A", "ab", "", " ", "o'k", "1", "None", None]),
    "flag": (pa.bool_(), [True, False, None]),
    "Odd name": (pa.string(), ["a", "b", "c", None]),
}
COLUMNS = ["id", "n", "x", "s", "flag", '"Odd name"', "ID", "lower(s)", "id + n"]
FILTERS = ["n > 0", "flag or s = 'a'", "x is not null", "false", "id in (select 1 union select 2)"]
CONDITIONS = ["!=0", "!= 0", "<> 0", "> 1", ">2", ">= 1", ">=3", "= 2", "< 1", "between 1 and 2"]

WORST_FIRST = ["error", "fail", "warn", "pass"]

FILES = {
    "macros/tests.sql": "{% test below(model, column_name, bound) %}"
    "select * from {{ model }} where {{ column_name }} >= {{ bound }}{% endtest %}",
    "tests/no_shared_ids.sql": "{{ config(warn_if='> 0', error_if='> 4') }}"
    "select a.id from {{ ref('t0') }} a join {{ source('raw', 'r1') }} b using (id) -- both",
    "models/passing.sql": "{{ config(materialized='ephemeral') }}select * from {{ ref('t0') }}",
    "models/kept_v1.sql": "select * from {{ ref('t1') }}",
    "models/kept_v2.sql": "select * from {{ ref('t2') }}",
}


def dirty(random):
    """Few values in each column, so that some tables pass any test."""
    n_rows = random.choice([0, 1, 2, 4, 7, 12, 12])
    columns = {}
    for name, (type_, values) in VALUES.items():
        few = random.sample(values, random.randint(2, len(values)))
        columns[name] = pa.array(random.choices(few, k=n_rows), type_)
    return pa.table(columns)


def built_in(random):
    """A test's name, its arguments, and the `fail_calc`s that fit it."""
    column = {"column_name": random.choice(COLUMNS)}
    parent = random.choice(
        ["ref('t0')", "ref('t1')", "source('raw', 'r2')", "ref('kept', v=1)", "ref('kept')"]
    )
    listed = random.choice(
        [
            {"column_name": "s", "values": ["a", "b", "o''k", 1, None]},
            {"column_name": "lower(s)", "values": ["a", "ab", ""]},
            {"column_name": "s", "values": ["'a'", "upper('a')", "null"], "quote": False},
            {"column_name": "n", "values": [0, 1, 2], "quote": random.random() < 0.5},
            {"column_name": "x", "values": [0, 0.1, 2.5], "quote": random.random() < 0.5},
            {"column_name": "flag", "values": [True]},
            {"column_name": "n", "values": [0, "{{ var('one', 1) }}"]},
        ]
    )
    keys = {
        "column_name": random.choice(["id", "n", "id + 1"]),
        "field": random.choice(["id", '"id"', "abs(n)"]),
    }
    records = ["coalesce(sum(n_records), 0)"]
    return random.choice(
        [
            ("not_null", column, ["count(*) * 2"]),
            ("unique", column, [*records, "count(unique_field)"]),
            ("accepted_values", listed, [*records, "count(value_field)"]),
            ("relationships", {**keys, "to": parent}, ["count(distinct from_field)"]),
            ("below", {"column_name": "n", "bound": 2}, ["count(distinct n)"]),
        ]
    )


def some_tests(random, choose, n_tests, table):
    for number in range(n_tests):
        kind, arguments, calculations = choose(random)
        choices = {
            "severity": ["warn", "WARN", "error"],
            "where": FILTERS,
            "warn_if": CONDITIONS,
            "error_if": CONDITIONS,
            "limit": [1, 2, 5],
            "fail_calc": calculations,
        }
        config = {k: random.choice(v) for k, v in choices.items() if v and random.random() < 0.25}
        name = {"name": f"{table}_{number}"} if number else {}  # dbt refuses two of one name
        yield random.choice(
            [
                {kind: {**name, **arguments, **config}},
                {kind: {**name, "arguments": arguments, "config": config}},
                {"test_name": kind, **name, **arguments, "config": config},
            ]
        )


def write_project(folder, random, choose=built_in, n_tables=3, n_tests=12):
    def tested(name, n=n_tests):
        key = random.choice(["tests", "data_tests"])
        return {"name": name, key: list(some_tests(random, choose, n, name))}

    files = dict(FILES)
    folder.mkdir(exist_ok=True)
    with duckdb.connect(folder / "shop.duckdb") as connection:
        connection.execute("CREATE SCHEMA raw")
        for i in range(n_tables):
            connection.from_arrow(dirty(random)).create(f"raw.rows_{i}")
            files[f"models/t{i}.sql"] = f"select * from {{{{ source('raw', 'r{i}') }}}}"
    models = [tested(f"t{i}") for i in range(n_tables)]
    models[1]["config"] = {"alias": "Other", "schema": "marts"}
    columns = [
        {"name": "Odd name", "quote": True, "tests": ["unique"]},
        {"name": "n", "tests": ["not_null"]},
    ]
    versions = [{"v": 1}, {"v": 2, "columns": [{"include": "all", "exclude": ["n"]}]}]
    models += [{"name": "kept", "columns": columns, "versions": versions}]
    models += [{**tested("passing", 3), "config": {"materialized": "ephemeral"}}]
    tables = [{**tested(f"r{i}", 3), "identifier": f"rows_{i}"} for i in range(n_tables)]
    output = {"type": "duckdb", "path": "shop.duckdb", "settings": {"TimeZone": "UTC"}}
    documents = {
        "models/schema.yml": {"models": models, "sources": [{"name": "raw", "tables": tables}]},
        "dbt_project.yml": {"name": "shop", "profile": "shop"},
        "profiles.yml": {"shop": {"target": "dev", "outputs": {"dev": output}}},
    }
    files.update({name: yaml.safe_dump(each, sort_keys=False) for name, each in documents.items()})
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def run_dbt(folder):
    """Its verdicts by our names. It runs on plain DuckDB, where no statistics hide a NaN."""
    script = (
        "import shutil; from dbt.cli.main import dbtRunner as R; m = R().invoke(['parse']).result; "
        "shutil.copy('target/manifest.json', 'parsed.json'); "
        "R(m).invoke(['run']); R(m).invoke(['test'])"
    )
    environment = {**os.environ, "DO_NOT_TRACK": "1", "DBT_PROFILES_DIR": "."}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert (folder / "target/run_results.json").exists(), done.stdout[-3000:] + done.stderr
    manifest = Manifest(json.loads((folder / "parsed.json").read_text()))
    names = {test.id: test.name for test in manifest.tests}
    results = json.loads((folder / "target/run_results.json").read_text())["results"]
    return {names[result["unique_id"]]: result["status"] for result in results}


def copy_tables(folder, lake):
    with duckdb.connect(folder / "shop.duckdb") as connection:
        listed = connection.sql("SELECT table_schema, table_name FROM information_schema.tables")
        for schema, name in listed.fetchall():
            lake.write((schema, name), connection.sql(f'FROM {schema}."{name}"').to_arrow_table())


def verdict(result):
    """In dbt's words."""
    failed = "warn" if result.severity == "warn" else "fail"
    return {"passed": "pass", "failed": failed}.get(result.status, "error")


def our_verdicts(lake, imported):
    """By the name of each test's rule."""
    levels = defaultdict(set)
    for table, rules in imported.items():
        for result in lake.add_checks(table, rules).report if rules else ():
            levels[result.name.removesuffix("__warn")].add(verdict(result))
    return {name: min(found, key=WORST_FIRST.index) for name, found in levels.items()}


def by_name(imported):
    return {rule.name: (table, rule) for table, rules in imported.items() for rule in rules}
