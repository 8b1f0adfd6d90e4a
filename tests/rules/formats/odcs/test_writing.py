import json
from datetime import date
from decimal import Decimal

import jsonschema
import pytest
import yaml
from open_data_contract_standard.model import OpenDataContractStandard

from dagster_lakechecks import Lake, rules
from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.cli import main
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.rulebook.portable import _respelled
from dagster_lakechecks.rules.formats.odcs.reading import read
from dagster_lakechecks.rules.formats.odcs.writing import as_yaml, contract_of
from dagster_lakechecks.rules.kinds._kind import KINDS, kind_of
from tests.rules.formats.odcs.contracts import dirty_orders
from tests.support import outside, table

ORDERS = TableName("shop", "orders")
PLAIN = [
    rules.not_null("id"),
    rules.unique("id"),
    rules.accepted_range("amount", 0, 100, inclusive=False),
    rules.accepted_range("day", date(2020, 1, 1)),
    rules.length("status", 4, 4),
    rules.matches("status", "open|paid"),
    rules.relationships("customer", "customers", "id"),
    rules.freshness("day", "100 years"),
    rules.accepted_values("status", ["open", "paid", "it's"], action="quarantine", sample=1),
    rules.null_rate("amount", max=0.1, severity="warn", reason="Billing needs it"),
    rules.row_count(10, 19),
    rules.unique("id", "customer", name="one line each"),
    rules.not_null("status", warn_above=1, error_above=3),
    rules.matches("status", "[a-z]+.", name="lower", error_above="10%"),
    rules.not_null('odd "name"', warn_above=2, error_above=2, severity="warn"),
]
IN_SQL = [
    rules.not_null("day", "price", listing=["id"]),
    rules.not_null("address.zip", warn_above=0.05, error_above=0.2),
    rules.not_null("amount", where="status = 'paid' -- {x}"),
    rules.unique("id", name="few_keys", error_above=1),
    rules.not_unique("id"),
    rules.accepted_range("price", Decimal("0.10")),
    rules.accepted_range("day", max="2026-01-18", name="text_date"),
    rules.aggregate("amount", "quantile", quantile=0.9, max=30, by="customer"),
    rules.no_gaps("day", every="1 day"),
    rules.no_gaps("id", every=3, by="customer"),
    rules.group_row_count("customer", min=5),
    rules.concatenation('odd "name"', "status", severity="warn"),
    rules.expression("cheap", "amount < 100", action="flag"),
    rules.query("big", "FROM orders WHERE amount > 100"),
    rules.query("cte", "WITH orders AS (FROM shop.orders LIMIT 0) FROM shop.orders WHERE id = 50;"),
    rules.relationships("customer", "main.people", "id", guard_parent=False, name="known"),
    rules.equal_row_count("customers"),
    rules.freshness("day", "1 month", name="recent"),
]
ABOUT_LOADS = [
    rules.batch_size(max=19),
    rules.deadline("06:00", timezone="Europe/Berlin"),
    rules.volume_change(max_drop=0.01, min_history=1, same_weekday=True),
    rules.row_count(min=20, per="partition"),
]


def load(lake, seed):
    """Gives each check's verdict."""
    rows, day = dirty_orders(seed, 20 - seed % 2), date(2026, 1, 1)
    commit = lake.write(ORDERS, rows, mode="replace", action="flag", business_date=day)
    return sorted((r.label, r.name, r.status, "" if r.ok else r.severity) for r in commit.report)


def errors(verdicts):
    return [label for label, *_, level in verdicts if level == "error"]


def new_lake(path):
    lake = Lake(path)
    with lake.transaction() as tx:
        for name in ("shop.customers", "people"):
            tx.write(name, table(id=list(range(3)) * 6 + [0, 1]))
        tx.write(ORDERS, dirty_orders(0))
    return lake


@pytest.mark.e2e
def test_an_exported_contract_is_valid_and_gives_the_same_verdicts(tmp_path, capsys):
    declared, file = [*PLAIN, *IN_SQL, *ABOUT_LOADS], tmp_path / "orders.yaml"
    assert {rule.kind for rule in declared} == KINDS.keys() - {"view", "python"}

    def command(lake, *arguments):
        main([*map(str, arguments), "--path", str(tmp_path / lake), "--json"])
        return json.loads(capsys.readouterr().out)

    with (
        new_lake(tmp_path / "first") as first,
        new_lake(tmp_path / "second") as second,
        new_lake(tmp_path / "third") as third,
    ):
        first.add_checks(ORDERS, declared)
        outside(first, "CREATE VIEW checks.theirs AS FROM shop.orders WHERE orders.amount <= 0")
        outside(first, "CREATE VIEW checks.joined AS FROM shop.orders ANTI JOIN people USING (id)")
        for name in ("theirs", "joined"):
            outside(first, f"COMMENT ON VIEW checks.{name} IS '{name}'")
        first.set_policy("theirs", warn_above=1, error_above="10%")
        first.set_policy("cheap", severity="warn")
        command("first", "export", "shop.orders", "--out", file)
        contract = yaml.safe_load(file.read_text())
        jsonschema.validate(contract, json.loads(OpenDataContractStandard.json_schema()))
        imported = command("second", "import", file)
        assert [each["clause"] for each in imported["unenforced"]] == [
            "orders logicalType, physicalType"
        ]

        # What another tool sees: the standard's clauses alone.
        (orders,) = contract["schema"]
        for element in (orders, *orders["properties"]):
            for clause in element.get("quality", ()):
                clause.pop("customProperties", None)
        in_sql = [clause for clause in orders["quality"] if clause.get("type") == "sql"]
        assert len(in_sql) == len(IN_SQL) + 2
        (tmp_path / "bare.json").write_text(json.dumps(contract))
        command("third", "import", tmp_path / "bare.json")

        seen = set()
        for seed in range(1, 3):
            verdicts = load(first, seed)
            assert load(second, seed) == verdicts
            assert errors(load(third, seed)) == errors(verdicts)
            seen |= {verdict[2:] for verdict in verdicts}
        assert seen >= {("passed", ""), ("failed", "warn"), ("failed", "error")}

        names = [check.name for check in first.list_checks()]
        changes = command("first", "import", file)["changes"]
        assert [check.name for check in first.list_checks()] == names
        changed = {each["name"] for each in changes if each["change"] != "keep"}
        assert changed == {"theirs", "joined"}  # they were no rules
        assert not command("first", "import", file)["changed"]


@pytest.mark.parametrize(
    ("sql", "spelled"),
    [
        ("WITH w AS (FROM lake.shop.orders) FROM w", "WITH w AS (FROM {object}) FROM w"),
        (
            "WITH orders AS (x) FROM lake.shop.orders",
            "WITH orders AS (x) FROM shop.orders",
        ),
    ],
)
def test_a_view_follows_its_contract_to_another_schema_unless_a_cte_has_the_name(sql, spelled):
    assert _respelled(sql, "lake", ORDERS, "{object}") == spelled


def test_an_edit_of_the_standards_clause_wins_over_our_own_copy_of_the_rule(tmp_path):
    rule = rules.not_null("id", warn_above=1, error_above=3)
    spelled = [(rule, kind_of(rule, ORDERS).view())]
    text, file = as_yaml(contract_of(ORDERS, [Column("id", "BIGINT")], spelled)), tmp_path / "c.yml"

    def edited(old, new):
        assert old in text
        file.write_text(text.replace(old, new))
        imported = read(file)
        return imported[ORDERS][0].policy, " ".join(map(str, imported.unenforced))

    assert edited("", "")[0] == rule.policy
    assert edited("severity: error", "severity: warning")[0].severity == "warn"
    assert edited("warn_above: 1", "warn_above: 2")[0].warn_above == 2
    policy, said = edited("mustBeLessOrEqualTo: 3", "mustBe: 0")
    assert (policy.has_tolerance, "edited after it was exported" in said) == (False, True)
