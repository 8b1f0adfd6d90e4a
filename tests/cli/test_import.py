import json

import pytest

from dagster_lakechecks import rules
from dagster_lakechecks.cli import main
from tests.rules.formats.odcs.contracts import write_contract
from tests.support import latest_snapshot, outside, table

SCHEMA_YML = """
models:
  - name: orders
    columns: [{name: id, data_tests: [not_null]}]
  - name: unbuilt
    columns: [{name: id, data_tests: [unique]}]
"""


@pytest.fixture
def command(capsys, lake, lake_options):
    lake.write("orders", table(id=[1, 1, 2], status=["open", None, "paid"]))

    def run(*arguments):
        code = main([*map(str, arguments), "--path", str(lake_options["path"])])
        out, err = capsys.readouterr()
        return code, json.loads(out) if "--json" in arguments else out + err

    return run


def orders(folder, *properties, rest=""):
    return write_contract(
        folder, f"schema:\n- {{name: orders, properties: [{', '.join(properties)}]}}\n{rest}"
    )


def changes(shown):
    return {each["name"].removeprefix("orders__"): each["change"] for each in shown["changes"]}


@pytest.mark.e2e
def test_an_import_shows_its_changes_and_replaces_the_one_before(lake, command, tmp_path):
    lake.add_checks("orders", [rules.row_count(1), rules.not_null("id", action="quarantine")])
    outside(lake, "CREATE VIEW recent AS FROM orders WHERE id > 1")
    view = "- {name: recent, properties: [{name: id, unique: true}]}"
    file = orders(tmp_path, "{name: id, unique: true, required: true, formt: x}", rest=view)
    before = latest_snapshot(lake)

    code, text = command("import", file, "--dry-run")
    assert (code, latest_snapshot(lake)) == (1, before)
    assert "add orders__id__unique failed error 1" in " ".join(text.split())
    assert "orders.id formt: The standard has no such key" in text
    assert "Without --dry-run: 2 rules added, 1 changed" in text
    assert "change orders__id__not_null passed error 0 the lake" in " ".join(text.split())
    assert "orders__id__not_null: id is never NULL, action='quarantine'" in text
    assert command("import", file, "--author", "Ann", "--metadata", "ticket=7")[0] == 1
    assert (latest_snapshot(lake), lake.history()[0].author) == (before + 1, "Ann")

    lake.set_policy("orders__id__unique", severity="warn")
    length = "{name: status, logicalTypeOptions: {maxLength: %d}}"
    code, shown = command(
        "import", orders(tmp_path, "{name: id, unique: true}", length % 4), "--json"
    )
    assert (code, shown["report"]["status"]) == (0, "warned")
    assert changes(shown) == {"id__unique": "keep", "id__not_null": "drop", "status__length": "add"}
    code, shown = command("import", orders(tmp_path, length % 5), "--json")
    assert changes(shown) == {"id__unique": "drop", "status__length": "change"}
    names = {check.name for check in lake.list_checks()}
    assert names == {"orders__row_count", "orders__status__length", "recent__id__unique"}


@pytest.mark.e2e
def test_what_does_not_fit_is_named_and_stops_nothing_else(lake, command, tmp_path):
    lake.write("other", table(id=[1]), checks=[rules.unique("id", name="taken")])
    sql = (
        "{name: id, quality: [{name: %s, type: sql, query: SELECT max(%s) FROM orders, mustBe: 2}]}"
    )
    assert command("import", orders(tmp_path, sql % ("most", "id")))[0] == 0
    (stored,) = lake.list_checks("orders")

    waiting = ["{name: id, required: true, relationships: [{to: later.id}]}"]
    file = orders(tmp_path, sql % ("most", "nope"), sql % ("taken", "id"), *waiting)
    code, shown = command("import", file, "--json")
    assert (code, changes(shown)) == (1, {"id__not_null": "add"})
    left = {each["name"]: each["lacks_table"] for each in shown["unstored"]}
    assert left == {"most": False, "taken": False, "orders__id__relationships": True}
    assert stored in lake.list_checks("orders")

    file = write_contract(
        tmp_path, "schema: [{name: order, quality: [{rule: rowCount, mustBe: 1}]}]"
    )
    code, text = command("import", file)
    assert (code, "no table order. Did you mean 'orders'?" in text) == (2, True)
    (tmp_path / "rules.yaml").write_text("- {rule: unique, columns: id}")
    code, text = command("import", tmp_path / "rules.yaml")
    assert (code, "looks like a file of rules" in text) == (2, True)


@pytest.mark.e2e
def test_a_dbt_folder_is_imported_though_a_model_is_not_built(lake, command, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "schema.yml").write_text(SCHEMA_YML)
    code, text = command("import", tmp_path / "models")
    assert (code, "The lake has no table unbuilt" in text) == (0, True)
    assert [check.origin for check in lake.list_checks()] == ["dbt:orders"]
