import dagster as dg
import pytest

from dagster_lakechecks import LakeResource, lake_table, rules
from tests.support import table

OPTIONS = lake_table(partition_expr="part", checks=[rules.accepted_range("n", min=0, name="plus")])


def asset(n):
    @dg.asset(partitions_def=dg.StaticPartitionsDefinition(["a", "b"]), metadata=OPTIONS)
    def orders(context):
        return table(part=[context.partition_key], n=[n])

    return orders


@pytest.mark.e2e
def test_a_rejected_partition_is_resent_unless_it_was_loaded_again(project, tmp_path):
    project.options["keep_rejected"] = tmp_path / "kept"
    runs = [project.run(asset(-1), key=key) for key in "ab"]
    ids = [
        run.data("STEP_FAILURE")[0].user_failure_data.metadata["rejection_id"].value for run in runs
    ]
    assert f"kept as the rejection {ids[0]}" in runs[0].error
    shown = runs[0].checks["plus"].description
    assert f"kept as the rejection `{ids[0]}`" in shown
    assert "not kept" not in shown
    assert project.run(asset(5), key="b").success

    def resending(id_):
        @dg.asset
        def mended(lake: LakeResource) -> None:
            with lake.get_lake() as opened:
                opened.resend(id_)

        return project.run(mended, tags={"lakechecks/waive": "plus", "lakechecks/reason": "ok"})

    assert resending(ids[0]).success
    assert "a later load has replaced" in resending(ids[1]).error
    assert project.rows("FROM orders ORDER BY part") == [("a", -1), ("b", 5)]
    with LakeResource(**project.options).get_lake() as lake:
        listed = [(each.run_id, each.resent) for each in lake.rejections("orders")]
    assert listed == [(runs[1].result.run_id, False), (runs[0].result.run_id, True)]
