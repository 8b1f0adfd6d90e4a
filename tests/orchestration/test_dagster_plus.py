import re

import dagster as dg
import pytest

from dagster_lakechecks import lake_table, rules
from tests.support import ROOT, table

ON_BOTH = pytest.mark.parametrize("deployment", ["Dagster+", "open source"], indirect=True)
ENOUGH = [rules.batch_size(min=2, name="enough", severity="warn")]
# Each was read in dagster-cloud 1.13.27. Read a new one there before you add it.
CALLS = """all_logs fetch_materializations fetch_run_status_changes get_run_by_id get_run_records
    get_run_record_by_id event_log_storage get_asset_check_summary_records
    get_latest_asset_check_execution_by_key get_asset_check_execution_history"""


def test_only_known_calls_go_to_the_instance():
    files = (ROOT / "dagster_lakechecks" / "orchestration").rglob("*.py")
    source = "\n".join(file.read_text() for file in files)
    called = re.findall(r"(?:(?<=\binstance\.)|(?<=storage\.))\w+\b(?! import)", source)
    assert set(called) == set(CALLS.split())


@ON_BOTH
def test_a_run_of_checks_repeats_the_last_result_of_a_rule_about_loads(project, deployment):
    def loading(*ids):
        return dg.asset(name="t", metadata=lake_table(checks=ENOUGH))(lambda: table(id=list(ids)))

    first = project.execute_checks(loading())
    assert (first.success, first.passed.get("enough")) == (True, False)  # there is no lake yet
    for ids, passed in [((1, 2), True), ((1,), False)]:
        project.run(loading(*ids))
        for _ in range(2):
            assert project.execute_checks(loading()).passed == {"enough": passed}


@ON_BOTH
def test_no_partition_is_given_anothers_result(project, deployment):
    @dg.asset(
        partitions_def=dg.StaticPartitionsDefinition(["small", "large"]),
        metadata=lake_table(partition_expr="size", partitioned_checks=True, checks=ENOUGH),
    )
    def t(context):
        return table(size=[context.partition_key] * (1 if context.partition_key == "small" else 2))

    for key in ("small", "large"):
        project.run(t, key=key)
    assert project.execute_checks(t, keys=("large", "large")).passed == {"enough": True}
    small = project.execute_checks(t, keys=("small", "small"))
    assert small.success
    assert small.passed == ({} if deployment == "Dagster+" else {"enough": False})
