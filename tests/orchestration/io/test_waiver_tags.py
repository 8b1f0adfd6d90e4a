import dagster as dg
import pytest

from dagster_lakechecks import LakeResource, lake_table, rules
from tests.orchestration.runs import values
from tests.support import table

CHECKS = [rules.accepted_range("amount", min=0, name="not, negative"), rules.unique("id")]
TAGS = {"lakechecks/waive": "not__negative", "lakechecks/reason": "agreed refund"}


def assets(ids=(1, 2)):
    @dg.asset(metadata=lake_table(checks=CHECKS))
    def orders():
        return table(id=list(ids), amount=[5, -3])

    @dg.asset(deps=[orders], metadata=lake_table(checks=[rules.row_count(min=5, name="many")]))
    def totals():
        return table(n=[1] * 5)

    return orders, totals


def test_the_rejection_names_the_tags_that_let_the_load_and_its_dependents_through(project):
    assert "lakechecks/waive=not__negative and lakechecks/reason=" in project.run(*assets()).error

    # `many` is not stored until `totals` loads, and is no mistake before that.
    run = project.run(*assets(), tags={**TAGS, "lakechecks/waive": "not__negative, many"})

    assert run.success
    assert set(run.materialized) == {"orders", "totals"}
    waived = run.checks["not__negative"]
    assert (waived.passed, waived.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert values(waived)["waiver"] == "agreed refund"
    assert "Waived: agreed refund." in waived.description
    with project.lake() as lake:
        assert lake.history("orders")[0].waived == {"not, negative": "agreed refund"}


@pytest.mark.parametrize(
    ("ids", "tags", "options", "cause"),
    [
        ((1, 1), TAGS, {}, "waive=not__negative,orders__id__unique"),
        ((1, 2), {**TAGS, "lakechecks/reason": ""}, {}, "needs a reason"),
        ((1, 2), {**TAGS, "lakechecks/waive": "negative"}, {}, "no check 'negative'"),
        ((1, 2), TAGS, {"allow_waivers": False}, "allow_waivers=False"),
    ],
)
def test_what_a_tag_does_not_let_through(project, ids, tags, options, cause):
    project.options |= options
    run = project.run(*assets(ids), tags=tags)
    assert cause in run.error
    assert not run.materialized


def test_the_tags_reach_an_assets_own_sql(project):
    @dg.asset(metadata=lake_table(checks=CHECKS))
    def orders(lake: LakeResource) -> None:
        with lake.gated_connection() as con:
            con.execute("CREATE TABLE orders AS SELECT 1 AS id, -3 AS amount")

    assert not project.run(orders).success
    assert project.run(orders, tags=TAGS).success
    assert project.rows("FROM orders") == [(1, -3)]
