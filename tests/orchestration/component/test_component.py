import asyncio
import re
import textwrap
from contextlib import contextmanager

import dagster as dg
import duckdb
import pyarrow as pa
import pytest
from dagster.components.core.component_tree import ComponentTreeException
from dagster.components.testing import create_defs_folder_sandbox

from dagster_lakechecks import ChecksFailed, Lake, LakeComponent, rules
from dagster_lakechecks.cli import main
from dagster_lakechecks.testing import run_outcome
from tests.orchestration.ticks import execute
from tests.rules.aliases import nested_aliases
from tests.rules.formats.odcs.contracts import write_contract

pytestmark = pytest.mark.filterwarnings("ignore:The lake's list of checks is not pinned")

ASSETS = """
import os

import dagster as dg
import pyarrow as pa

from dagster_lakechecks import LakeResource, lake_table, rules


def rows():
    return pa.table({"id": [int(os.environ["ROW"])]})


@dg.asset(io_manager_key="lake_io_manager", metadata=lake_table(checks=[rules.not_null("id")]))
def returned():
    return rows()


@dg.multi_asset(specs=[dg.AssetSpec("together")])
def together(context, lake: LakeResource):
    yield from lake.write_assets(context, {"together": rows()})


@dg.asset
def written(lake: LakeResource) -> None:
    with lake.get_lake() as opened:
        opened.write("written", rows())


@dg.asset
def transacted(lake: LakeResource) -> None:
    with lake.get_lake() as opened, opened.transaction() as tx:
        tx.write("transacted", rows())


@dg.asset
def pickled():
    return 1
"""


class Folder:
    def __init__(self, sandbox, instance):
        self.sandbox, self.instance = sandbox, instance
        self.root, self.defs = sandbox.project_root, sandbox.defs_folder_path
        (self.defs / "lake").mkdir()

    @contextmanager
    def loading(self, attributes):
        body = textwrap.indent(textwrap.dedent(attributes).strip(), "  ")
        text = f"type: dagster_lakechecks.LakeComponent\nattributes:\n{body}\n"
        (self.defs / "lake/defs.yaml").write_text(text)
        with self.sandbox.build_component_tree() as tree:
            yield tree

    def load(self, attributes):
        with self.loading(attributes) as tree:
            return tree.build_defs()

    def pin(self, attributes):
        with self.loading(attributes) as tree:
            asyncio.run(tree.load_component("lake", LakeComponent).refresh_state(self.root))

    def run(self, definitions, selection, config=None):
        job = dg.Definitions(jobs=[dg.define_asset_job("job", selection, config=config)])
        return self.run_job(dg.Definitions.merge(definitions, job), "job")

    def run_job(self, definitions, name):
        run = execute(definitions, self.instance, dg.RunRequest(job_name=name))
        return run_outcome(self.instance, run.result.run_id)

    def lake(self):
        return Lake(self.root / "lake")


@pytest.fixture
def folder():
    with create_defs_folder_sandbox() as sandbox, dg.DagsterInstance.ephemeral() as instance:
        yield Folder(sandbox, instance)


def ids(*numbers):
    return pa.table({"id": list(numbers)})


def check_names(definitions):
    return {key.name for key in definitions.resolve_asset_graph().asset_check_keys}


@pytest.mark.e2e
def test_rules_in_yaml_gate_each_way_in_which_an_asset_writes(folder, monkeypatch):
    (folder.defs / "assets.py").write_text(ASSETS)
    tables = ["returned", "together", "written", "transacted"]
    listed = "".join(
        f"\n  {t}: {{rules: [{{rule: expression, name: {t}_ok, sql: id > 0}}]}}" for t in tables
    )
    definitions = folder.load(f"lake: {{path: lake}}\ntables:{listed}")
    declared = {f"{table}_ok" for table in tables}
    assert check_names(definitions) == {*declared, "returned__id__not_null"}

    monkeypatch.setenv("ROW", "-1")
    rejected = folder.run(definitions, tables)
    assert rejected.materialized == set()
    assert rejected.failed >= {"returned_ok", "together_ok"}
    monkeypatch.setenv("ROW", "1")
    assert folder.run(definitions, tables).success
    with folder.lake() as lake:
        assert {check.name for check in lake.list_checks()} == check_names(definitions)

    monkeypatch.setenv("ROW", "-1")
    config = {"resources": {"lake": {"config": {"path": str(folder.root / "lake"), "sample": 0}}}}
    assert folder.run(definitions, tables, config).materialized == set()

    definitions = folder.load("lake: {path: lake}")
    assert check_names(definitions) == {"returned__id__not_null"}
    assert folder.run(definitions, tables).materialized == set(tables)


@pytest.mark.e2e
def test_a_whole_lake_is_listed_and_a_view_dropped_after_pinning_fails_no_run(folder):
    with folder.lake() as lake:
        lake.write("orders", ids(1, 1), description="All orders")
        lake.write("raw.order lines", ids(1), checks=[rules.not_null("id", name="filled")])
        lake.write("config", ids(1), checks=[rules.not_null("id", name="set")])
        lake.add_checks("orders", [rules.unique("id", name="once"), rules.not_null("id", name="n")])
    attributes = """
        lake: {path: lake}
        all_tables: true
        tables: {orders: {key: shop/orders}, config: }
        severities: {once: warn}
        sensor: {}
        schedules: {hourly: {cron_schedule: 0 * * * *}}
        upkeep: {cron_schedule: 0 3 * * *}
    """
    folder.pin(attributes)
    with folder.lake() as lake:
        lake.drop_checks("n")
    definitions = folder.load(attributes)
    dg.Definitions.validate_loadable(definitions)
    specs = {s.key.to_user_string(): s.description for s in definitions.resolve_all_asset_specs()}
    assert specs == {"shop/orders": "All orders", "raw/order_lines": None, "main/config": None}
    assert check_names(definitions) == {"once", "filled", "set", "n"}
    outcome = folder.run_job(definitions, "hourly")
    assert (outcome.success, outcome.failed, outcome["filled"].passed) == (True, {"once"}, True)
    assert folder.run_job(definitions, "lake_upkeep").success
    folder.pin(attributes)
    assert check_names(folder.load(attributes)) == {"once", "filled", "set"}


def test_rules_of_a_table_that_no_asset_loads_are_stored_by_a_job(folder):
    with folder.lake() as lake:
        lake.write("t", pa.table({"code": ["1"]}))
        definitions = folder.load("""
            lake: {path: lake}
            tables:
              t:
                rules:
                  - {rule: accepted_values, column: code, values: ["1", "1e5", "{{ x }}"]}
        """)
        assert folder.run_job(definitions, "lake_store_rules").success
        lake.write("t", pa.table({"code": ["1e5", "{{ x }}"]}))
        with pytest.raises(ChecksFailed):
            lake.write("t", pa.table({"code": ["2"]}))
        assert folder.run_job(folder.load("lake: {path: lake}"), "lake_store_rules").success
        assert lake.list_checks() == []


@pytest.mark.e2e
def test_old_names_in_yaml_are_renamed_by_the_asset_or_by_the_job(folder, monkeypatch):
    (folder.defs / "assets.py").write_text(ASSETS)
    monkeypatch.setenv("ROW", "2")
    with folder.lake() as lake:
        for name in ("given", "t"):
            lake.write(name, pa.table({"n": [1]}), checks=[rules.unique("n")])
        definitions = folder.load("""
            lake: {path: lake}
            all_tables: true
            tables:
              returned: {renamed_from: given, renamed_columns: {n: id}}
              u: {renamed_from: t, key: t}
        """)
        expected = {"returned__id__not_null", "returned__id__unique", "u__n__unique"}
        assert check_names(definitions) == expected
        assert folder.run(definitions, ["returned"]).success
        assert folder.run_job(definitions, "lake_store_rules").success
        assert {check.name for check in lake.list_checks()} == expected
        assert lake.sql("FROM returned UNION ALL FROM u").fetchall() == [(2,), (1,)]


@pytest.mark.parametrize("spelling", ["{env: SECRET}", '"{{ env.SECRET }}"'])
def test_a_secret_comes_from_the_environment_and_is_not_pinned(
    folder, postgres, monkeypatch, spelling
):
    monkeypatch.setenv("SECRET", postgres.password)
    monkeypatch.setenv("PORT", str(postgres.port))
    with Lake(catalog=postgres, data_path=folder.root / "data") as lake:
        lake.write("t", ids(1), checks=[rules.unique("id", name="once")])
    attributes = f"""
        lake:
          catalog:
            host: {postgres.host}
            port: {spelling.replace("SECRET", "PORT")}
            database: {postgres.database}
            user: {postgres.user}
            password: {spelling}
            parameters: {{sslpassword: {spelling}, connect_timeout: 20}}
        all_tables: true
    """
    folder.pin(attributes)
    (state,) = folder.defs.rglob("state")
    definitions = folder.load(attributes)
    assert folder.run(definitions, dg.AssetSelection.all_asset_checks())["once"].passed
    shown = definitions.resolve_implicit_global_asset_job_def().get_job_snapshot()
    assert postgres.password not in f"{state.read_text()} {dg.serialize_value(shown)}"


def test_a_store_is_reached_with_secrets_from_the_environment(folder, azure_server, monkeypatch):
    monkeypatch.setenv("AZURE", azure_server.secret()["connection_string"])
    monkeypatch.setenv("FOLDER", azure_server.new_data_path())
    monkeypatch.setenv("ROW", "1")
    (folder.defs / "assets.py").write_text(ASSETS)
    definitions = folder.load(f"""
        lake:
          catalog: sqlite:{folder.root}/catalog.sqlite
          data_path: {{env: FOLDER}}
          extensions: [tpch]
          secrets:
            store:
              type: azure
              scope: [{{env: FOLDER}}]
              connection_string: "{{{{ env.AZURE }}}}"
    """)
    assert folder.run(definitions, ["returned"])["returned__id__not_null"].passed
    shown = definitions.resolve_implicit_global_asset_job_def().get_job_snapshot()
    assert "hush" not in dg.serialize_value(shown)


def test_the_component_does_not_print_its_secrets(folder):
    with folder.loading("lake: {path: lake, s3: {key_id: hush, secret: hush}}") as tree:
        assert "hush" not in repr(tree.load_component("lake", LakeComponent))


def test_two_lakes_keep_their_own_assets(folder):
    (folder.defs / "assets.py").write_text(ASSETS)
    (folder.defs / "second").mkdir()
    (folder.defs / "second/defs.yaml").write_text(
        "type: dagster_lakechecks.LakeComponent\n"
        "attributes: {lake: {path: second}, resource_key: second, all_tables: true, sensor: {},\n"
        "  schedules: {idle: {cron_schedule: '0 * * * *', kinds: [freshness]}}}"
    )
    with Lake(folder.root / "second") as lake:
        lake.write("t", ids(1), checks=[rules.unique("id", name="once")])
    definitions = folder.load("lake: {path: lake}\nassets_from: [assets.py]\nsensor: {}")
    dg.Definitions.validate_loadable(definitions)
    assert check_names(definitions) == {"returned__id__not_null", "once"}
    assert folder.run(definitions, dg.AssetSelection.checks_for_assets("t"))["once"].passed


def rules_of(table, *lines):
    return "\n".join(["lake: {path: lake}", "tables:", f"  {table}:", "    rules:", *lines])


UNIQUE = "    - {rule: unique, columns: id}"
NESTED = nested_aliases("[{}]", depth=5)  # Dagster walks them before the component sees them


@pytest.mark.parametrize(
    ("attributes", "line", "message"),
    [
        ("lake: {pth: lake}", 3, "Did you mean 'path'"),
        ("lake:\n  path: '{{ env.NOT_SET }}'", 4, "Set the environment variable"),
        (rules_of("t", UNIQUE, "    - {rule: uniq}"), 8, "Did you mean 'unique'"),
        (rules_of("t", UNIQUE, "    rules: []"), 8, "appears twice"),
        (rules_of("t", "    - {rule: accepted_values, column: c, values: [010]}"), 7, "quotes"),
        (rules_of("t", "    - {rule: accepted_values, column: c, values: [NO]}"), 7, "quotes"),
        (rules_of("t", UNIQUE, "    - {rule: expression, name: e, sql: a >}"), 8, "syntax error"),
        (rules_of("t", "    - {rule: accepted_values, column: c, values: [0x1F]}"), 7, "as 31"),
        (rules_of("t", "    - {rule: accepted_range, column: c, min: 04.03.2024}"), 7, "YYYY"),
        (rules_of("t", f"    - {{rule: unique, columns: {NESTED}}}"), 7, "Aliases"),
        (rules_of("pickled", UNIQUE), 5, "would not gate the asset pickled"),
        ("lake: {path: lake}\nschedules:\n  s: {cron_schedule: often}", 5, "cron"),
    ],
)
def test_an_error_points_at_its_line(folder, attributes, line, message):
    (folder.defs / "assets.py").write_text(ASSETS)
    with pytest.raises(ComponentTreeException) as caught:
        folder.load(attributes)
    assert f"defs.yaml:{line} " in str(caught.value.__cause__)
    assert message in str(caught.value.__cause__)
    assert not (folder.root / "lake").exists()


def test_text_that_a_column_cannot_read_is_refused_at_its_line(folder):
    with folder.lake() as lake:
        lake.write("t", ids(1))
    with pytest.raises(ComponentTreeException) as caught:
        folder.load(rules_of("t", UNIQUE, "    - {rule: accepted_range, column: id, max: ten}"))
    assert "defs.yaml:8 - 'ten' can't be read as BIGINT" in str(caught.value.__cause__)


def test_anchors_templates_and_plain_switches_are_read(folder, monkeypatch):
    monkeypatch.setenv("STRICT", "false")
    definitions = folder.load("""
        lake: {path: lake, strict: "{{ env.STRICT }}", digest: yes}
        upkeep: {cron_schedule: 0 3 * * *, grace_days: 2, running: no}
        tables:
          t: {rules: [&once {rule: unique, columns: id}]}
          u: {rules: [*once, {<<: *once, columns: code}]}
    """)
    assert check_names(definitions) == {"t__id__unique", "u__id__unique", "u__code__unique"}
    lake = definitions.resources["lake"]
    assert (lake.strict, lake.digest) == (False, True)
    (step,) = definitions.resolve_job_def("lake_upkeep").graph.node_defs
    assert step.config_schema.as_field().default_value == {
        "keep_days": None,
        "grace_days": 2,
        "max_deleted": None,
    }


def test_a_mistyped_table_or_check_is_warned_of(folder):
    (folder.defs / "assets.py").write_text(ASSETS)
    with pytest.warns(UserWarning, match="Did you mean") as caught:
        folder.load(rules_of("retuned", UNIQUE, "severities: {returned__id__notnull: warn}"))
    said = " ".join(str(warning.message) for warning in caught)
    assert "Did you mean 'returned'?" in said
    assert "Did you mean 'returned__id__not_null'?" in said


SCRIPTED = """
import os

import dagster as dg

from dagster_lakechecks import LakeResource, lake_table, rules


def is_even(rows):
    return rows["id"][0].as_py() % 2 == 0


@dg.asset(metadata=lake_table(checks=[rules.python("even", is_even)]))
def scripted(lake: LakeResource) -> None:
    with lake.get_connection() as con:
        con.execute("CREATE OR REPLACE TABLE scripted AS SELECT ?::INT AS id", [os.environ["ROW"]])
"""


@pytest.mark.e2e
def test_yaml_gates_and_seals_a_sql_asset(folder, monkeypatch):
    (folder.defs / "assets.py").write_text(SCRIPTED)
    definitions = folder.load("""
        lake: {path: lake, gate_connections: true}
        tables: {scripted: {sealed: true, rules: [{rule: expression, name: plus, sql: id > 0}]}}
    """)
    for row, failed in {"-2": {"plus"}, "1": {"even"}, "2": set()}.items():
        monkeypatch.setenv("ROW", row)
        outcome = folder.run(definitions, ["scripted"])
        assert (outcome.failed, outcome.success) == (failed, not failed)
    with folder.lake() as lake, pytest.raises(duckdb.TransactionException, match="is sealed"):
        lake.connection().execute("DELETE FROM scripted")


@pytest.mark.e2e
def test_rules_from_files_are_as_if_they_were_listed(folder, monkeypatch):
    (folder.defs / "assets.py").write_text(ASSETS)
    positive = "{name: id, logicalTypeOptions: {minimum: 1, format: i64}}"
    write_contract(folder.root, f"schema: [{{name: returned, properties: [{positive}]}}]", "c.yaml")
    schema_yml = folder.root / "schema.yml"
    schema_yml.write_text("models: [{name: built, columns: [{name: id, data_tests: [unique]}]}]")
    with folder.lake() as lake:
        lake.write("built", ids(1))
        assert main(["import", str(schema_yml), "--path", str(folder.root / "lake")]) == 0
        (of_dbt,) = (check.name for check in lake.list_checks())
    attributes = """
        lake: {path: lake}
        tables: {returned: {rules: [{rule: unique, columns: id}]}}
        rules_from:
          - schema.yml
          - c.yaml
    """
    with pytest.warns(UserWarning, match=r"(?s)defs.yaml:7.*returned.id format"):
        definitions = folder.load(attributes)
    of_asset = {f"returned__id__{kind}" for kind in ("not_null", "unique", "accepted_range")}
    assert check_names(definitions) == {of_dbt, *of_asset}

    monkeypatch.setenv("ROW", "0")
    assert folder.run(definitions, ["returned"]).failed == {"returned__id__accepted_range"}
    assert folder.run_job(definitions, "lake_store_rules").success
    with folder.lake() as lake:
        assert [(c.name, c.origin) for c in lake.list_checks()] == [(of_dbt, "dbt:built")]

    (folder.root / "c.yaml").write_text("- {rule: unique, columns: id}")
    with pytest.raises(ComponentTreeException) as raised:
        folder.load(attributes)
    assert re.search(r"(?s)defs.yaml:7.*looks like a file of rules", str(raised.value.__cause__))


@pytest.mark.e2e
def test_the_checks_of_a_named_schema_are_listed_and_gate_the_assets(folder, monkeypatch):
    (folder.defs / "assets.py").write_text(ASSETS)
    with folder.lake() as lake, lake.connection() as connection:
        connection.execute(
            "CREATE TABLE returned (id BIGINT); CREATE SCHEMA qa; CREATE TABLE qa.notes (id INT); "
            "CREATE VIEW qa.theirs AS FROM main.returned WHERE id < 0"
        )
    for told, row, failed in ((", checks_schema: qa", "1", set()), ("", "-1", {"theirs"})):
        definitions = folder.load(f"lake: {{path: lake{told}}}\nall_tables: true")
        assert check_names(definitions) == {"theirs", "returned__id__not_null"}
        assert "notes" not in str(definitions.resolve_all_asset_keys())
        monkeypatch.setenv("ROW", row)
        assert folder.run(definitions, ["returned"]).failed == failed
