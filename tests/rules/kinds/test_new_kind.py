"""A kind is one constructor and one class. Nothing else in the package has to know of it."""

import pytest

from dagster_lakechecks import ChecksFailed, InvalidRule, Lake, Rule
from dagster_lakechecks.rules.formats.mappings import from_mapping
from dagster_lakechecks.rules.kinds._kind import KINDS, EvaluatedKind, Measurement, RowKind
from tests.support import rows, table


@pytest.fixture
def new_kinds():
    def even(column, **options):
        return Even.rule([column], f"{column} is even", options, column=column)

    class Even(RowKind, made_by=even):
        def broken(self):
            return f"{self.column} % 2 = 1"

    def light(most, **options):
        return Light.rule([], f"weighs at most {most}", options, most=most)

    class Light(EvaluatedKind, made_by=light):
        def evaluate(self, evidence):
            (weight,) = evidence.rows().sum("n").fetchone()
            return Measurement(weight > self.spec["most"], f"It weighs {weight}.", weight)

    yield even, light
    KINDS.pop("even"), KINDS.pop("light")


def test_a_kind_of_row_rule_gates_quarantines_and_is_counted_in_parts(lake, new_kinds):
    rule = from_mapping({"rule": "even", "column": "n", "action": "quarantine"})
    lake.write("t", table(n=[2, 3, 4]), checks=[rule])
    assert rows(lake, "FROM t ORDER BY n") == [(2,), (4,)]
    assert lake.write("t", table(n=[6]), mode="append").report["t__n__even"].method == "incremental"
    with pytest.raises(ChecksFailed, match="fail_fast stopped"):
        lake.write("t", table(n=[7]), mode="append", action="reject", fail_fast=True)


def test_a_kind_with_no_view_judges_the_table_in_a_load_and_outside_one(lake, new_kinds):
    _, light = new_kinds
    lake.write("t", table(n=[4]), checks=[light(5)])
    with pytest.raises(ChecksFailed, match="It weighs 6"):
        lake.write("t", table(n=[2]), mode="append")
    with pytest.raises(ChecksFailed, match="It weighs 9"), lake.transaction() as tx:
        tx.sql("UPDATE t SET n = 9")
    result = lake.run_checks()["t__light"]
    assert (result.status, result.value, result.scope, result.n_checked) == (
        "passed",
        4,
        "table",
        1,
    )
    assert lake.verify().problems == ()
    with pytest.raises(ChecksFailed, match=r"t__light.*errored"):
        lake.write("t", table(m=[1]), on_schema_change="follow")


def test_a_kind_that_is_not_known_is_never_taken_for_another(lake, lake_options, new_kinds):
    with pytest.raises(InvalidRule, match="'odd', that is not known"):
        lake.write("t", table(n=[1]), checks=[Rule("odd", {}, "odd", "n is odd")])
    lake.write("t", table(n=[1]), checks=[new_kinds[1](5)])
    with pytest.MonkeyPatch.context() as earlier_release, Lake(**lake_options) as other:
        earlier_release.delitem(KINDS, "light")
        with pytest.raises(ChecksFailed, match="unsupported"):
            other.write("t", table(n=[1]), mode="append")
