"""Renaming and dropping through `Lake`."""

import json
from datetime import date, timedelta

import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, Lake, rules
from dagster_lakechecks.cli import main
from tests.plain import ask
from tests.support import latest_snapshot, outside, rows, table


def names(lake):
    return [check.name for check in lake.list_checks()]


def stopped_by(lake, name, source):
    with pytest.raises(ChecksFailed) as caught:
        lake.write(name, source, mode="append")
    return [(r.name, r.status) for r in caught.value.report if r.rejects]


def refusal(lake, action, *arguments):
    before = latest_snapshot(lake)
    with pytest.raises(ConfigError) as caught:
        action(*arguments)
    assert latest_snapshot(lake) == before
    return str(caught.value)


@pytest.fixture
def orders(lake):
    """Sealed, with a row in quarantine, a load id, a stored policy and a flagged row."""
    checks = [
        rules.unique("id", severity="warn"),
        rules.accepted_range("n", min=0, action="quarantine", where="orders.id > 0"),
        rules.expression("small", "n < 100", action="flag"),
    ]
    batch = table(id=[1, 2, 3], n=[5, -1, 100])
    lake.write("orders", batch, mode="append", load_id="first", checks=checks, description="All")
    lake.set_policy("orders__id__unique", severity="error", reason="agreed")
    lake.seal("orders")


@pytest.mark.every_catalog
@pytest.mark.e2e
def test_a_table_and_a_column_take_all_that_is_theirs_along(lake, lake_options, orders):
    commit = lake.rename_table("orders", "Sales")
    assert commit.writes[0].schema_changes == ("renamed orders to Sales",)
    lake.rename_column("sales", "N", "net amount")
    lake.rename_column("sales", "id", "key")
    assert names(lake) == ["sales__key__unique", "sales__net amount__accepted_range", "small"]
    assert lake.list_checks()[0].policy.reason == "agreed"
    assert lake.failing_rows("small").fetchall() == [(3, 100)]
    again = table(key=[1], **{"net amount": [1]})
    assert stopped_by(lake, "sales", again) == [("sales__key__unique", "failed")]
    assert lake.write("sales", again, mode="append", load_id="first").writes[0].already_loaded
    with pytest.raises(Exception, match=r"main\.sales is sealed"):
        ask(lake_options, "INSERT INTO sales VALUES (1, 1)")
    aside = 'SELECT key, "net amount", _lakechecks_rules FROM _quarantine.main__sales'
    assert ask(lake_options, aside) == [(2, -1, ["sales__net amount__accepted_range"])]
    lake.retry_quarantined("sales", fix={"net amount": "7"})
    assert ask(lake_options, "FROM sales ORDER BY 1") == [(1, 5), (2, 7), (3, 100)]
    assert [entry.rows for entry in lake.history("sales")][-1] == 2
    assert lake.verify().status == "verified"

    lake.write("orders", again, mode="append", load_id="first")  # a stranger to all of that
    assert ask(lake_options, "INSERT INTO orders FROM orders") == [(1,)]


@pytest.mark.every_catalog
def test_a_dropped_table_leaves_nothing_behind(lake, lake_options, orders):
    assert lake.drop_table("orders").writes[0].schema_changes == ("dropped",)
    assert names(lake) == []
    left = "SELECT table_name FROM duckdb_tables() WHERE database_name = 'lake' ORDER BY 1"
    assert ask(lake_options, left) == [("loads",), ("rules",), ("seals",)]
    for own in ("loads", "rules", "seals"):
        assert rows(lake, f"FROM _lakechecks.{own}") == []
    assert lake.verify().status == "verified"
    ask(lake_options, "CREATE TABLE orders AS SELECT 1 AS id")


def every_kind(x, parent):
    return [
        rules.not_null("k", x, listing=[x]),
        rules.unique(x, label="x is our key"),
        rules.not_unique("k", by=x, severity="warn"),
        rules.accepted_values(x, [1, 2]),
        rules.accepted_range("day", min=date(2020, 1, 1), listing=x),
        rules.aggregate(x, "quantile", quantile=0.5, max=9),
        rules.null_rate(x, max=0.5, by=["k", x]),
        rules.no_gaps("day", every=timedelta(days=1), by=x),
        rules.no_gaps(x, every=1),
        rules.concatenation("k", of=[x]),
        rules.group_row_count(x, max=5),
        rules.relationships(x, to=parent, field=x),
        rules.equal_row_count(f"main.{parent}"),
        rules.batch_size(max=5),
    ]


@pytest.mark.e2e
def test_each_rule_becomes_what_would_be_declared_for_the_new_names(lake):
    lake.write("t", table(k=[1], x=[1], day=[date(2024, 1, 1)]), checks=every_kind("x", "t"))
    lake.rename_column("t", "x", "a__b")
    lake.rename_table("t", "u")
    expected = {rule.name_on(lake.list_checks()[0].owner): rule for rule in every_kind("a__b", "u")}
    assert {check.name: check.rule for check in lake.list_checks()} == expected


def test_fields_of_a_struct_and_rules_with_no_view_follow(lake):
    checks = [
        rules.not_null("address.zip", "address.own"),
        rules.null_rate("address.zip", max=0, per="partition", where="t.address IS NOT NULL"),
    ]
    lake.write("t", table(address=[{"zip": 1}], **{"address.own": [1]}), checks=checks)
    counted = rules.equal_row_count("t", per="partition", name="as_many")
    parent = rules.relationships("zip", to="t", field="address.zip", name="known")
    lake.write("child", table(zip=[1]), checks=[counted, parent])
    lake.rename_column("t", "address", "addr")
    lake.rename_table("t", "u")
    assert stopped_by(lake, "u", table(addr=[{"zip": 1}, {"zip": None}])) == [
        ("u__addr.zip__address.own__not_null", "failed"),
        ("u__addr.zip__null_rate__per_partition", "failed"),
    ]
    assert stopped_by(lake, "child", table(zip=[1, 2])) == [
        *(("as_many", "failed"), ("known", "failed"))
    ]
    assert "the rule as_many of child reads u" in refusal(lake, lake.drop_table, "u")


def test_other_tables_rules_follow_their_parent_and_keep_it_from_being_dropped(lake):
    lake.write("shop.buyers", table(id=[1, 2]))
    checks = [
        rules.relationships("id", to="buyers"),
        rules.equal_row_count("buyers"),
        rules.query("late", "FROM orders o JOIN buyers ON o.id = buyers.id WHERE buyers.id > 2"),
    ]
    lake.write("shop.orders", table(id=[1, 2]), checks=checks)
    lake.rename_table("shop.buyers", "clients")
    lake.rename_column("shop.clients", "id", "key")
    assert names(lake) == [
        *("late", "shop__orders__clients__equal_row_count", "shop__orders__id__relationships")
    ]
    with pytest.raises(ChecksFailed, match="shop__orders__id__relationships"):
        lake.write("shop.clients", table(key=[1, 3]))
    assert "the rule late of shop.orders reads shop.clients" in refusal(
        lake, lake.drop_table, "shop.clients"
    )


@pytest.mark.e2e
def test_what_would_break_another_clients_view_is_refused_by_name(lake):
    lake.write("t", table(id=[1], n=[1], free=[1]), checks=[rules.not_null("id")])
    lake.write("u", table(id=[1], free=[1]))
    outside(
        lake,
        """CREATE VIEW everything AS FROM t;
        CREATE VIEW checks.positive AS SELECT 1 FROM everything WHERE n < 0;
        CREATE VIEW joined AS SELECT u.free FROM u WHERE EXISTS (FROM t WHERE id = u.id);
        CREATE VIEW by_text AS FROM query_table('u');
        CREATE MACRO all_of_t() AS TABLE FROM t""",
    )
    for said in (refusal(lake, lake.rename_table, "t", "v"), refusal(lake, lake.drop_table, "t")):
        for name in ("view everything", "view checks.positive", "view joined", "macro all_of_t()"):
            assert f"the {name} reads t" in said
    assert "checks.positive names the column n" in refusal(lake, lake.rename_column, "t", "n", "m")
    # It would still bind, and compare u.id with itself.
    assert "the view joined" in refusal(lake, lake.rename_column, "t", "id", "key")
    lake.rename_column("t", "free", "loose")
    assert lake.sql("FROM everything").columns == ["id", "n", "loose"]
    outside(lake, "DROP VIEW joined")
    assert "the view by_text would break" in refusal(lake, lake.rename_table, "u", "v")


def test_a_rule_that_cant_be_carried_is_refused_by_name(lake, lake_options):
    lake.write("u", table(id=[1], g=[1]))
    checks = [
        rules.query("joined", "FROM t JOIN u USING (id) WHERE false"),
        rules.equal_row_count("u", by="g", name="as_many"),
        rules.not_null("n", severity="warn"),
    ]
    lake.write("t", table(id=[1], g=[1], n=[1]), checks=checks)
    assert "rule joined of t names the column id" in refusal(
        lake, lake.rename_column, "t", "id", "k"
    )
    assert "rule as_many of t takes g for" in refusal(lake, lake.rename_column, "u", "g", "h")
    lake.add_checks("u", rules.unique("id", name="v__n__not_null"))
    assert "take the name v__n__not_null" in refusal(lake, lake.rename_table, "t", "v")
    with Lake(**lake_options, severities={"t__n__not_null": "error"}) as strict:
        assert "would become t__m__not_null" in refusal(lake, strict.rename_column, "t", "n", "m")


@pytest.mark.e2e
def test_bad_names_are_refused(lake):
    lake.write("t", table(a=[1], b=[2]), checks=[rules.not_null("a")])
    lake.write("u", table(a=[1]))
    for action, arguments, cause in [
        (lake.rename_table, ("t", "U"), "the lake already has U"),
        (lake.rename_table, ("tt", "v"), "no table tt"),
        (lake.rename_table, ("t", "other.t"), "can't move t to the schema other"),
        (lake.rename_table, ("t", "{DATA_PATH}"), "placeholder"),
        (lake.rename_table, ("_lakechecks.rules", "v"), "the library's own"),
        (lake.rename_column, ("t", "a", "B"), "t already has B"),
        (lake.rename_column, ("t", "c", "d"), "no column 'c'"),
        (lake.rename_column, ("t", "a", ""), "empty"),
        (lake.rename_column, ("t", "a", "_lakechecks_run_id"), "columns of a quarantine"),
        (lake.drop_table, ("v",), "no table v"),
    ]:
        assert cause in refusal(lake, action, *arguments)
    assert not lake.rename_table("t", "t").changed
    lake.rename_table("t", "T")
    lake.rename_column("T", "a", "A")
    assert (names(lake), lake.sql("FROM t").columns) == (["T__A__not_null"], ["A", "b"])


@pytest.mark.e2e
def test_nothing_of_an_earlier_table_or_column_of_the_new_name_is_mixed_in(lake):
    for name in ("t", "u"):
        check = rules.accepted_range("n", min=0, action="quarantine")
        lake.write(name, table(n=[1, -1], m=[1, 2]), mode="append", load_id=name, checks=[check])
    lake.drop_checks("u__n__accepted_range")
    outside(lake, "DROP TABLE u; ALTER TABLE t DROP m")
    assert "values in a column m" in refusal(lake, lake.rename_column, "t", "n", "m")
    assert "_quarantine.main__u holds" in refusal(lake, lake.rename_table, "t", "u")
    outside(lake, "DELETE FROM _quarantine.main__u; UPDATE _quarantine.main__t SET m = NULL")
    lake.rename_table("t", "u")
    lake.rename_column("u", "n", "m")
    assert rows(lake, "SELECT m FROM _quarantine.main__u") == [(-1,)]
    assert lake.write("u", table(m=[3]), mode="append", load_id="u").writes[0].rows == 1


@pytest.mark.e2e
def test_load_ids_and_usual_volumes_outlast_a_rename(lake_options):
    check = rules.volume_change(max_drop=0.5, min_history=1)
    with Lake(**lake_options) as lake:
        lake.write("t", table(n=[1, 2, 3]), mode="append", load_id="a", checks=[check])
    with Lake(**lake_options) as lake:
        lake.rename_table("t", "u")
        assert stopped_by(lake, "u", table(n=[1])) == [("u__volume_change", "failed")]
        lake.write("u", table(n=[4, 5, 6]), mode="append")
        lake.upkeep(keep=timedelta(0), grace=timedelta(0))
        assert lake.write("u", table(n=[1]), mode="append", load_id="a").writes[0].already_loaded


def test_a_lake_that_requires_checks_renames_a_table_with_none(lake, lake_options):
    lake.write("t", table(n=[1]))
    with Lake(**lake_options, require_checks=True) as strict:
        assert strict.rename_table("t", "u").changed


def test_a_rule_whose_table_is_gone_is_listed_and_its_error_says_to_drop_it(lake, capsys, tmp_path):
    lake.write("parent", table(id=[1]), checks=[rules.not_null("id")])
    checks = [rules.relationships("id", to="parent", name="known"), rules.batch_size(max=9)]
    lake.write("child", table(id=[1]), checks=checks)
    assert lake.list_checks(left_behind=True) == []
    outside(lake, "DROP TABLE child")
    assert [c.name for c in lake.list_checks(left_behind=True)] == ["child__batch_size", "known"]
    assert main(["list", "--left-behind", "--json", "--path", str(tmp_path / "lake")]) == 0
    assert [c["name"] for c in json.loads(capsys.readouterr().out)] == [
        "child__batch_size",
        "known",
    ]
    with pytest.raises(
        ChecksFailed, match=r"child is gone. Drop the rule with drop_checks\('known"
    ):
        lake.write("parent", table(id=[2]))


@pytest.mark.e2e
@pytest.mark.parametrize("backend", ["sqlite", "duckdb"])
def test_tables_that_share_a_quarantine_keep_their_own_rows(lake):
    for name, bad in (("a__b.c", -1), ("a.b__c", -2)):
        check = rules.accepted_range("n", min=0, action="quarantine", name=f"rule{bad}")
        lake.write(name, table(n=[1, bad]), checks=[check])
    assert "of another table too" in refusal(lake, lake.rename_column, "a__b.c", "n", "m")
    lake.drop_table("a.b__c")
    lake.rename_table("a__b.c", "d")
    lake.retry_quarantined("a__b.d", fix={"n": "n * -5"})
    assert rows(lake, "FROM a__b.d ORDER BY n") == [(1,), (5,)]


@pytest.mark.e2e
def test_a_rename_that_undoes_an_alter_table_finds_what_that_left_behind(lake):
    check = rules.accepted_range("n", min=0, action="quarantine")
    lake.write("t", table(n=[1, -1]), mode="append", load_id="a", checks=[check])
    outside(lake, "ALTER TABLE t RENAME TO u")
    lake.write("u", table(n=[2]), mode="append", load_id="b")
    lake.rename_table("u", "t")
    for load_id in "ab":
        assert (
            lake.write("t", table(n=[9]), mode="append", load_id=load_id).writes[0].already_loaded
        )
    lake.retry_quarantined("t", fix={"n": "3"})
    assert rows(lake, "FROM t ORDER BY 1") == [(1,), (2,), (3,)]
    assert names(lake) == ["t__n__accepted_range"]


@pytest.mark.e2e
def test_a_column_with_a_dot_does_not_take_the_place_of_a_field(lake):
    source = table(**{"s": [{"b": 1}], "a.b": [1], "c": [1]})
    lake.write("t", source, checks=[rules.not_null("s.b")])
    assert "a.b for the field s.b" in refusal(lake, lake.rename_column, "t", "s", "a")
    assert "s.b for the field s.b" in refusal(lake, lake.rename_column, "t", "c", "s.b")
    lake.rename_column("t", "s", "z")
    assert names(lake) == ["t__z.b__not_null"]


@pytest.mark.e2e
def test_a_rule_that_names_its_table_in_text_stops_the_rename(lake):
    lake.write("t", table(n=[1]), checks=[rules.query("r", "FROM query_table('t') WHERE n < 0")])
    assert "would break" in refusal(lake, lake.rename_table, "t", "u")
