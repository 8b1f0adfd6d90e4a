import operator
import sys
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import duckdb
import pytest

from dagster_lakechecks import ConfigError, InvalidRule, rules
from dagster_lakechecks.rules.formats.odcs.reading import read
from tests.rules.formats.odcs.contracts import HEAD, dirty_orders, write_contract
from tests.support import table


def of_column(folder, fields):
    return read(
        write_contract(folder, f"schema: [{{name: t, properties: [{{name: c, {fields}}}]}}]")
    )


def left_out(imported):
    return [str(each) for each in imported.unenforced if "logicalType," not in each.clause]


def tolerant(limit):
    return {"warn_above": limit, "error_above": limit}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("required: true, primaryKey: true", [rules.not_null("c"), rules.unique("c")]),
        ("physicalName: p, unique: true, required: false", [rules.unique("p")]),
        ("enum: [{value: a}, {value: null}]", [rules.accepted_values("c", ["a"])]),
        ("logicalTypeOptions: {minLength: 0, maxLength: 2}", [rules.length("c", 0, 2)]),
        ("logicalTypeOptions: {dimensions: 3}", [rules.length("c", 3, 3)]),
        ("logicalTypeOptions: {pattern: '^(?:a|b)$'}", [rules.matches("c", "a|b")]),
        (
            "logicalTypeOptions: {exclusiveMinimum: 0}",
            [rules.accepted_range("c", 0, inclusive=False)],
        ),
        (
            "logicalTypeOptions: {minimum: 0, exclusiveMinimum: true, exclusiveMaximum: false}",
            [rules.accepted_range("c", 0, inclusive=False)],
        ),
        (
            "logicalType: date, logicalTypeOptions: {maximum: 2026-01-31}",
            [rules.accepted_range("c", max=date(2026, 1, 31))],
        ),
        ("logicalTypeOptions: {maximum: '9.5'}", [rules.accepted_range("c", max=Decimal("9.5"))]),
        (r'enum: [{value: "\ud83d\ude00"}]', [rules.accepted_values("c", ["\N{GRINNING FACE}"])]),
        ("relationships: [{to: other.id}]", [rules.relationships("c", "other", "id")]),
        ("quality: [{rule: nullCheck}]", [rules.not_null("c")]),
        ("quality: [{rule: validValues, validValues: [1]}]", [rules.accepted_values("c", [1])]),
        ("quality: [{rule: duplicateCount, mustBeLessThan: 1}]", [rules.unique("c")]),
        ("quality: [{metric: rowCount, mustBeBetween: [1, 5]}]", [rules.row_count(2, 4)]),
        (
            "quality: [{metric: nullValues, mustBeLessThan: 5}]",
            [rules.not_null("c", **tolerant(4))],
        ),
        (
            "quality: [{metric: nullValues, mustBeLessThan: 0.7, unit: percent}]",
            [rules.null_rate("c", max=0.007, inclusive=False)],
        ),
        (
            "quality: [{metric: nullValues, mustBe: 0, name: n, description: d, severity: warning,"
            " dimension: tm, businessImpact: b}]",
            [
                rules.not_null(
                    "c", name="n", label="d", severity="warn", dimension="freshness", reason="b"
                )
            ],
        ),
    ],
)
def test_a_clause_becomes_our_own_kind(tmp_path, fields, expected):
    imported = of_column(tmp_path, fields)
    assert (imported["t"], left_out(imported)) == (expected, [])


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ("requierd: true", "t.c requierd: The standard has no such key here. Did you mean 'req"),
        ("primaryKeyPosition: 1", "needs primaryKey"),
        ("logicalTypeOptions: {format: email}", "t.c format: Formats are not checked"),
        ("logicalTypeOptions: {minimun: 1}", "Did you mean 'minimum'"),
        ("logicalTypeOptions: {1: 2}", "no such option"),
        ("logicalTypeOptions: {pattern: '(?=a)'}", "not a regular expression"),
        ("logicalTypeOptions: {exclusiveMaximum: true}", "needs its minimum or maximum"),
        ("logicalType: date, logicalTypeOptions: {minimum: '1.2.2026'}", "ISO 8601"),
        ("items: {properties: [{name: x, required: true}]}", "t.c items.x required: Rules don't"),
        ("map: {value: {required: true}}", "lists and maps"),
        ("relationships: [{to: 'other.yaml#/schema/a/properties/b'}]", "another file"),
        ("relationships: [{to: schema/a/properties/b}]", "has the ids"),
        ("relationships: [{to: [a.x, a.y]}]", "as many properties"),
        ("quality: [{description: Checked by hand}]", "text for people"),
        ("quality: [{type: custom, engine: soda, name: s}]", "quality[0] (s): It is for another"),
        ("quality: [{metric: nullValue, mustBe: 0}]", "Did you mean 'nullValues'"),
        ("quality: [{metric: nullValues}]", "no operator"),
        ("quality: [{metric: nullValues, mustBe: none}]", "not a number"),
        ("quality: [{metric: nullValues, mustBeBetween: [5, 1]}]", "smaller one first"),
        ("quality: [{metric: nullValues, mustBe: 0, unit: kg}]", "rows or percent"),
        ("quality: [{metric: nullValues, mustBe: 0, arguments: {where: x}}]", "no argument"),
        ("quality: [{type: sql, query: DROP TABLE t, mustBe: 0}]", "not a SELECT"),
    ],
)
def test_a_clause_that_is_not_enforced_is_named(tmp_path, fields, said):
    imported = of_column(tmp_path, fields)
    (named,) = left_out(imported)
    assert said in named
    assert imported["t"] == []


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("^.+$", "a b", "a\r"),
        (r"\S\S", "ab", "a\xa0b"),
        (r"^[^\s-]\s[.]\.$", "a\u2009..", "\v .."),
        (r"^[\u0041-\u005A]\\s$", r"B\s", r"b\s"),
        ("^(?s).$", "\n", "ab"),
    ],
)
def test_a_pattern_means_what_it_does_in_ecma_262(tmp_path, pattern, good, bad):
    (rule,) = of_column(tmp_path, f"logicalTypeOptions: {{pattern: '{pattern}'}}")["t"]
    sql = "SELECT regexp_full_match($1, $3), regexp_full_match($2, $3)"
    assert duckdb.execute(sql, [good, bad, rule.spec["pattern"]]).fetchone() == (True, False)
    assert rule.label.endswith(pattern)


@pytest.mark.parametrize("extra", ["severity: dire", "query: SELECT 1, type: library", "filter: x"])
def test_a_part_of_a_clause_that_is_passed_over_is_named(tmp_path, extra):
    imported = of_column(tmp_path, f"quality: [{{metric: nullValues, mustBe: 0, {extra}}}]")
    assert imported["t"] == [rules.not_null("c")]
    assert [extra.partition(":")[0] in named for named in left_out(imported)] == [True]


def test_keys_references_and_latency_go_by_physical_names(tmp_path):
    body = """
team: 7
slaDefaultElement: Lines.At
slaProperties:
  - {property: LY, value: 4, unit: d}
  - {property: latency, value: 1, unit: m}
  - {property: latency, value: 1.5}
  - {property: endOfLife, value: 2042-05-12T09:30:10-08:00}
quality: []
schema:
  - name: Lines
    physicalName: lines
    relationships:
      - {from: [Lines.Order, Lines.n], to: [schema/o/properties/i, Orders.where.n]}
    properties:
      - {name: n, primaryKey: true, primaryKeyPosition: 2}
      - {name: Order, physicalName: order_id, primaryKey: true, primaryKeyPosition: 1}
      - {name: At, physicalName: at_}
    quality: [{name: some, metric: rowCount, mustBeGreaterThan: 0}]
  - name: Orders
    id: o
    physicalName: shop.orders
    properties: [{name: Id, id: i, physicalName: key}]
    quality: [{name: some, metric: rowCount, mustBeGreaterThan: 0}]
"""
    with pytest.warns(UserWarning, match="(?s)quality: The standard.*or months.*a unit.*endOfLife"):
        imported = rules.from_odcs(write_contract(tmp_path, body), schema="raw")
    assert imported["raw.lines"] == [
        *map(rules.not_null, ["order_id", "n"]),
        rules.unique("order_id", "n"),
        rules.relationships(["order_id", "n"], "shop.orders", ["key", "where.n"]),
        rules.row_count(1, name="some"),
        rules.freshness("at_", "4 days"),
    ]
    assert [(rule.name, rule.stem) for rule in imported["shop.orders"]] == [(None, "some")]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        ("version: 2\nmodels: []", "looks like a dbt schema file"),
        ("apiVersion: v2.2.2\nkind: DataContract", "in ODCS v3"),
        ("apiVersion: v1.0.0\nkind: DataProduct", "Give a DataContract"),
        (HEAD + "schema: [", "line 6, is not valid YAML"),
        (HEAD + "schema: [t]", r"schema\[0\]: Input should be a mapping. It is 't'"),
        (HEAD + r'schema: [{name: "t\ud800"}]', r"half a character in 't\\ud800'"),
        (HEAD + "schema: [{properties: []}]", "has no name"),
        (HEAD + "schema: [{name: t, properties: [{name: c, required: maybe}]}]", "t.c required:"),
        (HEAD + "schema: [{name: t, quality: [{arguments: {validValues: [NO]}}]}]", "in quotes"),
    ],
)
def test_a_wrong_file_gets_a_short_error(tmp_path, text, said):
    (tmp_path / "file.yaml").write_text(text)
    with pytest.raises(InvalidRule, match=said):
        rules.from_odcs(tmp_path / "file.yaml")


def test_a_key_twice_in_json_is_refused(tmp_path):
    (tmp_path / "c.json").write_text('{"apiVersion": "v3.1.0", "schema": [], "schema": []}')
    with pytest.raises(InvalidRule, match="'schema' appears twice"):
        rules.from_odcs(tmp_path / "c.json")


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "open_data_contract_standard.model", None)
    with pytest.raises(ConfigError, match=r"dagster-lakechecks\[odcs\]"):
        rules.from_odcs(write_contract(tmp_path, "schema: []"))


@pytest.mark.e2e
def test_clauses_count_the_rows_that_the_standard_means(lake, tmp_path):
    body = """
slaProperties: [{property: latency, value: 1.5, unit: hr, element: at}]
schema:
  - name: it's "t"
    properties:
      - name: s
        logicalTypeOptions: {pattern: 'b+'}
        quality:
          - {name: either, metric: invalidValues, mustBe: 0, arguments: {pattern: '^a|c$'}}
          - {name: no_pair, metric: invalidValues, mustBe: 0, arguments: {pattern: '^(?:a)|(?:c)$'}}
          - name: both
            metric: invalidValues
            mustBe: 0
            arguments: {validValues: ["abc", "x'); --"], pattern: b}
      - name: x
        logicalTypeOptions: {multipleOf: 0.1}
        quality:
          - {name: gone, metric: missingValues, mustBe: 0, arguments: {missingValues: [N/A, 0.3]}}
          - {name: text, metric: missingValues, mustBe: 0, arguments: {missingValues: [NaN]}}
          - {name: nan, type: sql, query: 'SELECT max({property}) FROM {object};', mustNotBe: 0}
          - {name: no_row, type: sql, query: 'SELECT 1 FROM ${table} WHERE false', mustNotBe: 0}
          - {name: as_text, type: sql, query: "SELECT '0.4'", mustBe: 0}
          - name: quoted
            type: sql
            query: |
              -- it's {object}
              SELECT count("{column}") = 3 AND length('{table}') = 8 FROM "{table}"
            mustBe: true
      - {name: l, logicalTypeOptions: {uniqueItems: true, minItems: 1}}
      - name: a
        properties:
          - name: zip
            required: true
            quality: [{name: zips, metric: nullValues, mustBe: 2}]
      - name: at
        quality:
          - name: zero
            metric: missingValues
            mustBe: 0
            arguments: {missingValues: [1970-01-01, '0000-00-00']}
"""
    (checks,) = read(write_contract(tmp_path, body)).values()
    rows = table(
        s=["abc", "a\n", "x'); --", None],
        x=[0.3, 0.35, float("nan"), None],
        l=[[1, 1], [1, None], [], None],
        a=[{"zip": "1"}, {"zip": None}, {"zip": "2"}, None],
        at=[datetime(1970, 1, 1, tzinfo=UTC), datetime.now(UTC) - timedelta(hours=2), None, None],
    )
    report = lake.write(name := 'it\'s "t"', rows, checks=checks, action="flag").report
    assert {r.name.removeprefix(f"{name}__"): r.n_fail for r in report} == {
        **{"s__matches": 2, "either": 1, "no_pair": 1, "both": 2, "x__multipleOf": 2, "gone": 1},
        **{"nan": 1, "no_row": 1, "as_text": 1, "quoted": 0, "l__uniqueItems": 1, "l__length": 1},
        **{"a.zip__not_null": 1, "zips": 0, "zero": 1, "at__freshness": 1, "text": 1},
    }
    lake.rename_column(name, "x", "y")
    assert lake.run_checks()[f"{name}__x__multipleOf"].n_fail == 2


_OPERATORS = {
    "mustBe": operator.eq,
    "mustNotBe": operator.ne,
    "mustBeGreaterThan": operator.gt,
    "mustBeGreaterOrEqualTo": operator.ge,
    "mustBeLessThan": operator.lt,
    "mustBeLessOrEqualTo": operator.le,
    "mustBeBetween": lambda value, ends: ends[0] < value < ends[1],
    "mustNotBeBetween": lambda value, ends: not ends[0] < value < ends[1],
}


@pytest.mark.e2e
def test_each_metric_operator_and_unit_gives_the_verdict_of_plain_python(lake, tmp_path):
    rows = dirty_orders(5, 40).set_column(2, "status", [[None, "", "a", "a", "b"] * 8])
    values = rows["status"].to_pylist()
    present = [value for value in values if value is not None]
    metrics = [
        ({"metric": "nullValues"}, values.count(None)),
        ({"metric": "missingValues"}, values.count(None) + values.count("")),
        (
            {"metric": "invalidValues", "arguments": {"validValues": ["a"]}},
            sum(value != "a" for value in present),
        ),
        ({"metric": "duplicateValues"}, sum(n - 1 for n in Counter(present).values())),
        ({"metric": "rowCount"}, len(values)),
        ({"type": "sql", "query": "SELECT count({property}) FROM {object}"}, len(present)),
    ]
    quality, expected = [], {}
    for fields, count in metrics:
        # missingValues and invalidValues come by their percents in the same way.
        in_rows_only = fields.get("metric") in (None, "rowCount", "missingValues")
        for unit in ["rows"] if in_rows_only else ["rows", "percent"]:
            value = count if unit == "rows" else float(Fraction(100 * count, len(values)))
            for name, holds in _OPERATORS.items():
                near = [value - 0.5, value, value + 0.5]
                for given in [near[:2], near[::2], near[1:]] if "Between" in name else near:
                    quality.append(
                        {**fields, "name": f"q{len(quality)}", "unit": unit, name: given}
                    )
                    expected[quality[-1]["name"]] = "passed" if holds(value, given) else "failed"
    body = {"schema": [{"name": "t", "properties": [{"name": "status", "quality": quality}]}]}
    imported = read(write_contract(tmp_path, body))
    report = lake.write("t", rows, checks=imported["t"], action="flag", dry_run=True).report
    assert left_out(imported) == []
    assert {result.name: result.status for result in report} == expected


def test_a_number_too_small_for_the_digits_is_no_multiple(lake, tmp_path):
    (checks,) = of_column(tmp_path, "logicalTypeOptions: {multipleOf: 0.01}").values()
    rows = table(c=[1e-20, 0.0, 0.07, -19.99, None])
    (result,) = lake.write("t", rows, checks=checks, action="flag").report
    assert (result.n_fail, list(result.sample)) == (1, [{"c": 1e-20}])
