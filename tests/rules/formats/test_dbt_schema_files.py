import pytest

from dagster_lakechecks import InvalidRule, rules
from dagster_lakechecks.rules.formats.dbt.reading import read

CONTRACTS = """
models:
  - name: customers
    config: {contract: {enforced: true}}
    columns: [{name: id, constraints: [{type: primary_key, name: pk}]}]
  - name: orders
    config: {contract: {enforced: true}}
    constraints:
      - {type: unique, columns: [id, line]}
      - {type: foreign_key, name: fk1, columns: [buyer], to: ref('customers'), to_columns: [id]}
      - {type: foreign_key, name: fk2, columns: [buyer], expression: 'crm."Buyers" (key)'}
      - {type: custom, name: odd, expression: whatever}
    columns:
      - name: buyer
        constraints:
          - {type: check, name: positive, expression: buyer > 0}
          - {type: foreign_key, name: fk3, expression: customers}
  - name: loose
    columns: [{name: id, constraints: [{type: not_null}]}]
"""
SOURCES = """
sources:
  - name: raw
    loaded_at_field: seen
    freshness: {warn_after: {count: 1, period: hour}, error_after: {count: 2, period: day}}
    tables:
      - {name: a, identifier: A1, config: {freshness: {warn_after: null, filter: live}}}
      - name: b
        freshness: null
        columns: [{name: id, tests: [{relationships: {to: "ref('m')", field: id}}]}]
      - {name: c, loaded_at_field: null}
      - {name: d, freshness: null, meta: {external_location: d.csv}, tests: [not_null]}
"""


@pytest.fixture
def reading(tmp_path):
    def read_text(text, **options):
        (tmp_path / "schema.yml").write_text(text)
        return read(tmp_path / "schema.yml", **options)

    return read_text


def on_id(*tests, more=""):
    return f"models: [{{name: m, {more} columns: [{{name: id, tests: [{', '.join(tests)}]}}]}}]"


def with_freshness(text, key="freshness"):
    return f"sources: [{{name: s, tables: [{{name: t, loaded_at_field: x, {key}: {{{text}}}}}]}}]"


def left_out(imported):
    return dict(imported.unenforced)


@pytest.mark.parametrize(
    "test",
    [
        "{accepted_values: {values: [a, b], severity: warn, where: x, description: Known}}",
        "{accepted_values: {arguments: {values: [a, b]}, description: Known,"
        " config: {severity: warn, where: x}}}",
        "{test_name: accepted_values, values: [a, b], description: Known, severity: warn,"
        " config: {where: x}}",
    ],
)
def test_each_syntax_gives_the_same_rule(test, reading):
    options = {"name": "accepted_values_m_id__a__b", "label": "Known", "where": "x"}
    expected = rules.accepted_values("id", ["a", "b"], severity="warn", **options)
    assert dict(reading(on_id(test))) == {"m": [expected]}


def test_names_are_lake_wide(reading):
    text = on_id("unique", "{unique: {where: x}}", more="config: {schema: marts, alias: wide},")
    names = [rule.name for rule in reading(text, schema="dev")["dev_marts.wide"]]
    assert names == ["dev_marts__unique_m_id", "dev_marts__unique_m_id__2"]


def test_what_is_disabled_gives_no_rule(reading):
    assert dict(reading(on_id("{unique: {config: {enabled: false}}}"))) == {"m": []}
    imported = reading(on_id("unique", more="config: {enabled: false},"))
    assert (dict(imported), imported.unenforced) == ({}, [])


def test_the_constraints_of_an_enforced_contract_become_rules(reading):
    imported = reading(CONTRACTS)
    assert imported["customers"] == [
        rules.unique("id", name="pk"),
        rules.not_null("id", name="pk__not_null"),
    ]
    assert imported["orders"] == [
        rules.relationships("buyer", "customers", "id", name="fk1"),
        rules.relationships("buyer", "crm.Buyers", "key", name="fk2"),
        rules.relationships("buyer", "customers", "id", name="fk3"),
        rules.expression("positive", "buyer > 0", dimension="validity"),
        rules.unique("id", "line", name="unique_constraint_orders_id_line"),
    ]
    assert left_out(imported).keys() == {"odd", "not_null_constraint_loose_id"}


def test_a_versions_column_replaces_constraints_and_adds_tests(reading):
    imported = reading("""
        models:
          - name: m
            config: {contract: {enforced: true}}
            columns: [{name: id, constraints: [{type: not_null}], tests: [unique]}]
            versions: [{v: 1}, {v: 2, columns: [{name: id}]}]
    """)
    kinds = {table: [rule.kind for rule in made] for table, made in imported.items()}
    assert kinds == {"m_v1": ["not_null", "unique"], "m_v2": ["unique"]}


def test_sources_bring_their_tests_and_their_freshness(reading):
    imported = reading(SOURCES)
    fresh = rules.freshness("seen", "2 days", where="live", name="raw__source_freshness_raw_a")
    assert imported["raw.A1"] == [fresh]
    (related,) = imported["raw.b"]
    assert related.name == "raw__source_relationships_raw_b_id__id__ref_m_"
    assert related.spec["to"] == ["main", "m"]
    assert left_out(imported).keys() == {
        "raw__source_freshness_raw_c",
        "raw__source_freshness_raw_c__warn",
        "source_not_null_raw_d_",
    }


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (on_id("not_nul"), "Did you mean 'not_null'"),
        (on_id("accepted_values"), "missing a required argument: 'values'"),
        (on_id("{accepted_values: {values: []}}"), "must be a list"),
        (on_id('{accepted_values: {values: ["it\'s"]}}'), "can't read the SQL"),
        (on_id("{unique: {severity: fatal}}"), "must be error or warn"),
        (on_id("{unique: {where: \"d = '{{ run_started_at }}'\"}}"), "Only dbt can work out"),
        (on_id("{unique: {enabled: '{{ false }}'}}"), "Only dbt can work out"),
        (on_id("unique", more="config: {schema: '{{ x }}'},"), "placed by Jinja"),
        (on_id("unique", more="config: {database: x},").replace("[", "[{name: a},", 1), "base x"),
        (on_id("unique").replace("tests", "test"), "Did you mean 'tests'"),
        (on_id("unique").replace("columns", "colums"), "Did you mean 'columns'"),
        ("models: [{name: m, config: {tests: [unique]}}]", "under `config`"),
        (with_freshness("warn_after: {count: 1, period: day}", "freshnes"), "mean 'freshness'"),
        (with_freshness("error_afer: {count: 1, period: day}"), "error_afer: A freshness has only"),
        (with_freshness("error_after: {cont: 1, period: day}"), "needs a count"),
        (with_freshness("error_after: {count: 1}"), "a period of minute"),
        (
            "models: [{name: m, config: {contract: {enforced: true}}, constraints:"
            " [{type: foreign_key, columns: [a], expression: '{{ target.schema }}.p (id)'}]}]",
            "Only dbt can work out its expression",
        ),
        ("unit_tests: [{name: u}]", "made-up rows"),
    ],
)
def test_what_is_not_enforced_is_named_in_a_warning(text, reason, tmp_path):
    (tmp_path / "schema.yml").write_text(text)
    with pytest.warns(UserWarning, match=reason):
        assert not any(rules.from_dbt(tmp_path / "schema.yml").values())


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "is empty"),
        ("name: shop\nprofile: shop\nmodels: {}", "looks like a dbt_project.yml"),
        ("apiVersion: v3\nkind: DataContract", "looks like an ODCS contract"),
        ("models: {name: m}", "models must be a list"),
        ("models: [m]", "model 1: it must be a mapping"),
        ("models: [{columns: []}]", "model 1: it has no `name`"),
        ("models: [{name: m, versions: [{v: 1, columns: [{tests: [unique]}]}]}]", "no `name`"),
        ("sources: [{name: s, tests: [unique]}]", "belong under its `tables`"),
        ("models: [{name: m}, {name: m}]", "described twice"),
        ("models: [{name: m, config: 1}]", "config must be a mapping"),
        (on_id("{accepted_values: null, values: [a]}"), "column id, a test: .* Indent"),
        (on_id("{accepted_values: [a]}"), "accepted_values must be a mapping"),
    ],
)
def test_a_wrong_file_gets_a_short_error(text, error, reading):
    with pytest.raises(InvalidRule, match=error):
        reading(text)


@pytest.mark.parametrize("given", [".", "sql"])
def test_a_project_names_what_only_dbt_can_apply(given, tmp_path):
    files = {
        "dbt_project.yml": "name: shop\nmodel-paths: [sql]\ndata_tests: {+severity: warn}\n"
        "models: {shop: {+materialized: table, marts: {+schema: marts}}}",
        "sql/deep/m.yaml": on_id("unique", "not_null"),
        "sql/deep/m.sql": "{{ config(pre_hook=f('x'), alias='wide') }} select schema = 1",
        "tests/positive.sql": "select 1",
        "tests/generic/own.sql": "{% test unique(model, column_name) %}{% endtest %}",
        "target/stale.yml": on_id("unique"),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    imported = read(tmp_path / given)
    assert [rule.name for rule in imported["m"]] == ["not_null_m_id"]
    assert left_out(imported).keys() == {
        "unique_m_id",
        "dbt_project.yml, data_tests.+severity",
        "dbt_project.yml, models.shop.marts.+schema",
        "sql/deep/m.sql, alias",
        "the singular test positive",
    }
    with pytest.raises(InvalidRule, match="holds no schema file"):
        read(tmp_path / "tests")
