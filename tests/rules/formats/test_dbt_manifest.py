"""What only a manifest tells: compiled SQL, the graph, databases and macros."""

import json

import pytest

from dagster_lakechecks import ChecksFailed, InvalidRule, rules
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.rules.formats.dbt.manifest import Manifest
from dagster_lakechecks.rules.formats.dbt.reading import read
from tests.support import table

COMPILED = 'select * from "shop"."main"."b" where "shop"."main"."b".n < 0; -- negative'


def model(name, *parents, **more):
    about = {"resource_type": "model", "name": name, "database": "shop", "schema": "main"}
    return {**about, "depends_on": {"nodes": list(parents)}, **more}


def singular(*parents, sql=COMPILED, **config):
    return {**model("t", *parents), "resource_type": "test", "compiled_code": sql, "config": config}


def generic(kind, on="b", **arguments):
    metadata = {"name": kind, "kwargs": {"column_name": "n", **arguments}}
    return {**singular(on), "attached_node": on, "test_metadata": metadata}


def document(test, macros=()):
    nodes = {
        "b": model("b"),
        "e": model("e", "b", config={"materialized": "ephemeral"}),
        "a": model("a", "e", schema="marts", alias="wide"),
        "codes": model("codes", config={"materialized": "ephemeral"}),
        "far": model("far", database="other"),
        "t": test,
    }
    listed = {name: {"name": name, "package_name": "shop"} for name in macros}
    return {"metadata": {}, "nodes": nodes, "sources": {}, "macros": listed}


def rules_of(test, macros=()):
    manifest = Manifest(document(test, macros))
    return manifest.rules(*manifest.tests)


def test_compiled_sql_gates_a_lake_of_another_alias(lake, tmp_path):
    (path := tmp_path / "manifest.json").write_text(json.dumps(document(singular("b"))))
    checks = rules.from_dbt(path)["b"]
    lake.write("b", table(n=[1]), checks=checks)
    with pytest.raises(ChecksFailed, match="t finds no rows"):
        lake.write("b", table(n=[-1]))


def test_the_most_downstream_table_owns_a_singular_test():
    manifest = Manifest(document(singular("e", "a", "codes")))
    (test,) = manifest.tests
    assert (test.id, test.name, test.owner, test.reads) == ("t", "marts__t", "a", ("a", "b"))
    assert manifest.tables == {"b": TableName("main", "b"), "a": TableName("marts", "wide")}


def test_a_model_and_not_a_source_owns_a_test_of_both():
    given = document(singular("b", "source"))
    given["sources"]["source"] = model("feed", resource_type="source", source_name="raw")
    assert [test.owner for test in Manifest(given).tests] == ["b"]


def test_a_test_is_about_the_model_that_dbt_reads():
    """A package's test reads the project's model of the same name, and is attached to its own."""
    test = {**generic("unique", model="{{ get_where_subquery(ref('b')) }}"), "attached_node": "a"}
    assert [(each.name, each.owner) for each in Manifest(document(test)).tests] == [("t", "b")]


def test_a_description_never_costs_a_test_its_rule():
    (rule,) = rules_of({**generic("unique"), "description": "Files in\n{DATA_PATH}"})
    assert rule.label == "Files in <DATA_PATH>"


def test_dbt_is_asked_for_sql_only_when_it_is_needed():
    for test, wanted in ((generic("unique"), []), (generic("custom"), ["t"])):
        manifest, asked = Manifest(document(test)), []
        manifest.rules(*manifest.tests, lambda id_, asked=asked: asked.append(id_) or COMPILED)
        assert asked == wanted


@pytest.mark.parametrize(
    ("test", "macros"),
    [
        (generic("unique"), ["test_unique"]),
        (generic("unique"), ["duckdb__test_unique"]),
        (generic("unique"), ["get_where_subquery"]),
        (generic("unique", ignore_case=True), []),
        (generic("unique", on="e"), []),
        (generic("unique", column_name="dbt_subquery.n"), []),
        ({**generic("unique"), "config": {"where": 'n in (from "Shop".main.b)'}}, []),
        (generic("accepted_values", values=["{{ var('x') }}"]), []),
        (generic("accepted_values", values="var('x')"), []),
        (generic("relationships", to="ref('e')", field="n"), []),
    ],
)
def test_what_we_might_misread_uses_dbts_sql(test, macros):
    (rule,) = rules_of(test, macros)
    assert "n < 0" in rule.spec["sql"]
    with pytest.raises(InvalidRule, match="dbt compile"):
        rules_of({**test, "compiled_code": None}, macros)


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        (generic("unique", on="far"), "in the database other"),
        (singular("b", sql="from other.main.b"), "reads the database other"),
        (singular("b", sql="with c as (select 1) from c where false"), "reads no table"),
        (singular("b", sql="from information_schema.columns"), "reads no table of its ref"),
        (singular("b", sql="from shop.prod.b"), "deferred"),
        (singular("b", sql="from (select * from shop.main.b where false limit 0)"), "--empty"),
        (singular("b", sql="drop table b"), "not a SELECT"),
        (singular("b", sql_header="set x = 1"), "sql_header"),
        (singular(), "none can own it"),
    ],
)
def test_what_cant_be_a_rule_says_why(test, reason):
    with pytest.raises(InvalidRule, match=reason):
        rules_of(test)


@pytest.mark.parametrize(
    ("kind", "config", "expected"),
    [
        ("unique", {"warn_if": "> 5"}, [("unique", "error", None, None)]),
        ("unique", {"error_if": ">= 5"}, [("unique", "error", 0, 4)]),
        ("unique", {"error_if": "> 2", "warn_if": "> 9"}, [("unique", "error", 2, 2)]),
        ("unique", {"severity": "WARN", "warn_if": ">1"}, [("unique", "warn", 1, None)]),
        ("unique", {"limit": 1}, [("unique", "error", None, None)]),
        ("unique", {"limit": 0}, [("query", "error", None, None)]),
        ("accepted_values", {"error_if": "> 1"}, [("query", "error", 0, 1)]),
        ("unique", {"error_if": "= 2"}, [("query", s, None, None) for s in ("error", "warn")]),
    ],
)
def test_thresholds_become_tolerances_where_they_mean_the_same(kind, config, expected):
    test = generic(kind, **({"values": [1]} if "values" in kind else {}))
    made = rules_of({**test, "config": config})
    policies = [
        (r.kind, r.policy.severity, r.policy.warn_above, r.policy.error_above) for r in made
    ]
    assert policies == expected
    assert [rule.name for rule in made] == ["t", "t__warn"][: len(made)]


@pytest.mark.parametrize("nodes", [[], {"a": 1}, {"a": {}}, {"a": model("a", "a")}])
def test_a_damaged_manifest_is_refused(nodes, tmp_path):
    (path := tmp_path / "m.json").write_text(json.dumps({**document({}), "nodes": nodes}))
    with pytest.raises(InvalidRule, match="is not as dbt writes a manifest"):
        read(path)
